#include "golden/decode/decode.h"

#include "common/base/util.h"
#include "golden/decode/parts.h"

enum status cursor_take(struct cursor *cursor, uint64_t size, const char *what, const uint8_t **part,
                        struct error *error)
{
    if (size > cursor->size - cursor->at)
        return MALFORMED(error, "cut short: %s at byte %zu needs %" PRIu64 " bytes, and %zu are left", what,
                         cursor->at, size, cursor->size - cursor->at);
    *part = cursor->bytes + cursor->at;
    cursor->at += size;
    return STATUS_OK;
}

enum status cursor_check_end(const struct cursor *cursor, struct error *error)
{
    if (cursor->at != cursor->size)
        return MALFORMED(error, "%zu bytes follow its end at byte %zu", cursor->size - cursor->at,
                         cursor->at);
    return STATUS_OK;
}

static enum status count_plain(enum codec codec, struct cursor stream, uint64_t *values, struct error *error)
{
    size_t width = codec_holds_words(codec) ? sizeof(uint16_t) : sizeof(float);
    if (stream.size % width)
        return MALFORMED(error, "%zu bytes are no whole number of %zu-byte values", stream.size, width);
    *values = stream.size / width;
    return STATUS_OK;
}

static enum status decode_calib(const struct stream_layout *layout, struct cursor stream, void *pixels,
                                struct error *error)
{
    (void)layout, (void)error;
    memcpy(pixels, stream.bytes, stream.size);
    return STATUS_OK;
}

static bool tiles_overlap(const struct tiling *tiling, const struct tile *a, const struct tile *b)
{
    return a->row < b->row + tiling->rows && b->row < a->row + tiling->rows &&
           a->col < b->col + tiling->cols && b->col < a->col + tiling->cols;
}

/* The tiling comes from the file too, and a pixel that no tile covers would keep an earlier frame's word. */
static enum status check_tiling(const struct stream_layout *layout, struct error *error)
{
    const struct tiling *tiling = &layout->tiling;
    if (tiling->count > DETECTOR_MAX_TILES || tiling->rows > layout->rows || tiling->cols > layout->cols ||
        (uint64_t)tiling->count * tiling->rows * tiling->cols != layout_pixels(layout))
        return MALFORMED(error, "%u tiles of %u x %u do not make a panel of %u x %u", tiling->count,
                         tiling->rows, tiling->cols, layout->rows, layout->cols);
    for (uint32_t i = 0; i < tiling->count; i++) {
        const struct tile *tile = &tiling->tiles[i];
        if (tile->row > layout->rows - tiling->rows || tile->col > layout->cols - tiling->cols)
            return MALFORMED(error, "tile %u reaches past the panel", i);
        for (uint32_t j = 0; j < i; j++)
            if (tiles_overlap(tiling, tile, &tiling->tiles[j]))
                return MALFORMED(error, "tiles %u and %u overlap", j, i);
    }
    return STATUS_OK;
}

static enum status decode_raw(const struct stream_layout *layout, struct cursor stream, void *pixels,
                              struct error *error)
{
    TRY(check_tiling(layout, error));
    const struct tiling *tiling = &layout->tiling;
    const uint8_t *from = stream.bytes;
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++) {
        for (uint32_t stored_row = 0; stored_row < tiling->rows; stored_row++) {
            size_t row = tile->row + (tile->flip_rows ? tiling->rows - 1 - stored_row : stored_row);
            uint16_t *to = (uint16_t *)pixels + row * layout->cols + tile->col;
            for (size_t col = 0; col < tiling->cols; col++, from += sizeof *to)
                to[tile->flip_cols ? tiling->cols - 1 - col : col] = load_u16(from);
        }
    }
    return STATUS_OK;
}

/* docs/reference/framing.md has these steps. */
static uint16_t uhr12_word(const uint8_t *tile, size_t row, size_t col)
{
    size_t r = 167 - row, y = r % 12, u = col % 6;
    size_t group = 14 * (u < 3 ? 3 * y + u : 41 + 3 * y - u) + r / 12;
    uint64_t number = 0;
    for (size_t j = 0; j < 6; j++)
        number |= (uint64_t)tile[8 * (6 * group + j) + col / 24] << 8 * j;
    return number >> 12 * (col % 24 / 6) & 0xFFF;
}

