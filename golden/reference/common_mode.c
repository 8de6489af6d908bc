#include "golden/reference/common_mode.h"

#include <stdlib.h>

static int compare_floats(const void *a, const void *b)
{
    return (load_f32(a) > load_f32(b)) - (load_f32(a) < load_f32(b));
}

static void subtract_median(const struct common_mode_frame *frame, uint32_t pass, struct median_area area,
                            float *sorted)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < area.rows * area.cols; i++) {
        size_t pixel = median_pixel(frame, area, i);
        if (!median_takes(frame, pixel))
            continue;
        if (isnan(frame->values[pixel]))
            return;
        sorted[count++] = frame->values[pixel];
    }
    if (!median_has_enough(frame, pass, count))
        return;
    qsort(sorted, count, sizeof *sorted, compare_floats);
    const float correction = median_correction(frame, count, sorted[(count - 1) / 2], sorted[count / 2]);
    for (uint32_t i = 0; i < area.rows * area.cols; i++) {
        size_t pixel = median_pixel(frame, area, i);
        if (median_takes(frame, pixel))
            frame->values[pixel] -= correction;
    }
}

void reference_calibrate_bank(const struct common_mode_frame *frame, size_t bank, float *sorted)
{
    const struct word_layout *layout = &frame->detector->word;
    const struct median_area area = median_bank(frame->detector, (uint32_t)bank);
    for (uint32_t i = 0; i < area.rows * area.cols; i++) {
        size_t pixel = median_pixel(frame, area, i);
        frame->values[pixel] = reference_adu(layout, frame->constants, pixel, frame->words[pixel]);
    }

    for (uint32_t number = 0; number < MEDIAN_PASSES; number++) {
        const uint32_t pass = median_pass(number);
        for (uint32_t i = 0; frame->settings->passes & pass && i < median_count(area, pass); i++)
            subtract_median(frame, pass, median_part(frame->detector, area, pass, i), sorted);
    }

    for (uint32_t i = 0; i < area.rows * area.cols; i++) {
        size_t pixel = median_pixel(frame, area, i);
        frame->values[pixel] =
            reference_kev(layout, frame->constants, pixel, frame->words[pixel], frame->values[pixel]);
    }
}
