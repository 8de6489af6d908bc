/* The two back ends' encoders of `sleek` share this. docs/reference/codecs.md is the specification. */
#pragma once

#include <string.h>

#include "common/base/portable.h"
#include "pipeline/chunk.h"

enum {
    SLEEK_RUNS = 32, /* in a chunk, which begins with a byte for the width of each */
    SLEEK_RUN_VALUES = CHUNK_VALUES / SLEEK_RUNS,
    SLEEK_MANTISSA_BITS = 23,
};

/* Only the bound's exponent counts. This gives that of 2^23 steps, from where values keep their bits. */
PORTABLE uint32_t sleek_exact_exponent(float bound)
{
    uint32_t bits;
    memcpy(&bits, &bound, sizeof bits);
    return (bits >> SLEEK_MANTISSA_BITS) + SLEEK_MANTISSA_BITS + 1;
}

/* Gives the zigzag code of a float's bits. A shift of the mantissa rounds it to steps, with ties away from 0.
 */
PORTABLE uint32_t sleek_code(uint32_t bits, uint32_t exact_exponent)
{
    const uint32_t one = 1u << SLEEK_MANTISSA_BITS, magnitude = bits & 0x7FFFFFFF;
    const int32_t below = (int32_t)(exact_exponent - (magnitude >> SLEEK_MANTISSA_BITS));
    const uint32_t half_steps = (bits % one + one) >> (below < 1 ? 0 : below > 31 ? 31 : below - 1);
    const uint32_t steps = below > 0 ? (half_steps + 1) / 2 : magnitude - (exact_exponent - 1) * one;
    return 2 * steps - (steps ? bits >> 31 : 0);
}

PORTABLE uint32_t sleek_width(uint32_t any_bits)
{
#ifdef __CUDA_ARCH__
    return 32 - __clz(any_bits);
#else
    return any_bits ? 32 - (uint32_t)__builtin_clz(any_bits) : 0;
#endif
}

/* A group's 16 codes fill `width` words, from the lowest bit on. */
PORTABLE void sleek_pack_group(const uint32_t *codes, uint32_t width, uint16_t *words)
{
    uint64_t pending = 0;
    uint32_t count = 0;
    for (uint32_t i = 0; i < GROUP_VALUES; i++) {
        pending |= (uint64_t)codes[i] << count;
        for (count += width; count >= 16; count -= 16, pending >>= 16)
            *words++ = (uint16_t)pending;
    }
}