static enum status decode_uhr12(const struct stream_layout *layout, struct cursor stream, uint16_t *pixels,
                                struct error *error)
{
    TRY(check_tiling(layout, error));
    const struct tiling *tiling = &layout->tiling;
    if (tiling->rows != 168 || tiling->cols != 192)
        return MALFORMED(error, "uhr12 has no tiles of %u x %u", tiling->rows, tiling->cols);
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++) {
        const uint8_t *stored;
        TRY(cursor_take(&stream, 168 * 192 * 12 / 8, "a tile", &stored, error));
        for (size_t row = 0; row < 168; row++)
            for (size_t col = 0; col < 192; col++)
                pixels[(tile->row + row) * layout->cols + tile->col + col] =
                    uhr12_word(stored, tile->flip_rows ? 167 - row : row, tile->flip_cols ? 191 - col : col);
    }
    return cursor_check_end(&stream, error);
}

static const struct {
    count_function *count;
    decode_function *decode;
} decoders[CODEC_COUNT] = {
    [CODEC_RAW] = {count_plain, decode_raw},      [CODEC_CALIB] = {count_plain, decode_calib},
    [CODEC_PACK] = {count_pack, decode_pack},     [CODEC_LC] = {count_lc, decode_lc},
    [CODEC_PFPL] = {count_lc, decode_lc},         [CODEC_SZ3] = {count_sz3, decode_sz3},
    [CODEC_LOSSLESS] = {count_pack, decode_pack}, [CODEC_ROIBIN] = {count_roibin, decode_roibin},
    [CODEC_DITHER] = {count_pack, decode_pack},
};

static enum status count_plug_in(enum codec codec, const uint8_t *stream, size_t bytes, uint64_t *values,
                                 struct error *error)
{
    if (!codec_plug_ins[codec]->count_values)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the plug-in has no count_values, so it decodes only whole runs");
    *values = 0;
    const char *complaint = codec_plug_ins[codec]->count_values(stream, bytes, values);
    return complaint ? MALFORMED(error, "%s", complaint) : STATUS_OK;
}

static enum status decode_plug_in(const struct stream_layout *layout, const uint8_t *stream, size_t bytes,
                                  float *values, struct error *error)
{
    plug_in_blank(values, layout_pixels(layout));
    const char *complaint =
        codec_plug_ins[layout->codec]->decode(layout->plug_in.state, stream, bytes, values);
    return complaint ? MALFORMED(error, "%s", complaint) : STATUS_OK;
}

enum status decode_open(struct stream_layout *layout, uint32_t panel, const char *settings,
                        struct error *error)
{
    if (!codec_plug_ins[layout->codec])
        return STATUS_OK;
    const struct beamrig_setup setup = {
        sizeof setup, BEAMRIG_USE_TO_CHECK, layout->rows, layout->cols, panel, 1, 1, layout->error_bound,
        settings};
    return plug_in_open_codec(&layout->plug_in, layout->codec, &setup, error);
}

static enum status name_codec(enum status status, enum codec codec, struct error *error)
{
    if (status)
        error_prefix(error, "%s stream", codec_names[codec]);
    return status;
}

enum status decode_count_values(enum codec codec, const uint8_t *stream, size_t bytes, uint64_t *values,
                                struct error *error)
{
    enum status status = codec_plug_ins[codec]
                             ? count_plug_in(codec, stream, bytes, values, error)
                             : decoders[codec].count(codec, (struct cursor){stream, bytes, 0}, values, error);
    if (!status && (*values == 0 || *values > CODEC_MOST_VALUES))
        status =
            MALFORMED(error, "it claims %" PRIu64 " values, outside 1 to %d", *values, CODEC_MOST_VALUES);
    return name_codec(status, codec, error);
}

enum status decode_stream(const struct stream_layout *layout, const uint8_t *stream, size_t bytes,
                          void *pixels, struct error *error)
{
    if (codec_plug_ins[layout->codec])
        return name_codec(decode_plug_in(layout, stream, bytes, pixels, error), layout->codec, error);
    if (layout->codec == CODEC_RAW && layout->tiling.packing == PACKING_UHR12)
        return name_codec(decode_uhr12(layout, (struct cursor){stream, bytes, 0}, pixels, error), CODEC_RAW,
                          error);
    uint64_t values;
    TRY(decode_count_values(layout->codec, stream, bytes, &values, error));
    enum status status =
        values == layout_pixels(layout)
            ? decoders[layout->codec].decode(layout, (struct cursor){stream, bytes, 0}, pixels, error)
            : MALFORMED(error, "it holds %" PRIu64 " values, where the panel has %u x %u", values,
                        layout->rows, layout->cols);
    return name_codec(status, layout->codec, error);
}
