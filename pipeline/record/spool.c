#include "pipeline/record/spool.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/util.h"

#define WAKE_BYTES MIB                   /* are worth a write at once */
#define LONGEST_WAIT_NS (20 * NS_PER_MS) /* of fewer than those */
#define MOST_FLUSH_BYTES (8 * MIB)       /* so that a full ring gets room soon */

/* The head follows it, and then each stream after its size as a u64. No record wraps around the ring. */
struct record {
    uint64_t bytes; /* in all; 0 leaves the rest of the ring empty, and has no other members */
    struct arrival arrival;
    uint64_t head_bytes;
    uint32_t first_panel, end_panel;
    bool holds_pixels, has_set[SETS];
};

struct spool {
    struct spool_output output;
    uint8_t *ring;
    uint64_t size;

    /* These count bytes without wrapping. Each thread stores its own after it is done with the bytes before.
     */
    _Atomic uint64_t added, released;
    uint64_t woken_at; /* `added`, when the writer was last woken */

    pthread_t thread;
    bool running;
    sem_t news;
    _Atomic bool is_ending;
    struct error error;
    _Atomic enum status status; /* which is stored after `error` */
    struct stream_result streams[SETS][DETECTOR_MAX_PANELS];
};

static enum status take_record(struct spool *spool, const struct record *record, struct error *error)
{
    const uint8_t *head = (const uint8_t *)(record + 1);
    struct encoded_event event = {.arrival = &record->arrival,
                                  .head = head,
                                  .head_bytes = record->head_bytes,
                                  .first_panel = record->first_panel,
                                  .end_panel = record->end_panel};
    uint64_t offset = record->head_bytes;
    for (size_t set = 0; set < SETS && record->has_set[set]; set++) {
        event.sets[set] = (struct stream_set){spool->streams[set], head};
        for (uint32_t panel = record->first_panel; panel < record->end_panel; panel++) {
            const uint64_t bytes = load_u64(head + offset);
            spool->streams[set][panel] = (struct stream_result){offset + sizeof bytes, {.bytes = bytes}};
            offset += sizeof bytes + bytes;
        }
    }
    return spool->output.take(spool->output.context, &event, record->holds_pixels, error);
}

static enum status write_until(struct spool *spool, uint64_t end, struct error *error)
{
    for (uint64_t at = atomic_load(&spool->released); at < end; atomic_store(&spool->released, at)) {
        for (const uint64_t most = min_u64(end, at + MOST_FLUSH_BYTES); at < most;) {
            const uint8_t *record = spool->ring + at % spool->size;
            const uint64_t bytes = load_u64(record);
            if (bytes)
                TRY(take_record(spool, (const struct record *)record, error));
            at += bytes ? bytes : spool->size - at % spool->size;
        }
        TRY(spool->output.flush(spool->output.context, error));
    }
    return STATUS_OK;
}

static void await_news(struct spool *spool)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    const uint64_t nanoseconds = (uint64_t)until.tv_nsec + LONGEST_WAIT_NS;
    until.tv_sec += (time_t)(nanoseconds / NS_PER_SECOND);
    until.tv_nsec = (long)(nanoseconds % NS_PER_SECOND);
    sem_timedwait(&spool->news, &until);
}

static void *write_out(void *argument)
{
    struct spool *spool = argument;
    for (bool is_last = false; !is_last && !spool_has_failed(spool);) {
        await_news(spool);
        is_last = atomic_load(&spool->is_ending);
        atomic_store(&spool->status, write_until(spool, atomic_load(&spool->added), &spool->error));
    }
    return NULL;
}

