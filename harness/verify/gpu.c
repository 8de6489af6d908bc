/* On a GPU the verifier hands its panels to golden/'s checker. The golden frames stay in the GPU's memory:
 * all of a pool if they fit, and otherwise those of one batch. */
#include <stdlib.h>

#include "common/base/util.h"
#include "harness/run/recipe.h"
#include "harness/verify/verifier.h"

#define BATCH_PIXELS (192 * MIB) /* photon takes the same time to outline few streams as many */
#define STREAM_ROOM (64 * MIB)

enum {
    BATCH_MOST_PANELS = 4096,
    UPLOADS_AT_ONCE = 16,
    DRAWING_COST = 4, /* A thread takes so many times longer to draw a pixel than to check it. */
};

/* A frame has the place of its number modulo the number of places. */
struct place {
    uint64_t frame, last_batch; /* which is 0 in a free place */
    bool has_words, has_values;
};

struct gpu_check {
    struct checker *checker;
    struct check_batch batch;
    struct device_queue *queue;
    uint64_t batches;
    uint32_t events_of_batch;

    uint64_t place_count;
    struct place *places;
    uint16_t *words; /* (place, panel, rows, cols) */
    float *values;   /* the same, of the frames that the golden file stores */
    float *uploads;  /* on the host: panels on their way */
    unsigned uploads_used;

    size_t stream_room;
    uint8_t *host_streams, *streams;
    const struct gpu_item *items; /* of the batch */
};

/* The hash sink's events are decoded only once for each frame, or as a sample. */
static double pixels_of_work(const struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    const uint64_t distinct = min_u64(info->events, info->frames);
    const bool all_decode =
        sink_rows[verifier->recording.sink].keeps_bytes &&
        (codec_facts(verifier->recording.codec)->varies_by_event || verifier->request->limits);
    const uint64_t drawn = info->replayed ? 0 : distinct - min_u64(distinct, info->stored_frames);
    return (double)((all_decode ? info->events : distinct) + DRAWING_COST * drawn) * info->panels *
           (double)recording_pixels(&verifier->recording);
}

static enum status choose_device(struct verifier *verifier)
{
    const struct verify_request *request = verifier->request;
    struct device_wish wish = {request->device, pixels_of_work(verifier), request->workers,
                               .hindrance = checker_hindrance(verifier->recording.layouts)};
    if (fidelity_gains_from_gpu(verifier))
        wish.pixels = INFINITY;
    if (plug_ins_are_loaded())
        wish.hindrance = "plug-ins are checked there";
    /* The few events that such files store show whether the sink's checker agrees with this one. */
    if (verifier->checked)
        wish.settings.backend = BACKEND_CPU;
    TRY(device_choose(&verifier->device, &wish, &verifier->verdict->place, verifier->error));
    verifier->verdict->used_gpu = verifier->device.kind == BACKEND_CUDA;
    return STATUS_OK;
}

static enum status open_checker(struct verifier *verifier, struct gpu_check *gpu)
{
    const struct recording *recording = &verifier->recording;
    const struct golden_info *info = &verifier->info;
    const size_t pixels = recording_pixels(recording);
    struct checker_setup setup = {.panels = info->panels,
                                  .layouts = recording->layouts,
                                  .promise = pixels_promise(verifier),
                                  .trigger = &recording->selection.trigger,
                                  .fills_values = verifier->request->gated};
    if (verifier->recipe) {
        const struct calibrator calibrator = recipe_calibrator(verifier->recipe);
        setup.detector = calibrator.detector;
        setup.constants = calibrator.constants;
        setup.common_mode = calibrator.common_mode;
    }
    TRY(checker_open(&verifier->device, &setup, &gpu->checker, verifier->error));
    const uint64_t fitting = verifier->device.free_memory / 4 / checker_frame_bytes(gpu->checker);
    const uint64_t panels = min_u64(min_u64(BATCH_PIXELS / pixels, BATCH_MOST_PANELS), fitting);
    gpu->events_of_batch = (uint32_t)max_u64(min_u64(panels / info->panels, info->events), 1);
    return checker_make_batch(gpu->checker, gpu->events_of_batch * info->panels, &gpu->batch,
                              verifier->error);
}

