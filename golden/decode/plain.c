/* `raw` and `calib` hold pixels as they are. */
#include "common/base/util.h"
#include "golden/decode/parts.h"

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
static enum status check_tiling(const struct panel_layout *layout, struct error *error)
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

enum status layout_place_tiles(const struct panel_layout *layout, const uint8_t *from, size_t width,
                               void *pixels, struct error *error)
{
    TRY(check_tiling(layout, error));
    const struct tiling *tiling = &layout->tiling;
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++) {
        for (uint32_t stored_row = 0; stored_row < tiling->rows; stored_row++) {
            size_t row = tile->row + (tile->flip_rows ? tiling->rows - 1 - stored_row : stored_row);
            uint8_t *to = (uint8_t *)pixels + (row * layout->cols + tile->col) * width;
            for (size_t col = 0; col < tiling->cols; col++, from += width) {
                uint8_t *pixel = to + (tile->flip_cols ? tiling->cols - 1 - col : col) * width;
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

static enum status decode_uhr12(const struct panel_layout *layout, struct cursor stream, void *pixels,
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
                ((uint16_t *)pixels)[(tile->row + row) * layout->cols + tile->col + col] =
                    uhr12_word(stored, tile->flip_rows ? 167 - row : row, tile->flip_cols ? 191 - col : col);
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
