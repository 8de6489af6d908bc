/* The originals are the library's own raw frames, on the device. A pool is made once. Otherwise they lie in a
 * ring by the events' numbers, and a thread makes them ahead of the run, as far as the judge has left room.
 * On a resident link the card model copies them from here, so a frame is drawn only once. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/checksum.h"
#include "common/base/clock.h"
#include "common/base/util.h"
#include "emulator/scenes/drawer.h"
#include "harness/check/check.h"

/* A GPU's ring covers 0.2 s of three panels, and all batches of the whole detector that can be under way. */
#define GPU_RING_BYTES (8 * GIB)
#define CPU_RING_BYTES (32 * MIB)
#define CPU_WAITING_BYTES (2 * GIB)
#define PAUSE_NS (NS_PER_MS / 5)

enum {
    FEWEST_SLOTS = 8,
    MOST_SLOTS = 1 << 14,
    /* The ring is filled in this many pieces. Large ones share the reading of the constants. */
    GPU_PIECES = 16,
    CPU_PIECES = 4,
    MOST_IN_PIECE = 256,
    OVERSIZE_BYTES = 4096, /* A planted oversize frame reads a little past its end. */
    HASHED_FRAMES = 64,
};

struct kept_shot {
    struct frame_truth truth;
    struct bragg_spot *spots;
    size_t capacity;
};

struct originals {
    struct check *check;
    struct frame_numbering numbering;
    uint64_t count; /* of the numbers that the run can use */
    uint64_t slots, piece;
    size_t slot_words;
    uint16_t *words;
    struct kept_shot *shots; /* by slot; NULL without gates */
    float *inputs;           /* by slot, on the host; NULL unless the check keeps them */

    /* Numbers from `needed` up to `made` are in the ring. The card model has taken those below `fed`, and the
     * judge has done with those below `seen`. All four only rise. */
    _Atomic uint64_t needed, made, fed, seen;

    /* These are the maker's. */
    struct drawer *drawer; /* NULL for a replay */
    uint16_t *replayed;    /* all panels, on the host */
    struct frame_truth truths[MOST_IN_PIECE];
    struct device_queue *queue;
    pthread_t thread;
    bool is_running;
    atomic_bool must_end;
    _Atomic enum status status; /* It is stored after `error`. */
    struct error error;

    /* These are the judge's. */
    struct device_queue *hash_queue;
    uint16_t *hashed_words; /* on the host */
    uint64_t hashes[HASHED_FRAMES];
    bool is_hashed[HASHED_FRAMES];
};

static uint16_t *words_of(const struct originals *originals, uint64_t number)
{
    return originals->words + number % originals->slots * originals->slot_words;
}

static uint64_t nearest(uint64_t known, uint32_t lower_half)
{
    return known + (uint64_t)(int64_t)(int32_t)(lower_half - (uint32_t)known);
}

static void raise_to(_Atomic uint64_t *counter, uint64_t value)
{
    for (uint64_t old = *counter; old < value && !atomic_compare_exchange_weak(counter, &old, value);) {
    }
}

static void pause_briefly(void)
{
    clock_sleep_until(clock_now() + PAUSE_NS);
}

static enum status keep_shot(struct originals *originals, uint64_t number, const struct frame_truth *truth,
                             struct error *error)
{
    struct kept_shot *shot = &originals->shots[number % originals->slots];
    shot->truth = *truth;
    if (originals->inputs)
        shot->truth.input = memcpy(originals->inputs + number % originals->slots * originals->slot_words,
                                   truth->input, originals->slot_words * sizeof(float));
    const size_t count = shot->truth.spot_count;
    if (count > shot->capacity) {
        free(shot->spots);
        shot->capacity = (shot->spots = calloc(count, sizeof *shot->spots)) ? count : 0;
        if (!shot->spots)
            return FAIL_NO_MEMORY(error);
    }
    shot->truth.spots = count ? memcpy(shot->spots, shot->truth.spots, count * sizeof *shot->spots) : NULL;
    return STATUS_OK;
}

static enum status replay_frame(struct originals *originals, uint64_t number, struct error *error)
{
    const struct check *check = originals->check;
    struct frame_truth truth;
    TRY(source_frame(check->asked.source, number % originals->numbering.frames, originals->replayed, &truth,
                     error));
    if (originals->shots)
        TRY(keep_shot(originals, number, &truth, error));
    TRY(device_copy(&check->device, originals->queue, words_of(originals, number),
                    originals->replayed + check->setup.first_panel * check_panel_pixels(check),
                    originals->slot_words * sizeof(uint16_t), error));
    return check->device.ops->finish(originals->queue, error);
}

