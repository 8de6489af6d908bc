/* `pack`, and `dither` and `lossless`, which have the same layout. */
#include <Random123/philox.h>
#include <math.h>

#include "common/base/util.h"
#include "golden/decode/parts.h"

enum {
    HEAD_BYTES = 16,
    DITHER_HEAD_BYTES = 24,
    DITHER_ROUNDS = 7,
    ALIGNMENT = 16,
    CHUNK_VALUES = 4096,
    GROUP_VALUES = 16,
    BLOCK_GROUPS = 32,
    CHUNK_GROUPS = CHUNK_VALUES / GROUP_VALUES,
    CODES_OFFSET = 16,
    GROUPS_OFFSET = 144,
    CODE_16_BITS = 14,
    CODE_FLOATS = 15,
};

struct head {
    struct stream_claims claims; /* with an origin where it is dithered */
    float step;
    const uint8_t *chunk_sizes;
};

static bool all_zero(const uint8_t *from, const uint8_t *end)
{
    while (from < end && !*from)
        from++;
    return from == end;
}

static enum status read_head(struct cursor *stream, struct head *head, struct error *error)
{
    const enum codec codec = stream->codec;
    const char *magic = codec == CODEC_PACK ? "BRP1" : codec == CODEC_DITHER ? "BRD1" : "BRL1";
    const uint8_t *bytes;
    const bool dithered = codec == CODEC_DITHER;
    size_t head_bytes = dithered ? DITHER_HEAD_BYTES : HEAD_BYTES;
    TRY(cursor_take(stream, head_bytes, "the head", &bytes, error));
    if (memcmp(bytes, magic, 4) != 0)
        return MALFORMED(error, "it does not begin with %s", magic);
    *head = (struct head){.claims.values = load_u32(bytes + 4), .step = load_f32(bytes + 8)};
    if (codec != CODEC_LOSSLESS ? !(head->step > 0 && isfinite(head->step)) : head->step != 0)
        return MALFORMED(error, "the step at byte 8 is %g", head->step);
    if (dithered)
        head->claims =
            (struct stream_claims){head->claims.values, .has_origin = true, .timestamp = load_u64(bytes + 16),
                                   .panel = load_u32(bytes + 12)};
    else if (load_u32(bytes + 12))
        return MALFORMED(error, "the word at byte 12 is not 0");

    size_t table = 2 * divide_up(head->claims.values, CHUNK_VALUES);
    TRY(cursor_take(stream, round_up(head_bytes + table, ALIGNMENT) - head_bytes, "the size table",
                    &head->chunk_sizes, error));
    if (!all_zero(head->chunk_sizes + table, stream->bytes + stream->at))
        return MALFORMED(error, "the padding at byte %zu is not zero", head_bytes + table);
    return STATUS_OK;
}

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    *claims = head.claims;
    return STATUS_OK;
}

static unsigned group_code(const uint8_t *chunk, size_t group)
{
    return chunk[CODES_OFFSET + group / 2] >> (group % 2 * 4) & 15;
}

static size_t bits_of_code(unsigned code)
{
    return code == CODE_FLOATS ? 32 : code == CODE_16_BITS ? 16 : code;
}

static size_t group_bytes(unsigned code)
{
    return bits_of_code(code) * GROUP_VALUES / 8;
}

static enum status check_chunk(enum codec codec, const uint8_t *chunk, size_t size, struct error *error)
{
    if (size < GROUPS_OFFSET)
        return MALFORMED(error, "%zu bytes cannot hold its bases and codes", size);
    size_t used = GROUPS_OFFSET;
    for (size_t group = 0; group < CHUNK_GROUPS; group++) {
        unsigned code = group_code(chunk, group);
        if (code == CODE_FLOATS && codec == CODEC_LOSSLESS)
            return MALFORMED(error, "group %zu has code 15", group);
        used += group_bytes(code);
    }
    if (size != round_up(used, ALIGNMENT))
        return MALFORMED(error, "its size is %zu, and its codes need %" PRIu64, size,
                         round_up(used, ALIGNMENT));
    if (!all_zero(chunk + used, chunk + size))
        return MALFORMED(error, "its padding is not zero");
    return STATUS_OK;
}

