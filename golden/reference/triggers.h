/* The triggers' plain twins score one calibrated panel. They keep no state, and fail only for lack of memory
 * or on bad weights. */
#pragma once

#include "common/reduction/trigger.h"

/* Lists the first PEAKS_MAX peaks and counts all. The count is the score of `peaks`. */
enum status reference_peaks(const struct peak_settings *settings, const float *image, uint32_t rows,
                            uint32_t cols, struct peak peaks[PEAKS_MAX], uint32_t *count,
                            struct error *error);

enum status reference_cnn(const uint8_t *weights, size_t weights_bytes, const float *image, uint32_t rows,
                          uint32_t cols, uint32_t *score, struct error *error);
