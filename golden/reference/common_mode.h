/* This is psana's calibration with its common-mode correction, as docs/reference/codecs.md states it, one
 * bank at a time. */
#pragma once

#include "common/detector/settings.h"
#include "golden/reference/calibrate.h"

struct common_mode_frame {
    const struct common_mode_settings *settings;
    const struct detector *detector;
    const struct constants *constants;
    const uint16_t *words; /* (panels, rows, cols) */
    float *values;         /* the same, keV */
};

/* Fills one bank's values. `sorted` is room for a bank. */
void reference_calibrate_bank(const struct common_mode_frame *frame, size_t bank, float *sorted);

/* The kernels share the rest. These pixels have one median, and `first` counts through (panels, rows, cols).
 */
struct median_area {
    size_t first;
    uint32_t rows, cols;
};

/* Counts the banks of all panels. */
PORTABLE size_t reference_bank_count(const struct detector *detector, uint32_t panels)
{
    return panels * divide_up(detector->rows, detector->bank_rows) *
           divide_up(detector->cols, detector->bank_cols);
}

PORTABLE struct median_area median_bank(const struct detector *detector, uint32_t bank)
{
    const uint32_t per_panel = (uint32_t)reference_bank_count(detector, 1);
    const uint32_t across = (uint32_t)divide_up(detector->cols, detector->bank_cols);
    const uint32_t top = bank % per_panel / across * detector->bank_rows;
    const uint32_t left = bank % across * detector->bank_cols;
    const struct median_area area = {((size_t)(bank / per_panel) * detector->rows + top) * detector->cols +
                                         left,
                                     (uint32_t)min_u64(detector->bank_rows, detector->rows - top),
                                     (uint32_t)min_u64(detector->bank_cols, detector->cols - left)};
    return area;
}

/* The passes are COMMON_MODE_ bits, and come in this order. */
enum {
    MEDIAN_PASSES = 3
};

PORTABLE uint32_t median_pass(uint32_t number)
{
    return number == 0 ? COMMON_MODE_BANKS : number == 1 ? COMMON_MODE_ROWS : COMMON_MODE_COLUMNS;
}

/* Counts the medians that a pass takes in a bank. */
PORTABLE uint32_t median_count(struct median_area bank, uint32_t pass)
{
    return pass == COMMON_MODE_BANKS ? 1 : pass == COMMON_MODE_ROWS ? bank.rows : bank.cols;
}

PORTABLE struct median_area median_part(const struct detector *detector, struct median_area bank,
                                        uint32_t pass, uint32_t number)
{
    const struct median_area row = {bank.first + (size_t)number * detector->cols, 1, bank.cols};
    const struct median_area column = {bank.first + number, bank.rows, 1};
    return pass == COMMON_MODE_BANKS ? bank : pass == COMMON_MODE_ROWS ? row : column;
}

PORTABLE size_t median_pixel(const struct common_mode_frame *frame, struct median_area area, uint32_t i)
{
    return area.first + (size_t)(i / area.cols) * frame->detector->cols + i % area.cols;
}

PORTABLE bool median_takes(const struct common_mode_frame *frame, size_t pixel)
{
    return reference_range(&frame->detector->word, frame->words[pixel]) == 0 &&
           (!frame->constants->mask || frame->constants->mask[pixel]);
}

PORTABLE bool median_has_enough(const struct common_mode_frame *frame, uint32_t pass, uint32_t count)
{
    return count && count >= (uint64_t)frame->settings->least_pixels + (pass != COMMON_MODE_BANKS);
}

/* Gives what is to be subtracted, from the values of rank (count - 1) / 2 and count / 2. */
PORTABLE float median_correction(const struct common_mode_frame *frame, uint32_t count, float lower,
                                 float upper)
{
    const float median = count % 2 ? upper : (lower + upper) / 2;
    return fabsf(median) < frame->settings->largest ? median : 0;
}
