/* The reference calibration on the GPU. With the common mode on, the values pass through memory as ADU, and
 * each median has a block, which finds it bit by bit and without sorting. */
#pragma once

#include "golden/block.cuh"

extern "C" {
#include "golden/check/cuda.h"
#include "golden/reference/common_mode.h"
}

constexpr unsigned CALIBRATED_AT_ONCE = 8; /* pixels of a thread */

template <bool ToAdu, bool ToKev>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    calibrate_kernel(const __grid_constant__ calibrate_job job)
{
    const check_frame &frame = job.frames[blockIdx.y];
    const uint32_t first = blockIdx.x * CALIBRATED_AT_ONCE * BLOCK_THREADS + threadIdx.x;
    const uint32_t end = min(first + CALIBRATED_AT_ONCE * BLOCK_THREADS, job.pixels);
    float *values = job.reference + size_t{blockIdx.y} * job.pixels;
    if (const float *given = frame.values) {
        for (uint32_t pixel = first; ToKev && given != values && pixel < end; pixel += BLOCK_THREADS)
            values[pixel] = given[pixel];
        return;
    }
    const constants own = reference_from_panel(&job.constants, frame.panel);
    const word_layout *layout = &job.detector.word;
    const uint16_t *words = frame.words;
    uint16_t next = first < end ? words[first] : 0;
#pragma unroll 1
    for (uint32_t pixel = first; pixel < end; pixel += BLOCK_THREADS) {
        /* The next word is on its way while this one's constants are. */
        const uint16_t word = next;
        next = pixel + BLOCK_THREADS < end ? words[pixel + BLOCK_THREADS] : 0;
        const float adu = ToAdu ? reference_adu(layout, &own, pixel, word) : values[pixel];
        values[pixel] = ToKev ? reference_kev(layout, &own, pixel, word, adu) : adu;
    }
}

/* Keys rise as their values do. */
__device__ inline uint32_t key_of(float value)
{
    const uint32_t bits = bits_of_float(value);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ inline float value_of_key(uint32_t key)
{
    return float_of_bits(key >> 31 ? key & ~(1u << 31) : ~key);
}

template <unsigned Threads> __device__ inline uint32_t total_of(uint32_t value)
{
    return Threads == WARP ? __reduce_add_sync(ALL_LANES, value) : sum_in_block(value).total;
}

template <unsigned Threads>
static __global__ void __launch_bounds__(Threads)
    median_kernel(const __grid_constant__ calibrate_job job, uint32_t pass, uint32_t medians_of_bank)
{
    constexpr uint32_t NO_KEY = UINT32_MAX;
    const check_frame &given = job.frames[blockIdx.y];
    const detector *detector = &job.detector;
    const uint32_t bank_number = blockIdx.x / medians_of_bank, number = blockIdx.x % medians_of_bank;
    const median_area bank = median_bank(detector, bank_number);
    if (given.values || number >= median_count(bank, pass))
        return;
    const constants own = reference_from_panel(&job.constants, given.panel);
    const common_mode_frame frame = {&job.common_mode, detector, &own, given.words,
                                     job.reference + size_t{blockIdx.y} * job.pixels};
    const median_area area = median_part(detector, bank, pass, number);
    const uint32_t size = area.rows * area.cols;
    const size_t bank_place = blockIdx.y * reference_bank_count(detector, 1) + bank_number;
    uint32_t *keys = job.keys + bank_place * detector->bank_rows * detector->bank_cols + number * size;

    uint32_t count = 0, nans = 0;
    for (uint32_t i = threadIdx.x; i < size; i += Threads) {
        const size_t pixel = median_pixel(&frame, area, i);
        const bool takes_part = median_takes(&frame, pixel);
        keys[i] = takes_part ? key_of(frame.values[pixel]) : NO_KEY;
        count += takes_part;
        nans += takes_part && isnan(frame.values[pixel]);
    }
    count = total_of<Threads>(count);
    if (total_of<Threads>(nans) || !median_has_enough(&frame, pass, count))
        return;

    /* The key of a rank is the largest number that no more keys than the rank lie below. */
    uint32_t lower = 0, upper = 0;
    for (uint32_t bit = 1u << 31; bit; bit /= 2) {
        uint32_t below_lower = 0, below_upper = 0;
        for (uint32_t i = threadIdx.x; i < size; i += Threads) {
            below_lower += keys[i] < (lower | bit);
            below_upper += keys[i] < (upper | bit);
        }
        lower |= total_of<Threads>(below_lower) <= (count - 1) / 2 ? bit : 0;
        upper |= total_of<Threads>(below_upper) <= count / 2 ? bit : 0;
    }
    const float correction = median_correction(&frame, count, value_of_key(lower), value_of_key(upper));
    for (uint32_t i = threadIdx.x; i < size; i += Threads)
        if (keys[i] != NO_KEY)
            frame.values[median_pixel(&frame, area, i)] -= correction;
}
