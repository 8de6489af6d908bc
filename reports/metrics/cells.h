/* A cell holds the sums over the blocks of one bin of intensity, of one region, or of the peaks. Noise is
 * taken from the change of each block between consecutive frames, once the earlier is scaled to the later. */
#pragma once

#include <jansson.h>

#include "reports/metrics/cell_terms.h"

struct cells {
    struct cell bins[LEVEL_BINS], regions[REGIONS];
    struct cell strong_peaks; /* unweighted */
    struct cell peaks;        /* all, with the signal above the level, and weighted so that each has 1 */
    struct weak_spots weak_spots[LEVEL_BINS];
};

/* A frame's sums are gathered here first, for each place in a tile apart. */
struct cell_lanes;

struct cell_lanes *cells_open(struct experiment *experiment);

void cell_add(struct cell *to, const struct cell *more);

/* Adds the frame that `blocks` has just loaded. */
enum status cells_add_frame(const struct experiment *experiment, const struct blocks *blocks,
                            struct cell_lanes *lanes, struct cells *cells, struct error *error);

json_t *cells_name_region(const struct experiment *experiment, const struct blocks *blocks, size_t region);
