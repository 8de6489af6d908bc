/* LC's QUANT_ABS_0_f32 BIT_4 RZE_1, and PFPL, which takes differences between the first two of these. SLEEK
 * has LC's container too. */
#include <math.h>

#include "common/base/util.h"
#include "golden/decode/parts.h"

enum {
    CHUNK_BYTES = 16384,
    CHUNK_VALUES = CHUNK_BYTES / 4,
    FIRST_MAP_BYTES = CHUNK_BYTES / 8,
    LAST_MAP_BYTES = 4,
    GROUP_VALUES = 32,
    FIRST_OUTLIER_WORD = 1 << 23,

    SLEEK_RUNS = 32,
    SLEEK_RUN_VALUES = CHUNK_VALUES / SLEEK_RUNS,
    SLEEK_EXACT_STEPS = 1 << 23,
};

struct head {
    uint64_t values;
    float error_bound; /* PFPL only */
    const uint8_t *chunk_sizes;
};

static enum status read_head(struct cursor *stream, struct head *head, struct error *error)
{
    const uint8_t *bytes;
    TRY(cursor_take(stream, stream->codec == CODEC_PFPL ? 16 : 8, "the head", &bytes, error));
    uint64_t original_bytes = load_u64(bytes);
    if (original_bytes % sizeof(float))
        return MALFORMED(error, "its length of %" PRIu64 " bytes is no whole number of float32",
                         original_bytes);
    head->values = original_bytes / sizeof(float);
    head->error_bound = stream->codec == CODEC_PFPL ? load_f32(bytes + 8) : 0;
    return cursor_take(stream, 2 * divide_up(head->values, CHUNK_VALUES), "the size table",
                       &head->chunk_sizes, error);
}

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    *claims = (struct stream_claims){head.values, .error_bound = head.error_bound};
    return STATUS_OK;
}

static size_t count_flags(const uint8_t *map, size_t bytes)
{
    size_t flags = 0;
    for (size_t i = 0; i < bytes; i += 4)
        flags += (size_t)__builtin_popcount(load_u32(map + i));
    return flags;
}

/* Makes a bitmap eight times as large, in which a byte that `map` does not flag repeats the one before. */
static void expand_map(uint8_t map[FIRST_MAP_BYTES], size_t bytes, const uint8_t *kept)
{
    uint8_t flags[FIRST_MAP_BYTES / 8], previous = 0;
    memcpy(flags, map, bytes);
    for (size_t i = 0; i < 8 * bytes; i++) {
        if (flags[i / 8] >> i % 8 & 1)
            previous = *kept++;
        map[i] = previous;
    }
}

/* Undoes RZE_1. The record is read from its end: the length, then the bitmaps from the smallest up. */
static enum status restore_zeros(const uint8_t *record, size_t size, uint8_t *bytes, size_t length,
                                 struct error *error)
{
    if (size < 2 || load_u16(record + size - 2) != length)
        return MALFORMED(error, "it does not end with its length, %zu", length);
    size_t left = size - 2;
    memset(bytes, 0, length);
    if (left == 0)
        return STATUS_OK;
    if (left < LAST_MAP_BYTES)
        return MALFORMED(error, "%zu bytes cannot hold its bitmaps", size);

    uint8_t map[FIRST_MAP_BYTES];
    left -= LAST_MAP_BYTES;
    memcpy(map, record + left, LAST_MAP_BYTES);
    for (size_t map_bytes = LAST_MAP_BYTES; map_bytes < FIRST_MAP_BYTES; map_bytes *= 8) {
        size_t kept = count_flags(map, map_bytes);
        if (kept > left)
            return MALFORMED(error, "%zu bytes cannot hold its bitmaps", size);
        left -= kept;
        expand_map(map, map_bytes, record + left);
    }
    size_t flagged = count_flags(map, FIRST_MAP_BYTES);
    if (flagged != left)
        return MALFORMED(error, "its bitmap flags %zu bytes, and it holds %zu", flagged, left);
    for (size_t first = 0; first < CHUNK_BYTES; first += 64) {
        for (uint64_t flags = load_u64(map + first / 8); flags; flags &= flags - 1) {
            size_t at = first + (size_t)__builtin_ctzll(flags);
            if (at >= length)
                return MALFORMED(error, "its bitmap flags byte %zu of %zu", at, length);
            bytes[at] = *record++;
        }
    }
    return STATUS_OK;
}

/* Transposes 32 x 32 bits, with bit 31 as column 0, by swapping ever smaller off-diagonal blocks. */
static void transpose_bits(uint32_t rows[GROUP_VALUES])
{
    uint32_t mask = 0xFFFF;
    for (size_t half = 16; half; half /= 2, mask ^= mask << half) {
        for (size_t block = 0; block < GROUP_VALUES; block += 2 * half) {
            for (size_t i = block; i < block + half; i++) {
                uint32_t differing = (rows[i] ^ rows[i + half] >> half) & mask;
                rows[i] ^= differing;
                rows[i + half] ^= differing << half;
            }
        }
    }
}

