/* Turns the stored numbers of both sides into the floats that the metrics take, and digitises nothing. */
#pragma once

#include "harness/compare/store.h"

/* This says how one side's numbers are read. */
struct value_reading {
    struct slab slab;
    bool raw;     /* they are words, to be calibrated */
    double scale; /* otherwise this takes them to the original's unit */
};

/* The caller zeroes it, sets the first group, and always frees it. Images are (panels, rows, cols). */
struct frame_values {
    struct detector grid; /* the detector of raw words, or else one whose panel is an image of the file */
    uint32_t panels;
    const struct constants *constants;
    struct common_mode_settings common_mode;
    struct value_reading of_original, of_reduced;
    struct workers *workers;

    float *original, *decoded;
    float *encoded; /* what a reduction is given: `original`, or that less its common mode */
    uint8_t *ranges;
    bool has_ranges;         /* float32 without a mask needs none */
    _Atomic uint64_t usable; /* pixels of the original in hand that have a value */

    struct number_type original_type;
    uint16_t *words;
    uint8_t *streak; /* counts the frames, from the first on, in which a pixel was -1 or -2 */
    float *sorted;
    float *pedestals, *factors; /* of the first gain range */
};

static inline size_t values_count(const struct frame_values *values)
{
    return values->panels * detector_pixels(&values->grid);
}

enum status values_allocate(struct frame_values *values, struct error *error);

/* A marker becomes NaN, and a masked pixel becomes 0 with NO_RANGE. */
void values_take_original(struct frame_values *values, const struct stored_frame *frame);

/* Call it after that. A pixel that the original has and the reduced frame marks or masks becomes NaN. */
void values_take_reduced(struct frame_values *values, const struct stored_frame *frame);

void values_free(struct frame_values *values);
