/* A frame is cut into blocks of 4 x 4 pixels, which hold the charge that a photon shares between pixels. This
 * module sums each block, predicts its intensity, and finds those that hold a peak, all from the frames
 * alone.
 */
#pragma once

#include "reports/metrics/family.h"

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

struct block {
    float sums[BLOCK_SUMS];
    /* The level is the signal that a pixel expects. It owes nothing to the block's own noise in this frame or
     * the one before, since pixels that are chosen by their noise show a bias where there is none. */
    float level;
    float mean;   /* of the signal; 0 in an empty block */
    float weight; /* it keeps bright blocks from hiding the others in a sum */
    float sigma;  /* only of a peak: its noise, with its own shot noise */
    float older;  /* the mean signal of a pixel, summed over the frames before the previous one */
    uint8_t bin, kind;
};

/* The blocks of a tile lie together. Tiles at an edge are filled with empty blocks. */
struct block_tile {
    struct block blocks[PER_TILE];
};

struct block_frame {
    struct block_tile *tiles;  /* (panels, tile rows, tile cols) */
    float reaches[LEVEL_BINS]; /* how far a block's sum may lie from its level and be no peak */
    double scale;              /* in proportion to the frame's intensity, and little moved by peaks */
};

struct blocks {
    size_t tile_rows, tile_cols, tile_count;
    struct block_frame now, before;
    double older_scale; /* summed as a block's `older` is */
    double typical_sum; /* of each frame's scale, or its photon if that is more */
    float dimmest;      /* lower levels are not told apart; it is fixed, so that no frame's noise moves it */
    struct deviation *deviations; /* scratch, like the next */
    float *columns;               /* scratch */
};

void blocks_open(struct experiment *experiment, struct blocks *blocks);

/* Takes the experiment's frame as `now`. */
void blocks_load(const struct experiment *experiment, struct blocks *blocks);

/* Gives the lowest level of a bin. */
double blocks_level_of_bin(size_t bin);

/* Joins neighbouring bins into runs that each have a population of `fewest` and at least `fewest_marks` bits
 * in the union of their `marks`, as far as the whole has. */
void blocks_join_bins(const double populations[LEVEL_BINS], double fewest, const uint64_t marks[LEVEL_BINS],
                      int fewest_marks, uint8_t run_of_bin[LEVEL_BINS]);
