/* `raw` and `calib` hold pixels as they are. */
#include "golden/decode/plain.h"

static enum status read_claims(struct cursor stream, struct stream_claims *claims, struct error *error)
{
    size_t width = codec_facts(stream.codec)->holds_words ? sizeof(uint16_t) : sizeof(float);
    if (stream.size % width)
        return MALFORMED(error, "%zu bytes are no whole number of %zu-byte values", stream.size, width);
    claims->values = stream.size / width;
    return STATUS_OK;
}

static enum status check_size(const struct panel_layout *layout, struct cursor stream, struct error *error)
{
    struct stream_claims claims;
    TRY(read_claims(stream, &claims, error));
    return layout_check_count(layout, claims.values, error);
}

static enum status decode_calib(const struct panel_layout *layout, struct cursor stream, void *pixels,
                                struct error *error)
{
    TRY(check_size(layout, stream, error));
    memcpy(pixels, stream.bytes, stream.size);
    return STATUS_OK;
}

static bool tiles_overlap(const struct tiling *tiling, const struct tile *a, const struct tile *b)
{
    return a->row < b->row + tiling->rows && b->row < a->row + tiling->rows &&
           a->col < b->col + tiling->cols && b->col < a->col + tiling->cols;
}

/* The tiling comes from the file too, and a pixel that no tile covers would keep an earlier frame's word. */
enum status layout_check_tiling(const struct panel_layout *layout, enum packing packing, struct error *error)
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
    if (packing == PACKING_UHR12 && (tiling->rows != PLAIN_UHR12_ROWS || tiling->cols != PLAIN_UHR12_COLS))
        return MALFORMED(error, "uhr12 has no tiles of %u x %u", tiling->rows, tiling->cols);
    return STATUS_OK;
}

enum status layout_place_tiles(const struct panel_layout *layout, const uint8_t *from, size_t width,
                               void *pixels, struct error *error)
{
    TRY(layout_check_tiling(layout, PACKING_WORDS, error));
    const struct panel_layout own = *layout; /* which no store can change, so the loops run faster */
    for (const struct tile *tile = own.tiling.tiles; tile < own.tiling.tiles + own.tiling.count; tile++) {
        for (uint32_t row = 0; row < own.tiling.rows; row++) {
            for (uint32_t col = 0; col < own.tiling.cols; col++, from += width) {
                uint8_t *pixel = (uint8_t *)pixels + plain_pixel(&own, tile, row, col) * width;
                if (width == sizeof(uint16_t))
                    store_u16(pixel, load_u16(from));
                else
                    store_u32(pixel, load_u32(from));
            }
        }
    }
    return STATUS_OK;
}

static enum status decode_words(const struct panel_layout *layout, struct cursor stream, void *pixels,
                                struct error *error)
{
    TRY(check_size(layout, stream, error));
    return layout_place_tiles(layout, stream.bytes, sizeof(uint16_t), pixels, error);
}

static enum status decode_uhr12(const struct panel_layout *layout, struct cursor stream, void *pixels,
                                struct error *error)
{
    TRY(layout_check_tiling(layout, PACKING_UHR12, error));
    const struct tiling *tiling = &layout->tiling;
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++) {
        const uint8_t *stored;
        TRY(cursor_take(&stream, PLAIN_UHR12_BYTES, "a tile", &stored, error));
        for (uint32_t row = 0; row < PLAIN_UHR12_ROWS; row++)
            for (uint32_t col = 0; col < PLAIN_UHR12_COLS; col++)
                ((uint16_t *)pixels)[plain_pixel(layout, tile, row, col)] =
                    plain_uhr12_word(stored, row, col);
    }
    return cursor_check_end(&stream, error);
}

static enum status decode_raw(const struct panel_layout *layout, struct cursor stream, void *pixels,
                              struct error *error)
{
    return (layout->tiling.packing == PACKING_UHR12 ? decode_uhr12 : decode_words)(layout, stream, pixels,
                                                                                   error);
}

const struct codec_decoder raw_decoder = {.read_claims = read_claims, .decode = decode_raw};
const struct codec_decoder calib_decoder = {.read_claims = read_claims, .decode = decode_calib};
