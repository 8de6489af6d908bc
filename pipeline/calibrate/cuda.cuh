#pragma once

#include "common/device/cuda.cuh"
#include "pipeline/chunk.h"

extern "C" {
#include "pipeline/calibrate/calibration.h"
}

/* A group's second half may lie `gap` pixels beyond the end of its first. */
__device__ inline uint32_t place_in_group(int i, uint32_t gap)
{
    return i < GROUP_VALUES / 2 ? i : i + gap;
}

__device__ inline void load_floats(const float *from, float (&to)[GROUP_VALUES], uint32_t gap = 0)
{
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i += 4) {
        float4 four = __ldg(reinterpret_cast<const float4 *>(from + place_in_group(i, gap)));
        to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
    }
}

/* A pair holds two words. */
constexpr uint32_t BOTH_HALVES = 0x10001;

/* Gives the bits in which the words' ranges differ from the usual one. */
__device__ inline uint32_t switched_in_pair(const calibration &table, uint32_t pair)
{
    return (pair ^ (table.usual_code << table.range_shift) * BOTH_HALVES) & table.range_mask * BOTH_HALVES;
}

/* Under the exponent of the carrier the ADC field lands on the units, which is quicker than a conversion
 * instruction. */
__device__ inline float adc_in_pair(const calibration &table, uint32_t pair, bool second)
{
    const uint32_t carrier = (127 + 23 - table.adc_shift) << 23;
    return __uint_as_float(
               __byte_perm(pair & table.adc_mask * BOTH_HALVES, carrier, second ? 0x7632 : 0x7610)) -
           __uint_as_float(carrier);
}

/* One thread's pixels. Their constants are four times the size of a frame's words, so the usual range's stay
 * in registers while the thread walks through the frames of a batch. */
class Calibrator
{
  public:
    __device__ Calibrator(const calibration &table, size_t first, uint32_t gap = 0)
        : table(table), first(first), gap(gap)
    {
        load_usual();
        float sum = 0;
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            sum += fabsf(pedestals[i]) + fabsf(factors[i]);
        may_give_nan = !(sum < 0x1p100f);
    }

    __device__ void operator()(const uint32_t (&pairs)[GROUP_VALUES / 2], float (&values)[GROUP_VALUES])
    {
        uint32_t switched = 0;
#pragma unroll
        for (uint32_t pair : pairs)
            switched |= switched_in_pair(table, pair);
        const bool rare = switched || may_give_nan;
        if (rare)
            load_switched(pairs);
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            values[i] = (adc_in_pair(table, pairs[i / 2], i % 2) - pedestals[i]) * factors[i];

        if (rare) {
#pragma unroll
            for (float &value : values)
                value = value == value ? value : __uint_as_float(CALIBRATION_NAN);
            load_usual();
        }
    }

  private:
    __device__ void load_usual()
    {
        load_floats(table.pedestals + table.usual_code * table.plane + first, pedestals, gap);
        load_floats(table.factors + table.usual_code * table.plane + first, factors, gap);
    }

    /* Into the same registers, so that all these loads are under way together. A warp seldom has switched
     * pixels in more than one or two of its fours, and passes over the others. */
    __device__ void load_switched(const uint32_t (&pairs)[GROUP_VALUES / 2])
    {
#pragma unroll
        for (int four = 0; four < GROUP_VALUES; four += 4) {
            if (!(switched_in_pair(table, pairs[four / 2]) | switched_in_pair(table, pairs[four / 2 + 1])))
                continue;
#pragma unroll
            for (int i = four; i < four + 4; i++) {
                const uint32_t code = (pairs[i / 2] >> (i % 2 * 16) & table.range_mask) >> table.range_shift;
                const size_t index = code * table.plane + first + place_in_group(i, gap);
                pedestals[i] = __ldg(table.pedestals + index);
                factors[i] = __ldg(table.factors + index);
            }
        }
    }

    const calibration &table;
    const size_t first;
    const uint32_t gap;
    bool may_give_nan;
    float pedestals[GROUP_VALUES], factors[GROUP_VALUES];
};