static enum status draw_frames(struct originals *originals, uint64_t first, uint32_t count,
                               struct error *error)
{
    const struct check *check = originals->check;
    uint64_t frames[MOST_IN_PIECE];
    for (uint32_t i = 0; i < count; i++)
        frames[i] = (first + i) % originals->numbering.frames;
    const struct draw_request request = {.frames = frames,
                                         .count = count,
                                         .first_panel = check->setup.first_panel,
                                         .panels = check->setup.panels,
                                         .words = words_of(originals, first),
                                         .frame_stride = originals->slot_words,
                                         .panel_stride = check_panel_pixels(check),
                                         .truths = originals->shots ? originals->truths : NULL};
    TRY(drawer_draw(originals->drawer, originals->queue, &request, error));
    for (uint32_t i = 0; originals->shots && i < count; i++)
        TRY(keep_shot(originals, first + i, &originals->truths[i], error));
    return check->device.ops->finish(originals->queue, error);
}

/* Sets *has_made unless the ring lacks room for a piece, or all frames have been made. */
static enum status make_piece(struct originals *originals, bool *has_made, struct error *error)
{
    const uint64_t needed = originals->needed, first = max_u64(originals->made, needed);
    const uint64_t count = min_u64(min_u64(originals->piece, originals->count - first),
                                   originals->slots - first % originals->slots);
    *has_made = count && first + count <= needed + originals->slots;
    if (!*has_made)
        return STATUS_OK;
    TRY(originals->drawer ? draw_frames(originals, first, (uint32_t)count, error)
                          : replay_frame(originals, first, error));
    originals->made = first + count;
    return STATUS_OK;
}

static enum status make_ahead(struct originals *originals, struct error *error)
{
    const struct device *device = &originals->check->device;
    TRY(device->ops->enter(device, error));
    for (bool has_made; !originals->must_end && originals->made < originals->count;) {
        TRY(make_piece(originals, &has_made, error));
        if (!has_made)
            pause_briefly();
    }
    return STATUS_OK;
}

static void *run_maker(void *argument)
{
    struct originals *originals = argument;
    originals->status = make_ahead(originals, &originals->error);
    return NULL;
}

static uint64_t choose_slots(const struct originals *originals)
{
    const struct check_setup *setup = &originals->check->setup;
    const uint64_t slot_bytes = originals->slot_words * sizeof(uint16_t);
    const bool is_gpu = setup->backend == BACKEND_CUDA;
    const bool is_replay = originals->check->asked.scenario.source.replay.path[0];
    const uint64_t usual =
        is_gpu && !is_replay ? min_u64(GPU_RING_BYTES, setup->free_memory / 10) : CPU_RING_BYTES;
    const uint64_t for_waiting = is_gpu ? setup->free_memory / 10 : CPU_WAITING_BYTES;
    if (originals->numbering.is_pool)
        return originals->count;
    /* A fed event keeps its slot while it waits for its decision. */
    const uint64_t waiting =
        originals->numbering.is_fed ? min_u64(setup->waiting_events, for_waiting / slot_bytes) : 0;
    return min_u64(originals->count, clamp_u64(usual / slot_bytes, FEWEST_SLOTS, MOST_SLOTS) + waiting);
}

static enum status open_maker(struct originals *originals, struct error *error)
{
    struct check *check = originals->check;
    struct device *device = &check->device;
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &originals->queue, error));
    if (check->asked.scenario.source.replay.path[0]) {
        originals->piece = 1;
        return device_acquire(device, RESOURCE_HOST_MEMORY,
                              check->setup.all_panels * check_panel_pixels(check) * sizeof(uint16_t),
                              &originals->replayed, error);
    }
    const uint64_t pieces = device->kind == BACKEND_CUDA ? GPU_PIECES : CPU_PIECES;
    originals->piece = clamp_u64(originals->slots / pieces, 1, MOST_IN_PIECE);
    return source_open_drawer(check->asked.source, device, (uint32_t)originals->piece, &originals->drawer,
                              error);
}

