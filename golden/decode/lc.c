/* `lc`, `pfpl` and `sleek` on the CPU. */
#include "golden/decode/lc.h"

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct lc_head head;
    TRY(lc_read_head(&stream, &head, error));
    *claims = (struct stream_claims){head.values, .error_bound = head.error_bound};
    return STATUS_OK;
}

static size_t count_flags(const uint8_t *map, size_t bytes)
{
    size_t flags = 0;
    for (size_t i = 0; i < bytes; i += 4)
        flags += count_ones(load_u32(map + i));
    return flags;
}

/* Makes a bitmap eight times as large, in which a byte that `map` does not flag repeats the one before. */
static void expand_map(uint8_t map[LC_LARGEST_MAP], size_t bytes, const uint8_t *kept)
{
    uint8_t flags[LC_LARGEST_MAP / 8], previous = 0;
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
    TRY(lc_check_length(record, size, length, error));
    size_t left = size - 2;
    memset(bytes, 0, length);
    if (left == 0)
        return STATUS_OK;
    if (left < LC_SMALLEST_MAP)
        return MALFORMED(error, "%zu bytes cannot hold its bitmaps", size);

    uint8_t map[LC_LARGEST_MAP];
    left -= LC_SMALLEST_MAP;
    memcpy(map, record + left, LC_SMALLEST_MAP);
    for (size_t map_bytes = LC_SMALLEST_MAP; map_bytes < LC_LARGEST_MAP; map_bytes *= 8) {
        size_t kept = count_flags(map, map_bytes);
        if (kept > left)
            return MALFORMED(error, "%zu bytes cannot hold its bitmaps", size);
        left -= kept;
        expand_map(map, map_bytes, record + left);
    }
    size_t flagged = count_flags(map, LC_LARGEST_MAP);
    if (flagged != left)
        return MALFORMED(error, "its bitmap flags %zu bytes, and it holds %zu", flagged, left);
    for (size_t first = 0; first < LC_BYTES_OF_CHUNK; first += 64) {
        for (uint64_t flags = load_u64(map + first / 8); flags; flags &= flags - 1) {
            size_t at = first + (size_t)__builtin_ctzll(flags);
            if (at >= length)
                return MALFORMED(error, "its bitmap flags byte %zu of %zu", at, length);
            bytes[at] = *record++;
        }
    }
    return STATUS_OK;
}

/* Undoes BIT_4, which leaves the words after the last whole group as they are. */
static void gather_planes(const uint32_t *planes, uint32_t *words, size_t count)
{
    size_t groups = count / LC_PLANES;
    for (size_t group = 0; group < groups; group++) {
        for (size_t plane = 0; plane < LC_PLANES; plane++)
            words[group * LC_PLANES + plane] = planes[plane * groups + group];
        lc_transpose(words + group * LC_PLANES);
    }
    memcpy(words + groups * LC_PLANES, planes + groups * LC_PLANES, count % LC_PLANES * sizeof *words);
}

static enum status decode_sleek(float step, const uint8_t *chunk, size_t size, float *values, size_t count,
                                struct error *error)
{
    TRY(sleek_check_chunk(chunk, size, count * sizeof *values, error));
    for (size_t run = 0, first = 0; first < count; run++, first += SLEEK_VALUES_OF_RUN) {
        const uint8_t *codes = chunk + sleek_run_start(chunk, run);
        for (uint32_t i = 0; i < min_u64(SLEEK_VALUES_OF_RUN, count - first); i++) {
            uint32_t bits;
            TRY(sleek_read_value(codes, chunk[run], i, step, &bits, error));
            store_u32(&values[first + i], bits);
        }
    }
    return STATUS_OK;
}

static enum status decode_chunk(enum codec codec, float step, const uint8_t *chunk, size_t size,
                                float *values, size_t count, struct error *error)
{
    size_t length = count * sizeof *values;
    uint32_t planes[DECODE_CHUNK], words[DECODE_CHUNK];
    if (size > length)
        return MALFORMED(error, "its %zu bytes are more than its values take", size);
    if (size == length && codec != CODEC_LC) {
        memcpy(values, chunk, length);
        return STATUS_OK;
    }
    if (codec == CODEC_SLEEK)
        return decode_sleek(step, chunk, size, values, count, error);
    if (size == length) {
        memcpy(words, chunk, length);
    } else {
        TRY(restore_zeros(chunk, size, (uint8_t *)planes, length, error));
        gather_planes(planes, words, count);
        if (codec == CODEC_PFPL)
            lc_sum_differences(words, count);
    }
    for (size_t i = 0; i < count; i++)
        store_u32(&values[i], lc_value(words[i], step));
    return STATUS_OK;
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct lc_head head;
    TRY(lc_open(layout, &stream, &head, error));
    for (size_t index = 0, first = 0; first < head.values; index++, first += DECODE_CHUNK) {
        size_t size = load_u16(head.chunk_sizes + 2 * index);
        const uint8_t *chunk;
        TRY(cursor_take(&stream, size, "a chunk", &chunk, error));
        if (decode_chunk(layout->codec, head.step, chunk, size, (float *)pixels + first,
                         min_u64(DECODE_CHUNK, head.values - first), error)) {
            error_prefix(error, "chunk %zu at byte %zu", index, stream.at - size);
            return STATUS_WRONG_DATA;
        }
    }
    return cursor_check_end(&stream, error);
}

const struct codec_decoder lc_decoder = {.read_claims = read_claims, .decode = decode};
const struct codec_decoder pfpl_decoder = {.read_claims = read_claims, .decode = decode};
const struct codec_decoder sleek_decoder = {.read_claims = read_claims, .decode = decode};
