/* The CPU's encoders. Each writes one stream and returns its size. */
#pragma once

#include "pipeline/calibrate/cpu.h"
#include "pipeline/reduce/job.h"

struct frame {
    const struct reduce_job *job;
    uint32_t event, panel;
    void *scratch;
};

size_t cpu_encode_pack(const struct frame *frame, uint8_t *stream);
size_t cpu_encode_dither(const struct frame *frame, uint8_t *stream);
size_t cpu_encode_lossless(const struct frame *frame, uint8_t *stream);
size_t cpu_encode_lc(const struct frame *frame, uint8_t *stream); /* and pfpl */
size_t cpu_encode_sz3(const struct frame *frame, uint8_t *stream);
size_t cpu_encode_roibin(const struct frame *frame, uint8_t *stream);

size_t cpu_sz3_scratch_bytes(const struct reduce_job *job);
size_t cpu_roibin_scratch_bytes(const struct reduce_job *job);

static inline void frame_load_chunk(const struct frame *frame, uint32_t chunk, float *values)
{
    frames_load_chunk(&frame->job->frames, frame->event, frame->panel, chunk, values);
}

static inline const uint16_t *frame_words(const struct frame *frame)
{
    return (const uint16_t *)frames_pixels(&frame->job->frames, frame->event, frame->panel);
}

typedef size_t chunk_encoder(const struct frame *frame, uint32_t chunk, uint8_t *to);

static inline size_t frame_encode_chunks(const struct frame *frame, chunk_encoder *encode, uint8_t *stream)
{
    const struct stream_head *head = &frame->job->head;
    size_t size = head->bytes;
    memset(stream, 0, head->bytes);
    memcpy(stream, head->prefix, head->prefix_bytes);
    for (uint32_t chunk = 0; chunk < frame->job->frames.chunks; chunk++) {
        size_t bytes = encode(frame, chunk, stream + size);
        store_u16(stream + head->prefix_bytes + 2 * (size_t)chunk, (uint16_t)bytes);
        size += bytes;
    }
    return size;
}
