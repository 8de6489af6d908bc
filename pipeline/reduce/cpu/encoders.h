/* The CPU's encoders. Each writes one stream and returns its size. */
#pragma once

#include "pipeline/calibrate/cpu.h"
#include "pipeline/reduce/job.h"

struct frame {
    const struct reduce_job *job;
    const void *pixels;
    size_t first_constant; /* of its panel */
    void *scratch;
};

size_t cpu_encode_pack(const struct frame *frame, uint8_t *stream);
size_t cpu_encode_lossless(const struct frame *frame, uint8_t *stream);
size_t cpu_encode_lc(const struct frame *frame, uint8_t *stream); /* and pfpl */
size_t cpu_encode_sz3(const struct frame *frame, uint8_t *stream);

size_t cpu_sz3_scratch_bytes(const struct reduce_job *job);

/* A whole chunk of calibrated values; those past the frame's end are 0. */
static inline void frame_load_chunk(const struct frame *frame, uint32_t chunk, float *values)
{
    size_t first = (size_t)chunk * CHUNK_VALUES;
    if (frame->job->input_is_float)
        memcpy(values, (const float *)frame->pixels + first, CHUNK_VALUES * sizeof(float));
    else
        calibrate_chunk(&frame->job->calibration, frame->first_constant + first,
                        (const uint16_t *)frame->pixels + first, values);
}

typedef size_t chunk_encoder(const struct frame *frame, uint32_t chunk, uint8_t *to);

static inline size_t frame_encode_chunks(const struct frame *frame, chunk_encoder *encode, uint8_t *stream)
{
    const struct stream_head *head = &frame->job->head;
    size_t size = head->bytes;
    memset(stream, 0, head->bytes);
    memcpy(stream, head->prefix, head->prefix_bytes);
    for (uint32_t chunk = 0; chunk < frame->job->chunks; chunk++) {
        size_t bytes = encode(frame, chunk, stream + size);
        store_u16(stream + head->prefix_bytes + 2 * (size_t)chunk, (uint16_t)bytes);
        size += bytes;
    }
    return size;
}
