#include "harness/verify/compare.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/base/util.h"

struct pixel_comparison compare_words(const uint16_t *expected, const uint16_t *found, size_t count)
{
    struct pixel_comparison result = {0};
    if (!memcmp(expected, found, count * sizeof *found))
        return result;
    for (size_t i = 0; i < count; i++) {
        if (expected[i] != found[i] && !result.wrong++)
            result.first_wrong = i;
        result.max_error = fmax(result.max_error, abs(expected[i] - found[i]));
    }
    return result;
}

/* Magnitudes rise as their bits do, with infinity and then NaN on top, and an integer maximum vectorises. */
static inline int64_t rank_of(double value)
{
    return (int64_t)(load_u64(&value) & INT64_MAX);
}

static inline int64_t error_rank(float expected, float found)
{
    return rank_of((double)found - (double)expected);
}

static inline bool is_wrong(float expected, float found, uint8_t exact, int64_t limit)
{
    bool differs = bits_of_float(found) != bits_of_float(expected);
    return differs & ((exact != 0) | (error_rank(expected, found) > limit));
}

VECTORISED struct pixel_comparison compare_values(const float *expected, const float *found,
                                                  const uint8_t *exact, size_t count, double bound)
{
    const int64_t limit = bound > 0 ? rank_of(bound) : -1;
    int64_t largest = 0;
    size_t wrong = 0, first = 0, not_finite = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t error = error_rank(expected[i], found[i]);
        int64_t finite = error & -(int64_t)(error < rank_of(INFINITY));
        not_finite += rank_of(expected[i]) >= rank_of(INFINITY);
        largest = finite > largest ? finite : largest;
        wrong += is_wrong(expected[i], found[i], exact[i], limit);
    }
    while (wrong && !is_wrong(expected[first], found[first], exact[first], limit))
        first++;
    return (struct pixel_comparison){wrong, first, load_f64(&largest), not_finite};
}
