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

/* Gives a whole chunk of words, which it gathers in `room` if the frames are tiles. */
static inline const uint16_t *frames_chunk_words(const struct frames *frames, uint32_t event, uint32_t panel,
                                                 uint32_t chunk, uint16_t room[restrict CHUNK_VALUES])
{
    const struct frame_view view = frames_view(frames, event, panel);
    const size_t first = (size_t)chunk * CHUNK_VALUES;
    if (!frames->tiles.runs)
        return (const uint16_t *)view.pixels + first;
    for (size_t at = 0; at < CHUNK_VALUES; at += RUN_PIXELS) {
        const uint32_t run = frames->tiles.runs[(first + at) / RUN_PIXELS];
        const uint16_t *words = view_run_words(view, run);
        memcpy(room + at, words, RUN_PIXELS * sizeof *words);
        for (size_t i = 0; run & RUN_BACKWARDS && i < RUN_PIXELS; i++)
            room[at + i] = words[RUN_PIXELS - 1 - i];
    }
    return room;
}

/* A whole chunk of calibrated values; those past the frame's end are 0. */
static inline void frames_load_chunk(const struct frames *frames, uint32_t event, uint32_t panel,
                                     uint32_t chunk, float *values)
{
    uint16_t room[CHUNK_VALUES];
    const size_t first = (size_t)chunk * CHUNK_VALUES;
    if (frames->input_is_float)
        memcpy(values, (const float *)frames_pixels(frames, event, panel) + first,
               CHUNK_VALUES * sizeof(float));
    else
        calibrate_chunk(&frames->calibration, frames_panel_start(frames, panel) + first,
                        frames_chunk_words(frames, event, panel, chunk, room), values);
}
