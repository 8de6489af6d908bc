#include "pipeline/reduce/dither/format.h"
#include "pipeline/reduce/pack/chunk.h"

VECTORISED static size_t dither_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    enum {
        DRAWS = CHUNK_VALUES / DITHER_DRAW_VALUES
    };
    _Alignas(64) float values[CHUNK_VALUES];
    _Alignas(64) int32_t bins[CHUNK_VALUES];
    _Alignas(64) union {
        uint32_t words[DRAWS][4];
        uint16_t halves[CHUNK_VALUES];
    } random;
    const float inverse_step = frame->job->quantiser.inverse_step;
    const uint64_t key = frame->job->timestamps[frame->event];
    const uint32_t panel = frame->job->first_panel + frame->panel;
    for (uint32_t i = 0; i < DRAWS; i++) {
        const philox4x32_ctr_t draw = dither_draw(key, panel, chunk * DRAWS + i);
        for (size_t word = 0; word < 4; word++)
            random.words[i][word] = draw.v[word];
    }
    frame_load_chunk(frame, chunk, values);
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        bins[i] = (int32_t)bits_of_float(dither_biased_bin(values[i], inverse_step, random.halves[i]));
    return put_chunk(bins, values, to);
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    size_t bytes = frame_encode_chunks(frame, dither_chunk, stream);
    store_u32(stream + DITHER_PANEL_OFFSET, frame->job->first_panel + frame->panel);
    store_u64(stream + DITHER_KEY_OFFSET, frame->job->timestamps[frame->event]);
    return bytes;
}

static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    (void)error;
    job->quantiser = quantiser_for(setup, PACK_STEP_PER_BOUND);
    pack_prepare_head(job, "BRD1", DITHER_PREFIX_BYTES, sizeof(float));
    return STATUS_OK;
}

const struct encoder dither_encoder = {.prepare = prepare, .cpu_encode = encode};
