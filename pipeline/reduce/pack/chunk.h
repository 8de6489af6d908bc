/* The CPU writes the chunks of `pack`, `dither` and `lossless` with these. */
#pragma once

#include "pipeline/reduce/encoder.h"
#include "pipeline/reduce/pack/format.h"

enum {
    BLOCK_VALUES = PACK_BLOCK_GROUPS * GROUP_VALUES,
    BLOCK_EIGHTS = BLOCK_VALUES / 8,
};

/* In a packed block, each eight numbers take as many bytes as they have bits. */
struct packed_block {
    uint64_t codes[PACK_BLOCK_GROUPS];
    uint64_t low[BLOCK_EIGHTS], high[BLOCK_EIGHTS];
};

/* Moves four numbers that are 16 bits apart to `width` bits apart. */
static inline uint64_t squeeze_four(uint64_t numbers, uint64_t width)
{
    numbers = (numbers & 0x0000FFFF0000FFFF) | (numbers >> 16 & 0x0000FFFF0000FFFF) << width;
    return (numbers & UINT32_MAX) | numbers >> 32 << 2 * width;
}

/* Every loop here vectorises, with a group or half of one in each lane. */
static inline void pack_block(const uint16_t *numbers, struct packed_block *packed)
{
    uint64_t widths[BLOCK_EIGHTS];
    for (size_t group = 0; group < PACK_BLOCK_GROUPS; group++) {
        const uint16_t *own = numbers + group * GROUP_VALUES;
        uint64_t any = load_u64(own) | load_u64(own + 4) | load_u64(own + 8) | load_u64(own + 12);
        any |= any >> 32;
        /* A float's exponent counts the bits. */
        uint32_t bits = (bits_of_float((float)(int32_t)(2 * ((any | any >> 16) & 0xFFFF) + 1)) >> 23) - 127;
        packed->codes[group] = pack_code_of_bits(bits);
        widths[2 * group] = widths[2 * group + 1] = pack_width_of_code(pack_code_of_bits(bits));
    }
    for (size_t i = 0; i < BLOCK_EIGHTS; i++) {
        uint64_t width = widths[i];
        uint64_t first = squeeze_four(load_u64(numbers + 8 * i), width),
                 second = squeeze_four(load_u64(numbers + 8 * i + 4), width);
        packed->low[i] = first | second << 2 * width << 2 * width;
        packed->high[i] = second >> (32 - 2 * width) >> (32 - 2 * width);
    }
}

/* Bit g is set where group g must be stored as floats. */
static inline uint32_t find_misfits(const int32_t *bins, int32_t *base)
{
    uint32_t misfits = 0;
    *base = INT32_MAX;
    for (uint32_t group = 0; group < PACK_BLOCK_GROUPS; group++, bins += GROUP_VALUES) {
        int32_t lowest = INT32_MAX, highest = INT32_MIN;
        for (size_t i = 0; i < GROUP_VALUES; i++) {
            lowest = bins[i] < lowest ? bins[i] : lowest;
            highest = bins[i] > highest ? bins[i] : highest;
        }
        if (!pack_bins_fit(lowest, highest))
            misfits |= 1u << group;
        else if (lowest < *base)
            *base = lowest;
    }
    if (misfits == UINT32_MAX)
        *base = PACK_BIN_ZERO;
    return misfits;
}

static inline uint8_t *put_block(uint8_t *chunk, size_t block, const int32_t *bins, const float *values,
                                 uint8_t *to)
{
    int32_t base = INT32_MAX, highest = INT32_MIN;
    for (size_t i = 0; i < BLOCK_VALUES; i++) {
        base = bins[i] < base ? bins[i] : base;
        highest = bins[i] > highest ? bins[i] : highest;
    }
    uint32_t misfits = values && !pack_bins_fit(base, highest) ? find_misfits(bins, &base) : 0;
    store_u16(chunk + 2 * block, (uint16_t)base);

    uint16_t numbers[BLOCK_VALUES];
    for (size_t i = 0; i < BLOCK_VALUES; i++)
        numbers[i] = (uint16_t)((uint32_t)bins[i] - (uint32_t)base);

    struct packed_block packed;
    uint64_t *codes = packed.codes;
    pack_block(numbers, &packed);
    for (size_t group = 0; group < PACK_BLOCK_GROUPS; group++) {
        size_t width = pack_width_of_code((uint32_t)codes[group]);
        if (values && misfits >> group & 1) {
            codes[group] = PACK_CODE_FLOATS;
            memcpy(to, values + group * GROUP_VALUES, GROUP_VALUES * sizeof(float));
            to += GROUP_VALUES * sizeof(float);
            continue;
        }
        /* The stores run on into room that is written later. */
        for (size_t i = 2 * group; i < 2 * group + 2; i++, to += width) {
            store_u64(to, packed.low[i]);
            store_u64(to + 8, packed.high[i]);
        }
    }
    for (size_t i = 0; i < PACK_BLOCK_GROUPS / 2; i++)
        chunk[PACK_CODES_OFFSET + block * PACK_BLOCK_GROUPS / 2 + i] =
            (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    return to;
}

/* `values` is NULL where every bin fits. */
static inline size_t put_chunk(const int32_t *bins, const float *values, uint8_t *chunk)
{
    uint8_t *to = chunk + PACK_CHUNK_HEAD;
    for (size_t first = 0; first < CHUNK_VALUES; first += BLOCK_VALUES)
        to = put_block(chunk, first / BLOCK_VALUES, bins + first, values ? values + first : NULL, to);
    memset(to, 0, PACK_ALIGNMENT);
    return round_up((size_t)(to - chunk), PACK_ALIGNMENT);
}

/* Fills in the job's head, whose prefix starts with `magic`, the number of values and the step. */
static inline void pack_prepare_head(struct reduce_job *job, const char magic[4], uint32_t prefix_bytes,
                                     size_t value_bytes)
{
    memcpy(job->head.prefix, magic, 4);
    store_u32(job->head.prefix + 4, job->frames.values);
    store_f32(job->head.prefix + 8, job->quantiser.step);
    job->head.prefix_bytes = prefix_bytes;
    job->head.bytes = (uint32_t)round_up(prefix_bytes + 2 * (uint64_t)job->frames.chunks, PACK_ALIGNMENT);
    job_reserve_output(job, PACK_CHUNK_HEAD + CHUNK_VALUES * value_bytes, 0);
}
