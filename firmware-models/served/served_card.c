#include "firmware-models/served/served_card.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/util.h"

#define MAGIC (UINT64_C(0x4452414352420000) + sizeof(struct served_state))
#define LOCK_WAIT_NS ((long)(50 * NS_PER_MS))
#define STATE_BYTES round_up(sizeof(struct served_state), 64 * KIB)

static size_t start_of_bar(const struct served_settings *settings)
{
    return (size_t)SERVED_HOST_BUFFERS * settings->buffer_bytes;
}

/* The index after the last gives the end of the buffers. */
static size_t start_of_buffer(const struct served_settings *settings, uint32_t index)
{
    if (index < SERVED_HOST_BUFFERS)
        return (size_t)index * settings->buffer_bytes;
    return start_of_bar(settings) + BAR_BYTES +
           (index - SERVED_HOST_BUFFERS) * round_up(settings->frame_bytes, 64 * KIB);
}

uint8_t *served_buffer(const struct served_card *card, uint32_t index)
{
    return card->memory + start_of_buffer(&card->state->settings, index);
}

uint32_t *served_register(const struct served_card *card, uint32_t offset)
{
    return (uint32_t *)(card->memory + start_of_bar(&card->state->settings) + offset);
}

uint32_t served_pop(struct served_card *card, struct buffer_queue *queue)
{
    uint32_t index = queue->first;
    queue->first = card->state->buffers[index].next;
    queue->count--;
    return index;
}

void served_push(struct served_card *card, struct buffer_queue *queue, uint32_t index)
{
    *(queue->count++ ? &card->state->buffers[queue->last].next : &queue->first) = index;
    queue->last = index;
}

/* To the front, so that only as much of the file gets pages as is in use at once. */
void served_recycle(struct served_card *card, uint32_t index)
{
    struct served_state *state = card->state;
    struct buffer_queue *queue = index < SERVED_TX_BUFFERS     ? &state->free_tx
                                 : index < SERVED_HOST_BUFFERS ? &state->free_rx
                                                               : &state->free_fibre;
    state->buffers[index] = (struct served_buffer){.next = queue->first};
    queue->first = index;
    queue->count++;
}

static enum status map_file(struct served_card *card, size_t bytes, struct error *error)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, card->file, 0);
    if (memory == MAP_FAILED)
        return FAIL(error, STATUS_HOST, "cannot map a card's %zu bytes: %s", bytes, strerror(errno));
    card->memory = memory;
    card->bytes = bytes;
    card->state = (struct served_state *)(card->memory + bytes - STATE_BYTES);
    return STATUS_OK;
}

enum status served_card_create(struct served_card *card, const struct served_settings *settings,
                               struct error *error)
{
    size_t bytes = start_of_buffer(settings, SERVED_BUFFERS) + STATE_BYTES;
    card->file = memfd_create("beamrig-card", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (card->file < 0 || ftruncate(card->file, (off_t)bytes))
        return FAIL(error, STATUS_HOST, "cannot make a card's memory: %s", strerror(errno));
    fcntl(card->file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK);
    TRY(map_file(card, bytes, error));

    struct served_state *state = card->state;
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&state->lock, &shared);
    pthread_mutexattr_destroy(&shared);
    state->magic = MAGIC;
    state->settings = *settings;
    card_model_load(&state->model, card_type_of(settings->kind), settings->firmware);
    *card_model_word(&state->model, REG_FRAMES_RECEIVED) = settings->frames_received;
    served_reset_registers(card);
    for (uint32_t i = SERVED_BUFFERS; i > 0; i--)
        served_recycle(card, i - 1);
    return STATUS_OK;
}

enum status served_card_attach(struct served_card *card, const char *path, struct error *error)
{
    struct stat info;
    card->file = open(path, O_RDWR | O_CLOEXEC);
    if (card->file < 0 || fstat(card->file, &info))
        return FAIL(error, STATUS_HOST, "cannot open %s: %s; has 'beamrig card exec' ended?", path,
                    strerror(errno));
    if ((size_t)info.st_size > STATE_BYTES)
        TRY(map_file(card, (size_t)info.st_size, error));
    if (!card->state || card->state->magic != MAGIC)
        return FAIL(error, STATUS_HOST, "%s is no card of this beamrig version", path);
    return STATUS_OK;
}

void served_card_close(struct served_card *card)
{
    if (card->memory)
        munmap(card->memory, card->bytes);
    if (card->file > 0)
        close(card->file);
    *card = (struct served_card){0};
}

/* `result` is that of a wait for the lock. A holder that has died leaves it to the next. */
static bool enter(struct served_card *card, int result)
{
    if (result == EOWNERDEAD)
        pthread_mutex_consistent(&card->state->lock);
    else if (result)
        return false;
    served_take_stores(card);
    return true;
}

void served_card_lock(struct served_card *card)
{
    enter(card, pthread_mutex_lock(&card->state->lock));
}

