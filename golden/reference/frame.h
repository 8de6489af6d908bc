/* The calibrator runs the reference calibration over whole frames, on the workers. */
#pragma once

#include "common/detector/constants.h"
#include "common/detector/settings.h"

/* All that it points to outlives it. */
struct calibrator {
    const struct detector *detector;
    const struct constants *constants;
    struct common_mode_settings common_mode;
    struct workers *workers;
};

/* Both images are (panels, rows, cols). */
enum status calibrator_run(const struct calibrator *calibrator, const uint16_t *words, float *values,
                           struct error *error);

/* Turns calibrated `values` into the untouched input: a replay's keV before they were `digitised`, or where
 * that is NULL the calibration without common mode. */
void calibrator_restore_input(const struct calibrator *calibrator, const uint16_t *words,
                              const float *digitised, float *values);

/* Counts the values of which reference_is_dead() holds. */
uint64_t calibrator_count_dead(const struct calibrator *calibrator, const uint16_t *words,
                               const float *values);
