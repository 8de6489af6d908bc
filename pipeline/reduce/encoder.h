/* Each codec defines a row of encoders in its own folder. This has the row, and what the rows share. */
#pragma once

#include "pipeline/calibrate/cpu.h"
#include "pipeline/reduce/reducer.h"

/* The CPU encodes one frame of a job at a time. */
struct frame {
    const struct reduce_job *job;
    uint32_t event, panel;
    void *scratch;
};

/* Its sibling for the GPU is NAME_cuda_ops. */
struct encoder {
    /* Completes the job for both back ends: its output_stride, and any quantiser, head and own struct. */
    enum status (*prepare)(struct reduce_job *job, const struct reduce_setup *setup, struct error *error);
    /* Gives the scratch that a worker needs. It is NULL for none. */
    size_t (*cpu_scratch_bytes)(const struct reduce_job *job);
    /* Writes one stream and returns its size. */
    size_t (*cpu_encode)(const struct frame *frame, uint8_t *stream);
};

#define DECLARE_ENCODER(constant, name, ...) extern const struct encoder name##_encoder;
BUILT_IN_CODECS(DECLARE_ENCODER)
extern const struct encoder plug_in_encoder;

/* This is the prepare() of the codecs whose chunks lie in LC's container. */
enum status lc_prepare(struct reduce_job *job, const struct reduce_setup *setup, struct error *error);

/* Makes room in the output for the job's head, and for so many bytes a chunk and besides. */
static inline void job_reserve_output(struct reduce_job *job, uint64_t most_per_chunk, uint64_t most_besides)
{
    const uint64_t most = job->head.bytes + job->frames.chunks * most_per_chunk + most_besides;
    job->output_stride = round_up(most + STREAM_SLACK, STREAM_ALIGNMENT);
}

static inline struct quantiser quantiser_for(const struct reduce_setup *setup, float step_per_bound)
{
    const float bound = (float)setup->settings->error_bound, step = bound * step_per_bound;
    return (struct quantiser){bound, step, 1 / step};
}

static inline void frame_load_chunk(const struct frame *frame, uint32_t chunk, float *values)
{
    frames_load_chunk(&frame->job->frames, frame->event, frame->panel, chunk, values);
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
