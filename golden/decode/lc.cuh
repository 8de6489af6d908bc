/* `lc`, `pfpl` and `sleek`. Where the CPU walks along a bitmap, a block sums its flags, so that each thread
 * finds its own bytes. */
#pragma once

#include "golden/decode/job.cuh"

struct ZeroMaps {
    uint32_t largest[LC_LARGEST_MAP / 4];
    uint8_t middle[LC_LARGEST_MAP / 8], small[LC_LARGEST_MAP / 64];
    uint16_t before[LC_LARGEST_MAP / 4]; /* the flags before each word of the largest */
};

/* Makes a bitmap eight times as large, from the bytes that end at *left. */
__device__ inline enum status expand_map(const uint8_t *record, uint32_t *left, const uint8_t *map,
                                         uint32_t bytes, uint8_t *larger)
{
    const uint32_t flags = threadIdx.x < bytes ? map[threadIdx.x] : 0;
    const Sums kept = sum_in_block(count_ones(flags));
    if (kept.total > *left)
        return STATUS_WRONG_DATA;
    *left -= kept.total;
    ROLLED
    for (uint32_t i = 0, taken = kept.before; threadIdx.x < bytes && i < 8; i++) {
        taken += flags >> i & 1;
        larger[8 * threadIdx.x + i] = taken ? record[*left + taken - 1] : 0;
    }
    __syncthreads();
    return STATUS_OK;
}

/* All threads of the block get the same result. */
__device__ inline enum status read_maps(const Chunk &chunk, ZeroMaps &maps)
{
    TRY(lc_check_length(chunk.bytes, chunk.size, chunk.count * sizeof(float), nullptr));
    uint32_t left = chunk.size - 2, *own = maps.largest + 2 * threadIdx.x;
    if (left == 0) {
        own[0] = own[1] = 0;
    } else {
        if (left < LC_SMALLEST_MAP)
            return STATUS_WRONG_DATA;
        left -= LC_SMALLEST_MAP;
        TRY(expand_map(chunk.bytes, &left, chunk.bytes + left, LC_SMALLEST_MAP, maps.small));
        TRY(expand_map(chunk.bytes, &left, maps.small, sizeof maps.small, maps.middle));
        TRY(expand_map(chunk.bytes, &left, maps.middle, sizeof maps.middle,
                       reinterpret_cast<uint8_t *>(maps.largest)));
    }
    const Sums flagged = sum_in_block(count_ones(own[0]) + count_ones(own[1]));
    maps.before[2 * threadIdx.x] = static_cast<uint16_t>(flagged.before);
    maps.before[2 * threadIdx.x + 1] = static_cast<uint16_t>(flagged.before + count_ones(own[0]));
    __syncthreads();
    return flagged.total == left ? STATUS_OK : STATUS_WRONG_DATA;
}

/* Gives a word of the bit planes, with its zero bytes put back, and counts the others. */
__device__ inline uint32_t restored_word(const uint8_t *record, const ZeroMaps &maps, uint32_t index,
                                         uint32_t *flagged)
{
    const uint32_t flags = maps.largest[index / 8], first = index % 8 * 4;
    const uint8_t *from = record + maps.before[index / 8] + count_ones(flags & ((1u << first) - 1));
    uint32_t word = 0;
    *flagged = 0;
    for (uint32_t i = 0; i < 4; i++)
        if (flags >> (first + i) & 1)
            word |= uint32_t{from[(*flagged)++]} << 8 * i;
    return word;
}

static __global__ void __launch_bounds__(BLOCK_THREADS) lc_kernel(const __grid_constant__ decode_job job)
{
    __shared__ ZeroMaps maps;
    /* One word more for each row keeps the threads on different banks. */
    __shared__ uint32_t rows[DECODE_CHUNK / LC_PLANES][LC_PLANES + 1];
    Notes &notes = notes_of(job, blockIdx.y);
    const Chunk chunk = chunk_of(notes, blockIdx.x);
    if (!chunk.count)
        return;
    const enum codec codec = job.layout.codec;
    const float step = notes.lc.step;
    const uint32_t length = chunk.count * sizeof(float);
    uint32_t *values = static_cast<uint32_t *>(notes.pixels) + chunk.place;
    if (chunk.size > length)
        return refuse(job, blockIdx.y);
    if (chunk.size == length) {
        ROLLED
        for (uint32_t i = threadIdx.x; i < chunk.count; i += BLOCK_THREADS) {
            const uint32_t word = load_u32(chunk.bytes + i * sizeof word);
            values[i] = codec == CODEC_LC ? lc_value(word, step) : word;
        }
        return;
    }

    if (codec == CODEC_SLEEK) {
        if (sleek_check_chunk(chunk.bytes, chunk.size, length, nullptr))
            return refuse(job, blockIdx.y);
        uint32_t *starts = rows[0];
        if (threadIdx.x < SLEEK_RUNS_OF_CHUNK)
            starts[threadIdx.x] = static_cast<uint32_t>(sleek_run_start(chunk.bytes, threadIdx.x));
        __syncthreads();
        ROLLED
        for (uint32_t i = threadIdx.x; i < chunk.count; i += BLOCK_THREADS) {
            const uint32_t run = i / SLEEK_VALUES_OF_RUN;
            if (sleek_read_value(chunk.bytes + starts[run], chunk.bytes[run], i % SLEEK_VALUES_OF_RUN, step,
                                 &values[i], nullptr))
                refuse(job, blockIdx.y);
        }
        return;
    }

    if (read_maps(chunk, maps))
        return refuse(job, blockIdx.y);
    /* The words after the last whole row were not transposed. */
    const uint32_t whole = chunk.count / LC_PLANES;
    ROLLED
    for (uint32_t i = threadIdx.x; i < DECODE_CHUNK; i += BLOCK_THREADS) {
        uint32_t flagged;
        const uint32_t word = restored_word(chunk.bytes, maps, i, &flagged);
        if (i < whole * LC_PLANES)
            rows[i % whole][i / whole] = word;
        else if (i < chunk.count)
            rows[whole][i % LC_PLANES] = word;
        else if (flagged)
            refuse(job, blockIdx.y);
    }
    __syncthreads();
    if (threadIdx.x < whole)
        lc_transpose(rows[threadIdx.x]);
    if (codec == CODEC_PFPL) {
        const uint32_t first = threadIdx.x * LC_PLANES;
        const uint32_t count = first < chunk.count ? min(chunk.count - first, uint32_t{LC_PLANES}) : 0;
        const uint32_t before = sum_in_block(count ? lc_sum_differences(rows[threadIdx.x], count) : 0).before;
        ROLLED
        for (uint32_t i = 0; i < count; i++)
            rows[threadIdx.x][i] += before;
    }
    __syncthreads();
    ROLLED
    for (uint32_t i = threadIdx.x; i < chunk.count; i += BLOCK_THREADS)
        values[i] = lc_value(rows[i / LC_PLANES][i % LC_PLANES], step);
}
