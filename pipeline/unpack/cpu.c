#include "pipeline/unpack/job.h"

static void unpack_frame(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct unpack_job *job = context;
    const uint32_t frame = (uint32_t)item, *starts = job->tile_starts + item * job->layout.pieces;
    const uint8_t *batch = unpack_buffer(job, frame) + job->ring.bus_width;
    uint16_t *image = unpack_image(job, frame);
    unpack_parse(job, frame);
    if (*starts == NO_TILE_START)
        return;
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
