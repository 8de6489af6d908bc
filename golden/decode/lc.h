/* These are the steps of decoding LC's QUANT_ABS_0_f32 BIT_4 RZE_1, and PFPL, which takes differences between
 * the first two of these. SLEEK has LC's container too. */
#pragma once

#include "golden/decode/parts.h"

enum {
    LC_BYTES_OF_CHUNK = DECODE_CHUNK * sizeof(float),
    LC_LARGEST_MAP = LC_BYTES_OF_CHUNK / 8, /* bytes */
    LC_SMALLEST_MAP = 4,
    LC_PLANES = 32, /* and so many values are transposed together */
    LC_OUTLIERS_FROM = 1 << 23,

    SLEEK_RUNS_OF_CHUNK = 32,
    SLEEK_VALUES_OF_RUN = DECODE_CHUNK / SLEEK_RUNS_OF_CHUNK,
    SLEEK_WHOLE_STEPS = 1 << 23,
};

struct lc_head {
    uint64_t values;
    float error_bound; /* Only PFPL states it, and lc_open() gives the others the layout's. */
    float step;        /* from lc_open() */
    const uint8_t *chunk_sizes;
};

PORTABLE enum status lc_read_head(struct cursor *stream, struct lc_head *head, struct error *error)
{
    const uint8_t *bytes;
    TRY(cursor_take(stream, stream->codec == CODEC_PFPL ? 16 : 8, "the head", &bytes, error));
    uint64_t original_bytes = load_u64(bytes);
    if (original_bytes % sizeof(float))
        return MALFORMED(error, "its length of %" PRIu64 " bytes is no whole number of float32",
                         original_bytes);
    head->values = original_bytes / sizeof(float);
    head->error_bound = stream->codec == CODEC_PFPL ? load_f32(bytes + 8) : 0;
    return cursor_take(stream, 2 * divide_up(head->values, DECODE_CHUNK), "the size table",
                       &head->chunk_sizes, error);
}

/* Reads the head of a stream that is to fill the layout's pixels. */
PORTABLE enum status lc_open(const struct panel_layout *layout, struct cursor *stream, struct lc_head *head,
                             struct error *error)
{
    TRY(lc_read_head(stream, head, error));
    TRY(layout_check_count(layout, head->values, error));
    const float bound = layout->codec == CODEC_PFPL ? head->error_bound : layout->error_bound;
    if (!(bound > 0 && isfinite(bound)))
        return MALFORMED(error, "its error bound is %g", bound);
    head->error_bound = bound;
    head->step = layout->codec == CODEC_SLEEK ? ldexpf(2, ilogbf(bound)) : 2 * bound;
    return STATUS_OK;
}

PORTABLE enum status lc_check_length(const uint8_t *chunk, size_t size, size_t length, struct error *error)
{
    if (size < 2 || load_u16(chunk + size - 2) != length)
        return MALFORMED(error, "it does not end with its length, %zu", length);
    return STATUS_OK;
}

/* Transposes 32 x 32 bits, with bit 31 as column 0, by swapping ever smaller off-diagonal blocks. */
PORTABLE void lc_transpose(uint32_t rows[LC_PLANES])
{
    uint32_t mask = 0xFFFF;
    ROLLED
    for (uint32_t half = 16; half; half /= 2, mask ^= mask << half) {
        for (uint32_t block = 0; block < LC_PLANES; block += 2 * half) {
            ROLLED
            for (size_t i = block; i < block + half; i++) {
                uint32_t differing = (rows[i] ^ rows[i + half] >> half) & mask;
                rows[i] ^= differing;
                rows[i + half] ^= differing << half;
            }
        }
    }
}

/* PFPL stores differences in base -2. Gives their sum. */
PORTABLE uint32_t lc_sum_differences(uint32_t *words, size_t count)
{
    uint32_t sum = 0;
    ROLLED
    for (size_t i = 0; i < count; i++) {
        sum += (words[i] ^ 0xAAAAAAAAU) - 0xAAAAAAAAU;
        words[i] = sum;
    }
    return sum;
}

/* Gives the bits of a word's value. */
PORTABLE uint32_t lc_value(uint32_t word, float step)
{
    const int32_t bin = (int32_t)(word >> 1) ^ -(int32_t)(word & 1);
    return word < LC_OUTLIERS_FROM ? bits_of_float((float)bin * step) : word;
}

/* A chunk begins with the width of each run's codes. Gives the byte at which a run's codes begin. */
PORTABLE size_t sleek_run_start(const uint8_t *chunk, size_t run)
{
    size_t start = SLEEK_RUNS_OF_CHUNK;
    ROLLED
    for (size_t i = 0; i < run; i++)
        start += (size_t)chunk[i] * SLEEK_VALUES_OF_RUN / 8;
    return start;
}

PORTABLE enum status sleek_check_chunk(const uint8_t *chunk, size_t size, size_t length, struct error *error)
{
    const size_t runs = min_u64(SLEEK_RUNS_OF_CHUNK, size);
    ROLLED
    for (size_t run = 0; run < runs; run++)
        if (chunk[run] > 32)
            return MALFORMED(error, "run %zu has codes of %u bits", run, chunk[run]);
    const size_t needed = sleek_run_start(chunk, runs) + 2;
    if (size != needed)
        return MALFORMED(error, "its size is %zu, and its runs need %zu", size, needed);
    return lc_check_length(chunk, size, length, error);
}

/* Gives the bits of value `i` of the run at `codes`. Its code is cut from the 8 bytes that end with it, which
 * lie within the chunk. From 2^23 steps on, the magnitudes count floats and not steps. */
PORTABLE enum status sleek_read_value(const uint8_t *codes, uint32_t width, uint32_t i, float step,
                                      uint32_t *value, struct error *error)
{
    const uint32_t end = ((i + 1) * width + 7) / 8;
    const uint64_t code =
        width ? load_u64(codes + end - 8) >> (i * width + 64 - end * 8) & (((uint64_t)1 << width) - 1) : 0;
    const uint64_t magnitude = (code + 1) / 2;
    const uint64_t bits = magnitude < SLEEK_WHOLE_STEPS
                              ? bits_of_float((float)magnitude * step)
                              : bits_of_float(SLEEK_WHOLE_STEPS * step) + (magnitude - SLEEK_WHOLE_STEPS);
    if (bits > INT32_MAX)
        return MALFORMED(error, "code %" PRIu64 " is no float32 at this error bound", code);
    *value = (uint32_t)(bits | code % 2 << 31);
    return STATUS_OK;
}
