/* The verifier holds `roibin` to this promise (docs/reference/codecs.md). */
#pragma once

#include <math.h>

#include "common/base/util.h"
#include "common/reduction/trigger.h"

enum {
    ROIBIN_RADIUS_MAX = 15,
    ROIBIN_BIN_MAX = 16,
};

/* Fills rows x cols values with what a right stream decodes to, given these peaks: `exact` is 1 where a pixel
 * must equal `expected` bit for bit, and 0 where it must be within the bound of it. */
void roibin_promise(const float *image, uint32_t rows, uint32_t cols, const struct peak *peaks, size_t count,
                    uint32_t roi_radius, uint32_t bin, float *expected, uint8_t *exact);

/* The ends lie just outside. */
struct pixel_area {
    size_t top, bottom, left, right;
};

PORTABLE struct pixel_area roibin_box_round(uint32_t rows, uint32_t cols, uint32_t row, uint32_t col,
                                            uint32_t roi_radius)
{
    const struct pixel_area box = {
        row - min_u64(row, roi_radius), min_u64((size_t)row + roi_radius + 1, rows),
        col - min_u64(col, roi_radius), min_u64((size_t)col + roi_radius + 1, cols)};
    return box;
}

PORTABLE void roibin_mark(uint8_t *marks, uint32_t cols, struct pixel_area box)
{
    for (size_t row = box.top; row < box.bottom; row++)
        for (size_t col = box.left; col < box.right; col++)
            marks[row * cols + col] = 1;
}

PORTABLE float roibin_mean_outside_boxes(const float *image, const uint8_t *exact, size_t cols,
                                         struct pixel_area block)
{
    float sum = 0, count = 0;
    for (size_t row = block.top; row < block.bottom; row++)
        for (size_t col = block.left; col < block.right; col++)
            if (!exact[row * cols + col]) {
                sum += image[row * cols + col];
                count++;
            }
    if (isnan(sum))
        return float_of_bits(0x7FC00000);
    return count > 0 ? sum / count : 0;
}

/* Fills the expected values of the bin with this corner, once all boxes are marked. */
PORTABLE void roibin_promise_bin(const float *image, const uint8_t *exact, uint32_t rows, uint32_t cols,
                                 uint32_t bin, size_t top, size_t left, float *expected)
{
    const struct pixel_area block = {top, min_u64(top + bin, rows), left, min_u64(left + bin, cols)};
    const float mean = roibin_mean_outside_boxes(image, exact, cols, block);
    for (size_t row = block.top; row < block.bottom; row++)
        for (size_t col = block.left; col < block.right; col++)
            expected[row * cols + col] = exact[row * cols + col] ? image[row * cols + col] : mean;
}