bool served_card_try_lock(struct served_card *card)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += LOCK_WAIT_NS;
    deadline.tv_sec += deadline.tv_nsec / (long)NS_PER_SECOND;
    deadline.tv_nsec %= (long)NS_PER_SECOND;
    return enter(card, pthread_mutex_timedlock(&card->state->lock, &deadline));
}

/* A frame that is longer than a buffer goes on in the next. Its first user byte comes with the first piece,
 * and all else with the last. */
static bool deliver_to_host(struct served_card *card, uint32_t index, struct served_handle *reader)
{
    struct served_state *state = card->state;
    struct served_buffer *frame = &state->buffers[index];
    for (bool is_last = false; !is_last;) {
        if (!state->free_rx.count)
            return false;
        const uint32_t buffer = served_pop(card, &state->free_rx), left = frame->bytes - frame->delivered;
        is_last = left <= state->settings.buffer_bytes;
        state->buffers[buffer] = (struct served_buffer){
            .destination = frame->destination,
            .flags = (frame->delivered ? 0 : frame->flags & 0xFF) |
                     (is_last ? frame->flags & ~0xFFu : DATADEV_CONTINUES),
            .bytes = is_last ? left : state->settings.buffer_bytes,
            .error = is_last ? frame->error : 0,
            .pulse_id = frame->pulse_id,
        };
        memcpy(served_buffer(card, buffer), served_buffer(card, index) + frame->delivered,
               state->buffers[buffer].bytes);
        frame->delivered += state->buffers[buffer].bytes;
        served_push(card, &reader->received, buffer);
    }
    return true;
}

/* False means that it still waits. */
static bool deliver(struct served_card *card, uint32_t index)
{
    struct served_state *state = card->state;
    const struct served_buffer *frame = &state->buffers[index];
    /* The process that has added GPU buffers fills them. Without one, frames can only be discarded. */
    if (served_routes_to_gpu(card))
        return !state->gpu.write_count && !card_model_is_writing(&state->model) &&
               (frame->flags & DATADEV_CONTINUES ||
                card_model_receive(&state->model, &(struct card_frame){.bytes = frame->bytes},
                                   &(struct card_dma){0}));
    uint32_t reader = state->readers[frame->destination];
    return !reader || deliver_to_host(card, index, &state->handles[reader]);
}

void served_card_unlock(struct served_card *card)
{
    struct buffer_queue *inbound = &card->state->inbound;
    while (inbound->count && deliver(card, inbound->first))
        served_recycle(card, served_pop(card, inbound));
    served_show_registers(card);
    pthread_mutex_unlock(&card->state->lock);
}

static struct flock byte_of(uint32_t handle)
{
    return (struct flock){.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = handle, .l_len = 1};
}

static void release_handle(struct served_card *card, uint32_t handle)
{
    struct served_state *state = card->state;
    while (state->handles[handle].received.count)
        served_recycle(card, served_pop(card, &state->handles[handle].received));
    for (uint32_t i = 0; i < SERVED_HOST_BUFFERS; i++)
        if (state->buffers[i].holder == handle)
            served_recycle(card, i);
    for (uint32_t i = 0; i < DATADEV_DESTINATIONS; i++)
        if (state->readers[i] == handle)
            state->readers[i] = 0;
    state->handles[handle] = (struct served_handle){0};
}

void served_reap_handles(struct served_card *card)
{
    for (uint32_t handle = 1; handle <= SERVED_HANDLES; handle++) {
        struct flock lock = byte_of(handle);
        lock.l_type = F_WRLCK;
        if (card->state->handles[handle].is_open && !fcntl(card->file, F_OFD_GETLK, &lock) &&
            lock.l_type == F_UNLCK)
            release_handle(card, handle);
    }
    served_reap_gpu(card);
}

uint32_t served_open_handle(struct served_card *card, int descriptor)
{
    served_reap_handles(card);
    for (uint32_t handle = 1; handle <= SERVED_HANDLES; handle++) {
        struct flock lock = byte_of(handle);
        if (!card->state->handles[handle].is_open && !fcntl(descriptor, F_OFD_SETLK, &lock)) {
            card->state->handles[handle].is_open = true;
            return handle;
        }
    }
    return 0;
}

bool served_has_listener(struct served_card *card)
{
    struct card_model *model = &card->state->model;
    const struct served_state *state = card->state;
    if (served_routes_to_gpu(card))
        return card_model_is_writing(model) && model->free_count >= card_model_buffer_count(model);
    for (uint32_t lane = 0; lane < state->settings.panels; lane++)
        if (!state->handles[state->readers[state->settings.destination + lane * DATADEV_CHANNELS]]
                 .has_listened)
            return false;
    return true;
}

bool served_has_reader(const struct served_card *card)
{
    bool has_reader = card->state->gpu.write_count;
    for (uint32_t handle = 1; handle <= SERVED_HANDLES; handle++)
        has_reader |= card->state->handles[handle].has_claimed;
    return has_reader;
}
