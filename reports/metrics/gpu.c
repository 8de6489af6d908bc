#include "reports/metrics/gpu.h"

enum status gpu_open(struct gpu *gpu, const struct device *device, struct error *error)
{
    gpu->device = *device;
    gpu->device.holdings = NULL;
    TRY(device->ops->enter(device, error));
    return device_acquire(&gpu->device, RESOURCE_QUEUE, 0, &gpu->queue, error);
}

static void *gpu_allocate(struct gpu *gpu, enum resource kind, size_t count, size_t size)
{
    void *memory = NULL;
    if (!gpu->status)
        gpu->status = device_acquire(&gpu->device, kind, max_u64(count * size, 1), &memory, &gpu->error);
    return memory;
}

void *experiment_allocate_there(struct experiment *experiment, size_t count, size_t size)
{
    return experiment->gpu ? gpu_allocate(experiment->gpu, RESOURCE_MEMORY, count, size)
                           : experiment_allocate(experiment, count, size);
}

void *experiment_allocate_shared(struct experiment *experiment, size_t count, size_t size)
{
    return experiment->gpu ? gpu_allocate(experiment->gpu, RESOURCE_HOST_MEMORY, count, size)
                           : experiment_allocate(experiment, count, size);
}

enum status gpu_allocated(const struct gpu *gpu, struct error *error)
{
    return gpu->status ? FAIL(error, gpu->status, "the metrics: %s", gpu->error.message) : STATUS_OK;
}

enum status gpu_copy(const struct gpu *gpu, void *to, const void *from, size_t bytes, struct error *error)
{
    TRY(device_copy(&gpu->device, gpu->queue, to, from, bytes, error));
    return gpu->device.ops->finish(gpu->queue, error);
}

static struct frame_pair make_rooms(struct experiment *experiment,
                                    void *(*allocate)(struct experiment *, size_t, size_t))
{
    const size_t pixels = experiment->panel_count * experiment->pixels;
    return (struct frame_pair){.original = allocate(experiment, pixels, sizeof(float)),
                               .decoded = allocate(experiment, pixels, sizeof(float)),
                               .encoded = allocate(experiment, pixels, sizeof(float)),
                               .ranges = allocate(experiment, pixels, 1),
                               .words = allocate(experiment, pixels, sizeof(uint16_t)),
                               .boxes =
                                   experiment->setup.bound_in_boxes ? allocate(experiment, pixels, 1) : NULL};
}

struct frame_pair gpu_host_rooms(struct experiment *experiment)
{
    struct frame_pair rooms = make_rooms(experiment, experiment_allocate);
    if (experiment_has(experiment, NEEDS_EXPECTED))
        rooms.expected =
            experiment_allocate(experiment, experiment->panel_count * experiment->pixels, sizeof(float));
    if (experiment_has(experiment, NEEDS_DRAWN))
        rooms.shot.photons = experiment_allocate(experiment, experiment->panel_count * experiment->pixels, 1);
    return rooms;
}

struct carrier {
    const struct gpu *gpu;
    enum status status;
    struct error *error;
};

static const void *carry(struct carrier *carrier, const void *image, const void *room, size_t bytes)
{
    if (!image || !room || carrier->status)
        return NULL;
    carrier->status = gpu_copy(carrier->gpu, (void *)room, image, bytes, carrier->error);
    return room;
}

enum status gpu_carry_pair(const struct gpu *gpu, size_t pixels, const struct frame_pair *from,
                           const struct frame_pair *rooms, struct frame_pair *to, struct error *error)
{
    const size_t bytes = pixels * sizeof(float);
    struct carrier carrier = {gpu, STATUS_OK, error};
    *to = *from;
    to->on_gpu = !from->on_gpu;
    to->original = carry(&carrier, from->original, rooms->original, bytes);
    to->ranges = carry(&carrier, from->ranges, rooms->ranges, pixels);
    to->words = carry(&carrier, from->words, rooms->words, pixels * sizeof(uint16_t));
    /* Nothing reads the other images of a dropped frame. */
    if (!from->decoded)
        return carrier.status;
    to->decoded = carry(&carrier, from->decoded, rooms->decoded, bytes);
    to->encoded =
        from->encoded == from->original ? NULL : carry(&carrier, from->encoded, rooms->encoded, bytes);
    to->expected = carry(&carrier, from->expected, rooms->expected, bytes);
    to->boxes = carry(&carrier, from->boxes, rooms->boxes, pixels);
    to->shot.photons = carry(&carrier, from->shot.photons, rooms->shot.photons, pixels);
    return carrier.status;
}

