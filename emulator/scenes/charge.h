/* An absorber turns expected photons into charge on the CPU, with shot noise and sharing between
 * neighbours. */
#pragma once

#include "emulator/scenes/pixel.h"

/* Each thread has its own, for scratch space. */
struct absorber;

/* The result is NULL when memory runs out. */
struct absorber *absorber_create(uint32_t cols);
void absorber_destroy(struct absorber *absorber);

/* The caller fills this with the row's expected photons first. */
float *absorber_expected(struct absorber *absorber);

/* Draws a row's photons, and returns whether any pixel is bright. `bright` gets the counts of those and 0 for
 * the others, and `drawn`, unless it is NULL, all counts for the truth. The purpose of `row` is ignored. */
bool absorb_row(struct absorber *absorber, const struct sensor_tables *tables,
                const struct random_stream *row, float *bright, uint8_t *drawn);

/* This moves on by a row, whether or not the present one was absorbed. `photons` gets what the row before
 * that has collected from pixels that are not bright, which is right from the third call of a run of rows on.
 */
void absorber_collect(struct absorber *absorber, float *photons);
