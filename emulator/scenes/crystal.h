/* These functions make the Bragg spots of a lysozyme crystal in a still shot. */
#pragma once

#include "emulator/scenes/scene.h"

/* The crystal is tetragonal lysozyme, P4(3)2(1)2. Its cell is in angstrom. */
#define CELL_A 79.15
#define CELL_C 36.28
#define CRYSTAL_POINT_GROUP "422"

/* The list gets the spots, sorted by panel and row, of a crystal whose size and orientation follow from seed
 * and frame. *scale gets the photons of a whole reflection of intensity 1. */
enum status crystal_diffract(const struct geometry *geometry, const struct scene_settings *scene,
                             uint64_t frame, double brightness, struct spot_list *list, float *scale,
                             struct error *error);
