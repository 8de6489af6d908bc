#include "golden/reference/common_mode.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "golden/reference/calibrate.h"

/* `first` counts through (panels, rows, cols). */
struct area {
    size_t first, rows, cols;
};

static size_t pixel_of(const struct common_mode_frame *frame, struct area area, size_t i)
{
    return area.first + i / area.cols * frame->detector->cols + i % area.cols;
}

static bool takes_part(const struct common_mode_frame *frame, size_t pixel)
{
    return reference_range(&frame->detector->word, frame->words[pixel]) == 0 &&
           (!frame->constants->mask || frame->constants->mask[pixel]);
}

static int compare_floats(const void *a, const void *b)
{
    return (load_f32(a) > load_f32(b)) - (load_f32(a) < load_f32(b));
}

static void subtract_median(const struct common_mode_frame *frame, struct area group, size_t least_pixels,
                            float *sorted)
{
    size_t count = 0;
    for (size_t i = 0; i < group.rows * group.cols; i++) {
        size_t pixel = pixel_of(frame, group, i);
        if (!takes_part(frame, pixel))
            continue;
        if (isnan(frame->values[pixel]))
            return;
        sorted[count++] = frame->values[pixel];
    }
    if (count == 0 || count < least_pixels)
        return;
    qsort(sorted, count, sizeof *sorted, compare_floats);
    float median = count % 2 ? sorted[count / 2] : (sorted[count / 2 - 1] + sorted[count / 2]) / 2;
    if (!(fabsf(median) < frame->settings->largest))
        return;
    for (size_t i = 0; i < group.rows * group.cols; i++) {
        size_t pixel = pixel_of(frame, group, i);
        if (takes_part(frame, pixel))
            frame->values[pixel] -= median;
    }
}

size_t reference_bank_count(const struct detector *detector, uint32_t panels)
{
    return panels * divide_up(detector->rows, detector->bank_rows) *
           divide_up(detector->cols, detector->bank_cols);
}

static struct area bank_area(const struct detector *detector, size_t bank)
{
    size_t per_panel = reference_bank_count(detector, 1),
           across = divide_up(detector->cols, detector->bank_cols);
    size_t top = bank % per_panel / across * detector->bank_rows, left = bank % across * detector->bank_cols;
    return (struct area){bank / per_panel * detector_pixels(detector) + top * detector->cols + left,
                         min_u64(detector->bank_rows, detector->rows - top),
                         min_u64(detector->bank_cols, detector->cols - left)};
}

void reference_calibrate_bank(const struct common_mode_frame *frame, size_t bank, float *sorted)
{
    const struct word_layout *layout = &frame->detector->word;
    const struct area area = bank_area(frame->detector, bank);
    const size_t passes = frame->settings->passes, least = frame->settings->least_pixels;
    for (size_t i = 0; i < area.rows * area.cols; i++) {
        size_t pixel = pixel_of(frame, area, i);
        frame->values[pixel] = reference_adu(layout, frame->constants, pixel, frame->words[pixel]);
    }

    if (passes & COMMON_MODE_BANKS)
        subtract_median(frame, area, least, sorted);
    for (size_t row = 0; passes & COMMON_MODE_ROWS && row < area.rows; row++)
        subtract_median(frame, (struct area){area.first + row * frame->detector->cols, 1, area.cols},
                        least + 1, sorted);
    for (size_t col = 0; passes & COMMON_MODE_COLUMNS && col < area.cols; col++)
        subtract_median(frame, (struct area){area.first + col, area.rows, 1}, least + 1, sorted);

    for (size_t i = 0; i < area.rows * area.cols; i++) {
        size_t pixel = pixel_of(frame, area, i);
        frame->values[pixel] =
            reference_kev(layout, frame->constants, pixel, frame->words[pixel], frame->values[pixel]);
    }
}