static void read_bins(const uint8_t *chunk, size_t group, const uint8_t *from, int32_t bins[GROUP_VALUES])
{
    int32_t base = (int16_t)load_u16(chunk + group / BLOCK_GROUPS * 2);
    size_t bits = bits_of_code(group_code(chunk, group));
    uint64_t mask = ((uint64_t)1 << bits) - 1;
    /* Each number is cut from the word that ends with it, which lies within the chunk. */
    for (size_t i = 0; i < GROUP_VALUES; i++) {
        size_t end = ((i + 1) * bits + 7) / 8;
        uint64_t word = load_u32(from + end - 4);
        bins[i] = base + (int32_t)(word >> (i * bits + 32 - end * 8) & mask);
    }
}

/* Of the group that starts at this place in the stream's values, in steps. */
static void make_dither(struct stream_claims key, size_t place, double dither[GROUP_VALUES])
{
    for (size_t first = 0; first < GROUP_VALUES; first += 8) {
        philox4x32_ctr_t words = philox4x32_R(
            DITHER_ROUNDS, (philox4x32_ctr_t){{(uint32_t)((place + first) / 8), key.panel, 0, 0}},
            (philox4x32_key_t){{(uint32_t)key.timestamp, (uint32_t)(key.timestamp >> 32)}});
        for (size_t i = 0; i < 8; i++)
            dither[first + i] = ((words.v[i / 2] >> (i % 2 * 16) & 0xFFFF) + 0.5) / 65536 - 0.5;
    }
}

static void decode_values(const uint8_t *chunk, const struct head *head, size_t place, float *values,
                          size_t count)
{
    const uint8_t *from = chunk + GROUPS_OFFSET;
    for (size_t group = 0, first = 0; first < count; group++, first += GROUP_VALUES) {
        unsigned code = group_code(chunk, group);
        size_t wanted = min_u64(GROUP_VALUES, count - first);
        if (code == CODE_FLOATS) {
            memcpy(values + first, from, wanted * sizeof *values);
        } else if (head->claims.has_origin) {
            int32_t bins[GROUP_VALUES];
            double dither[GROUP_VALUES];
            read_bins(chunk, group, from, bins);
            make_dither(head->claims, place + first, dither);
            for (size_t i = 0; i < wanted; i++)
                values[first + i] = (float)((bins[i] - dither[i]) * head->step);
        } else {
            int32_t bins[GROUP_VALUES];
            read_bins(chunk, group, from, bins);
            for (size_t i = 0; i < wanted; i++)
                values[first + i] = (float)bins[i] * head->step;
        }
        from += group_bytes(code);
    }
}

static void decode_words(const uint8_t *chunk, const uint16_t *predicted, uint32_t shift, uint16_t *words,
                         size_t count)
{
    const uint8_t *from = chunk + GROUPS_OFFSET;
    for (size_t group = 0, first = 0; first < count; group++, first += GROUP_VALUES) {
        int32_t bins[GROUP_VALUES];
        read_bins(chunk, group, from, bins);
        for (size_t i = 0; i < min_u64(GROUP_VALUES, count - first); i++) {
            uint32_t rotated = (uint16_t)(bins[i] + predicted[first + i]);
            words[first + i] = (uint16_t)(rotated << shift | rotated >> (16 - shift));
        }
        from += group_bytes(group_code(chunk, group));
    }
}

static enum status decode(const struct panel_layout *layout, struct cursor stream, void *pixels,
                          struct error *error)
{
    struct head head;
    TRY(read_head(&stream, &head, error));
    TRY(layout_check_count(layout, head.claims.values, error));
    if (layout->codec == CODEC_LOSSLESS && (!layout->predicted || layout->adc_shift > 15))
        return MALFORMED(error, "it needs the predicted words, and an adc_shift of 0 to 15");
    for (size_t index = 0, first = 0; first < head.claims.values; index++, first += CHUNK_VALUES) {
        size_t size = load_u16(head.chunk_sizes + 2 * index);
        size_t count = min_u64(CHUNK_VALUES, head.claims.values - first);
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
