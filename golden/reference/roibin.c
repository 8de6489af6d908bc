#include "golden/reference/roibin.h"

#include <math.h>

#include "common/base/util.h"

/* The ends lie just outside. */
struct area {
    size_t top, bottom, left, right;
};

void roibin_mark_box(uint8_t *marks, uint32_t rows, uint32_t cols, uint32_t row, uint32_t col,
                     uint32_t roi_radius)
{
    struct area box = {row - min_u64(row, roi_radius), min_u64((size_t)row + roi_radius + 1, rows),
                       col - min_u64(col, roi_radius), min_u64((size_t)col + roi_radius + 1, cols)};
    for (size_t r = box.top; r < box.bottom; r++)
        for (size_t c = box.left; c < box.right; c++)
            marks[r * cols + c] = 1;
}

static float mean_outside_boxes(const float *image, const uint8_t *exact, size_t cols, struct area block)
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

void roibin_promise(const float *image, uint32_t rows, uint32_t cols, const struct peak *peaks, size_t count,
                    uint32_t roi_radius, uint32_t bin, float *expected, uint8_t *exact)
{
    memset(exact, 0, (size_t)rows * cols);
    for (size_t i = 0; i < count; i++)
        roibin_mark_box(exact, rows, cols, peaks[i].row, peaks[i].col, roi_radius);

    for (size_t top = 0; top < rows; top += bin)
        for (size_t left = 0; left < cols; left += bin) {
            struct area block = {top, min_u64(top + bin, rows), left, min_u64(left + bin, cols)};
            float mean = mean_outside_boxes(image, exact, cols, block);
            for (size_t row = block.top; row < block.bottom; row++)
                for (size_t col = block.left; col < block.right; col++)
                    expected[row * cols + col] = exact[row * cols + col] ? image[row * cols + col] : mean;
        }
}
