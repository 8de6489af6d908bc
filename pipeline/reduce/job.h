/* A batch of frames to encode, as both back ends take it. Stream (event, panel) is number
 * event x panels + panel. */
#pragma once

#include "common/checksum.h"
#include "pipeline/calibrate/calibration.h"
#include "pipeline/chunk.h"
#include "pipeline/reduce/quantiser.h"

enum {
    BATCH_MAX_EVENTS = 256,
    STREAM_ALIGNMENT = 16, /* in the output */
    STREAM_SLACK = 64,     /* an encoder may scribble this far past a stream's end */
    PREFIX_MAX_BYTES = 16,
};

/* The start of a chunked stream: a fixed prefix, and then each chunk's size as a u16. */
struct stream_head {
    uint8_t prefix[PREFIX_MAX_BYTES];
    uint32_t prefix_bytes;
    uint32_t bytes; /* with the sizes and any padding; 0 for a stream without a head */
};

struct stream_result {
    uint64_t offset; /* in the output */
    struct stream_digest digest;
};

struct reduce_job {
    enum codec codec;
    struct quantiser quantiser;
    uint32_t panels, values, chunks; /* the last two of one panel */
    struct stream_head head;

    /* Frames are readable to the end of their last chunk. */
    const uint8_t *input; /* (buffer, panel) */
    uint64_t input_stride;
    bool input_is_float; /* calibrated already, and filled up with zeros */
    struct calibration calibration;
    const uint16_t *predicted;    /* lossless: (panel, padded pixels) */
    const uint32_t *stored_order; /* raw: the pixel at each place of the stream */

    uint8_t *scratch; /* per stream on the GPU, per worker on the CPU */
    uint64_t scratch_stride;
    uint8_t *output;
    uint64_t output_stride; /* room for one stream */
    unsigned long long *output_used;
    struct stream_result *results; /* host memory */

    uint32_t events;
    uint16_t buffer_of_event[BATCH_MAX_EVENTS];
};

PORTABLE const uint8_t *job_frame(const struct reduce_job *job, uint32_t event, uint32_t panel)
{
    return job->input + ((uint64_t)job->buffer_of_event[event] * job->panels + panel) * job->input_stride;
}

PORTABLE uint32_t job_chunk_values(const struct reduce_job *job, uint32_t chunk)
{
    uint32_t left = job->values - chunk * CHUNK_VALUES;
    return left < CHUNK_VALUES ? left : (uint32_t)CHUNK_VALUES;
}

struct reduce_ops {
    /* Sets scratch_stride, and returns the scratch that a job of so many streams needs. */
    uint64_t (*plan_scratch)(struct reduce_job *job, const struct device *device, uint64_t streams);
    /* When the queue is past this, the frames have been read. */
    enum status (*encode)(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                          struct error *error);
    /* And past this, output and results are whole. */
    enum status (*assemble)(struct device_queue *queue, const struct reduce_job *job, struct error *error);
};

extern const struct reduce_ops cpu_reduce_ops, cuda_reduce_ops;

struct kernel_usage {
    unsigned registers, spill_bytes; /* of a thread */
    unsigned shared_bytes;
    double occupancy;
};

/* On the calling thread's device. */
enum status cuda_reduce_usage(enum codec codec, struct kernel_usage *encoding, struct kernel_usage *assembly,
                              struct error *error);
