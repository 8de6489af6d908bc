/* The two back ends' encoders of `lc` and `pfpl` share this. */
#pragma once

#include "pipeline/reduce/quantiser.h"

enum {
    LC_CHUNK_BYTES = 16384,
    LC_PLANE_GROUP = 32, /* values whose bits make one word of each plane */
    LC_BITMAP_BYTES = LC_CHUNK_BYTES / 8,
    /* A record has the data, the three bitmaps that can shrink, the fourth, and the length. */
    LC_LONGEST_RECORD = LC_CHUNK_BYTES + 2048 + 256 + 32 + 4 + 2,
};

/* Gives the zigzag code of the value's bin; an outlier keeps its own `bits`. */
PORTABLE uint32_t lc_word(struct quantiser quantiser, float value, uint32_t bits)
{
    int32_t bin;
    bool fits = quantise(quantiser, value, 0x1p22f, &bin);
    return fits ? (uint32_t)bin << 1 ^ (uint32_t)(bin >> 31) : bits;
}

/* Gives the difference in base -2. */
PORTABLE uint32_t pfpl_delta(uint32_t word, uint32_t previous)
{
    return (word - previous + 0xAAAAAAAAu) ^ 0xAAAAAAAAu;
}

/* Counts the low bytes that hold all of these bits. The planes above them are zero and are never made. */
PORTABLE uint32_t lc_bytes_in_use(uint32_t any_bits)
{
    return (any_bits > 0) + (any_bits > 0xFF) + (any_bits > 0xFFFF) + (any_bits > 0xFFFFFF);
}

/* Bit j of byte i becomes bit i of byte j. */
PORTABLE uint64_t lc_transpose_bits(uint64_t bits)
{
    uint64_t swap = (bits ^ bits >> 7) & 0x00AA00AA00AA00AAull;
    bits ^= swap ^ swap << 7;
    swap = (bits ^ bits >> 14) & 0x0000CCCC0000CCCCull;
    bits ^= swap ^ swap << 14;
    swap = (bits ^ bits >> 28) & 0x00000000F0F0F0F0ull;
    return bits ^ swap ^ swap << 28;
}

/* Bit i is set where byte i is not zero. */
PORTABLE uint32_t lc_nonzero_bytes(uint32_t bytes)
{
    return ((((bytes & 0x7F7F7F7F) + 0x7F7F7F7F) | bytes) & 0x80808080) * 0x00204081 >> 28;
}

PORTABLE uint32_t lc_nonzero_bytes_64(uint64_t bytes)
{
    return lc_nonzero_bytes((uint32_t)bytes) | lc_nonzero_bytes((uint32_t)(bytes >> 32)) << 4;
}
