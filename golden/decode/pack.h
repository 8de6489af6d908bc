/* These are the steps of decoding `pack`, and `dither` and `lossless`, which have the same layout. */
#pragma once

#include "golden/decode/dither.h"

enum {
    PACK_HEAD_BYTES = 16,
    PACK_DITHERED_HEAD_BYTES = 24,
    PACK_PADDED_TO = 16,
    PACK_GROUPS_OF_BASE = 32,
    PACK_CODES_AT = 16, /* in a chunk */
    PACK_GROUPS_AT = 144,
    PACK_CODE_OF_16_BITS = 14,
    PACK_CODE_OF_FLOATS = 15,
    PACK_VALUES_OF_DITHER = 8, /* that one call of Philox serves */
};

struct pack_head {
    struct stream_claims claims; /* with an origin where it is dithered */
    float step;
    const uint8_t *chunk_sizes;
};

PORTABLE bool all_zero(const uint8_t *from, const uint8_t *end)
{
    while (from < end && !*from)
        from++;
    return from == end;
}

PORTABLE enum status pack_read_head(struct cursor *stream, struct pack_head *head, struct error *error)
{
    const enum codec codec = stream->codec;
    const char *magic = codec == CODEC_PACK ? "BRP1" : codec == CODEC_DITHER ? "BRD1" : "BRL1";
    const uint8_t *bytes;
    const bool dithered = codec == CODEC_DITHER;
    size_t head_bytes = dithered ? PACK_DITHERED_HEAD_BYTES : PACK_HEAD_BYTES;
    TRY(cursor_take(stream, head_bytes, "the head", &bytes, error));
    if (!has_magic(bytes, magic))
        return MALFORMED(error, "it does not begin with %s", magic);
    const struct stream_claims claims = {load_u32(bytes + 4), 0, dithered,
                                         dithered ? load_u64(bytes + 16) : 0, load_u32(bytes + 12)};
    head->claims = claims;
    head->step = load_f32(bytes + 8);
    if (codec != CODEC_LOSSLESS ? !(head->step > 0 && isfinite(head->step)) : head->step != 0)
        return MALFORMED(error, "the step at byte 8 is %g", head->step);
    if (!dithered && claims.panel)
        return MALFORMED(error, "the word at byte 12 is not 0");

    size_t table = 2 * divide_up(claims.values, DECODE_CHUNK);
    TRY(cursor_take(stream, round_up(head_bytes + table, PACK_PADDED_TO) - head_bytes, "the size table",
                    &head->chunk_sizes, error));
    if (!all_zero(head->chunk_sizes + table, stream->bytes + stream->at))
        return MALFORMED(error, "the padding at byte %zu is not zero", head_bytes + table);
    return STATUS_OK;
}

/* Reads the head of a stream that is to fill the layout's pixels. */
PORTABLE enum status pack_open(const struct panel_layout *layout, struct cursor *stream,
                               struct pack_head *head, struct error *error)
{
    TRY(pack_read_head(stream, head, error));
    TRY(layout_check_count(layout, head->claims.values, error));
    if (layout->codec == CODEC_LOSSLESS && (!layout->predicted || layout->adc_shift > 15))
        return MALFORMED(error, "it needs the predicted words, and an adc_shift of 0 to 15");
    return STATUS_OK;
}

PORTABLE uint32_t pack_group_code(const uint8_t *chunk, uint32_t group)
{
    return chunk[PACK_CODES_AT + group / 2] >> (group % 2 * 4) & 15;
}

PORTABLE uint32_t pack_bits_of_code(uint32_t code)
{
    return code == PACK_CODE_OF_FLOATS ? 32 : code == PACK_CODE_OF_16_BITS ? 16 : code;
}

PORTABLE uint32_t pack_bytes_of_code(uint32_t code)
{
    return pack_bits_of_code(code) * DECODE_GROUP / 8;
}

PORTABLE enum status pack_check_code(enum codec codec, uint32_t group, uint32_t code, struct error *error)
{
    return code == PACK_CODE_OF_FLOATS && codec == CODEC_LOSSLESS
               ? MALFORMED(error, "group %u has code 15", group)
               : STATUS_OK;
}

/* The chunk's groups end after `used` bytes. */
PORTABLE enum status pack_check_end(const uint8_t *chunk, size_t size, size_t used, struct error *error)
{
    if (size != round_up(used, PACK_PADDED_TO))
        return MALFORMED(error, "its size is %zu, and its codes need %" PRIu64, size,
                         round_up(used, PACK_PADDED_TO));
    if (!all_zero(chunk + used, chunk + size))
        return MALFORMED(error, "its padding is not zero");
    return STATUS_OK;
}

PORTABLE int32_t pack_group_base(const uint8_t *chunk, uint32_t group)
{
    return (int16_t)load_u16(chunk + (size_t)(group / PACK_GROUPS_OF_BASE) * 2);
}

/* Gives number `i` of the group at `from`. It is cut from the word that ends with it, which lies within the
 * chunk. */
PORTABLE int32_t pack_number(const uint8_t *from, uint32_t bits, uint32_t i)
{
    const uint32_t end = ((i + 1) * bits + 7) / 8;
    const uint64_t word = load_u32(from + end - 4);
    return (int32_t)(word >> (i * bits + 32 - end * 8) & (((uint64_t)1 << bits) - 1));
}

PORTABLE float pack_value(int32_t bin, float step)
{
    return (float)bin * step;
}

/* `random` has the words for the eight values among which this is number `i`. */
PORTABLE float pack_dithered_value(int32_t bin, float step, philox4x32_ctr_t random, uint32_t i)
{
    const uint32_t word = i < 2 ? random.v[0] : i < 4 ? random.v[1] : i < 6 ? random.v[2] : random.v[3];
    const double dither = ((word >> (i % 2 * 16) & 0xFFFF) + 0.5) / 65536 - 0.5;
    return (float)((bin - dither) * step);
}

PORTABLE uint16_t pack_word(int32_t bin, uint16_t predicted, uint32_t shift)
{
    const uint32_t rotated = (uint16_t)(bin + predicted);
    return (uint16_t)(rotated << shift | rotated >> (16 - shift));
}
