/* This is psana's calibration with its common-mode correction, as docs/reference/codecs.md states it, one
 * bank at a time. */
#pragma once

#include "common/detector/constants.h"
#include "common/detector/settings.h"

struct common_mode_frame {
    const struct common_mode_settings *settings;
    const struct detector *detector;
    const struct constants *constants;
    const uint16_t *words; /* (panels, rows, cols) */
    float *values;         /* the same, keV */
};

/* Counts the banks of all panels. */
size_t reference_bank_count(const struct detector *detector, uint32_t panels);

/* Fills one bank's values. `sorted` is room for a bank. */
void reference_calibrate_bank(const struct common_mode_frame *frame, size_t bank, float *sorted);
