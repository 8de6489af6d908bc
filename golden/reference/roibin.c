#include "golden/reference/roibin.h"

void roibin_promise(const float *image, uint32_t rows, uint32_t cols, const struct peak *peaks, size_t count,
                    uint32_t roi_radius, uint32_t bin, float *expected, uint8_t *exact)
{
    memset(exact, 0, (size_t)rows * cols);
    for (size_t i = 0; i < count; i++)
        roibin_mark(exact, cols, roibin_box_round(rows, cols, peaks[i].row, peaks[i].col, roi_radius));
    for (size_t top = 0; top < rows; top += bin)
        for (size_t left = 0; left < cols; left += bin)
            roibin_promise_bin(image, exact, rows, cols, bin, top, left, expected);
}
