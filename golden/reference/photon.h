/* This holds decoded values to the promise of `photon` (docs/reference/photon.md). */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/reduction/codec.h"

/* Sets `broken` to 1 for each value that breaks the promise, and to 0 for the others. Which promise a run has
 * follows from its original values, and never from what the stream says. Where the codec's input is known
 * only to within `tolerance` keV, the widest promise applies, and that much more. */
void photon_find_broken(struct photon_settings settings, double tolerance, const float *original,
                        const float *decoded, size_t count, uint8_t *broken);
