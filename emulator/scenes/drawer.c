#include "emulator/scenes/drawer.h"

#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/detector/batcher.h"
#include "emulator/scenes/drawing.h"
#include "emulator/scenes/sensor.h"

enum {
    PARCELS = 4,
    PARCEL_SPOTS = 1 << 16, /* the most that one shot can have is about a tenth of this */
};

/* A parcel takes shots to the GPU in one copy: first the shots, and then their spots. */
struct parcel {
    struct shot *shots;
    struct device_mark *copied;
};

struct drawer {
    const struct drawing *drawing;
    uint32_t most_frames;
    struct exposure exposure; /* the last */
    struct frame_truth *truths;
    struct spot_list *lists; /* by frame of the request */

    struct sensor *sensor; /* on the CPU; the rest is for a GPU */
    struct device *gpu;
    struct stage stage;
    unsigned warps;
    struct parcel parcels[PARCELS];
    uint64_t parcels_sent;
    struct shot *delivered;
};

static size_t panel_grains(const struct stage *stage)
{
    return (size_t)stage->grain_rows * stage->grain_cols;
}

static enum status open_on_cpu(struct drawer *drawer, struct error *error)
{
    const struct stage *stage = &drawer->drawing->stage;
    const size_t grains = stage->panels * panel_grains(stage);
    TRY(sensor_create(stage, drawer->drawing->workers, &drawer->sensor, error));
    if (!stage->parts)
        return STATUS_OK;
    if (!(drawer->exposure.fields = calloc(grains, (stage->parts + 1) * sizeof(float))))
        return FAIL_NO_MEMORY(error);
    drawer->exposure.grains = drawer->exposure.fields + grains * stage->parts;
    return STATUS_OK;
}

/* `handle` points to an image's pointer, which may be NULL, and gets that of a copy on the GPU. */
static enum status upload_image(struct device *gpu, void *handle, size_t pixels, size_t width,
                                struct error *error)
{
    void *image, *copy;
    memcpy(&image, handle, sizeof image);
    if (!image)
        return STATUS_OK;
    TRY(device_acquire(gpu, RESOURCE_MEMORY, (pixels + SENSOR_SPARE_PIXELS) * width, &copy, error));
    memcpy(handle, &copy, sizeof copy);
    return device_copy(gpu, NULL, copy, image, pixels * width, error);
}

static enum status upload_stage(struct device *gpu, struct stage *stage, struct error *error)
{
    const size_t pixels = (size_t)stage->panels * stage->rows * stage->cols;
    TRY(device_upload(gpu, stage->tables, sizeof *stage->tables, &stage->tables, error));
    TRY(upload_image(gpu, &stage->kinds, pixels, sizeof *stage->kinds, error));
    TRY(upload_image(gpu, &stage->mean, pixels, sizeof(float), error));
    TRY(upload_image(gpu, &stage->pump_change, pixels, sizeof(float), error));
    TRY(upload_image(gpu, &stage->bases, stage->range_count * pixels, sizeof(float), error));
    return upload_image(gpu, &stage->gains, stage->range_count * pixels, sizeof(float), error);
}

static enum status open_on_gpu(struct drawer *drawer, struct error *error)
{
    struct device *gpu = drawer->gpu;
    const struct stage *stage = &drawer->drawing->stage;
    const size_t grain_bytes = stage->panels * panel_grains(stage) * sizeof(float);
    const size_t parcel_bytes =
        drawer->most_frames * sizeof(struct shot) +
        drawer->drawing->scene->has_crystals * sizeof(struct bragg_spot) * PARCEL_SPOTS;
    TRY(gpu->ops->enter(gpu, error));
#if BEAMRIG_CUDA
    TRY(sensor_prepare_cuda(stage, &drawer->warps, error));
#endif
    drawer->stage = *stage;
    TRY(upload_stage(gpu, &drawer->stage, error));
    TRY(device_acquire(gpu, RESOURCE_MEMORY, parcel_bytes, &drawer->delivered, error));
    for (struct parcel *parcel = drawer->parcels; parcel < drawer->parcels + PARCELS; parcel++) {
        TRY(device_acquire(gpu, RESOURCE_HOST_MEMORY, parcel_bytes, &parcel->shots, error));
        TRY(device_acquire(gpu, RESOURCE_MARK, 0, &parcel->copied, error));
    }
    if (!stage->parts)
        return STATUS_OK;
    TRY(device_acquire(gpu, RESOURCE_MEMORY, stage->parts * grain_bytes, &drawer->exposure.fields, error));
    return device_acquire(gpu, RESOURCE_MEMORY,
                          drawer->most_frames * grain_bytes + SENSOR_SPARE_PIXELS * sizeof(float),
                          &drawer->exposure.grains, error);
}

enum status drawer_open(const struct drawing *drawing, struct device *device, uint32_t most_frames,
                        struct drawer **opened, struct error *error)
{
    struct drawer *drawer = *opened = malloc(sizeof *drawer);
    if (!drawer)
        return FAIL_NO_MEMORY(error);
    *drawer = (struct drawer){.drawing = drawing,
                              .most_frames = most_frames,
                              .truths = calloc(most_frames, sizeof *drawer->truths),
                              .lists = calloc(most_frames, sizeof *drawer->lists),
                              .gpu = device && device->kind == BACKEND_CUDA ? device : NULL};
    if (!drawer->truths || !drawer->lists)
        return FAIL_NO_MEMORY(error);
    return drawer->gpu ? open_on_gpu(drawer, error) : open_on_cpu(drawer, error);
}

void drawer_close(struct drawer *drawer)
{
    if (!drawer)
        return;
    sensor_destroy(drawer->sensor);
    if (!drawer->gpu)
        free(drawer->exposure.fields);
    for (uint32_t i = 0; drawer->lists && i < drawer->most_frames; i++)
        free(drawer->lists[i].spots);
    free(drawer->lists);
    free(drawer->truths);
    free(drawer);
}

