/* This is psana's calibration, as docs/reference/codecs.md states it, one pixel at a time. */
#pragma once

#include "common/detector/constants.h"

/* Gives keV. `pixel` counts through (panels, rows, cols). */
float reference_calibrate(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                          uint16_t word);

/* These are its steps, between which the common mode is taken off. The range is -1 for an invalid code. */
int32_t reference_range(const struct word_layout *layout, uint16_t word);
float reference_adu(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                    uint16_t word);
float reference_kev(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                    uint16_t word, float adu);

/* Says whether a pixel's calibrated value tells nothing of its word: it is masked, has an invalid code or no
 * usable gain, or is not finite. */
bool reference_is_dead(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                       uint16_t word, float kev);
