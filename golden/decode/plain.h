/* These are the steps of decoding `raw`, whose words lie tile after tile. */
#pragma once

#include "golden/decode/parts.h"

enum {
    PLAIN_UHR12_ROWS = 168,
    PLAIN_UHR12_COLS = 192,
    PLAIN_UHR12_BYTES = PLAIN_UHR12_ROWS * PLAIN_UHR12_COLS * 12 / 8,
};

/* Gives the place in the image of a tile's stored row and column. */
PORTABLE size_t plain_pixel(const struct panel_layout *layout, const struct tile *tile, uint32_t row,
                            uint32_t col)
{
    const struct tiling *tiling = &layout->tiling;
    return (size_t)(tile->row + (tile->flip_rows ? tiling->rows - 1 - row : row)) * layout->cols + tile->col +
           (tile->flip_cols ? tiling->cols - 1 - col : col);
}

/* docs/reference/framing.md has these steps. */
PORTABLE uint16_t plain_uhr12_word(const uint8_t *tile, uint32_t row, uint32_t col)
{
    uint32_t r = 167 - row, y = r % 12, u = col % 6;
    uint32_t group = 14 * (u < 3 ? 3 * y + u : 41 + 3 * y - u) + r / 12;
    uint64_t number = 0;
    for (uint32_t j = 0; j < 6; j++)
        number |= (uint64_t)tile[8 * (6 * group + j) + col / 24] << 8 * j;
    return number >> 12 * (col % 24 / 6) & 0xFFF;
}
