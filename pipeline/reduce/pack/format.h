/* The two back ends' encoders of `pack` share this. docs/reference/codecs.md is the specification. */
#pragma once

#include <stdint.h>

#include "common/base/portable.h"

enum {
    PACK_PREFIX_BYTES = 16,
    PACK_BLOCK_GROUPS = 32,
    PACK_CODES_OFFSET = 16,
    PACK_CHUNK_HEAD = 144,
    PACK_ALIGNMENT = 16,
    PACK_CODE_16_BITS = 14,
    PACK_CODE_FLOATS = 15,
    /* Bins are handled as the bits of the float 1.5 x 2^23 + bin: adding that number does the rounding, and
     * a NaN or a value far out of range compares as out of range. */
    PACK_BIN_ZERO = 0x4B400000,
};

#define PACK_STEP_PER_BOUND 1.96875f

PORTABLE float pack_biased_bin(float value, float inverse_step)
{
    return value * inverse_step + 0x1.8p23f;
}

PORTABLE int pack_bins_fit(int32_t lowest, int32_t highest)
{
    return lowest >= PACK_BIN_ZERO + INT16_MIN && highest <= PACK_BIN_ZERO + INT16_MAX;
}

PORTABLE uint32_t pack_code_of_bits(uint32_t bits)
{
    return bits < PACK_CODE_16_BITS ? bits : (uint32_t)PACK_CODE_16_BITS;
}

/* The width is also the group's size in 16-bit words. */
PORTABLE uint32_t pack_width_of_code(uint32_t code)
{
    return code < PACK_CODE_16_BITS ? code : code == PACK_CODE_16_BITS ? 16 : 32;
}
