/* What each block adds to the cells, in a loop over its tile or as a thread of a kernel. */
#pragma once

#include "reports/metrics/block_steps.h"

#define MOST_OF_A_TILE 0.9f
#define WEAK_SPOT 0.4f /* of a block's reach */

enum {
    REGIONS = 256,
    NO_BIN = -1,
    PEAK_SKIRT = 2, /* blocks */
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

/* A term is a member of a cell, by its place. Those of single blocks come before those of pairs. */
#define TERM(name) (offsetof(struct cell, name) / sizeof(double))
#define TERMS (sizeof(struct cell) / sizeof(double))

struct terms {
    float of[TERMS][PER_TILE];
};

/* A panel has `side` regions along an axis of `tiles`. */
PORTABLE size_t first_tile_of(size_t place, size_t side, size_t tiles)
{
    return divide_up(place * tiles, side);
}

/* All peaks are taken relative to their signal above the level, and the strong ones also as they are. */
struct peak_sums {
    double count, errors, spread;
    double strong, strong_signal, strong_errors, strong_spread;
};

PORTABLE void add_peak(const struct blocks *blocks, const struct block_tile *tile, size_t i,
                       struct peak_sums *sums)
{
    const double error = tile->sums[BLOCK_ERROR][i];
    const double above = block_residual(tile, i), sigma = blocks_peak_sigma(blocks, tile, i);
    sums->count++;
    sums->errors += error / above;
    sums->spread += square(sigma / above);
    if (tile->kind[i] != BLOCK_STRONG_PEAK)
        return;
    sums->strong++;
    sums->strong_signal += tile->sums[BLOCK_SIGNAL][i];
    sums->strong_errors += error;
    sums->strong_spread += square(sigma);
}

PORTABLE float least_weak_spot(const struct block_tile *tile, size_t i)
{
    return tile->level[i] * tile->sums[BLOCK_PIXELS][i] + WEAK_SPOT * tile->reach[i];
}

/* Its lit pixels must make the spot, so that read noise has no say. */
PORTABLE bool may_be_weak_spot(const struct block_tile *tile, size_t i)
{
    return (tile->kind[i] == BLOCK_PLAIN) & (tile->sums[BLOCK_LIT_SIGNAL][i] > least_weak_spot(tile, i));
}

/* Moves a threshold up to between two photon counts. At a count, read noise would choose the spots, and its
 * removal would look like a loss. */
PORTABLE double between_counts(double threshold, double photon)
{
    return photon > 0 ? (ceil(threshold / photon - 0.5) + 0.5) * photon : threshold;
}

/* Gives the block that is PEAK_SKIRT before `place` on an axis of `tiles`, or else the one at the edge. */
PORTABLE uint32_t skirt_place(uint32_t place, uint32_t tiles)
{
    const uint32_t block = place > PEAK_SKIRT ? place - PEAK_SKIRT : 0, last = tiles * TILE_BLOCKS - 1;
    return block < last ? block : last;
}

/* It has no branch, so that a kernel waits for all its loads at once. */
PORTABLE bool is_near_peak(const struct blocks *blocks, size_t tile, size_t i)
{
    const uint32_t tile_rows = (uint32_t)blocks->tile_rows, tile_cols = (uint32_t)blocks->tile_cols;
    const uint32_t place = (uint32_t)tile % (tile_rows * tile_cols);
    const struct block_tile *panel = blocks->now.tiles + (tile - place);
    const uint32_t own_row = place / tile_cols * TILE_BLOCKS + (uint32_t)i / TILE_BLOCKS;
    const uint32_t own_col = place % tile_cols * TILE_BLOCKS + (uint32_t)i % TILE_BLOCKS;
    bool is_near = false;
    for (uint32_t down = 0; down <= 2 * PEAK_SKIRT; down++)
        for (uint32_t across = 0; across <= 2 * PEAK_SKIRT; across++) {
            const uint32_t row = skirt_place(own_row + down, tile_rows),
                           col = skirt_place(own_col + across, tile_cols);
            is_near |= panel[row / TILE_BLOCKS * tile_cols + col / TILE_BLOCKS]
                           .kind[row % TILE_BLOCKS * TILE_BLOCKS + col % TILE_BLOCKS] >= BLOCK_PEAK;
        }
    return is_near;
}

/* A reduction may spare the surroundings of peaks, so those would hide what it does to a weak spot. */
PORTABLE bool is_weak_spot(const struct blocks *blocks, size_t at, size_t i, double photon)
{
    const struct block_tile *tile = &blocks->now.tiles[at];
    return may_be_weak_spot(tile, i) &&
           tile->sums[BLOCK_LIT_SIGNAL][i] > between_counts(least_weak_spot(tile, i), photon) &&
           !is_near_peak(blocks, at, i);
}

/* The other plain blocks of the tile give the background, on both sides, as in an integration. A tile that
 * has risen as a whole holds no spot. */
PORTABLE void add_weak_spot(const struct block_tile *tile, size_t spot, struct weak_spots *spots)
{
    double pixels = 0, residuals = 0, errors = 0;
    for (size_t i = 0; i < PER_TILE; i++) {
        const bool counts = (i != spot) & (tile->kind[i] == BLOCK_PLAIN);
        const float own = tile->sums[BLOCK_PIXELS][i], residual = block_residual(tile, i),
                    error = tile->sums[BLOCK_ERROR][i];
        pixels += counts ? own : 0;
        residuals += counts ? residual : 0;
        errors += counts ? error : 0;
    }
    const double share = tile->sums[BLOCK_PIXELS][spot] / pixels, reach = tile->reach[spot];
    if (!(share <= 1 && share * residuals < WEAK_SPOT * reach / 2))
        return;
    spots->count++;
    spots->signal += (block_residual(tile, spot) - share * residuals) / reach;
    spots->errors += (tile->sums[BLOCK_ERROR][spot] - share * errors) / reach;
}

/* Gives a block its terms before `pairs`, and returns its bin if it is plain. */
PORTABLE int32_t weigh_block(const struct block_tile *tile, size_t i, float read_noise, struct terms *terms)
{
    const float weight = tile->weight[i], error = weight * tile->sums[BLOCK_ERROR][i];
    const int32_t bin = tile->bin[i];
    terms->of[TERM(blocks)][i] = 1;
    terms->of[TERM(pixels)][i] = weight * tile->sums[BLOCK_PIXELS][i];
    terms->of[TERM(signal)][i] = weight * tile->sums[BLOCK_SIGNAL][i];
    terms->of[TERM(error)][i] = error;
    terms->of[TERM(read_noise)][i] = weight * tile->sums[BLOCK_PIXELS][i] * read_noise;
    terms->of[TERM(error_spread)][i] = error * error;
    terms->of[TERM(contrast_squares)][i] = weight * tile->sums[BLOCK_CONTRAST_SQUARES][i];
    terms->of[TERM(contrast_products)][i] = weight * tile->sums[BLOCK_CONTRAST_PRODUCTS][i];
    terms->of[TERM(error_squares)][i] = weight * tile->sums[BLOCK_ERROR_SQUARES][i];
    terms->of[TERM(detail)][i] = weight * tile->sums[BLOCK_DETAIL][i];
    terms->of[TERM(detail_error)][i] = weight * tile->sums[BLOCK_DETAIL_ERROR][i];
    return tile->kind[i] == BLOCK_PLAIN ? bin : NO_BIN;
}

/* The weights of the two frames make the signals cancel, and have squares that add up to 1. */
struct mixture {
    float now, before;
};

/* These are of each block in two frames. The weight is 0 where the two make no pair. */
struct changes {
    float weight[PER_TILE], signal[PER_TILE], error[PER_TILE], lit[PER_TILE];
    int32_t bin[PER_TILE];
};

/* The noise of a change is that of the dimmer frame, which so gives the pair its bin. A peak that has stayed
 * for some frames may be at its level in both, but changes by more than that noise. */
PORTABLE void find_change(const struct block_tile *now, const struct block_tile *before, size_t i,
                          struct mixture mix, struct changes *changes)
{
    const int32_t bin_now = now->bin[i], bin_before = before->bin[i];
    const float reach_now = now->reach[i], reach_before = before->reach[i];
    const float weight_now = now->weight[i], weight_before = before->weight[i];
    const float signal = mix.now * now->sums[BLOCK_SIGNAL][i] - mix.before * before->sums[BLOCK_SIGNAL][i];
    const int32_t is_pair = (now->kind[i] == BLOCK_PLAIN) & (before->kind[i] == BLOCK_PLAIN) &
                            (now->sums[BLOCK_PIXELS][i] == before->sums[BLOCK_PIXELS][i]) &
                            (fabsf(signal) <= (bin_now < bin_before ? reach_now : reach_before));
    changes->bin[i] = is_pair ? (bin_now < bin_before ? bin_now : bin_before) : NO_BIN;
    changes->weight[i] = (float)is_pair * (bin_now < bin_before ? weight_now : weight_before);
    changes->signal[i] = signal;
    changes->error[i] = mix.now * now->sums[BLOCK_ERROR][i] - mix.before * before->sums[BLOCK_ERROR][i];
    changes->lit[i] =
        mix.now * now->sums[BLOCK_LIT_SIGNAL][i] - mix.before * before->sums[BLOCK_LIT_SIGNAL][i];
}

PORTABLE float weighted_sum(const float *weights, const float *values)
{
    float products[PER_TILE];
    FOR_EACH_BLOCK (i) {
        const float product = weights[i] * values[i];
        products[i] = weights[i] > 0 ? product : 0;
    }
    return sum_of_tile(products);
}

/* These are the means over a tile's pairs, of which a weight of 1 has this share. */
struct tile_change {
    float share, signal, lit, error_now, error_before;
};

PORTABLE struct tile_change change_of_tile(const struct block_tile *now, const struct block_tile *before,
                                           const struct changes *changes)
{
    const float share = 1 / sum_of_tile(changes->weight);
    const struct tile_change means = {share, share * weighted_sum(changes->weight, changes->signal),
                                      share * weighted_sum(changes->weight, changes->lit),
                                      share * weighted_sum(changes->weight, now->sums[BLOCK_ERROR]),
                                      share * weighted_sum(changes->weight, before->sums[BLOCK_ERROR])};
    return means;
}

/* Gives a block its terms from `pairs` on, and returns their bin. What a whole tile changes by is the
 * sample's doing, and no noise, so it is taken out of the variance. A block that all but makes that mean has
 * nothing to be held against. */
PORTABLE int32_t weigh_pair(const struct block_tile *now, const struct block_tile *before, size_t i,
                            struct mixture mix, const struct changes *changes, struct tile_change tile,
                            struct terms *terms)
{
    const float weight = changes->weight[i], signal = changes->signal[i], error = changes->error[i];
    const float unbiased = 1 / (1 - weight * tile.share), lit = weight * (changes->lit[i] - tile.lit);
    const float variance = weight * unbiased * (signal - tile.signal) * (signal - tile.signal);
    const float staying = 2 * mix.now * mix.before * unbiased * (now->sums[BLOCK_ERROR][i] - tile.error_now) *
                          (before->sums[BLOCK_ERROR][i] - tile.error_before);
    const int32_t bin = changes->bin[i];
    terms->of[TERM(pairs)][i] = 1;
    terms->of[TERM(variance)][i] = variance;
    terms->of[TERM(spread)][i] = weight * variance;
    terms->of[TERM(added)][i] = weight * (error * error + staying);
    terms->of[TERM(products)][i] = weight * signal * error;
    terms->of[TERM(lit_signal)][i] = lit * signal;
    terms->of[TERM(lit_error)][i] = lit * error;
    return weight * tile.share < MOST_OF_A_TILE ? bin : NO_BIN;
}

/* All blocks of a frame share this. */
struct cell_plan {
    size_t side; /* regions on a side of a panel */
    struct mixture mixture;
    double photon;
};

struct level_sums {
    struct cell bins[LEVEL_BINS];
    struct weak_spots weak_spots[LEVEL_BINS];
    struct peak_sums peaks;
};

/* Gives the sums of the frame that `blocks` has just loaded. */
enum status gpu_sum_cells(struct gpu *gpu, const struct blocks *blocks, struct cell_plan plan,
                          struct level_sums *levels, struct cell regions[REGIONS], struct error *error);
