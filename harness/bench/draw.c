/* This case draws new sfx frames into a device's memory, with the host's work on their crystals. */
#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/statistics.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "emulator/source.h"
#include "harness/bench/named.h"

/* Raw bytes for the case, which should take a second or two, and for a batch, which no cache should hold. */
#define GPU_BYTES 2e11
#define CPU_BYTES 4e8
#define BATCH_BYTES (512 * MIB)

enum {
    STRETCHES = 8, /* of which the first only warms up */
    MOST_BATCH = 1024,
    MOST_EVENTS = 400000,
};

struct easel {
    struct scenario scenario;
    struct detector detector;
    struct workers *workers;
    struct constants constants;
    struct source *source;
    struct device device;
    struct device_queue *queue;
    struct drawer *drawer;
    struct draw_request batch;
    uint64_t frames[MOST_BATCH], drawn;
    uint16_t *found, *right; /* one frame each */
};

/* *batches gets how many a stretch has. */
static enum status open_easel(struct easel *easel, bool on_gpu, uint64_t *batches, struct error *error)
{
    const struct scenario *scenario = &easel->scenario;
    const struct device_settings backend = {.backend = on_gpu ? BACKEND_CUDA : BACKEND_CPU,
                                            .gpu = scenario->device.gpu};
    const uint32_t panels = (uint32_t)scenario->detector.panels;
    TRY(detector_load(scenario->detector.name, &easel->detector, error));
    const size_t panel_pixels = detector_pixels(&easel->detector),
                 bytes = panels * panel_pixels * sizeof(uint16_t);
    const uint64_t events = scenario->timing.events
                                ? scenario->timing.events
                                : min_u64((uint64_t)(on_gpu ? GPU_BYTES : CPU_BYTES) / bytes, MOST_EVENTS);
    const uint32_t count =
        (uint32_t)clamp_u64(min_u64(BATCH_BYTES / bytes, events / STRETCHES), 1, MOST_BATCH);
    *batches = max_u64(events / STRETCHES / count, 1);
    easel->batch = (struct draw_request){.frames = easel->frames,
                                         .count = count,
                                         .panels = panels,
                                         .frame_stride = panels * panel_pixels,
                                         .panel_stride = panel_pixels};
    if (!(easel->found = malloc(bytes)) || !(easel->right = malloc(bytes)))
        return FAIL_NO_MEMORY(error);
    TRY(workers_create((unsigned)scenario->threads, &easel->workers, error));
    TRY(source_open(scenario, &easel->detector, panels, easel->workers, &easel->constants, &easel->source,
                    error));
    TRY(device_open(&easel->device, &backend, easel->workers, ALONE_ON_HOST, error));
    TRY(device_acquire(&easel->device, RESOURCE_QUEUE, 0, &easel->queue, error));
    TRY(device_acquire(&easel->device, RESOURCE_MEMORY, count * bytes, &easel->batch.words, error));
    return source_open_drawer(easel->source, &easel->device, count, &easel->drawer, error);
}

static enum status draw_stretch(struct easel *easel, uint64_t batches, double *gb_s, struct error *error)
{
    const struct draw_request *batch = &easel->batch;
    const uint64_t start = clock_now();
    for (uint64_t done = 0; done < batches; done++) {
        for (uint32_t i = 0; i < batch->count; i++)
            easel->frames[i] = easel->drawn++;
        TRY(stop_check(error));
        TRY(drawer_draw(easel->drawer, easel->queue, batch, error));
    }
    TRY(easel->device.ops->finish(easel->queue, error));
    *gb_s = (double)(batches * batch->count * batch->frame_stride * sizeof(uint16_t)) /
            (double)(clock_now() - start);
    return STATUS_OK;
}

/* The CPU draws the last batch's first hit again, and its last frame. */
static enum status check_batch(struct easel *easel, struct error *error)
{
    const struct draw_request *batch = &easel->batch;
    const size_t bytes = batch->frame_stride * sizeof(uint16_t);
    struct frame_truth truth = {0};
    for (uint32_t i = 0; i < batch->count; i++) {
        if (i + 1 < batch->count && (truth.hit || !source_is_hit(easel->source, easel->frames[i])))
            continue;
        TRY(source_frame(easel->source, easel->frames[i], easel->right, &truth, error));
        TRY(device_copy(&easel->device, NULL, easel->found, batch->words + i * batch->frame_stride, bytes,
                        error));
        if (memcmp(easel->found, easel->right, bytes) != 0)
            return FAIL(error, STATUS_WRONG_DATA, "frame %" PRIu64 " is not the one that the CPU draws",
                        easel->frames[i]);
    }
    return STATUS_OK;
}

static enum status measure(struct easel *easel, bool on_gpu, json_t *figures, struct error *error)
{
    uint64_t batches;
    double rates[STRETCHES];
    TRY(open_easel(easel, on_gpu, &batches, error));
    for (size_t i = 0; i < STRETCHES; i++)
        TRY(draw_stretch(easel, batches, &rates[i], error));
    TRY(check_batch(easel, error));
    const struct spread gb_s = spread_of(rates + 1, STRETCHES - 1);
    json_object_update_new(figures,
                           json_pack("{ss sf sf sf sf sI sI}", "detector", easel->detector.name, "raw_gb_s",
                                     gb_s.median, "lowest_gb_s", gb_s.lowest, "highest_gb_s", gb_s.highest,
                                     "spread", (gb_s.highest - gb_s.lowest) / gb_s.median, "events",
                                     (json_int_t)easel->drawn, "batch", (json_int_t)easel->batch.count));
    return STATUS_OK;
}

enum status measure_drawing(const struct named_case *self, const struct scenario *scenario,
                            struct device *gpu, json_t *figures, struct error *error)
{
    if (scenario->source.replay.path[0])
        return FAIL(error, STATUS_BAD_INPUT, "case %s draws a scene, and takes no replay", self->name);
    struct easel *easel = calloc(1, sizeof *easel);
    if (!easel)
        return FAIL_NO_MEMORY(error);
    easel->scenario = *scenario;
    easel->scenario.source.scene.kind = SCENE_SFX;
    const enum status status = measure(easel, gpu, figures, error);
    device_close(&easel->device);
    drawer_close(easel->drawer);
    source_close(easel->source);
    constants_free(&easel->constants);
    workers_destroy(easel->workers);
    free(easel->found);
    free(easel->right);
    free(easel);
    return status;
}
