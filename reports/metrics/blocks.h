/* A frame is cut into blocks of 4 x 4 pixels, which hold the charge that a photon shares between pixels. This
 * module sums each block, predicts its intensity, and finds those that hold a peak, all from the frames
 * alone.
 */
#pragma once

#include "reports/metrics/panels.h"

enum {
    BLOCK = 4,       /* pixels on a side */
    TILE_BLOCKS = 4, /* blocks on a side of a tile, within which the intensity is taken to vary smoothly */
    TILE_PIXELS = BLOCK * TILE_BLOCKS,
    PER_TILE = TILE_BLOCKS * TILE_BLOCKS,
    LEVEL_BINS = 96, /* of half an octave */
};

/* A pixel is lit if it stands clear of the read noise. A contrast is a pixel less the mean of its block. */
enum block_sum {
    BLOCK_PIXELS, /* the valid ones */
    BLOCK_SIGNAL,
    BLOCK_ERROR,
    BLOCK_LIT_SIGNAL,
    BLOCK_LIT_PIXELS,
    BLOCK_CONTRAST_SQUARES,
    BLOCK_CONTRAST_PRODUCTS, /* of the signal's and the error's */
    BLOCK_ERROR_SQUARES,     /* of the error's contrasts */
    BLOCK_DETAIL,            /* the sizes of the contrasts that stand clear of the read noise */
    BLOCK_DETAIL_ERROR,      /* the errors' contrasts there, positive where they widen the signal's */
    BLOCK_SUMS,
};

enum block_kind {
    BLOCK_EMPTY,
    BLOCK_PLAIN,
    BLOCK_OUTLIER,     /* far below its level */
    BLOCK_PEAK,        /* far above it */
    BLOCK_STRONG_PEAK, /* four times as far */
};

/* Each member has an element for each block of a tile, so that a loop over them is a few vector instructions.
 * Tiles at an edge are filled with empty blocks. */
struct block_tile {
    float sums[BLOCK_SUMS][PER_TILE];
    float mean[PER_TILE];  /* of the signal; 0 in an empty block */
    float older[PER_TILE]; /* that mean, summed over the frames before the previous one */
    /* The level is the signal that a pixel expects. It owes nothing to the block's own noise in this frame or
     * the one before, since pixels that are chosen by their noise show a bias where there is none. */
    float level[PER_TILE];
    float weight[PER_TILE]; /* it keeps bright blocks from hiding the others in a sum */
    float reach[PER_TILE];  /* how far the sum may lie from its level and be no peak */
    int32_t bin[PER_TILE], kind[PER_TILE];
};

/* The compiler vectorises this loop only if it has not unrolled it first. */
#ifdef __CUDACC__
#define FOR_EACH_BLOCK(i) for (size_t i = 0; (i) < PER_TILE; (i)++)
#else
#define FOR_EACH_BLOCK(i) _Pragma("GCC unroll 1") for (size_t i = 0; (i) < PER_TILE; (i)++)
#endif

PORTABLE float block_residual(const struct block_tile *tile, size_t i)
{
    return tile->sums[BLOCK_SIGNAL][i] - tile->level[i] * tile->sums[BLOCK_PIXELS][i];
}

/* It adds in pairs, which vectorises. */
PORTABLE float sum_of_tile(const float values[PER_TILE])
{
    float quarters[TILE_BLOCKS];
    for (size_t i = 0; i < TILE_BLOCKS; i++)
        quarters[i] = (values[i] + values[i + 4]) + (values[i + 8] + values[i + 12]);
    return (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
}

struct block_frame {
    struct block_tile *tiles; /* (panels, tile rows, tile cols), on the GPU if there is one */
    double scale;             /* in proportion to the frame's intensity, and little moved by peaks */
};

struct blocks {
    size_t tile_rows, tile_cols, tile_count;
    struct block_frame now, before;
    double older_scale; /* summed as a block's `older` is */
    float photon;       /* the signal of one in `now`, as the frame shows it; 0 if it does not */
    double typical_sum; /* of each frame's scale, or its photon if that is more */
    float dimmest;      /* lower levels are not told apart; it is fixed, so that no frame's noise moves it */
    struct deviations *deviations; /* scratch, like the next */
    float *columns;                /* scratch */
};

void blocks_open(struct experiment *experiment, struct blocks *blocks);

/* Takes the experiment's frame as `now`. */
enum status blocks_load(const struct experiment *experiment, struct blocks *blocks, struct error *error);

/* Gives the lowest level of a bin. */
double blocks_level_of_bin(size_t bin);

/* Joins neighbouring bins into runs that each have a population of `fewest` and at least `fewest_marks` bits
 * in the union of their `marks`, as far as the whole has. */
void blocks_join_bins(const double populations[LEVEL_BINS], double fewest, const uint64_t marks[LEVEL_BINS],
                      int fewest_marks, uint8_t run_of_bin[LEVEL_BINS]);
