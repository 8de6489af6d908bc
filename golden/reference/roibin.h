/* The verifier holds `roibin` to this promise (docs/reference/codecs.md). */
#pragma once

#include "common/reduction/trigger.h"

enum {
    ROIBIN_RADIUS_MAX = 15,
    ROIBIN_BIN_MAX = 16,
};

/* Fills rows x cols values with what a right stream decodes to, given these peaks: `exact` is 1 where a pixel
 * must equal `expected` bit for bit, and 0 where it must be within the bound of it. */
void roibin_promise(const float *image, uint32_t rows, uint32_t cols, const struct peak *peaks, size_t count,
                    uint32_t roi_radius, uint32_t bin, float *expected, uint8_t *exact);

/* Sets to 1 those of rows x cols marks that lie in the box round a pixel. */
void roibin_mark_box(uint8_t *marks, uint32_t rows, uint32_t cols, uint32_t row, uint32_t col,
                     uint32_t roi_radius);
