/* An absorber turns expected photons into charge, with shot noise and sharing between neighbours. */
#pragma once

#include "common/base/random.h"

/* Each thread has its own, with tables and scratch space. */
struct absorber;

/* The result is NULL when memory runs out. */
struct absorber *absorber_create(uint32_t cols, double pitch_um);
void absorber_destroy(struct absorber *absorber);

/* This draws a row's photons, and adds their charge, in photons, to the image row at `charge` and to the rows
 * above and below it. The purpose of `row` is ignored. */
void absorb_row(struct absorber *absorber, const struct random_stream *row, const float *expected,
                float *charge);

/* `photons` gets those that the last row drew, up to TRUTH_MOST_PHOTONS in a pixel. */
void absorber_drawn(const struct absorber *absorber, uint8_t *photons);