static enum status make_room(struct verifier *verifier, struct gpu_check *gpu)
{
    const struct golden_info *info = &verifier->info;
    struct device *device = &verifier->device;
    struct error *error = verifier->error;
    const size_t pixels = recording_pixels(&verifier->recording), frame_pixels = pixels * info->panels;
    const uint64_t pool_bytes =
        frame_pixels * (info->frames * sizeof *gpu->words + info->stored_frames * sizeof *gpu->values);
    const bool keeps_pool =
        info->events > info->frames && info->frames <= UINT32_MAX && pool_bytes <= device->free_memory / 2;
    /* A batch may begin and end within an event. */
    gpu->place_count =
        max_u64(keeps_pool ? info->frames : min_u64(info->frames, gpu->events_of_batch + 1), 1);
    if (!(gpu->places = calloc(gpu->place_count, sizeof *gpu->places)))
        return FAIL_NO_MEMORY(error);
    const uint64_t stored = clamp_u64(info->stored_frames, 1, gpu->place_count);
    /* No stream of ours is twice as large as its values. */
    const size_t largest_stream = round_up(2 * pixels * sizeof(float), MIB);
    gpu->stream_room = max_u64(min_u64(STREAM_ROOM, gpu->batch.most_frames * largest_stream), largest_stream);
    TRY(device_acquire(device, RESOURCE_MEMORY, gpu->place_count * frame_pixels * sizeof *gpu->words,
                       &gpu->words, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, stored * frame_pixels * sizeof *gpu->values, &gpu->values,
                       error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, UPLOADS_AT_ONCE * pixels * sizeof *gpu->uploads,
                       &gpu->uploads, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, gpu->stream_room, &gpu->host_streams, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, gpu->stream_room, &gpu->streams, error));
    return device_acquire(device, RESOURCE_QUEUE, 0, &gpu->queue, error);
}

enum status gpu_create(struct verifier *verifier)
{
    TRY(choose_device(verifier));
    if (verifier->device.kind != BACKEND_CUDA)
        return STATUS_OK;
    struct gpu_check *gpu = verifier->gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return FAIL_NO_MEMORY(verifier->error);
    TRY(open_checker(verifier, gpu));
    TRY(make_room(verifier, gpu));
    return verifier->recipe
               ? recipe_use_gpu(verifier->recipe, &verifier->device, gpu->events_of_batch, verifier->error)
               : STATUS_OK;
}

void gpu_destroy(struct gpu_check *gpu)
{
    if (!gpu)
        return;
    checker_close(gpu->checker);
    free(gpu->places);
    free(gpu);
}

const struct check_batch *gpu_batch(const struct gpu_check *gpu)
{
    return &gpu->batch;
}

static size_t panel_start(const struct verifier *verifier, uint64_t frame, uint32_t panel)
{
    return (frame % verifier->gpu->place_count * verifier->info.panels + panel) *
           recording_pixels(&verifier->recording);
}

static enum status upload_frame(const struct verifier *verifier, uint64_t frame, bool of_words,
                                struct error *error)
{
    struct gpu_check *gpu = verifier->gpu;
    const size_t pixels = recording_pixels(&verifier->recording);
    for (uint32_t panel = 0; panel < verifier->info.panels; panel++) {
        if (gpu->uploads_used == UPLOADS_AT_ONCE) {
            TRY(verifier->device.ops->finish(gpu->queue, error));
            gpu->uploads_used = 0;
        }
        void *from = gpu->uploads + gpu->uploads_used++ * pixels;
        const size_t start = panel_start(verifier, frame, panel);
        TRY(of_words ? golden_read_words(verifier->golden, frame, panel, from, error)
                     : golden_read_values(verifier->golden, frame, panel, from, error));
        TRY(device_copy(&verifier->device, gpu->queue,
                        of_words ? (void *)(gpu->words + start) : gpu->values + start, from,
                        pixels * (of_words ? sizeof *gpu->words : sizeof *gpu->values), error));
    }
    return STATUS_OK;
}

/* These frames follow each other, in number and in place, and wait to be drawn together. */
struct undrawn {
    uint64_t first;
    uint32_t count;
};

static enum status draw_waiting(const struct verifier *verifier, struct undrawn *undrawn, struct error *error)
{
    const struct undrawn frames = *undrawn;
    const struct gpu_check *gpu = verifier->gpu;
    undrawn->count = 0;
    return frames.count ? recipe_draw_on_gpu(verifier->recipe, gpu->queue, frames.first, frames.count,
                                             gpu->words + panel_start(verifier, frames.first, 0), error)
                        : STATUS_OK;
}

