/* golden/'s kernels share these helpers. Unless it says otherwise, a kernel gives a row of its grid to each
 * frame, a block to each chunk of 4096 values, and a thread to each group of 16. */
#pragma once

#include "common/device/cuda.cuh"

constexpr unsigned BLOCK_THREADS = 256;
constexpr unsigned THREAD_VALUES = 16;
constexpr unsigned BLOCK_VALUES = BLOCK_THREADS * THREAD_VALUES;

inline dim3 grid_of(uint64_t items, uint64_t items_of_block, uint32_t frames)
{
    return dim3(static_cast<unsigned>((items + items_of_block - 1) / items_of_block), frames);
}

struct Sums {
    uint32_t before, total;
};

/* All threads of a block call this together. It sums over those before this one, and over all. */
__device__ inline Sums sum_in_block(uint32_t value)
{
    __shared__ uint32_t of_warps[BLOCK_THREADS / WARP];
    const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint32_t running = value;
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        const uint32_t other = __shfl_up_sync(ALL_LANES, running, distance);
        running += lane >= distance ? other : 0;
    }
    __syncthreads(); /* An earlier call may still be reading. */
    if (lane == WARP - 1)
        of_warps[warp] = running;
    __syncthreads();
    const uint32_t of_warp = lane < BLOCK_THREADS / WARP ? of_warps[lane] : 0;
    return {running - value + __reduce_add_sync(ALL_LANES, lane < warp ? of_warp : 0),
            __reduce_add_sync(ALL_LANES, of_warp)};
}

/* Loads the values of an image from `first` on, with zeros past its end. */
__device__ inline void load_group(const float *image, uint32_t first, uint32_t pixels,
                                  float (&group)[THREAD_VALUES])
{
    if (first + THREAD_VALUES <= pixels && reinterpret_cast<uintptr_t>(image) % sizeof(float4) == 0) {
#pragma unroll
        for (unsigned i = 0; i < THREAD_VALUES; i += 4) {
            const float4 four = *reinterpret_cast<const float4 *>(image + first + i);
            group[i] = four.x, group[i + 1] = four.y, group[i + 2] = four.z, group[i + 3] = four.w;
        }
        return;
    }
#pragma unroll
    for (unsigned i = 0; i < THREAD_VALUES; i++)
        group[i] = first + i < pixels ? image[first + i] : 0;
}
