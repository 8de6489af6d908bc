#pragma once

#include "common/base/util.h"
#include "pipeline/calibrate/frames.h"

/* One chunk, whose constants start at `first` in each plane. Takes every pixel to be in the usual range,
 * which vectorises, and then mends the few that are not. */
static inline void calibrate_chunk(const struct calibration *calibration, size_t first,
                                   const uint16_t *restrict words, float *restrict values)
{
    enum {
        STRETCH = 128,
        AHEAD = 512,
    };
    const uint32_t adc_mask = calibration->adc_mask, adc_shift = calibration->adc_shift;
    const uint16_t range_mask = (uint16_t)calibration->range_mask;
    const uint16_t usual = (uint16_t)(calibration->usual_code << calibration->range_shift);
    const float *pedestals = calibration->pedestals + calibration->usual_code * calibration->plane + first;
    const float *factors = calibration->factors + calibration->usual_code * calibration->plane + first;

    for (size_t start = 0; start < CHUNK_VALUES; start += STRETCH) {
        uint16_t unusual = 0;
        /* The processor's own prefetcher stops at every page. */
        for (size_t i = start + AHEAD; i < start + AHEAD + STRETCH; i += 32) {
            __builtin_prefetch(words + i);
            for (size_t half = 0; half < 32; half += 16) {
                __builtin_prefetch(pedestals + i + half);
                __builtin_prefetch(factors + i + half);
            }
        }
        for (size_t i = start; i < start + STRETCH; i++) {
            values[i] = calibrate_adc((words[i] & adc_mask) >> adc_shift, pedestals[i], factors[i]);
            unusual |= words[i] ^ usual;
        }
        for (size_t i = start; unusual & range_mask && i < start + STRETCH; i++) {
            if ((words[i] & range_mask) != usual)
                values[i] = calibrate_pixel(calibration, first + i, words[i]);
        }
    }
}

/* A whole chunk of calibrated values; those past the frame's end are 0. */
static inline void frames_load_chunk(const struct frames *frames, uint32_t event, uint32_t panel,
                                     uint32_t chunk, float *values)
{
    const uint8_t *pixels = frames_pixels(frames, event, panel);
    size_t first = (size_t)chunk * CHUNK_VALUES;
    if (frames->input_is_float)
        memcpy(values, (const float *)pixels + first, CHUNK_VALUES * sizeof(float));
    else
        calibrate_chunk(&frames->calibration, frames_panel_start(frames, panel) + first,
                        (const uint16_t *)pixels + first, values);
}
