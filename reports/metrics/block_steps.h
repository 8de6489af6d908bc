/* blocks_load() takes each block through these steps, in a loop over its tile or as a thread of a kernel. */
#pragma once

#include "reports/metrics/blocks.h"

/* A peak exceeds its level by this many sigmas and, where photons are sparse, by this many photons besides.
 */
#define PEAK_SIGMAS 5
#define PEAK_PHOTONS 3
#define STRONG_PEAK 4

enum {
    LOWEST_OCTAVE = -20
};

/* These are a pixel's terms of the sums from BLOCK_CONTRAST_SQUARES on. */
struct contrasts {
    float squares, products, error_squares, detail, detail_error;
};

/* `x` and `error` are less their block's means. */
PORTABLE struct contrasts contrasts_of(uint8_t valid, float x, float error, float clear)
{
    const float u = (float)valid * x, e = (float)valid * error;
    const float sign = fabsf(u) > clear ? copysignf(1, u) : 0;
    const struct contrasts terms = {u * u, u * e, e * e, sign * u, sign * e};
    return terms;
}

/* A block is summed down its columns first, and then across them. */
PORTABLE float sum_of_columns(const float columns[BLOCK])
{
    return (columns[0] + columns[1]) + (columns[2] + columns[3]);
}

PORTABLE float mean_of_block(float sum, float pixels)
{
    return sum / (pixels > 1 ? pixels : 1);
}

/* The frame before the previous one leaves, and is added to each block's history as it goes. A peak that has
 * not come again is left out, or the block would pass for a bright one from then on. */
PORTABLE void block_remember(struct block_tile *leaving, const struct block_tile *next, size_t i)
{
    const float own = leaving->mean[i], following = next->mean[i];
    leaving->older[i] =
        next->older[i] + ((leaving->kind[i] >= BLOCK_PEAK) & (next->kind[i] < BLOCK_PEAK) ? following : own);
}

/* A lone block has one or two lit pixels, and so mostly holds one photon. The bits of its signal are divided
 * by PER_TILE, so that a tile's fit into a word. */
struct block_survey {
    float root; /* of the mean */
    uint32_t filled, lone, lone_bits;
};

/* These are the sums of those over a frame. */
struct frame_survey {
    double roots, filled, lone, lone_bits;
};

/* Gives a block that has been summed its mean and its kind. */
PORTABLE struct block_survey block_settle(struct block_tile *tile, size_t i)
{
    const float pixels = tile->sums[BLOCK_PIXELS][i], lit = tile->sums[BLOCK_LIT_PIXELS][i];
    const uint32_t is_lone = (lit > 0) & (lit <= 2) & (pixels >= BLOCK);
    tile->mean[i] = mean_of_block(tile->sums[BLOCK_SIGNAL][i], pixels);
    tile->kind[i] = pixels > 0 ? BLOCK_PLAIN : BLOCK_EMPTY;
    const struct block_survey survey = {sqrtf(fabsf(tile->mean[i])), pixels > 0, is_lone,
                                        is_lone *
                                            (bits_of_float(tile->sums[BLOCK_LIT_SIGNAL][i]) / PER_TILE)};
    return survey;
}

/* A float's exponent and the first bit of its fraction count half octaves. */
PORTABLE int32_t bin_of_level(float level)
{
    int bin = (int)(bits_of_float(level) >> 22) - 2 * (127 + LOWEST_OCTAVE);
    return !(level > 0) | (bin < 0) ? 0 : bin < LEVEL_BINS ? bin : LEVEL_BINS - 1;
}

struct forecast {
    bool has_history;
    float growth; /* takes a block's `older` to its level */
    float typical, dimmest;
};

struct tile_total {
    double signal, pixels;
};

PORTABLE struct tile_total total_of_tile(const struct block_tile *tile)
{
    struct tile_total total = {0, 0};
    for (size_t i = 0; i < PER_TILE; i++) {
        total.signal += tile->sums[BLOCK_SIGNAL][i];
        total.pixels += tile->sums[BLOCK_PIXELS][i];
    }
    return total;
}

/* The first two frames have no history, and there the rest of its tile stands in for a block. */
PORTABLE float level_of_neighbours(const struct block_tile *tile, size_t i, struct tile_total total)
{
    return (float)((total.signal - tile->sums[BLOCK_SIGNAL][i]) /
                   fmax(total.pixels - tile->sums[BLOCK_PIXELS][i], 1.0));
}

/* Gives a block the weight and the bin of its level. */
PORTABLE void block_classify(struct block_tile *tile, size_t i, struct forecast forecast)
{
    const float level = tile->level[i];
    tile->weight[i] = 1 / (level > forecast.typical ? level : forecast.typical);
    tile->bin[i] = bin_of_level(level > forecast.dimmest ? level : forecast.dimmest);
}

/* An empty block's is NaN, which is within no reach. */
PORTABLE float block_deviation(const struct block_tile *tile, size_t i)
{
    const float size = fabsf(block_residual(tile, i));
    return tile->kind[i] == BLOCK_EMPTY ? NAN : size;
}

struct by_level {
    float of[LEVEL_BINS];
};

/* The reaches follow from these sums and decide each block's kind. In double precision their order has no say
 * in that. */
struct within_reach {
    double sizes, count;
};

PORTABLE void block_set_aside(struct block_tile *tile, size_t i, float reach, float damping)
{
    const float residual = block_residual(tile, i);
    const int32_t far = residual < 0                     ? BLOCK_OUTLIER
                        : residual > STRONG_PEAK * reach ? BLOCK_STRONG_PEAK
                                                         : BLOCK_PEAK;
    tile->kind[i] = (tile->kind[i] != BLOCK_EMPTY) & (fabsf(residual) > reach) ? far : tile->kind[i];
    tile->reach[i] = reach;
    tile->weight[i] *= damping;
}

/* Gives the noise of a peak in `now`, with its own shot noise. */
PORTABLE double blocks_peak_sigma(const struct blocks *blocks, const struct block_tile *tile, size_t i)
{
    const double sigma = fmax((double)(tile->reach[i] - PEAK_PHOTONS * blocks->photon), 0.0) / PEAK_SIGMAS;
    const double background =
        fmax((double)tile->level[i] * tile->sums[BLOCK_PIXELS][i], sigma + blocks->photon);
    return sigma > 0 ? sigma * sqrt(1 + block_residual(tile, i) / background) : 0;
}

/* These take all blocks through the steps on a GPU. */
enum status gpu_sum_blocks(struct gpu *gpu, const struct blocks *blocks, struct frame_survey *survey,
                           struct error *error);
enum status gpu_predict_blocks(struct gpu *gpu, const struct blocks *blocks, struct forecast forecast,
                               struct error *error);
enum status gpu_add_within_reach(struct gpu *gpu, const struct blocks *blocks, const struct by_level *reaches,
                                 struct within_reach within[LEVEL_BINS], struct error *error);
enum status gpu_set_peaks_aside(struct gpu *gpu, const struct blocks *blocks, const struct by_level *reaches,
                                const struct by_level *dampings, struct error *error);
