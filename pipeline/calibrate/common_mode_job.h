/* What the two back ends' common-mode corrections share. Both work in the output: they subtract the
 * pedestals, correct the groups of each pass, and multiply by the factors. */
#pragma once

#include <math.h>

#include "pipeline/calibrate/frames.h"

/* Until the last step, the NaN with this highest of all keys stands for a pixel that takes no part. */
#define COMMON_MODE_ABSENT_KEY 0xFFFFFFFFu

/* Cuts a panel into groups of this shape, which are smaller at its edges. */
struct common_mode_pass {
    uint32_t rows, cols;
    uint32_t across, groups; /* in a row of groups, and in the panel */
    uint32_t least_pixels;
    float largest;
};

struct common_mode_job {
    struct frames words;
    const uint8_t *mask; /* (panel, pixels), or NULL */
    float *values;       /* (frame, padded pixels) */
    uint32_t pass_count;
    struct common_mode_pass passes[3];
};

struct common_mode {
    struct common_mode_job job;
    struct device *device;
    uint32_t *keys; /* the CPU's: a bank for each worker */
    size_t bank_pixels;
};

enum status cpu_common_mode(const struct common_mode *state, struct device_queue *queue, struct error *error);
enum status cuda_common_mode(const struct common_mode *state, struct device_queue *queue,
                             struct error *error);

struct pixel_group {
    uint32_t first, rows, cols;
};

PORTABLE struct pixel_group common_mode_group(const struct frames *frames,
                                              const struct common_mode_pass *pass, uint32_t number)
{
    const uint32_t top = number / pass->across * pass->rows, left = number % pass->across * pass->cols;
    struct pixel_group group = {top * frames->cols + left,
                                frames->rows - top < pass->rows ? frames->rows - top : pass->rows,
                                frames->cols - left < pass->cols ? frames->cols - left : pass->cols};
    return group;
}

PORTABLE float *common_mode_values(const struct common_mode_job *job, uint32_t frame)
{
    return job->values + (size_t)frame * job->words.chunks * CHUNK_VALUES;
}

/* Keys are in the order of their values. */
PORTABLE uint32_t common_mode_key(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ (bits >> 31 ? 0xFFFFFFFFu : 0x80000000u);
}

PORTABLE float common_mode_value(uint32_t key)
{
    const uint32_t bits = key ^ (key >> 31 ? 0x80000000u : 0xFFFFFFFFu);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE bool common_mode_key_is_nan(uint32_t key)
{
    return key == (CALIBRATION_NAN | 0x80000000u);
}

PORTABLE size_t common_mode_usual_index(const struct frames *words, uint32_t panel, uint32_t pixel)
{
    return words->calibration.usual_code * words->calibration.plane + frames_panel_start(words, panel) +
           pixel;
}

/* The first step, in ADU. */
PORTABLE float common_mode_start(const struct common_mode_job *job, uint32_t panel, uint32_t pixel,
                                 uint32_t word)
{
    const struct calibration *table = &job->words.calibration;
    if ((word & table->range_mask) >> table->range_shift != table->usual_code ||
        (job->mask && !job->mask[(size_t)panel * job->words.values + pixel]))
        return common_mode_value(COMMON_MODE_ABSENT_KEY);
    return calibrate_adc((word & table->adc_mask) >> table->adc_shift,
                         table->pedestals[common_mode_usual_index(&job->words, panel, pixel)], 1);
}

/* What to subtract from a group. `middle` is the key of rank count / 2, and `below` the one before it. */
PORTABLE float common_mode_correction(const struct common_mode_pass *pass, uint32_t count, uint32_t below,
                                      uint32_t middle)
{
    const float median = (common_mode_value(count % 2 ? middle : below) + common_mode_value(middle)) / 2;
    return fabsf(median) < pass->largest ? median : 0;
}

/* The last step, in keV. */
PORTABLE float common_mode_finish(const struct frames *words, uint32_t event, uint32_t panel, uint32_t pixel,
                                  float value)
{
    if (common_mode_key(value) == COMMON_MODE_ABSENT_KEY)
        return frames_value(words, event, panel, pixel);
    return calibration_settle_nan(value *
                                  words->calibration.factors[common_mode_usual_index(words, panel, pixel)]);
}
