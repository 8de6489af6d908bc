/* A layout says where a source's pixels stand, in one form for scenes and for replays of any geometry. */
#pragma once

#include "emulator/replay/placement.h"
#include "emulator/scenes/geometry.h"

struct pixel_layout {
    struct placement placement;
    struct placement_request request;
};

/* The slab is then the panels, one below the other. `detector` must outlive the layout. */
void layout_of_geometry(const struct geometry *geometry, const struct detector *detector,
                        struct pixel_layout *layout);

/* Prints the beam and the panels of a CrystFEL geometry file, for images that are the slab. */
void layout_print_crystfel(const struct pixel_layout *layout, FILE *to);