static enum status draw_later(const struct verifier *verifier, uint64_t frame, struct undrawn *undrawn,
                              struct error *error)
{
    const struct gpu_check *gpu = verifier->gpu;
    if (frame != undrawn->first + undrawn->count || frame % gpu->place_count == 0 ||
        undrawn->count == gpu->events_of_batch)
        TRY(draw_waiting(verifier, undrawn, error));
    if (!undrawn->count++)
        undrawn->first = frame;
    return STATUS_OK;
}

/* The values that the golden file stores are the reference. Those of other frames follow from their words. */
static enum status give_frame(const struct verifier *verifier, const struct gpu_item *item,
                              struct undrawn *undrawn, struct check_frame *frame, struct error *error)
{
    struct gpu_check *gpu = verifier->gpu;
    struct place *place = &gpu->places[item->frame % gpu->place_count];
    if (place->frame != item->frame)
        *place = (struct place){.frame = item->frame};
    place->last_batch = gpu->batches;
    const bool is_stored = item->frame < verifier->info.stored_frames;
    const bool needs_values = is_stored && gpu->batch.reference;
    const bool needs_words =
        !is_stored || item->is_raw || gpu->batch.decoded_words || verifier->request->gated;
    if (needs_values && !place->has_values)
        TRY(upload_frame(verifier, item->frame, false, error));
    if (needs_words && !place->has_words)
        TRY(!is_stored && recipe_can_draw_on_gpu(verifier->recipe)
                ? draw_later(verifier, item->frame, undrawn, error)
                : upload_frame(verifier, item->frame, true, error));
    place->has_values |= needs_values;
    place->has_words |= needs_words;
    const size_t start = panel_start(verifier, item->frame, item->panel);
    *frame = (struct check_frame){.panel = item->panel,
                                  .words = needs_words ? gpu->words + start : NULL,
                                  .values = needs_values ? gpu->values + start : NULL};
    return STATUS_OK;
}

static void stage_stream(void *context, size_t index, unsigned worker)
{
    (void)worker;
    const struct gpu_check *gpu = context;
    const struct check_frame *frame = &gpu->batch.frames[index];
    const struct gpu_item *item = &gpu->items[index];
    if (item->stream)
        memcpy(gpu->host_streams + ((item->is_raw ? frame->raw : frame->stream) - gpu->streams), item->stream,
               item->bytes);
}

enum status gpu_check_items(const struct verifier *verifier, const struct gpu_item *items, size_t count,
                            struct error *error)
{
    struct gpu_check *gpu = verifier->gpu;
    struct check_batch *batch = &gpu->batch;
    struct undrawn undrawn = {0};
    size_t used = 0;
    gpu->batches++;
    gpu->items = items;
    for (batch->count = 0; batch->count < min_u64(count, batch->most_frames); batch->count++) {
        const struct gpu_item *item = &items[batch->count];
        const struct place *place = &gpu->places[item->frame % gpu->place_count];
        struct check_frame *frame = &batch->frames[batch->count];
        if (item->bytes >= gpu->stream_room - used ||
            (place->last_batch == gpu->batches && place->frame != item->frame))
            break;
        TRY(give_frame(verifier, item, &undrawn, frame, error));
        *(item->is_raw ? &frame->raw : &frame->stream) = item->stream ? gpu->streams + used : NULL;
        *(item->is_raw ? &frame->raw_bytes : &frame->stream_bytes) = item->bytes;
        used += round_up(item->bytes, CHECK_STREAM_ALIGNMENT);
    }
    if (used) {
        workers_run(verifier->request->workers, batch->count, stage_stream, gpu);
        TRY(device_copy(&verifier->device, gpu->queue, gpu->streams, gpu->host_streams, used, error));
    }
    TRY(draw_waiting(verifier, &undrawn, error));
    TRY(checker_launch(gpu->checker, batch, gpu->queue, error));
    return verifier->device.ops->finish(gpu->queue, error);
}

enum status gpu_fetch_images(const struct verifier *verifier, uint32_t index, void *decoded, uint8_t *boxes,
                             struct error *error)
{
    const struct check_batch *batch = &verifier->gpu->batch;
    const size_t pixels = recording_pixels(&verifier->recording), first = index * pixels;
    if (batch->boxes)
        TRY(device_copy(&verifier->device, NULL, boxes, batch->boxes + first, pixels, error));
    return batch->decoded_words ? device_copy(&verifier->device, NULL, decoded, batch->decoded_words + first,
                                              pixels * sizeof *batch->decoded_words, error)
                                : device_copy(&verifier->device, NULL, decoded, batch->decoded + first,
                                              pixels * sizeof *batch->decoded, error);
}
