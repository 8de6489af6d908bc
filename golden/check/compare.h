/* This compares one decoded panel with its golden one. */
#pragma once

#include <math.h>

#include "common/base/util.h"
#include "common/reduction/codec.h"

/* Decoded values must keep this. An expected value that is not finite always asks for the same bits. */
struct pixel_promise {
    double error_bound;            /* with the tolerance; 0 is bit for bit */
    struct photon_settings photon; /* whose promise holds instead; or zeros */
    double tolerance;              /* of a plug-in's stage */
    uint32_t roi_radius, bin;      /* of a codec that keeps boxes */
};

struct pixel_comparison {
    size_t wrong, first_wrong;
    double max_error;  /* over the pixels where both values are finite */
    size_t not_finite; /* of the expected values */
};

struct stream_findings {
    bool is_malformed; /* decode_stream() says why, and then the rest is 0 */
    struct pixel_comparison pixels;
    uint32_t expected, found; /* the first wrong pixel's word, or its value's bits */
    uint16_t word;            /* that the detector sent for that pixel, where the checker was given words */
};

struct stream_findings compare_words(const uint16_t *expected, const uint16_t *found, size_t count);

/* A pixel that `exact` marks asks for the same bits. A promise in photons overwrites the marks. */
struct stream_findings compare_values(const struct pixel_promise *promise, const float *expected,
                                      const float *found, uint8_t *exact, size_t count);

/* The kernels share the rest. Magnitudes rise as their bits do, with infinity and then NaN on top, and an
 * integer maximum vectorises. */
PORTABLE int64_t rank_of(double value)
{
    return (int64_t)(load_u64(&value) & INT64_MAX);
}

/* Gives the rank of the largest error that is allowed in a pixel without a mark. */
PORTABLE int64_t promise_limit(const struct pixel_promise *promise)
{
    return promise->photon.kev > 0    ? rank_of(INFINITY) - 1
           : promise->error_bound > 0 ? rank_of(promise->error_bound)
                                      : -1;
}

PORTABLE int64_t error_rank(float expected, float found)
{
    return rank_of((double)found - (double)expected);
}

/* Gives 0 for an error that is not finite. */
PORTABLE int64_t finite_error_rank(float expected, float found)
{
    const int64_t error = error_rank(expected, found);
    return error & -(int64_t)(error < rank_of(INFINITY));
}

PORTABLE bool value_is_finite(float value)
{
    return rank_of(value) < rank_of(INFINITY);
}

PORTABLE bool value_is_wrong(float expected, float found, uint8_t exact, int64_t limit)
{
    const bool differs = bits_of_float(found) != bits_of_float(expected);
    return differs & ((exact != 0) | (error_rank(expected, found) > limit));
}
