/* The Fourier transform of a real image of any size, by KISS FFT. */
#pragma once

#include <complex.h>

#include "reports/metrics/family.h"

struct transform;

/* A spectrum has `rows` terms for each of the columns 0 to cols / 2. The other columns mirror these. */
static inline size_t spectrum_terms(const struct experiment *experiment)
{
    return (size_t)experiment->rows * (experiment->cols / 2 + 1);
}

/* The result is for images of the experiment's size, and is freed with it. A failure sets `out_of_memory`. */
struct transform *transform_open(struct experiment *experiment);
void transform_image(struct transform *transform, const float *image, float complex *spectrum);
