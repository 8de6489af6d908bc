/* The reference shares our reading of a detector with the pipeline. This holds it to psana's. */
#pragma once

#include "common/detector/constants.h"

/* Fails with STATUS_WRONG_DATA unless the (panels, rows, cols) words calibrate to `psanas`, as far as the
 * rounding of floats allows. */
enum status reference_hold_to_psana(const struct detector *detector, const struct constants *constants,
                                    uint64_t event, const uint16_t *words, const float *psanas,
                                    struct error *error);
