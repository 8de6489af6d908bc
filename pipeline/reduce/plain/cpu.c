/* `raw` and `calib` store pixels as they are. */
#include <stdlib.h>

#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/plain/format.h"

static enum status prepare_raw(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    struct raw_order order = {.packing = setup->detector->tiling.packing};
    const size_t bytes = frames_panel_start(&job->frames, 1) * sizeof *order.pixel_at;
    uint32_t *table = calloc(1, bytes);
    if (!table)
        return FAIL_NO_MEMORY(error);
    tiling_stored_order(setup->detector, table);
    enum status status = device_upload(setup->device, table, bytes, &order.pixel_at, error);
    free(table);
    JOB_SET_OWN(job, order);
    job_reserve_output(job, CHUNK_VALUES * sizeof(uint16_t), 0);
    return status;
}

static size_t encode_raw(const struct frame *frame, uint8_t *stream)
{
    const struct raw_order *order = JOB_OWN(frame->job, struct raw_order);
    const struct frames *frames = &frame->job->frames;
    const struct frame_view view = frames_view(frames, frame->event, frame->panel);
    if (!frames->tiles.runs)
        return tiling_store(order->packing, order->pixel_at, frames->values, (const uint16_t *)view.pixels,
                            stream);
    for (size_t i = 0; i < frames->values; i++)
        store_u16(stream + i * sizeof(uint16_t),
                  view_word(frames, FRAMES_OF_TILES, view, order->pixel_at[i]));
    return frames->values * sizeof(uint16_t);
}

static enum status prepare_calib(struct reduce_job *job, const struct reduce_setup *setup,
                                 struct error *error)
{
    (void)setup, (void)error;
    job_reserve_output(job, CHUNK_VALUES * sizeof(float), 0);
    return STATUS_OK;
}

VECTORISED static size_t encode_calib(const struct frame *frame, uint8_t *stream)
{
    for (uint32_t chunk = 0; chunk < frame->job->frames.chunks; chunk++)
        frame_load_chunk(frame, chunk, (float *)stream + (size_t)chunk * CHUNK_VALUES);
    return frame->job->frames.values * sizeof(float);
}

const struct encoder raw_encoder = {.prepare = prepare_raw, .cpu_encode = encode_raw};
const struct encoder calib_encoder = {.prepare = prepare_calib, .cpu_encode = encode_calib};
