#pragma once

#include "common/util.h"
#include "pipeline/calibrate/calibration.h"
#include "pipeline/chunk.h"

static inline float calibrate_word(uint32_t adc, float pedestal, float factor)
{
    float value = ((float)(int32_t)adc - pedestal) * factor;
    return value == value ? value : float_of_bits(CALIBRATION_NAN);
}

/* One chunk, whose constants start at `first` in each plane. Takes every pixel to be in the usual range,
 * which vectorises, and then mends the few that are not. */
static inline void calibrate_chunk(const struct calibration *calibration, size_t first,
                                   const uint16_t *restrict words, float *restrict values)
{
    enum {
        STRETCH = 128
    };
    const uint32_t adc_mask = calibration->adc_mask, adc_shift = calibration->adc_shift;
    const uint16_t range_mask = (uint16_t)calibration->range_mask;
    const uint16_t usual = (uint16_t)(calibration->usual_code << calibration->range_shift);
    const float *pedestals = calibration->pedestals + calibration->usual_code * calibration->plane + first;
    const float *factors = calibration->factors + calibration->usual_code * calibration->plane + first;

    for (size_t start = 0; start < CHUNK_VALUES; start += STRETCH) {
        uint16_t unusual = 0;
        for (size_t i = start; i < start + STRETCH; i++) {
            values[i] = calibrate_word((words[i] & adc_mask) >> adc_shift, pedestals[i], factors[i]);
            unusual |= words[i] ^ usual;
        }
        for (size_t i = start; unusual & range_mask && i < start + STRETCH; i++) {
            if ((words[i] & range_mask) == usual)
                continue;
            size_t index =
                ((words[i] & range_mask) >> calibration->range_shift) * calibration->plane + first + i;
            values[i] = calibrate_word((words[i] & adc_mask) >> adc_shift, calibration->pedestals[index],
                                       calibration->factors[index]);
        }
    }
}