enum status spool_open(uint64_t bytes, uint64_t most_event_bytes, struct spool_output output,
                       struct spool **opened, struct error *error)
{
    struct spool *spool = *opened = calloc(1, sizeof *spool);
    if (!spool)
        return FAIL_NO_MEMORY(error);
    spool->output = output;
    sem_init(&spool->news, 0, 0);
    spool->size = round_up(max_u64(bytes, 2 * (sizeof(struct record) + most_event_bytes)), 4 * KIB);
    /* Its pages are taken now, so that the run waits for none. */
    void *ring =
        mmap(NULL, spool->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (ring == MAP_FAILED)
        return FAIL_NO_MEMORY(error);
    spool->ring = ring;
    int failure = pthread_create(&spool->thread, NULL, write_out, spool);
    spool->running = !failure;
    return failure ? FAIL(error, STATUS_HOST, "cannot start the recorder: %s", strerror(failure)) : STATUS_OK;
}

bool spool_has_failed(const struct spool *spool)
{
    return atomic_load(&spool->status) != STATUS_OK;
}

static enum status check_output(const struct spool *spool, struct error *error)
{
    const enum status status = atomic_load(&spool->status);
    if (status)
        *error = spool->error;
    return status;
}

static void wake(struct spool *spool)
{
    if (spool->woken_at != atomic_load(&spool->added))
        sem_post(&spool->news);
    spool->woken_at = atomic_load(&spool->added);
}

/* Gives where a record of `bytes` can begin, once the ring has room for it there. */
static enum status await_room(struct spool *spool, uint64_t bytes, uint64_t *start, struct error *error)
{
    const uint64_t added = atomic_load(&spool->added), left = spool->size - added % spool->size;
    *start = bytes <= left ? added : added + left;
    while (!spool_has_failed(spool) && *start + bytes - atomic_load(&spool->released) > spool->size) {
        wake(spool);
        clock_nap();
    }
    TRY(check_output(spool, error));
    if (*start != added)
        store_u64(spool->ring + added % spool->size, 0);
    return STATUS_OK;
}

static void copy_streams(const struct encoded_event *event, const struct stream_set *set, uint8_t **to)
{
    for (uint32_t panel = event->first_panel; panel < event->end_panel; panel++) {
        const struct stream_result *stream = &set->streams[panel];
        store_u64(*to, stream->digest.bytes);
        *to = mempcpy(*to + sizeof(uint64_t), set->output + stream->offset, stream->digest.bytes);
    }
}

enum status spool_add(struct spool *spool, const struct encoded_event *event, bool holds_pixels,
                      struct error *error)
{
    /* A stream's size takes less room here than its head in a datagram. */
    const uint64_t payload = holds_pixels ? event_bytes(event) : event->head_bytes;
    const uint64_t bytes = round_up(sizeof(struct record) + payload, _Alignof(struct record));
    uint64_t start;
    if (bytes > spool->size / 2)
        return FAIL(error, STATUS_WRONG_DATA, "an event is larger than its codec allows");
    TRY(await_room(spool, bytes, &start, error));
    struct record *record = (struct record *)(spool->ring + start % spool->size);
    *record = (struct record){
        bytes,        *event->arrival, event->head_bytes, event->first_panel, event->end_panel,
        holds_pixels, {false}};
    uint8_t *to = (uint8_t *)(record + 1);
    if (event->head_bytes)
        to = mempcpy(to, event->head, event->head_bytes);
    for (size_t set = 0; holds_pixels && set < SETS && event->sets[set].streams; set++) {
        record->has_set[set] = true;
        copy_streams(event, &event->sets[set], &to);
    }
    atomic_store(&spool->added, start + bytes);
    if (!event->head_bytes || start + bytes - spool->woken_at >= min_u64(WAKE_BYTES, spool->size / 4))
        wake(spool);
    return STATUS_OK;
}

enum status spool_finish(struct spool *spool, struct error *error)
{
    atomic_store(&spool->is_ending, true);
    sem_post(&spool->news);
    if (spool->running)
        pthread_join(spool->thread, NULL);
    spool->running = false;
    return check_output(spool, error);
}

void spool_close(struct spool *spool)
{
    if (!spool)
        return;
    spool_finish(spool, &(struct error){""});
    if (spool->ring)
        munmap(spool->ring, spool->size);
    sem_destroy(&spool->news);
    free(spool);
}
