#include "pipeline/reduce/pack/chunk.h"

VECTORISED static size_t pack_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) float values[CHUNK_VALUES];
    _Alignas(64) int32_t bins[CHUNK_VALUES];
    const float inverse_step = frame->job->quantiser.inverse_step;
    frame_load_chunk(frame, chunk, values);
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        bins[i] = (int32_t)bits_of_float(pack_biased_bin(values[i], inverse_step));
    return put_chunk(bins, values, to);
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    return frame_encode_chunks(frame, pack_chunk, stream);
}

static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    (void)error;
    job->quantiser = quantiser_for(setup, PACK_STEP_PER_BOUND);
    pack_prepare_head(job, "BRP1", PACK_PREFIX_BYTES, sizeof(float));
    return STATUS_OK;
}

const struct encoder pack_encoder = {.prepare = prepare, .cpu_encode = encode};
