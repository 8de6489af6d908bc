/* Kernels add up structs of doubles, always in the same order. Each block of threads leaves a part, and
 * fold() adds the parts of each row of the grid. The grid depends on the frames' size alone. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/device/cuda.cuh"

extern "C" {
#include "reports/metrics/gpu.h"
}

constexpr unsigned THREADS = 256;
constexpr unsigned MOST_BLOCKS = 2048;

template <class Sums> constexpr unsigned WIDTH = sizeof(Sums) / sizeof(double);

/* Gives a row of blocks for each group, and each thread about `each` of the group's items. */
template <class Sums> dim3 grid_for(unsigned groups, size_t items, unsigned each)
{
    const uint64_t most = min_u64(MOST_BLOCKS, GPU_PARTS / WIDTH<Sums>) / groups;
    return dim3(static_cast<unsigned>(clamp_u64(divide_up(items, THREADS * each), 1, most)), groups);
}

template <class Sums> Sums *parts_of(const gpu *gpu)
{
    return reinterpret_cast<Sums *>(gpu->parts);
}

template <class... Parameters, class... Arguments>
enum status launch(const gpu *gpu, const char *name, void (*kernel)(Parameters...), dim3 grid,
                   struct error *error, Arguments... arguments)
{
    return cuda_launch(name, kernel, grid, THREADS, 0, gpu->queue, error, arguments...);
}

inline enum status await(const gpu *gpu, struct error *error)
{
    return gpu->device.ops->finish(gpu->queue, error);
}

/* Waits for the totals, and leaves them in `gpu->totals`. The first `maxima` of a part's doubles are not
 * added. */
enum status fold_doubles(const gpu *gpu, const double *parts, dim3 grid, unsigned width, unsigned maxima,
                         struct error *error);

/* `totals` gets one element for each row of the grid. */
template <class Sums>
enum status fold(const gpu *gpu, const Sums *parts, dim3 grid, Sums *totals, struct error *error,
                 unsigned maxima = 0)
{
    TRY(fold_doubles(gpu, reinterpret_cast<const double *>(parts), grid, WIDTH<Sums>, maxima, error));
    memcpy(totals, gpu->totals, grid.y * sizeof *totals);
    return STATUS_OK;
}

/* Adds the parts of all rows to `sums`. */
template <class Sums> enum status fold_into(const gpu *gpu, dim3 grid, Sums *sums, struct error *error)
{
    TRY(fold_doubles(gpu, gpu->parts, dim3(grid.x * grid.y), WIDTH<Sums>, 0, error));
    for (unsigned i = 0; i < WIDTH<Sums>; i++)
        reinterpret_cast<double *>(sums)[i] += gpu->totals[i];
    return STATUS_OK;
}

/* A thread's items are first_item(), and then every item_stride(). */
__device__ inline unsigned first_item()
{
    return blockIdx.x * THREADS + threadIdx.x;
}

__device__ inline unsigned item_stride()
{
    return gridDim.x * THREADS;
}

template <class Sums> __device__ inline Sums *own_part(Sums *parts)
{
    return parts + blockIdx.y * gridDim.x + blockIdx.x;
}

__device__ inline double join(double a, double b, bool is_maximum)
{
    return is_maximum ? fmax(a, b) : a + b;
}

/* All threads of a block call this, once, and `to` gets the total of their sums. */
template <unsigned Maxima = 0, class Sums> __device__ inline void block_total(const Sums &own, Sums *to)
{
    __shared__ double warps[THREADS / WARP][WIDTH<Sums>];
#pragma unroll
    for (int i = 0; i < static_cast<int>(WIDTH<Sums>); i++) {
        double value = reinterpret_cast<const double *>(&own)[i];
#pragma unroll
        for (unsigned distance = WARP / 2; distance; distance /= 2)
            value = join(value, __shfl_xor_sync(ALL_LANES, value, distance), i < static_cast<int>(Maxima));
        if (threadIdx.x % WARP == 0)
            warps[threadIdx.x / WARP][i] = value;
    }
    __syncthreads();
    if (threadIdx.x >= WIDTH<Sums>)
        return;
    double total = warps[0][threadIdx.x];
    for (unsigned warp = 1; warp < THREADS / WARP; warp++)
        total =
            join(total, warps[warp][threadIdx.x], static_cast<int>(threadIdx.x) < static_cast<int>(Maxima));
    reinterpret_cast<double *>(to)[threadIdx.x] = total;
}

/* A block keeps these sums by key in shared memory, and all its threads call each function together. One
 * thread owns each sum, so none needs an atomic operation. */
template <unsigned Keys, class Sums> struct KeyedSums {
    static constexpr unsigned COLUMNS = WIDTH<Sums>;
    double table[Keys * COLUMNS];

    __device__ void clear()
    {
        for (unsigned i = threadIdx.x; i < Keys * COLUMNS; i += THREADS)
            table[i] = 0;
    }

    /* Each thread has left an item in shared memory. Both functions take an item and a column, and a negative
     * key leaves that term out. The items may be overwritten on return. */
    template <class Key, class Term> __device__ void add(Key key_of, Term term_of)
    {
        constexpr unsigned OWNERS = COLUMNS <= 2 ? 128 : COLUMNS <= 8 ? 32 : 8;
        static_assert(OWNERS * COLUMNS <= THREADS);
        const unsigned column = threadIdx.x % COLUMNS, owner = threadIdx.x / COLUMNS;
        __syncthreads();
        if (owner < OWNERS) {
#pragma unroll 4
            for (unsigned item = 0; item < THREADS; item++) {
                const int key = key_of(item, column);
                if (key >= 0 && static_cast<unsigned>(key) % OWNERS == owner)
                    table[key * COLUMNS + column] += term_of(item, column);
            }
        }
        __syncthreads();
    }

    __device__ void store(Sums *to) const
    {
        __syncthreads();
        for (unsigned i = threadIdx.x; i < Keys * COLUMNS; i += THREADS)
            reinterpret_cast<double *>(to)[i] = table[i];
    }
};

/* A part that is a table of those. */
template <unsigned Keys, class Sums> struct Table {
    Sums of[Keys];
};
