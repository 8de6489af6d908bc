/* What rings.c, changes.c and images.c share with their kernels. */
#pragma once

#include "reports/metrics/panels.h"

/* rings.c */

struct ring {
    double signal[SIDES], variance, read_variance, correction;
};

/* Gives all but their variance. */
enum status gpu_sum_rings(struct gpu *gpu, struct ring rings[RINGS], struct error *error);

/* changes.c */

/* Patches with fewer photons a pixel are left out, since their common mode would outweigh all signal. */
#define LEAST_PHOTONS 1

enum {
    PATCH = 8, /* pixels on a side */
    HALVES = 2,
    HALF_ROWS = PATCH / HALVES - 1,
};

/* These are products of one half with the other, in units of their counting noise. */
struct products {
    double signal, signal_spread, lost, removed, common_mode;
};

struct halved_patch {
    double signal[HALVES][SIDES];
    double pixels;                     /* of a half */
    double read_variance, common_mode; /* of a half's sum; the second as if its pixels all had one noise */
};

/* These are all the tiles, on the GPU if there is one. */
struct patches {
    size_t count;
    struct halved_patch *now, *past; /* the past is summed over the frames */
};

PORTABLE void add_patch(struct halved_patch *to, const struct halved_patch *more)
{
    for (size_t half = 0; half < HALVES; half++)
        for (int side = X; side < SIDES; side++)
            to->signal[half][side] += more->signal[half][side];
    to->pixels += more->pixels;
    to->read_variance += more->read_variance;
    to->common_mode += more->common_mode;
}

PORTABLE double sum_of_half(const float *first, size_t cols)
{
    float columns[PATCH] = {0};
    double sum = 0;
    for (size_t row = 0; row < HALF_ROWS; row++)
        for (size_t i = 0; i < PATCH; i++)
            columns[i] += first[row * cols + i];
    for (size_t i = 0; i < PATCH; i++)
        sum += columns[i];
    return sum;
}

/* `read` is the variance of a pixel's read noise. */
PORTABLE struct halved_patch patch_at(const float *x, const float *y, size_t cols, double read)
{
    const size_t lower = PATCH / HALVES * cols;
    const double pixels = HALF_ROWS * PATCH;
    const struct halved_patch patch = {{{sum_of_half(x, cols), sum_of_half(y, cols)},
                                        {sum_of_half(x + lower, cols), sum_of_half(y + lower, cols)}},
                                       pixels,
                                       pixels * read,
                                       pixels * sqrt(read)};
    return patch;
}

/* Gives the pixel whose ring is the tile's. */
PORTABLE size_t patch_centre(size_t first, size_t cols)
{
    return first + HALF_ROWS * cols + PATCH / 2;
}

/* `scales` take the past to what this shot would be without a change. */
PORTABLE void add_products(double photon, double frames, const struct halved_patch *now,
                           const struct halved_patch *past, const struct halved_patch *scales,
                           struct products *to)
{
    const double usual = (past->signal[0][X] + past->signal[1][X]) / (double)HALVES / frames;
    if (usual <= LEAST_PHOTONS * photon * now->pixels)
        return;
    const double weight = 1 / (now->read_variance + photon * usual);
    double change[HALVES], error[HALVES];
    for (size_t half = 0; half < HALVES; half++) {
        change[half] = now->signal[half][X] - scales->signal[half][X] * past->signal[half][X];
        error[half] = now->signal[half][Y] - scales->signal[half][Y] * past->signal[half][Y] - change[half];
    }
    to->signal += weight * change[0] * change[1];
    to->signal_spread += square(weight * change[0] * change[1]);
    to->lost -= weight * (change[0] * error[1] + change[1] * error[0]) / 2;
    to->removed += weight * error[0] * error[1];
    to->common_mode += weight * square(now->common_mode);
}

struct expectation {
    double photon, frames; /* those of the past */
    struct halved_patch scales;
};

/* Holds a patch to its past, which it then joins. */
PORTABLE void compare_patch(const struct expectation *expectation, const struct halved_patch *now,
                            struct halved_patch *past, struct products *to)
{
    if (expectation->frames > 0)
        add_products(expectation->photon, expectation->frames, now, past, &expectation->scales, to);
    add_patch(past, now);
}

/* Fills `now`, and sums it by ring. */
enum status gpu_sum_patches(struct gpu *gpu, const struct patches *tiles,
                            struct halved_patch rings[RINGS + 1], struct error *error);
enum status gpu_compare_patches(struct gpu *gpu, const struct patches *tiles,
                                const struct expectation *expectation, struct products *to,
                                struct error *error);

/* images.c */

/* Each sum of all pixels lies together, which vectorises. */
struct pixel_sums {
    double *errors, *squares, *signal, *signal_squares, *products;
    float *largest; /* of the errors */
    uint32_t *frames;
};

struct delay_pixel {
    double signal[SIDES], exposure;
};

PORTABLE void add_errors(const float *x, const float *y, const uint8_t *valid, size_t count,
                         double *restrict errors, double *restrict squares, double *restrict signal,
                         double *restrict signal_squares, double *restrict products, float *restrict largest,
                         uint32_t *restrict frames)
{
    for (size_t i = 0; i < count; i++) {
        const float error = y[i] - x[i];
        errors[i] += error;
        squares[i] += square(error);
        signal[i] += x[i];
        signal_squares[i] += square(x[i]);
        products[i] += (double)x[i] * error;
        largest[i] = fabsf(error) > largest[i] ? fabsf(error) : largest[i];
        frames[i] += valid[i];
    }
}

PORTABLE void add_to_delay(float x, float y, uint8_t valid, double monitor, struct delay_pixel *bin)
{
    bin->signal[X] += x;
    bin->signal[Y] += y;
    bin->exposure += monitor * valid;
}

/* Adds the first `frames` of those that the GPU keeps. */
enum status gpu_add_pixels(struct gpu *gpu, unsigned frames, const struct pixel_sums *sums,
                           struct error *error);
enum status gpu_add_delay(struct gpu *gpu, double monitor, struct delay_pixel *bin, struct error *error);
