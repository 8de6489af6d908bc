/* A job is a batch of frames to encode, as both back ends take it. Streams are numbered as the frames are. */
#pragma once

#include "common/base/checksum.h"
#include "common/detector/tiling.h"
#include "common/reduction/codec.h"
#include "pipeline/calibrate/frames.h"
#include "pipeline/reduce/quantiser.h"
#include "pipeline/trigger/trigger.h"

enum {
    STREAM_ALIGNMENT = 16, /* in the output */
    STREAM_SLACK = 64,     /* an encoder may scribble this far past a stream's end */
    PREFIX_MAX_BYTES = 32,
    JOB_OWN_BYTES = 32,
};

/* A chunked stream starts with a fixed prefix, and then each chunk's size as a u16. */
struct stream_head {
    uint8_t prefix[PREFIX_MAX_BYTES];
    uint32_t prefix_bytes;
    uint32_t bytes; /* with the sizes and any padding; 0 for a stream without a head */
};

struct stream_result {
    uint64_t offset; /* in the output */
    struct stream_digest digest;
};

/* Kernels take it by value, so it holds all that they need. */
struct reduce_job {
    struct frames frames;
    enum codec codec;
    struct quantiser quantiser;
    struct stream_head head;

    uint32_t first_panel;       /* of the frames, in the whole detector */
    const uint64_t *timestamps; /* of the events; host memory, read only during encode() */
    struct peak_lists peaks;    /* where the run lists them; whole when the queue gets to encode() */

    const struct reduce_ops *ops;
    unsigned char own[JOB_OWN_BYTES] __attribute__((aligned(8))); /* a struct of the codec's own */

    uint8_t *scratch; /* per stream on the GPU, per worker on the CPU */
    uint64_t scratch_stride;
    uint64_t preamble_offset; /* GPU: where a stream's scratch has what precedes the head; 0 for nothing */
    uint8_t *output;
    uint64_t output_stride; /* room for one stream */
    unsigned long long *output_used;
    struct stream_result *results; /* host memory */
};

PORTABLE const void *job_own_bytes(const struct reduce_job *job)
{
    return job->own;
}

/* A codec's prepare() stores its own struct in the job, and its encoders read it on either back end. */
#define JOB_OWN(job, type) ((const type *)job_own_bytes(job))
#define JOB_SET_OWN(job, value)                                                                              \
    do {                                                                                                     \
        _Static_assert(sizeof(value) <= JOB_OWN_BYTES, "a job has room for it");                             \
        memcpy((job)->own, &(value), sizeof(value));                                                         \
    } while (0)

/* These encode one codec's jobs on one back end. */
struct reduce_ops {
    /* Gives the scratch that one stream needs on the GPU, or one worker on the CPU. It is NULL for none. */
    uint64_t (*scratch_bytes)(const struct reduce_job *job);
    /* When the queue is past this, the frames have been read. */
    enum status (*encode)(struct device *device, struct device_queue *queue, const struct reduce_job *job,
                          struct error *error);
    /* When the queue is past this, output and results are whole. It is NULL where encode() leaves them so. */
    enum status (*assemble)(struct device_queue *queue, const struct reduce_job *job, struct error *error);
};

#define DECLARE_CUDA_OPS(constant, name, ...) extern const struct reduce_ops name##_cuda_ops;
BUILT_IN_CODECS(DECLARE_CUDA_OPS)
