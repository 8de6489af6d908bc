/* Encoding takes two kernels. The first has a block for each chunk of each panel, which walks through the
 * batch's frames and leaves every encoded chunk in a slot of the scratch memory. The second has a block for
 * each stream, and joins its chunks. */
#pragma once

#include "pipeline/reduce/cuda/block.cuh"

using EncodeKernel = void (*)(reduce_job job, uint32_t frames_per_block);
using AssembleKernel = void (*)(reduce_job job);

struct CodecKernels {
    EncodeKernel from_words, from_floats;
    AssembleKernel assemble;
    unsigned assemble_threads;
    uint32_t slot_bytes;
};

CodecKernels raw_kernels(), calib_kernels(), pack_kernels(), lossless_kernels(), lc_kernels(), pfpl_kernels(),
    sz3_kernels();

/* For chunks that are joined byte by byte, after the stream's head. */
CodecKernels with_gather(EncodeKernel from_words, EncodeKernel from_floats);

constexpr uint32_t GATHER_SLOT_BYTES = 16640;

/* A stream's scratch starts with its head, which has the chunks' sizes even where the stream has not. */
PORTABLE uint32_t scratch_head_bytes(const reduce_job &job)
{
    return (PREFIX_MAX_BYTES + 2 * job.chunks + STREAM_SLACK + 255) / 256 * 256;
}

__device__ inline uint8_t *stream_scratch(const reduce_job &job, uint32_t stream)
{
    return job.scratch + stream * job.scratch_stride;
}
