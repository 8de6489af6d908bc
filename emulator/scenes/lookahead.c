#include "emulator/scenes/lookahead.h"

#include "emulator/scenes/drawer.h"

enum {
    BATCH_PIXELS = 1 << 25,
    MOST_FRAMES = 1024,
};

struct lookahead {
    const struct drawing *drawing;
    struct device *device;
    struct device_queue *queue;
    struct drawer *drawer;
    uint64_t frames;
    uint32_t most_frames;
    struct draw_request batch; /* the last */
    uint16_t *words;           /* its copy on the host */
    uint8_t *photons;
    uint64_t numbers[MOST_FRAMES];
    struct frame_truth truths[MOST_FRAMES];
};

enum status lookahead_open(const struct drawing *drawing, struct device *device, uint64_t frames,
                           struct lookahead **opened, struct error *error)
{
    struct lookahead *ahead = *opened = calloc(1, sizeof *ahead);
    if (!ahead)
        return FAIL_NO_MEMORY(error);
    const size_t panel_pixels = detector_pixels(drawing->detector),
                 pixels = drawing->stage.panels * panel_pixels;
    ahead->drawing = drawing;
    ahead->device = device;
    ahead->frames = frames;
    ahead->most_frames = (uint32_t)clamp_u64(min_u64(BATCH_PIXELS / pixels, frames), 1, MOST_FRAMES);
    ahead->batch = (struct draw_request){.frames = ahead->numbers,
                                         .panels = drawing->stage.panels,
                                         .frame_stride = pixels,
                                         .panel_stride = panel_pixels,
                                         .truths = ahead->truths};
    const size_t cells = ahead->most_frames * pixels;
    TRY(drawer_open(drawing, device, ahead->most_frames, &ahead->drawer, error));
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &ahead->queue, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, cells * sizeof(uint16_t), &ahead->batch.words, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, cells, &ahead->batch.photons, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, cells * sizeof(uint16_t), &ahead->words, error));
    return device_acquire(device, RESOURCE_HOST_MEMORY, cells, &ahead->photons, error);
}

static enum status draw_batch(struct lookahead *ahead, uint64_t first, struct error *error)
{
    const struct device *device = ahead->device;
    struct draw_request batch = ahead->batch;
    ahead->batch.count = 0;
    batch.count = (uint32_t)clamp_u64(ahead->frames - min_u64(first, ahead->frames), 1, ahead->most_frames);
    for (uint32_t i = 0; i < batch.count; i++)
        ahead->numbers[i] = first + i;
    const size_t cells = batch.count * batch.frame_stride;
    TRY(device->ops->enter(device, error));
    TRY(drawer_draw(ahead->drawer, ahead->queue, &batch, error));
    TRY(device_copy(device, ahead->queue, ahead->words, batch.words, cells * sizeof(uint16_t), error));
    TRY(device_copy(device, ahead->queue, ahead->photons, batch.photons, cells, error));
    TRY(device->ops->finish(ahead->queue, error));
    ahead->batch = batch;
    return STATUS_OK;
}

struct handing {
    const struct lookahead *ahead;
    size_t first; /* pixel in the batch */
    uint16_t *words;
    uint8_t *photons;
};

static void hand_over_panel(void *context, size_t panel, unsigned worker)
{
    (void)worker;
    const struct handing *handing = context;
    const size_t pixels = handing->ahead->batch.panel_stride, to = panel * pixels, from = handing->first + to;
    memcpy(handing->words + to, handing->ahead->words + from, pixels * sizeof(uint16_t));
    if (handing->photons)
        memcpy(handing->photons + to, handing->ahead->photons + from, pixels);
}

enum status lookahead_take(struct lookahead *ahead, uint64_t frame, uint16_t *words, uint8_t *photons,
                           struct frame_truth *truth, struct error *error)
{
    if (frame - ahead->numbers[0] >= ahead->batch.count)
        TRY(draw_batch(ahead, frame, error));
    const size_t place = frame - ahead->numbers[0];
    *truth = ahead->truths[place];
    workers_run(ahead->drawing->workers, ahead->batch.panels, hand_over_panel,
                &(struct handing){ahead, place * ahead->batch.frame_stride, words, photons});
    return STATUS_OK;
}

void lookahead_close(struct lookahead *ahead)
{
    if (ahead)
        drawer_close(ahead->drawer);
    free(ahead);
}
