/* A batch of frames to encode, as both back ends take it. Streams are numbered as the frames are. */
#pragma once

#include "common/base/checksum.h"
#include "common/detector/tiling.h"
#include "pipeline/calibrate/frames.h"
#include "pipeline/reduce/quantiser.h"
#include "pipeline/trigger/trigger.h"

enum {
    STREAM_ALIGNMENT = 16, /* in the output */
    STREAM_SLACK = 64,     /* an encoder may scribble this far past a stream's end */
    PREFIX_MAX_BYTES = 24,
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
    struct frames frames;
    enum codec codec;
    struct quantiser quantiser;
    struct stream_head head; /* roibin: of its `pack` stream */
    struct {
        uint32_t radius, bin;
    } roibin;

    uint32_t first_panel;       /* of the frames, in the whole detector */
    const uint64_t *timestamps; /* of the events; host memory, read only during encode() */

    const uint16_t *predicted;    /* lossless: (panel, padded pixels) */
    const uint32_t *stored_order; /* raw: the pixel at each place of the stream */
    enum packing packing;         /* raw */
    struct peak_lists peaks;      /* roibin: whole when the queue gets to encode() */

    uint8_t *scratch; /* per stream on the GPU, per worker on the CPU */
    uint64_t scratch_stride;
    uint64_t preamble_offset; /* GPU: where a stream's scratch has roibin's preamble; 0 for none */
    uint8_t *output;
    uint64_t output_stride; /* room for one stream */
    unsigned long long *output_used;
    struct stream_result *results; /* host memory */
};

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