enum status originals_open(struct check *check, struct error *error)
{
    struct device *device = &check->device;
    struct originals *originals = check->originals = calloc(1, sizeof *originals);
    if (!originals)
        return FAIL_NO_MEMORY(error);
    originals->check = check;
    originals->numbering = check->setup.numbering;
    originals->count =
        originals->numbering.is_pool ? originals->numbering.frames : originals->numbering.events;
    originals->slot_words = check->setup.panels * check_panel_pixels(check);
    originals->slots = choose_slots(originals);
    if (check->gates && !(originals->shots = calloc(originals->slots, sizeof *originals->shots)))
        return FAIL_NO_MEMORY(error);
    if (check->keeps_input &&
        !(originals->inputs = calloc(originals->slots * originals->slot_words, sizeof(float))))
        return FAIL_NO_MEMORY(error);
    const size_t slot_bytes = originals->slot_words * sizeof(uint16_t);
    TRY(device_acquire(device, RESOURCE_MEMORY, originals->slots * slot_bytes + OVERSIZE_BYTES,
                       &originals->words, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, slot_bytes, &originals->hashed_words, error));
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &originals->hash_queue, error));
    TRY(open_maker(originals, error));
    /* In lockstep, frames that were drawn before the start would flatter the rate. */
    for (bool has_made = check->setup.is_paced || originals->numbering.is_pool; has_made;) {
        TRY(check->setup.stop_check(error));
        TRY(make_piece(originals, &has_made, error));
    }
    int failure = pthread_create(&originals->thread, NULL, run_maker, originals);
    originals->is_running = !failure;
    return failure ? FAIL(error, STATUS_HOST, "cannot start a thread: %s", strerror(failure)) : STATUS_OK;
}

void originals_stop(struct originals *originals)
{
    originals->must_end = true;
    if (originals->is_running)
        pthread_join(originals->thread, NULL);
    originals->is_running = false;
}

void originals_close(struct originals *originals)
{
    if (!originals)
        return;
    originals_stop(originals);
    drawer_close(originals->drawer);
    for (uint64_t slot = 0; originals->shots && slot < originals->slots; slot++)
        free(originals->shots[slot].spots);
    free(originals->shots);
    free(originals->inputs);
    free(originals);
}

/* The one before stays too, since a reordered event comes after its successor. */
static void give_up_before(struct originals *originals, uint64_t number)
{
    if (originals->slots < originals->count && number < originals->count)
        raise_to(&originals->needed, number - (number > 0));
}

static const uint8_t *find(void *context, uint32_t lower_half)
{
    struct originals *originals = context;
    const uint64_t number = nearest(originals->fed, lower_half);
    /* After a failure the event must go on, so that the judge is called and tells of it. */
    if (number < originals->made || originals->status) {
        raise_to(&originals->fed, number + 1);
        return (const uint8_t *)words_of(originals, number);
    }
    /* The judge never hears of dropped events, and so would not make room past a long row of them. */
    if (originals->seen >= originals->fed)
        give_up_before(originals, number);
    return NULL;
}

struct frame_feed originals_feed(struct originals *originals)
{
    return (struct frame_feed){find, originals};
}

uint64_t originals_number(const struct originals *originals, uint32_t number)
{
    return originals->numbering.is_pool ? number : nearest(originals->seen, number);
}

uint64_t originals_move_to(struct originals *originals, uint64_t number)
{
    give_up_before(originals, number);
    /* The maker leaves less than a piece of the ring empty, which is at most a quarter. */
    return originals->slots < originals->count ? originals->needed + originals->slots / 2 : UINT64_MAX;
}

enum status originals_get(struct originals *originals, uint64_t number, struct original *original,
                          struct error *error)
{
    *original = (struct original){.frame = CHECK_NO_FRAME};
    if (number < originals->needed || number >= originals->count)
        return STATUS_OK;
    for (; number >= originals->made; pause_briefly())
        if (originals->status)
            return FAIL(error, originals->status, "%s", originals->error.message);
    *original =
        (struct original){number % originals->numbering.frames, words_of(originals, number),
                          originals->shots ? &originals->shots[number % originals->slots].truth : NULL};
    return STATUS_OK;
}

void originals_note_seen(struct originals *originals, uint64_t number)
{
    give_up_before(originals, number);
    if (number < originals->count)
        raise_to(&originals->seen, number + 1);
}

enum status originals_hash(struct originals *originals, const struct original *original, uint64_t *hash,
                           struct error *error)
{
    const struct check *check = originals->check;
    const size_t pixels = check_panel_pixels(check), place = (size_t)__builtin_popcountll(original->frame);
    if (!originals->is_hashed[place]) {
        TRY(device_copy(&check->device, originals->hash_queue, originals->hashed_words, original->words,
                        originals->slot_words * sizeof(uint16_t), error));
        TRY(check->device.ops->finish(originals->hash_queue, error));
        for (uint32_t panel = 0; panel < check->setup.panels; panel++)
            originals->hashes[place] += checksum_panel_share(
                checksum_stream(originals->hashed_words + panel * pixels, pixels * sizeof(uint16_t)).sum,
                check->setup.first_panel + panel);
        originals->is_hashed[place] = true;
    }
    *hash = originals->hashes[place];
    return STATUS_OK;
}