/* Undoes BIT_4, which leaves the words after the last whole group as they are. */
static void gather_planes(const uint32_t *planes, uint32_t *words, size_t count)
{
    size_t groups = count / GROUP_VALUES;
    for (size_t group = 0; group < groups; group++) {
        for (size_t plane = 0; plane < GROUP_VALUES; plane++)
            words[group * GROUP_VALUES + plane] = planes[plane * groups + group];
        transpose_bits(words + group * GROUP_VALUES);
    }
    memcpy(words + groups * GROUP_VALUES, planes + groups * GROUP_VALUES,
           count % GROUP_VALUES * sizeof *words);
}

/* PFPL stores differences in base -2. */
static void sum_differences(uint32_t *words, size_t count)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (words[i] ^ 0xAAAAAAAAU) - 0xAAAAAAAAU;
        words[i] = sum;
    }
}

static void dequantise(const uint32_t *words, float step, float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int32_t bin = (int32_t)(words[i] >> 1) ^ -(int32_t)(words[i] & 1);
        store_u32(&values[i], words[i] < FIRST_OUTLIER_WORD ? bits_of_float((float)bin * step) : words[i]);
    }
}

/* From 2^23 steps on, SLEEK's magnitudes count floats and not steps. */
static enum status sleek_value(uint64_t code, float step, float *value, struct error *error)
{
    const uint64_t magnitude = (code + 1) / 2;
    const uint64_t bits = magnitude < SLEEK_EXACT_STEPS
                              ? bits_of_float((float)magnitude * step)
                              : bits_of_float(SLEEK_EXACT_STEPS * step) + (magnitude - SLEEK_EXACT_STEPS);
    if (bits > INT32_MAX)
        return MALFORMED(error, "code %" PRIu64 " is no float32 at this error bound", code);
    store_u32(value, (uint32_t)(bits | code % 2 << 31));
    return STATUS_OK;
}

static enum status decode_sleek(float bound, const uint8_t *chunk, size_t size, float *values, size_t count,
                                struct error *error)
{
    size_t needed = SLEEK_RUNS + 2;
    for (size_t run = 0; run < min_u64(SLEEK_RUNS, size); run++) {
        if (chunk[run] > 32)
            return MALFORMED(error, "run %zu has codes of %u bits", run, chunk[run]);
        needed += (size_t)chunk[run] * SLEEK_RUN_VALUES / 8;
    }
    if (size != needed)
        return MALFORMED(error, "its size is %zu, and its runs need %zu", size, needed);
    if (load_u16(chunk + size - 2) != count * sizeof *values)
        return MALFORMED(error, "it does not end with its length, %zu", count * sizeof *values);
    const float step = ldexpf(2, ilogbf(bound));
    const uint8_t *next = chunk + SLEEK_RUNS;
    uint64_t pending = 0;
    for (size_t i = 0, bits = 0; i < count; i++) {
        const size_t width = chunk[i / SLEEK_RUN_VALUES];
        for (; bits < width; bits += 8)
            pending |= (uint64_t)*next++ << bits;
        TRY(sleek_value(pending & ((UINT64_C(1) << width) - 1), step, &values[i], error));
        pending >>= width;
        bits -= width;
    }
    return STATUS_OK;
}

static enum status decode_chunk(enum codec codec, float bound, const uint8_t *chunk, size_t size,
                                float *values, size_t count, struct error *error)
{
    size_t length = count * sizeof *values;
    uint32_t planes[CHUNK_VALUES], words[CHUNK_VALUES];
    if (size > length)
        return MALFORMED(error, "its %zu bytes are more than its values take", size);
    if (size == length && codec != CODEC_LC) {
        memcpy(values, chunk, length);
        return STATUS_OK;
    }
    if (codec == CODEC_SLEEK)
        return decode_sleek(bound, chunk, size, values, count, error);
    if (size == length) {
        memcpy(words, chunk, length);
    } else {
        TRY(restore_zeros(chunk, size, (uint8_t *)planes, length, error));
        gather_planes(planes, words, count);
        if (codec == CODEC_PFPL)
            sum_differences(words, count);
    }
    dequantise(words, 2 * bound, values, count);
    return STATUS_OK;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    TRY(layout_check_count(layout, head.values, error));
    float bound = layout->codec == CODEC_PFPL ? head.error_bound : layout->error_bound;
    if (!(bound > 0 && isfinite(bound)))
        return MALFORMED(error, "its error bound is %g", bound);
    for (size_t index = 0, first = 0; first < head.values; index++, first += CHUNK_VALUES) {
        size_t size = load_u16(head.chunk_sizes + 2 * index);
        const uint8_t *chunk;
        TRY(cursor_take(&stream, size, "a chunk", &chunk, error));
        if (decode_chunk(layout->codec, bound, chunk, size, (float *)pixels + first,
                         min_u64(CHUNK_VALUES, head.values - first), error)) {
            error_prefix(error, "chunk %zu at byte %zu", index, stream.at - size);
            return STATUS_WRONG_DATA;
        }
    }
    return cursor_check_end(&stream, error);
}

const struct codec_decoder lc_decoder = {.read_claims = read_claims, .decode = decode};
const struct codec_decoder pfpl_decoder = {.read_claims = read_claims, .decode = decode};
const struct codec_decoder sleek_decoder = {.read_claims = read_claims, .decode = decode};
