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

/* Takes a thread through the items from `first` to `end`. It loads a batch of them before it uses any, so
 * that the waits for memory overlap. */
template <unsigned Batch, class Load, class Use>
__device__ inline void for_items(unsigned first, unsigned end, unsigned stride, Load load, Use use)
{
    static_assert(Batch == 1 || Batch % 4 == 0);
    for (; first + (Batch - 1) * stride < end; first += Batch * stride) {
        decltype(load(first)) items[Batch];
#pragma unroll
        for (unsigned i = 0; i < Batch; i++)
            items[i] = load(first + i * stride);
#pragma unroll
        for (unsigned i = 0; i < Batch; i++)
            use(items[i]);
    }
    if constexpr (Batch > 1)
        for_items<Batch / 4>(first, end, stride, load, use);
}

__device__ inline unsigned lanes_below()
{
    return (1u << threadIdx.x % WARP) - 1;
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

/* Adds up the terms of a warp's lanes that have the same key, and returns true in the lowest of them, which
 * has the sum. Each lane points at the next with its key, and every round doubles how far it points. */
template <class Term, unsigned Count> __device__ inline bool add_peers(int key, Term (&terms)[Count])
{
    const unsigned peers = __match_any_sync(ALL_LANES, key), lane = threadIdx.x % WARP;
    int next = key < 0 ? -1 : __ffs(peers & ~lanes_below() & ~(1u << lane)) - 1;
    while (__any_sync(ALL_LANES, next >= 0)) {
        const int from = next >= 0 ? next : lane;
#pragma unroll
        for (unsigned i = 0; i < Count; i++) {
            const Term more = __shfl_sync(ALL_LANES, terms[i], from);
            if (next >= 0)
                terms[i] += more;
        }
        next = __shfl_sync(ALL_LANES, next, from);
    }
    return key >= 0 && !(peers & lanes_below());
}

/* A block keeps these sums by key in shared memory, and all its threads call each function together. */
template <unsigned Keys, class Sums> struct KeyedSums {
    static constexpr unsigned COLUMNS = WIDTH<Sums>;
    double table[Keys * COLUMNS];

    __device__ void clear()
    {
        for (unsigned i = threadIdx.x; i < Keys * COLUMNS; i += THREADS)
            table[i] = 0;
    }

    /* Each thread adds term_of(column) to the columns from `First` to `End` of its key, unless that is
     * negative. The warps take turns, since atomic additions would come in any order. */
    template <unsigned First, unsigned End, class TermOf> __device__ void add(int key, TermOf term_of)
    {
        decltype(term_of(First)) terms[End - First];
#pragma unroll
        for (unsigned column = First; column < End; column++)
            terms[column - First] = term_of(column);
        const bool has_sum = add_peers(key, terms);
#pragma unroll 1
        for (unsigned warp = 0; warp < THREADS / WARP; warp++) {
            __syncthreads();
            if (!has_sum || threadIdx.x / WARP != warp)
                continue;
#pragma unroll
            for (unsigned column = First; column < End; column++)
                table[key * COLUMNS + column] += terms[column - First];
        }
    }

    __device__ void add(int key, const Sums &own)
    {
        add<0, COLUMNS>(key, [&](unsigned column) { return reinterpret_cast<const double *>(&own)[column]; });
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
