/* The threads of a block call these functions together. */
#pragma once

#include <math.h>
#include <string.h>

#include "common/device/cuda.cuh"
#include "pipeline/chunk.h"

constexpr unsigned THREADS = CHUNK_GROUPS;
constexpr unsigned WARPS = THREADS / WARP;

__device__ inline unsigned lane_id()
{
    return threadIdx.x % WARP;
}

__device__ inline unsigned warp_id()
{
    return threadIdx.x / WARP;
}

/* Gives the sum over the lanes up to and with this one. */
__device__ inline uint32_t warp_scan(uint32_t value)
{
    uint32_t running = value;
#pragma unroll
    for (unsigned distance = 1; distance < WARP; distance *= 2)
        asm("{ .reg .u32 other; .reg .pred exists;"
            "  shfl.sync.up.b32 other|exists, %0, %1, 0, -1;"
            "  @exists add.u32 %0, %0, other; }"
            : "+r"(running)
            : "r"(distance));
    return running;
}

struct Scan {
    uint32_t before, total;
};

/* The scan gives the sum over the threads before this one, and over all. It has one barrier; another must
 * come before `warp_sums` is used again. */
template <unsigned Warps> __device__ inline Scan block_scan(uint32_t value, uint32_t (&warp_sums)[Warps])
{
    const uint32_t running = warp_scan(value);
    if (lane_id() == WARP - 1)
        warp_sums[warp_id()] = running;
    __syncthreads();
    uint32_t sum = lane_id() < Warps ? warp_sums[lane_id()] : 0;
    return {running - value + __reduce_add_sync(ALL_LANES, lane_id() < warp_id() ? sum : 0),
            __reduce_add_sync(ALL_LANES, sum)};
}

/* The copy goes in whole vectors, so it moves up to 15 bytes more. */
__device__ inline void block_copy(uint8_t *to, const void *from, uint32_t bytes)
{
#pragma unroll 1
    for (uint32_t at = threadIdx.x * sizeof(uint4); at < bytes; at += THREADS * sizeof(uint4))
        *reinterpret_cast<uint4 *>(to + at) =
            *reinterpret_cast<const uint4 *>(static_cast<const uint8_t *>(from) + at);
}

__device__ inline uint32_t bits_of(float value)
{
    return __float_as_uint(value);
}

__device__ inline uint32_t bits_of(uint32_t value)
{
    return value;
}

/* This thread's words go to their place among the block's. */
template <class Word, unsigned Count>
__device__ inline void store_own(void *block, const Word (&words)[Count])
{
    uint4 *own = static_cast<uint4 *>(block) + threadIdx.x * (Count / 4);
#pragma unroll
    for (unsigned i = 0; i < Count; i += 4)
        own[i / 4] = {bits_of(words[i]), bits_of(words[i + 1]), bits_of(words[i + 2]), bits_of(words[i + 3])};
}

template <unsigned Count> __device__ inline void load_own(const void *block, uint32_t (&words)[Count])
{
    const uint4 *own = static_cast<const uint4 *>(block) + threadIdx.x * (Count / 4);
#pragma unroll
    for (unsigned i = 0; i < Count; i += 4) {
        uint4 four = own[i / 4];
        words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
    }
}
