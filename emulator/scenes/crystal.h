/* These functions make the Bragg spots of a lysozyme crystal in a still shot. */
#pragma once

#include "common/detector/truth.h"
#include "emulator/scenes/geometry.h"

/* The crystal is tetragonal lysozyme, P4(3)2(1)2. Its cell is in angstrom. */
#define CELL_A 79.15
#define CELL_C 36.28
#define CRYSTAL_POINT_GROUP "422"

/* The caller frees `spots`. */
struct spot_list {
    struct bragg_spot *spots;
    size_t count, capacity;
    float crystal_scale; /* photons of a whole reflection of intensity 1 */
};

/* The list becomes the spots, sorted by panel, of a crystal whose size and orientation follow from seed and
 * frame. */
enum status crystal_diffract(const struct geometry *geometry, const struct scene_settings *scene,
                             uint64_t frame, double brightness, struct spot_list *list, struct error *error);

/* The spots' expected photons are added to one row of a panel. */
void crystal_draw_row(const struct spot_list *list, uint32_t panel, uint32_t row, uint32_t cols,
                      float *photons);
