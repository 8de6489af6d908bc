/* This is psana's calibration, as docs/reference/codecs.md states it, one pixel at a time. `pixel` counts
 * through (panels, rows, cols). */
#pragma once

#include <math.h>

#include "common/base/util.h"
#include "common/detector/constants.h"

PORTABLE uint32_t reference_field(uint16_t word, uint32_t shift, uint32_t bits)
{
    return (word >> shift) & ((1u << bits) - 1);
}

PORTABLE size_t reference_index(const struct constants *constants, int32_t range, size_t pixel)
{
    return (size_t)range * constants->panels * constants->rows * constants->cols + pixel;
}

/* Gives the same constants, with pixels that count from this panel on. */
PORTABLE struct constants reference_from_panel(const struct constants *constants, uint32_t panel)
{
    const size_t first = (size_t)panel * constants->rows * constants->cols;
    struct constants later = *constants;
    later.pedestals += first;
    later.pixel_gain += first;
    later.pixel_offset = later.pixel_offset ? later.pixel_offset + first : NULL;
    later.mask = later.mask ? later.mask + first : NULL;
    return later;
}

/* Gives -1 for an invalid code. */
PORTABLE int32_t reference_range(const struct word_layout *layout, uint16_t word)
{
    return layout->range_of_code[reference_field(word, layout->range_shift, layout->range_bits)];
}

/* The common mode is taken off between this step and the next. */
PORTABLE float reference_adu(const struct word_layout *layout, const struct constants *constants,
                             size_t pixel, uint16_t word)
{
    int32_t range = reference_range(layout, word);
    if (range < 0)
        return 0;
    size_t index = reference_index(constants, range, pixel);
    float pedestal = constants->pedestals[index];
    if (constants->pixel_offset)
        pedestal += constants->pixel_offset[index];
    return (float)reference_field(word, layout->adc_shift, layout->adc_bits) - pedestal;
}

PORTABLE float reference_kev(const struct word_layout *layout, const struct constants *constants,
                             size_t pixel, uint16_t word, float adu)
{
    int32_t range = reference_range(layout, word);
    if (range < 0)
        return 0;
    float gain = constants->pixel_gain[reference_index(constants, range, pixel)];
    float factor = gain == 0 ? 0 : 1 / gain;
    if (constants->mask)
        factor *= (float)constants->mask[pixel];

    float kev = adu * factor;
    return isnan(kev) ? float_of_bits(0x7FC00000) : kev;
}

/* Takes both steps, and gives keV. */
PORTABLE float reference_calibrate(const struct word_layout *layout, const struct constants *constants,
                                   size_t pixel, uint16_t word)
{
    return reference_kev(layout, constants, pixel, word, reference_adu(layout, constants, pixel, word));
}

/* Says whether a pixel's calibrated value tells nothing of its word: it is masked, has an invalid code or no
 * usable gain, or is not finite. */
PORTABLE bool reference_is_dead(const struct word_layout *layout, const struct constants *constants,
                                size_t pixel, uint16_t word, float kev)
{
    return !isfinite(kev) || (kev == 0 && reference_kev(layout, constants, pixel, word, 1) == 0);
}
