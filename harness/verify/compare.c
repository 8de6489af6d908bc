#include "harness/verify/compare.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/util.h"

static inline void tally(struct comparison *result, size_t pixel, bool right, double error)
{
    if (!right && !result->wrong++)
        result->first_wrong = pixel;
    if (error > result->max_error && isfinite(error))
        result->max_error = error;
}

struct comparison compare_words(const uint16_t *expected, const uint16_t *found, size_t count)
{
    struct comparison result = {0};
    if (!memcmp(expected, found, count * sizeof *found))
        return result;
    for (size_t i = 0; i < count; i++)
        tally(&result, i, expected[i] == found[i], abs(expected[i] - found[i]));
    return result;
}

struct comparison compare_values(const float *expected, const float *found, size_t count, double bound)
{
    struct comparison result = {0};
    for (size_t i = 0; i < count; i++) {
        /* Infinite or NaN, and so within no bound, unless both values are finite. */
        double error = fabs((double)found[i] - (double)expected[i]);
        bool right = (bound > 0 && error <= bound) || bits_of_float(found[i]) == bits_of_float(expected[i]);
        tally(&result, i, right, error);
    }
    return result;
}
