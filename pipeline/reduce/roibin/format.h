/* The two back ends' encoders of `roibin` share this. docs/reference/codecs.md is the specification. */
#pragma once

#include "pipeline/reduce/job.h"

/* A stream's preamble is this head, the boxes' centres and their pixels. A `pack` stream follows it. */
struct roibin_head {
    uint32_t magic, preamble_bytes;
    uint32_t rows, cols;
    uint16_t radius, bin;
    uint32_t boxes;
};

enum {
    ROIBIN_MAGIC = 'B' | 'R' << 8 | 'R' << 16 | '1' << 24,
};

struct roibin_sizes {
    uint32_t radius, bin;
};

#define roibin_sizes(job) JOB_OWN(job, struct roibin_sizes)

/* A box's bottom and right lie just outside it. */
struct roibin_box {
    uint32_t top, bottom, left, right;
};

PORTABLE struct roibin_box roibin_box_of(const struct reduce_job *job, uint32_t centre)
{
    const uint32_t rows = job->frames.rows, cols = job->frames.cols, radius = roibin_sizes(job)->radius;
    const uint32_t row = centre / cols, col = centre % cols;
    struct roibin_box box = {row > radius ? row - radius : 0, row + radius < rows ? row + radius + 1 : rows,
                             col > radius ? col - radius : 0, col + radius < cols ? col + radius + 1 : cols};
    return box;
}

PORTABLE uint32_t roibin_centre(const struct reduce_job *job, uint32_t stream, uint32_t box)
{
    const struct peak *peak = job->peaks.peaks + (size_t)stream * PEAKS_MAX + box;
    return peak->row * job->frames.cols + peak->col;
}

PORTABLE uint32_t roibin_preamble_bytes(uint32_t boxes, uint32_t pixels)
{
    const uint32_t used = (uint32_t)sizeof(struct roibin_head) + 4 * (boxes + pixels);
    return (used + STREAM_ALIGNMENT - 1) / STREAM_ALIGNMENT * STREAM_ALIGNMENT;
}

/* Overlapping boxes share their pixels, so there are never more than the frame has. */
PORTABLE uint32_t roibin_largest_preamble(const struct reduce_job *job)
{
    const uint32_t side = 2 * roibin_sizes(job)->radius + 1, pixels = PEAKS_MAX * side * side;
    return roibin_preamble_bytes(PEAKS_MAX, pixels < job->frames.values ? pixels : job->frames.values);
}

/* Writes the head and the padding, and returns the preamble's size. */
PORTABLE uint32_t roibin_finish_preamble(const struct reduce_job *job, struct roibin_head *head,
                                         uint32_t boxes, uint32_t pixels)
{
    const uint32_t bytes = roibin_preamble_bytes(boxes, pixels);
    const struct roibin_head filled = {ROIBIN_MAGIC,
                                       bytes,
                                       job->frames.rows,
                                       job->frames.cols,
                                       (uint16_t)roibin_sizes(job)->radius,
                                       (uint16_t)roibin_sizes(job)->bin,
                                       boxes};
    *head = filled;
    for (size_t word = sizeof *head / 4 + boxes + pixels; word < bytes / 4; word++)
        ((uint32_t *)head)[word] = 0;
    return bytes;
}

/* A block that lies wholly in boxes has a sum of 0. */
PORTABLE float roibin_mean(float sum, uint32_t count)
{
    return calibration_settle_nan(sum / (float)(int32_t)(count ? count : 1));
}

/* Gives the job that packs the binned images. The caller says where they lie. */
PORTABLE struct reduce_job roibin_pack_job(const struct reduce_job *job)
{
    const uint32_t bin = roibin_sizes(job)->bin;
    struct reduce_job pack = *job;
    pack.frames = frames_of_shape(job->frames.panels, (job->frames.rows + bin - 1) / bin,
                                  (job->frames.cols + bin - 1) / bin);
    pack.frames.input_is_float = true;
    pack.frames.events = job->frames.events;
    return pack;
}
