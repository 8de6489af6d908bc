/* psana's calibration, as docs/codecs.md states it, one pixel at a time. */
#pragma once

#include "common/constants.h"

/* In keV. `pixel` counts through (panels, rows, cols). */
float reference_calibrate(const struct word_layout *layout, const struct constants *constants, size_t pixel,
                          uint16_t word);
