#include <stdlib.h>

#include "pipeline/reduce/lossless/format.h"
#include "pipeline/reduce/pack/chunk.h"

VECTORISED static size_t lossless_chunk(const struct frame *frame, uint32_t chunk, uint8_t *to)
{
    _Alignas(64) int32_t bins[CHUNK_VALUES];
    const size_t first = (size_t)chunk * CHUNK_VALUES,
                 count = frames_chunk_values(&frame->job->frames, chunk);
    uint16_t room[CHUNK_VALUES];
    const uint16_t *words = frames_chunk_words(&frame->job->frames, frame->event, frame->panel, chunk, room);
    const uint16_t *predicted = JOB_OWN(frame->job, struct lossless_prediction)->words +
                                frames_panel_start(&frame->job->frames, frame->panel) + first;
    const uint32_t adc_shift = frame->job->frames.calibration.adc_shift;
    for (size_t i = 0; i < CHUNK_VALUES; i++)
        bins[i] = lossless_biased_bin(words[i], adc_shift, predicted[i]);
    for (size_t i = count; i < CHUNK_VALUES; i++)
        bins[i] = PACK_BIN_ZERO;
    return put_chunk(bins, NULL, to);
}

static size_t encode(const struct frame *frame, uint8_t *stream)
{
    return frame_encode_chunks(frame, lossless_chunk, stream);
}

static enum status prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error)
{
    struct lossless_prediction prediction = {NULL};
    const size_t bytes = frames_panel_start(&job->frames, job->frames.panels) * sizeof *prediction.words;
    uint16_t *table = calloc(1, bytes);
    if (!table)
        return FAIL_NO_MEMORY(error);
    for (uint32_t panel = 0; panel < job->frames.panels; panel++)
        calibration_predict(setup->constants, panel, table + frames_panel_start(&job->frames, panel));
    enum status status = device_upload(setup->device, table, bytes, &prediction.words, error);
    free(table);
    JOB_SET_OWN(job, prediction);
    pack_prepare_head(job, "BRL1", PACK_PREFIX_BYTES, sizeof(uint16_t));
    return status;
}

const struct encoder lossless_encoder = {.prepare = prepare, .cpu_encode = encode};
