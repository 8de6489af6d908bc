/* `photon` takes two passes, since a chunk's bits say nowhere at which place a run starts. In the first, one
 * thread walks through each chunk, checks it and notes where each group starts. In the second, each group has
 * a thread, and the eight of a run lie in one warp. */
#pragma once

#include "golden/decode/job.cuh"

/* The walk waits for memory most of the time, so small blocks spread it over all processors. */
constexpr unsigned OUTLINE_THREADS = 32;

static __global__ void __launch_bounds__(OUTLINE_THREADS)
    photon_outline_kernel(const __grid_constant__ decode_job job)
{
    const uint32_t chunks = chunks_of(layout_pixels(&job.layout));
    const uint32_t number = blockIdx.x * OUTLINE_THREADS + threadIdx.x, item = number / chunks;
    if (item >= job.count)
        return;
    Notes &notes = notes_of(job, item);
    const Chunk chunk = chunk_of(notes, number % chunks);
    if (chunk.count && chunk.size != CODED_FLOATS_BYTES &&
        coded_read_chunk(chunk.bytes, chunk.size, job.tables, notes.coded.cols, chunk.place,
                         own_scratch<coded_outline>(job, item) + number % chunks, nullptr, nullptr))
        refuse(job, item);
}

static __global__ void __launch_bounds__(BLOCK_THREADS, 3)
    photon_values_kernel(const __grid_constant__ decode_job job)
{
    /* One word more for each group keeps the threads on different banks. */
    __shared__ int32_t all_numbers[DECODE_GROUPS][DECODE_GROUP + 1];
    __shared__ counted_group all_groups[DECODE_GROUPS];
    Notes &notes = notes_of(job, blockIdx.y);
    const Chunk chunk = chunk_of(notes, blockIdx.x);
    if (!chunk.count || job.items[blockIdx.y].is_refused)
        return;
    int32_t *values = static_cast<int32_t *>(notes.pixels) + chunk.place;
    if (chunk.size == CODED_FLOATS_BYTES) {
        for (uint32_t i = threadIdx.x; i < chunk.count; i += BLOCK_THREADS)
            values[i] = reinterpret_cast<const int32_t *>(chunk.bytes)[i];
        return;
    }

    const coded_head head = notes.coded;
    const coded_outline &outline = own_scratch<coded_outline>(job, blockIdx.y)[blockIdx.x];
    const uint32_t own = threadIdx.x % CODED_RUN_GROUPS, place = chunk.place + threadIdx.x * DECODE_GROUP;
    int32_t *numbers = all_numbers[threadIdx.x];
    bit_reader bits = bits_from(chunk.bytes, chunk.size, outline.starts[threadIdx.x - own]);
    const coded_run run = coded_read_run(&bits);
    bits = bits_from(chunk.bytes, chunk.size, own ? outline.starts[threadIdx.x] : bits.at);
    const coded_group coded = coded_read_group(&bits, job.tables, run, head.cols, place, numbers);
    all_groups[threadIdx.x] = counted_guess(&head, run, coded, numbers, place);
    __syncwarp();

    const counted_group *groups = all_groups + (threadIdx.x - own);
    const counted_run sums = counted_sum_run(run, groups);
    double offsets[DECODE_GROUP] = {};
    const bool follows_hints =
        sums.weight > 0 && counted_follow_hints(&sums, groups, own, outline.bonus, offsets);
    const uint32_t of_run = __ballot_sync(ALL_LANES, !follows_hints) >> (threadIdx.x % WARP - own);
    if (run.kind >= CODED_KIND_ROOT) {
        dithered_to_values(&head, run, coded.floats, place, numbers);
    } else {
        if (of_run % (1u << CODED_RUN_GROUPS))
            counted_spread_evenly(&sums, coded.lit, outline.bonus, offsets);
        counted_to_values(&head, coded.floats, offsets, numbers);
    }
    __syncwarp();

    const uint32_t first = threadIdx.x / WARP * WARP * DECODE_GROUP;
    const uint32_t end = min(first + WARP * DECODE_GROUP, chunk.count);
    for (uint32_t i = first + threadIdx.x % WARP; i < end; i += WARP)
        values[i] = all_numbers[i / DECODE_GROUP][i % DECODE_GROUP];
}
