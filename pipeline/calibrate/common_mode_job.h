/* What the two back ends' common-mode corrections share. Both subtract the pedestals, correct the groups of
 * each pass, and multiply by the factors. */
#pragma once

#include "pipeline/calibrate/frames.h"
#include "pipeline/calibrate/median.h"

/* Until the last step, the NaN with this highest of all keys stands for a pixel that takes no part. */
#define COMMON_MODE_ABSENT_KEY 0xFFFFFFFFu

/* In psana's order. */
enum {
    PASS_BANKS,
    PASS_ROWS,
    PASS_COLUMNS,
    COMMON_MODE_PASSES,
};

/* Cuts a panel into groups of this shape, which are smaller at its edges. */
struct common_mode_pass {
    uint32_t rows, cols;
    uint32_t across, groups; /* in a row of groups, and in the panel; no groups if the pass is off */
    uint32_t least_pixels;
    float largest;
    float *corrections; /* the GPU's: (frame, group) */
};

struct common_mode_job {
    struct frames words; /* images */
    const uint8_t *mask; /* (panel, pixels), or NULL */
    float *values;       /* (frame, padded pixels) */
    struct common_mode_pass passes[COMMON_MODE_PASSES];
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

PORTABLE uint32_t common_mode_group_of(const struct frames *frames, const struct common_mode_pass *pass,
                                       uint32_t pixel)
{
    return pixel / frames->cols / pass->rows * pass->across + pixel % frames->cols / pass->cols;
}

PORTABLE float *common_mode_values(const struct common_mode_job *job, uint32_t frame)
{
    return job->values + (size_t)frame * job->words.chunks * CHUNK_VALUES;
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

PORTABLE bool common_mode_is_masked(const struct common_mode_job *job, uint32_t panel, uint32_t pixel)
{
    return job->mask && !job->mask[(size_t)panel * job->words.values + pixel];
}

PORTABLE bool common_mode_takes_part(const struct common_mode_job *job, uint32_t panel, uint32_t pixel,
                                     uint32_t word)
{
    const struct calibration *table = &job->words.calibration;
    const bool is_masked = common_mode_is_masked(job, panel, pixel);
    return ((word & table->range_mask) >> table->range_shift == table->usual_code) & !is_masked;
}

/* The first step, in ADU. */
PORTABLE float common_mode_start(const struct common_mode_job *job, uint32_t panel, uint32_t pixel,
                                 uint32_t word)
{
    const struct calibration *table = &job->words.calibration;
    const float adu = calibrate_adc((word & table->adc_mask) >> table->adc_shift,
                                    table->pedestals[common_mode_usual_index(&job->words, panel, pixel)], 1);
    return common_mode_takes_part(job, panel, pixel, word) ? adu : median_value(COMMON_MODE_ABSENT_KEY);
}

/* Gives what to subtract from a group. */
PORTABLE float common_mode_correction(const struct common_mode_pass *pass, float median)
{
    return fabsf(median) < pass->largest ? median : 0;
}

/* Arithmetic need not keep one NaN apart from another. */
PORTABLE float common_mode_subtract(float value, float correction)
{
    return value == value ? value - correction : value;
}

/* The last step, in keV. */
PORTABLE float common_mode_finish(const struct frames *words, uint32_t event, uint32_t panel, uint32_t pixel,
                                  float value)
{
    if (median_key(value) == COMMON_MODE_ABSENT_KEY)
        return view_value(words, FRAMES_OF_WORDS, frames_view(words, event, panel), pixel);
    return calibration_settle_nan(value *
                                  words->calibration.factors[common_mode_usual_index(words, panel, pixel)]);
}
