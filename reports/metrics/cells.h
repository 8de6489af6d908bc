/* A cell holds the sums over the blocks of one bin of intensity, of one region, or of the peaks. Noise is
 * taken from the change of each block between consecutive frames, once the earlier is scaled to the later. */
#pragma once

#include "reports/metrics/blocks.h"

enum {
    REGIONS = 256
};

/* Each sum is weighted by its block's weight. A spread has the square of it, and so is that of the sum. */
struct cell {
    double blocks, pixels, signal, error, read_noise;
    double error_spread;
    double contrast_squares, contrast_products, error_squares, detail, detail_error;

    double pairs;    /* of a block and itself in the frame before */
    double variance; /* of the signal */
    double spread;
    double added;    /* the variance of the error, with the part that stays from frame to frame */
    double products; /* of the changes of signal and error */
    double lit_signal, lit_error; /* those changes, times that of the lit signal, which has no read noise */
};

/* A weak spot is a block that stands out, but is no peak nor near one. The background's own fluctuations
 * count too, since no reduction can tell them from a spot. */
struct weak_spots {
    double count;
    double signal, errors; /* less the background, and in units of each block's reach */
};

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
void cells_add_frame(const struct experiment *experiment, const struct blocks *blocks,
                     struct cell_lanes *lanes, struct cells *cells);

json_t *cells_name_region(const struct experiment *experiment, const struct blocks *blocks, size_t region);
