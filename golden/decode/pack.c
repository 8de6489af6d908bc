/* `pack`, `dither` and `lossless` on the CPU. */
#include "golden/decode/pack.h"

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct pack_head head;
    TRY(pack_read_head(&stream, &head, error));
    *claims = head.claims;
    return STATUS_OK;
}

static enum status check_chunk(enum codec codec, const uint8_t *chunk, size_t size, struct error *error)
{
    if (size < PACK_GROUPS_AT)
        return MALFORMED(error, "%zu bytes cannot hold its bases and codes", size);
    size_t used = PACK_GROUPS_AT;
    for (uint32_t group = 0; group < DECODE_GROUPS; group++) {
        TRY(pack_check_code(codec, group, pack_group_code(chunk, group), error));
        used += pack_bytes_of_code(pack_group_code(chunk, group));
    }
    return pack_check_end(chunk, size, used, error);
}

static void read_bins(const uint8_t *chunk, uint32_t group, const uint8_t *from, int32_t bins[DECODE_GROUP])
{
    const int32_t base = pack_group_base(chunk, group);
    const uint32_t bits = pack_bits_of_code(pack_group_code(chunk, group));
    for (uint32_t i = 0; i < DECODE_GROUP; i++)
        bins[i] = base + pack_number(from, bits, i);
}

/* The group starts at this place in the stream's values. */
static void decode_group(const struct pack_head *head, const int32_t bins[DECODE_GROUP], size_t place,
                         float values[DECODE_GROUP])
{
    for (uint32_t i = 0; !head->claims.has_origin && i < DECODE_GROUP; i++)
        values[i] = pack_value(bins[i], head->step);
    for (uint32_t first = 0; head->claims.has_origin && first < DECODE_GROUP;
         first += PACK_VALUES_OF_DITHER) {
        const philox4x32_ctr_t random =
            dither_words(&head->claims, (uint32_t)((place + first) / PACK_VALUES_OF_DITHER));
        for (uint32_t i = 0; i < PACK_VALUES_OF_DITHER; i++)
            values[first + i] = pack_dithered_value(bins[first + i], head->step, random, i);
    }
}

static void decode_values(const uint8_t *chunk, const struct pack_head *head, size_t place, float *values,
                          size_t count)
{
    const uint8_t *from = chunk + PACK_GROUPS_AT;
    for (uint32_t group = 0, first = 0; first < count; group++, first += DECODE_GROUP) {
        const uint32_t code = pack_group_code(chunk, group);
        float last[DECODE_GROUP];
        float *to = count - first < DECODE_GROUP ? last : values + first;
        if (code == PACK_CODE_OF_FLOATS) {
            memcpy(to, from, sizeof last);
        } else {
            int32_t bins[DECODE_GROUP];
            read_bins(chunk, group, from, bins);
            decode_group(head, bins, place + first, to);
        }
        if (to == last)
            memcpy(values + first, last, (count - first) * sizeof *values);
        from += pack_bytes_of_code(code);
    }
}

static void decode_words(const uint8_t *chunk, const uint16_t *predicted, uint32_t shift, uint16_t *words,
                         size_t count)
{
    const uint8_t *from = chunk + PACK_GROUPS_AT;
    for (uint32_t group = 0, first = 0; first < count; group++, first += DECODE_GROUP) {
        int32_t bins[DECODE_GROUP];
        read_bins(chunk, group, from, bins);
        for (size_t i = 0; i < min_u64(DECODE_GROUP, count - first); i++)
            words[first + i] = pack_word(bins[i], predicted[first + i], shift);
        from += pack_bytes_of_code(pack_group_code(chunk, group));
    }
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct pack_head head;
    TRY(pack_open(layout, &stream, &head, error));
    for (size_t index = 0, first = 0; first < head.claims.values; index++, first += DECODE_CHUNK) {
        size_t size = load_u16(head.chunk_sizes + 2 * index);
        size_t count = min_u64(DECODE_CHUNK, head.claims.values - first);
        const uint8_t *chunk;
        TRY(cursor_take(&stream, size, "a chunk", &chunk, error));
        if (check_chunk(layout->codec, chunk, size, error)) {
            error_prefix(error, "chunk %zu at byte %zu", index, stream.at - size);
            return STATUS_WRONG_DATA;
        }
        if (layout->codec != CODEC_LOSSLESS)
            decode_values(chunk, &head, first, (float *)pixels + first, count);
        else
            decode_words(chunk, layout->predicted + first, layout->adc_shift, (uint16_t *)pixels + first,
                         count);
    }
    return cursor_check_end(&stream, error);
}

const struct codec_decoder pack_decoder = {.read_claims = read_claims, .decode = decode};
const struct codec_decoder lossless_decoder = {.read_claims = read_claims, .decode = decode};
const struct codec_decoder dither_decoder = {.read_claims = read_claims, .decode = decode};
