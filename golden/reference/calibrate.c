#include "golden/reference/calibrate.h"

#include <math.h>

#include "common/base/util.h"

static uint32_t field(uint16_t word, uint32_t shift, uint32_t bits)
{
    return (word >> shift) & ((1u << bits) - 1);
}

static size_t constant_index(const struct constants *constants, int32_t range, size_t pixel)
{
    return (size_t)range * constants->panels * constants->rows * constants->cols + pixel;
}

int32_t reference_range(const struct word_layout *layout, uint16_t word)
{
    return layout->range_of_code[field(word, layout->range_shift, layout->range_bits)];
}

float reference_adu(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                    uint16_t word)
{
    int32_t range = reference_range(layout, word);
    if (range < 0)
        return 0;
    size_t index = constant_index(constants, range, pixel);
    float pedestal = constants->pedestals[index];
    if (constants->pixel_offset)
        pedestal += constants->pixel_offset[index];
    return (float)field(word, layout->adc_shift, layout->adc_bits) - pedestal;
}

float reference_kev(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                    uint16_t word, float adu)
{
    int32_t range = reference_range(layout, word);
    if (range < 0)
        return 0;
    float gain = constants->pixel_gain[constant_index(constants, range, pixel)];
    float factor = gain == 0 ? 0 : 1 / gain;
    if (constants->mask)
        factor *= (float)constants->mask[pixel];

    float kev = adu * factor;
    return isnan(kev) ? float_of_bits(0x7FC00000) : kev;
}

float reference_calibrate(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                          uint16_t word)
{
    return reference_kev(layout, constants, pixel, word, reference_adu(layout, constants, pixel, word));
}

bool reference_is_dead(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                       uint16_t word, float kev)
{
    return !isfinite(kev) || (kev == 0 && reference_kev(layout, constants, pixel, word, 1) == 0);
}