struct shooting {
    struct drawer *drawer;
    const uint64_t *frames;
    atomic_bool lacks_memory;
};

static void shoot(void *context, size_t i, unsigned worker)
{
    (void)worker;
    struct shooting *shooting = context;
    const struct drawer *drawer = shooting->drawer;
    struct spot_list *list = &drawer->lists[i];
    struct error unused;
    if (drawing_shoot(drawer->drawing, shooting->frames[i], &drawer->truths[i], list, &unused))
        shooting->lacks_memory = true;
    /* Otherwise every list would come to hold a hit's memory. */
    if (list->spots && !drawer->truths[i].hit) {
        free(list->spots);
        *list = (struct spot_list){0};
    }
}

static struct shot shot_of(const struct frame_truth *truth, uint64_t frame, const struct bragg_spot *spots)
{
    return (struct shot){frame, truth->pulse_scale, truth->pump_scale, spots, (uint32_t)truth->spot_count};
}

/* Points the exposure at the request's ith frame. */
static void aim(struct exposure *exposure, const struct draw_request *request, uint32_t i)
{
    if (exposure->first_panel != request->first_panel || exposure->panels != request->panels)
        exposure->next_frame = 0;
    exposure->first_panel = request->first_panel;
    exposure->panels = request->panels;
    exposure->words = request->words + i * request->frame_stride;
    exposure->photons = request->photons ? request->photons + i * request->frame_stride : NULL;
    exposure->frame_stride = request->frame_stride;
    exposure->panel_stride = request->panel_stride;
}

static void draw_on_cpu(struct drawer *drawer, const struct draw_request *request)
{
    struct exposure *exposure = &drawer->exposure;
    for (uint32_t i = 0; i < request->count; i++) {
        const struct shot shot = shot_of(&drawer->truths[i], request->frames[i], drawer->truths[i].spots);
        aim(exposure, request, i);
        sensor_expose(drawer->sensor, &shot, exposure);
        exposure->next_frame = shot.frame + 1;
        for (uint32_t panel = 0; panel < request->panels; panel++)
            batcher_blank_disabled(drawer->drawing->detector, 1,
                                   exposure->words + panel * request->panel_stride, sizeof *exposure->words);
    }
}

/* Fills a parcel with the `count` shots from `first` on, and returns its bytes. */
static size_t pack(const struct drawer *drawer, const struct draw_request *request, uint32_t first,
                   uint32_t count, struct shot *shots)
{
    size_t bytes = count * sizeof *shots;
    for (uint32_t i = 0; i < count; i++) {
        const struct frame_truth *truth = &drawer->truths[first + i];
        shots[i] = shot_of(truth, request->frames[first + i],
                           (const struct bragg_spot *)((char *)drawer->delivered + bytes));
        if (truth->spot_count)
            memcpy((char *)shots + bytes, truth->spots, truth->spot_count * sizeof *truth->spots);
        bytes += truth->spot_count * sizeof *truth->spots;
    }
    return bytes;
}

/* Queues as many of the frames from *first on as one parcel takes, and moves *first past them. */
static enum status send_parcel(struct drawer *drawer, struct device_queue *queue,
                               const struct draw_request *request, uint32_t *first, struct error *error)
{
    const struct device *gpu = drawer->gpu;
    const struct parcel *parcel = &drawer->parcels[drawer->parcels_sent % PARCELS];
    uint32_t count = 0;
    for (size_t spots = 0; *first + count < request->count; count++)
        if ((spots += drawer->truths[*first + count].spot_count) > PARCEL_SPOTS)
            break;
    if (!count)
        return FAIL(error, STATUS_BAD_INPUT, "a shot has more than the %d spots that a GPU draws",
                    PARCEL_SPOTS);
    for (bool is_free = drawer->parcels_sent++ < PARCELS; !is_free;) {
        TRY(gpu->ops->test_mark(parcel->copied, &is_free, error));
        if (!is_free)
            clock_nap();
    }
    TRY(device_copy(gpu, queue, drawer->delivered, parcel->shots,
                    pack(drawer, request, *first, count, parcel->shots), error));
    TRY(gpu->ops->set_mark(queue, parcel->copied, error));
    aim(&drawer->exposure, request, *first);
#if BEAMRIG_CUDA
    TRY(sensor_expose_cuda(queue, &drawer->stage, drawer->warps, drawer->delivered, count, &drawer->exposure,
                           error));
#endif
    *first += count;
    drawer->exposure.next_frame = request->frames[*first - 1] + 1;
    return STATUS_OK;
}

enum status drawer_draw(struct drawer *drawer, struct device_queue *queue, const struct draw_request *request,
                        struct error *error)
{
    const struct drawing *drawing = drawer->drawing;
    if (request->count > drawer->most_frames || !request->panels ||
        (uint64_t)request->first_panel + request->panels > drawing->stage.panels)
        return FAIL(error, STATUS_BAD_INPUT, "cannot draw %u frames of %u panels from panel %u on",
                    request->count, request->panels, request->first_panel);
    struct shooting shooting = {drawer, request->frames, false};
    workers_run(drawing->workers, request->count, shoot, &shooting);
    if (shooting.lacks_memory)
        return FAIL_NO_MEMORY(error);
    if (request->truths)
        memcpy(request->truths, drawer->truths, request->count * sizeof *request->truths);
    if (!drawer->gpu)
        draw_on_cpu(drawer, request);
    for (uint32_t first = 0; drawer->gpu && first < request->count;)
        TRY(send_parcel(drawer, queue, request, &first, error));
    return STATUS_OK;
}
