/* This compares one decoded panel with its golden one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct pixel_comparison {
    size_t wrong, first_wrong;
    double max_error;  /* over the pixels where both values are finite */
    size_t not_finite; /* of the expected values */
};

struct pixel_comparison compare_words(const uint16_t *expected, const uint16_t *found, size_t count);

/* A bound of 0, a pixel that `exact` marks and any expected value that is not finite ask for the same bits.
 */
struct pixel_comparison compare_values(const float *expected, const float *found, const uint8_t *exact,
                                       size_t count, double bound);
