#include "golden/calibrate.h"

#include <math.h>

#include "common/util.h"

static uint32_t field(uint16_t word, uint32_t shift, uint32_t bits)
{
    return (word >> shift) & ((1u << bits) - 1);
}

float reference_calibrate(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                          uint16_t word)
{
    int32_t range = layout->range_of_code[field(word, layout->range_shift, layout->range_bits)];
    if (range < 0)
        return 0;
    size_t index = (size_t)range * constants->panels * constants->rows * constants->cols + pixel;

    float pedestal = constants->pedestals[index];
    if (constants->pixel_offset)
        pedestal += constants->pixel_offset[index];

    float gain = constants->pixel_gain[index];
    float factor = gain == 0 ? 0 : 1 / gain;
    if (constants->mask)
        factor *= (float)constants->mask[pixel];

    float adc = (float)field(word, layout->adc_shift, layout->adc_bits);
    float kev = (adc - pedestal) * factor;
    return isnan(kev) ? float_of_bits(0x7FC00000) : kev;
}