enum status gpu_take_pair(const struct experiment *experiment, struct error *error)
{
    struct gpu *gpu = experiment->gpu;
    const size_t pixels = experiment->panel_count * experiment->pixels;
    const size_t room = experiment->frames % GPU_KEPT_FRAMES * pixels;
    gpu->frame.valid = gpu->oldest.valid + room;
    gpu->frame.x = gpu->oldest.x + room;
    gpu->frame.y = gpu->oldest.y + room;
    gpu->pair = *experiment->pair;
    return gpu->pair.on_gpu ? STATUS_OK
                            : gpu_carry_pair(gpu, pixels, experiment->pair, &gpu->rooms, &gpu->pair, error);
}

static enum status send_rings(struct gpu *gpu, struct experiment *experiment, struct error *error)
{
    const size_t pixels = experiment->pixels, all = experiment->panel_count * pixels;
    struct gpu_frame *frame = &gpu->frame;
    uint32_t starts[RINGS + 1] = {0}, places[RINGS + 1];
    for (size_t ring = 0; ring < RINGS; ring++)
        starts[ring + 1] = starts[ring] + (uint32_t)experiment->ring_pixels[ring];
    memcpy(places, starts, sizeof places);
    uint32_t *by_ring = experiment_allocate(experiment, all, sizeof *by_ring);
    frame->ring = experiment_allocate_there(experiment, all, 1);
    frame->correction = experiment_allocate_there(experiment, all, sizeof(float));
    frame->by_ring = experiment_allocate_there(experiment, all, sizeof *by_ring);
    frame->ring_starts = experiment_allocate_there(experiment, 1, sizeof starts);
    if (!by_ring)
        return FAIL_NO_MEMORY(error);
    TRY(gpu_allocated(gpu, error));
    for (uint32_t index = 0; index < experiment->panel_count; index++) {
        const struct panel *panel = &experiment->panels[index];
        const size_t first = index * pixels;
        for (size_t i = 0; i < pixels; i++)
            by_ring[places[panel->ring[i]]++] = (uint32_t)(first + i);
        TRY(gpu_copy(gpu, frame->ring + first, panel->ring, pixels, error));
        TRY(gpu_copy(gpu, frame->correction + first, panel->correction, pixels * sizeof(float), error));
    }
    TRY(gpu_copy(gpu, frame->ring_starts, starts, sizeof starts, error));
    return gpu_copy(gpu, frame->by_ring, by_ring, all * sizeof *by_ring, error);
}

enum status gpu_join(struct gpu *gpu, struct experiment *experiment, struct error *error)
{
    const size_t pixels = experiment->pixels, all = experiment->panel_count * pixels;
    experiment->gpu = gpu;
    gpu->frame = gpu->oldest = (struct gpu_frame){
        experiment->panel_count,
        experiment->rows,
        experiment->cols,
        (uint32_t)pixels,
        .good = experiment_allocate_there(experiment, all, 1),
        .valid = experiment_allocate_there(experiment, GPU_KEPT_FRAMES * all, 1),
        .x = experiment_allocate_there(experiment, GPU_KEPT_FRAMES * all, sizeof(float)),
        .y = experiment_allocate_there(experiment, GPU_KEPT_FRAMES * all, sizeof(float)),
        .noises = experiment_allocate_there(experiment, experiment->panel_count, sizeof(struct panel_noise))};
    gpu->rooms = make_rooms(experiment, experiment_allocate_there);
    gpu->parts = experiment_allocate_there(experiment, GPU_PARTS, sizeof(double));
    gpu->totals = experiment_allocate_shared(experiment, GPU_TOTALS, sizeof(double));
    TRY(gpu_allocated(gpu, error));
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        TRY(gpu_copy(gpu, gpu->frame.good + i * pixels, experiment->panels[i].good, pixels, error));
    return experiment_has(experiment, NEEDS_GEOMETRY) ? send_rings(gpu, experiment, error) : STATUS_OK;
}
