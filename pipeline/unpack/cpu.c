#include "pipeline/unpack/job.h"

static void unpack_frame(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct unpack_job *job = context;
    const uint32_t frame = (uint32_t)item, *starts = unpack_starts(job, frame);
    unpack_parse(job, frame);
    if (!job->images || *starts == NO_TILE_START)
        return;
    const uint8_t *batch = unpack_buffer(job, frame) + job->ring.bus_width;
    uint16_t *image = unpack_image(job, frame);
    for (uint32_t i = 0; i < job->pixels; i++)
        image[i] = unpack_pixel(job->packing, batch, starts, job->sources[i]);
}

enum status cpu_unpack(struct device *device, struct device_queue *queue, const struct unpack_job *job,
                       struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, job->frames, unpack_frame, (void *)job);
    return STATUS_OK;
}
