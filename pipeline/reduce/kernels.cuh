/* Encoding takes two kernels. The first has a block for each chunk of each panel, which walks through the
 * batch's frames and leaves every encoded chunk in a slot of the scratch memory. The second has a block for
 * each stream, and joins its chunks. */
#pragma once

#include "pipeline/block.cuh"

extern "C" {
#include "pipeline/reduce/job.h"
}

/* These two serve the codecs whose chunks are joined byte by byte, after the stream's head. */
uint64_t gather_scratch_bytes(const reduce_job *job);
enum status gather_streams(device_queue *queue, const reduce_job *job, struct error *error);

constexpr uint32_t GATHER_SLOT_BYTES = 16640;

/* A stream's scratch starts with its head, which has the chunks' sizes even where the stream has not. */
PORTABLE uint32_t scratch_head_bytes(const reduce_job &job)
{
    return (PREFIX_MAX_BYTES + 2 * job.frames.chunks + STREAM_SLACK + 255) / 256 * 256;
}

inline uint64_t chunk_scratch_bytes(const reduce_job &job, uint32_t slot_bytes)
{
    return scratch_head_bytes(job) + uint64_t{job.frames.chunks} * slot_bytes;
}

__device__ inline uint8_t *stream_scratch(const reduce_job &job, uint32_t stream)
{
    return job.scratch + stream * job.scratch_stride;
}

/* Takes the next free place in the output. Streams land in any order, but without gaps. */
__device__ inline uint64_t claim_output(const reduce_job &job, uint32_t bytes)
{
    return atomicAdd(job.output_used, (bytes + STREAM_ALIGNMENT - 1) / STREAM_ALIGNMENT * STREAM_ALIGNMENT);
}

/* Adds up the threads' checksum terms and hands the block's stream to the host. */
template <unsigned Warps>
__device__ inline void publish_stream(const reduce_job &job, uint64_t offset, uint32_t bytes, uint64_t sum)
{
    __shared__ uint64_t warp_sums[Warps];
    for (unsigned distance = WARP / 2; distance; distance /= 2)
        sum += __shfl_down_sync(ALL_LANES, sum, distance);
    if (lane_id() == 0)
        warp_sums[warp_id()] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (unsigned warp = 1; warp < Warps; warp++)
            sum += warp_sums[warp];
        job.results[blockIdx.x] = {offset, {sum, bytes}};
    }
}
