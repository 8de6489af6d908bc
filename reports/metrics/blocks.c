#include "reports/metrics/blocks.h"

#include "common/base/util.h"

#define LIT_SIGMAS 4 /* of read noise */

/* A peak exceeds its level by this many sigmas and, where photons are sparse, by this many photons besides.
 */
#define PEAK_SIGMAS 5
#define PEAK_PHOTONS 3
#define STRONG_PEAK 4

/* A bin that scatters this many times as much as shot noise explains holds peaks that stay for some frames.
 */
#define RESTLESS 3

#define SIGMAS_PER_MEAN_SIZE 1.2533 /* of a normal variate */

/* Levels below this share of the read noise are not told apart. */
#define DIMMEST_LEVEL 0.125

enum {
    LOWEST_OCTAVE = -20,
    FEWEST_FOR_SIGMA = 32, /* blocks */
    CLIPPING_ROUNDS = 3,
};

/* The scratch has these rows after one for each sum. */
enum {
    MEAN_SIGNAL = BLOCK_SUMS, /* of each column's block */
    MEAN_ERROR,
    FOLDED, /* the sums of whole blocks, a quarter as wide */
    SCRATCH_ROWS = FOLDED + BLOCK_SUMS,
};

/* This says how far a block is from its level. An empty block's size is NaN. */
struct deviation {
    float size;
    uint32_t bin;
};

void blocks_open(struct experiment *experiment, struct blocks *blocks)
{
    blocks->tile_rows = divide_up(experiment->rows, TILE_PIXELS);
    blocks->tile_cols = divide_up(experiment->cols, TILE_PIXELS);
    blocks->tile_count = experiment->panel_count * blocks->tile_rows * blocks->tile_cols;
    blocks->now.tiles = experiment_allocate(experiment, blocks->tile_count, sizeof(struct block_tile));
    blocks->before.tiles = experiment_allocate(experiment, blocks->tile_count, sizeof(struct block_tile));
    blocks->deviations =
        experiment_allocate(experiment, blocks->tile_count * PER_TILE, sizeof(struct deviation));
    blocks->columns =
        experiment_allocate(experiment, SCRATCH_ROWS * blocks->tile_cols * TILE_PIXELS, sizeof(float));
}

VECTORISED static void add_row(const uint8_t *valid, const float *x, const float *error, size_t cols,
                               float clear, float *restrict pixels, float *restrict signal,
                               float *restrict errors, float *restrict lit, float *restrict lit_pixels)
{
    for (size_t i = 0; i < cols; i++) {
        pixels[i] += (float)valid[i];
        signal[i] += x[i];
        errors[i] += error[i];
        lit[i] += x[i] > clear ? x[i] : 0;
        lit_pixels[i] += x[i] > clear ? 1 : 0;
    }
}

VECTORISED static void add_contrasts(const uint8_t *valid, const float *x, const float *error, size_t cols,
                                     float clear, const float *mean_x, const float *mean_error,
                                     float *restrict squares, float *restrict products,
                                     float *restrict error_squares, float *restrict detail,
                                     float *restrict detail_error)
{
    for (size_t i = 0; i < cols; i++) {
        float u = (float)valid[i] * (x[i] - mean_x[i]), e = (float)valid[i] * (error[i] - mean_error[i]);
        float sign = fabsf(u) > clear ? copysignf(1, u) : 0;
        squares[i] += u * u;
        products[i] += u * e;
        error_squares[i] += e * e;
        detail[i] += sign * u;
        detail_error[i] += sign * e;
    }
}

VECTORISED static void fold(const float *columns, size_t count, float *restrict sums)
{
    for (size_t i = 0; i < count; i++)
        sums[i] =
            (columns[BLOCK * i] + columns[BLOCK * i + 1]) + (columns[BLOCK * i + 2] + columns[BLOCK * i + 3]);
}

VECTORISED static void spread_means(const float *sums, const float *pixels, size_t count,
                                    float *restrict columns)
{
    for (size_t i = 0; i < count; i++) {
        float mean = sums[i] / (pixels[i] > 1 ? pixels[i] : 1);
        for (size_t column = 0; column < BLOCK; column++)
            columns[BLOCK * i + column] = mean;
    }
}

/* Sums a row of blocks column by column, which vectorises, and then across each block. */
static void sum_strip(const struct experiment *experiment, const struct panel *panel, size_t top,
                      const struct blocks *blocks)
{
    const size_t cols = experiment->cols, width = blocks->tile_cols * TILE_PIXELS;
    const size_t first = top * cols, end = min_u64(top + BLOCK, experiment->rows) * cols;
    const float clear = (float)(LIT_SIGMAS * panel->read_noise);
    const size_t count = width / BLOCK;
    float *sum[BLOCK_SUMS], *folded = blocks->columns + FOLDED * width;
    float *mean_x = blocks->columns + MEAN_SIGNAL * width, *mean_error = blocks->columns + MEAN_ERROR * width;
    for (size_t i = 0; i < BLOCK_SUMS; i++)
        sum[i] = blocks->columns + i * width;
    memset(blocks->columns, 0, BLOCK_SUMS * width * sizeof(float));

    for (size_t at = first; at < end; at += cols)
        add_row(panel->valid + at, panel->values[X] + at, panel->error + at, cols, clear, sum[BLOCK_PIXELS],
                sum[BLOCK_SIGNAL], sum[BLOCK_ERROR], sum[BLOCK_LIT_SIGNAL], sum[BLOCK_LIT_PIXELS]);
    fold(blocks->columns, BLOCK_CONTRAST_SQUARES * count, folded);
    spread_means(folded + BLOCK_SIGNAL * count, folded + BLOCK_PIXELS * count, count, mean_x);
    spread_means(folded + BLOCK_ERROR * count, folded + BLOCK_PIXELS * count, count, mean_error);
    for (size_t at = first; at < end; at += cols)
        add_contrasts(panel->valid + at, panel->values[X] + at, panel->error + at, cols, clear, mean_x,
                      mean_error, sum[BLOCK_CONTRAST_SQUARES], sum[BLOCK_CONTRAST_PRODUCTS],
                      sum[BLOCK_ERROR_SQUARES], sum[BLOCK_DETAIL], sum[BLOCK_DETAIL_ERROR]);
    fold(sum[BLOCK_CONTRAST_SQUARES], (BLOCK_SUMS - BLOCK_CONTRAST_SQUARES) * count,
         folded + BLOCK_CONTRAST_SQUARES * count);

    struct block_tile *tiles =
        blocks->now.tiles + (panel->index * blocks->tile_rows + top / TILE_PIXELS) * blocks->tile_cols;
    for (size_t left = 0; left < width; left += BLOCK) {
        struct block *block =
            &tiles[left / TILE_PIXELS]
                 .blocks[top / BLOCK % TILE_BLOCKS * TILE_BLOCKS + left / BLOCK % TILE_BLOCKS];
        for (size_t i = 0; i < BLOCK_SUMS; i++)
            block->sums[i] = folded[i * count + left / BLOCK];
        block->mean = mean_x[left];
        block->kind = block->sums[BLOCK_PIXELS] > 0 ? BLOCK_PLAIN : BLOCK_EMPTY;
    }
}

/* The frame before the previous one leaves, and is added to each block's history as it goes. A peak that has
 * not come again is left out, or the block would pass for a bright one from then on. */
static void advance(struct blocks *blocks)
{
    const struct block_frame leaving = blocks->before;
    blocks->before = blocks->now;
    blocks->now = leaving;
    blocks->older_scale += leaving.scale;
    for (size_t tile = 0; tile < blocks->tile_count; tile++)
        for (size_t i = 0; i < PER_TILE; i++) {
            struct block *block = &leaving.tiles[tile].blocks[i];
            const struct block *next = &blocks->before.tiles[tile].blocks[i];
            const bool passing = block->kind >= BLOCK_PEAK && next->kind < BLOCK_PEAK;
            block->older = next->older + (passing ? next->mean : block->mean);
        }
}

static double scale_of(const struct blocks *blocks)
{
    double roots = 0, count = 0;
    for (size_t tile = 0; tile < blocks->tile_count; tile++)
        for (size_t i = 0; i < PER_TILE; i++) {
            const struct block *block = &blocks->now.tiles[tile].blocks[i];
            roots += sqrtf(fabsf(block->mean));
            count += block->kind != BLOCK_EMPTY;
        }
    return finite_or(square(roots / count), 0);
}

/* A block with one or two lit pixels mostly holds one photon. Gives 0 without such blocks. */
static double sparse_photon(const struct blocks *blocks)
{
    struct magnitudes lone = {0};
    for (size_t i = 0; i < blocks->tile_count * PER_TILE; i++) {
        const float *sums = blocks->now.tiles[i / PER_TILE].blocks[i % PER_TILE].sums;
        const bool is_lone =
            (sums[BLOCK_LIT_PIXELS] > 0) & (sums[BLOCK_LIT_PIXELS] <= 2) & (sums[BLOCK_PIXELS] >= BLOCK);
        lone.count += is_lone;
        lone.bits += is_lone * bits_of_float(sums[BLOCK_LIT_SIGNAL]);
    }
    return magnitudes_typical(&lone);
}

/* A float's exponent and the first bit of its fraction count half octaves. */
static uint8_t bin_of_level(float level)
{
    int bin = (int)(bits_of_float(level) >> 22) - 2 * (127 + LOWEST_OCTAVE);
    return (uint8_t)(!(level > 0) || bin < 0 ? 0 : bin < LEVEL_BINS ? bin : LEVEL_BINS - 1);
}

double blocks_level_of_bin(size_t bin)
{
    return bin ? ldexp(bin % 2 ? 1.5 : 1, (int)(bin / 2) + LOWEST_OCTAVE) : 0;
}

static float residual_of(const struct block *block)
{
    return block->sums[BLOCK_SIGNAL] - block->level * block->sums[BLOCK_PIXELS];
}

/* The first two frames have no history, and there the rest of its tile stands in for a block. */
static void predict_tile(const struct blocks *blocks, struct block_tile *tile, float typical,
                         double populations[LEVEL_BINS])
{
    const bool has_history = blocks->older_scale > 0;
    const float growth = has_history ? (float)(blocks->now.scale / blocks->older_scale) : 0;
    double signal = 0, pixels = 0;
    for (size_t i = 0; !has_history && i < PER_TILE; i++) {
        signal += tile->blocks[i].sums[BLOCK_SIGNAL];
        pixels += tile->blocks[i].sums[BLOCK_PIXELS];
    }
    struct deviation *deviation = blocks->deviations + (tile - blocks->now.tiles) * PER_TILE;
    for (struct block *block = tile->blocks; block < tile->blocks + PER_TILE; block++, deviation++) {
        *deviation = (struct deviation){NAN, 0};
        if (block->kind == BLOCK_EMPTY)
            continue;
        block->level =
            has_history
                ? growth * block->older
                : (float)((signal - block->sums[BLOCK_SIGNAL]) / fmax(pixels - block->sums[BLOCK_PIXELS], 1));
        block->weight = 1 / (block->level > typical ? block->level : typical);
        block->bin = bin_of_level(block->level > blocks->dimmest ? block->level : blocks->dimmest);
        populations[block->bin]++;
        *deviation = (struct deviation){fabsf(residual_of(block)), block->bin};
    }
}

void blocks_join_bins(const double populations[LEVEL_BINS], double fewest, const uint64_t marks[LEVEL_BINS],
                      int fewest_marks, uint8_t run_of_bin[LEVEL_BINS])
{
    double population = 0;
    uint64_t marked = 0;
    uint8_t run = 0;
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        run_of_bin[bin] = run;
        population += populations[bin];
        marked |= marks ? marks[bin] : 0;
        if (population >= fewest && __builtin_popcountll(marked) >= fewest_marks) {
            run++;
            population = 0;
            marked = 0;
        }
    }
    /* The last run has fallen short, and joins the one before it. */
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        run_of_bin[bin] -= run && run_of_bin[bin] == run;
}

static void set_aside(struct block *block, float reach, float sigma, float photon)
{
    const float residual = residual_of(block);
    block->kind = !(residual > 0)                  ? BLOCK_OUTLIER
                  : residual > STRONG_PEAK * reach ? BLOCK_STRONG_PEAK
                                                   : BLOCK_PEAK;
    block->sigma =
        sigma * sqrtf(1 + fabsf(residual) / fmaxf(block->level * block->sums[BLOCK_PIXELS], sigma + photon));
}

/* Bins with few blocks share their scatter with their neighbours, as shot noise would have it. */
struct scatter {
    uint8_t run_of_bin[LEVEL_BINS];
    double units[LEVEL_BINS]; /* the root of the level, or of the highest level of the first run */
    float sigmas[LEVEL_BINS];
};

/* Replaces each bin's sigma by the scatter of the blocks that it leaves within reach. */
static void clip(const struct deviation *deviations, size_t count, float photon, struct scatter *scatter)
{
    double sizes[LEVEL_BINS] = {0}, counts[LEVEL_BINS] = {0};
    double run_sizes[LEVEL_BINS] = {0}, run_counts[LEVEL_BINS] = {0};
    for (const struct deviation *one = deviations; one < deviations + count; one++)
        if (one->size <= PEAK_SIGMAS * scatter->sigmas[one->bin] + PEAK_PHOTONS * photon) {
            sizes[one->bin] += one->size;
            counts[one->bin]++;
        }
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        run_sizes[scatter->run_of_bin[bin]] += sizes[bin] / scatter->units[bin];
        run_counts[scatter->run_of_bin[bin]] += counts[bin];
    }
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        const size_t run = scatter->run_of_bin[bin];
        scatter->sigmas[bin] =
            (float)(SIGMAS_PER_MEAN_SIZE * scatter->units[bin] * run_sizes[run] / fmax(run_counts[run], 1));
    }
}

/* Gives each bin a factor on its weight that keeps a restless one from swamping the noise of the others. Shot
 * noise is taken to be the variance over the level in the bin of the median block. */
static void find_dampings(const float sigmas[LEVEL_BINS], const double populations[LEVEL_BINS],
                          double typical, float dampings[LEVEL_BINS])
{
    double noises[LEVEL_BINS], total = 0, median = INFINITY;
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        noises[bin] = square(sigmas[bin]) / fmax(blocks_level_of_bin(bin), typical);
        total += populations[bin];
    }
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        double quieter = 0;
        for (size_t other = 0; populations[bin] > 0 && other < LEVEL_BINS; other++)
            quieter += noises[other] <= noises[bin] ? populations[other] : 0;
        median = quieter > total / 2 && noises[bin] > 0 ? fmin(median, noises[bin]) : median;
    }
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        dampings[bin] = noises[bin] > RESTLESS * median ? (float)(RESTLESS * median / noises[bin]) : 1;
}

/* Takes the scatter of the blocks of each level, sets aside those that lie far out, and repeats. */
static void find_peaks(struct blocks *blocks, const double populations[LEVEL_BINS], double typical,
                       float photon)
{
    const size_t count = blocks->tile_count * PER_TILE;
    struct scatter scatter;
    size_t lowest = 1;
    blocks_join_bins(populations, FEWEST_FOR_SIGMA, NULL, 0, scatter.run_of_bin);
    for (size_t bin = 1; bin < LEVEL_BINS; bin++)
        lowest = !scatter.run_of_bin[bin] && populations[bin] > 0 ? bin : lowest;
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        scatter.units[bin] = sqrt(blocks_level_of_bin(max_u64(bin, lowest)));
        scatter.sigmas[bin] = INFINITY;
    }
    for (int round = 0; round < CLIPPING_ROUNDS; round++)
        clip(blocks->deviations, count, photon, &scatter);
    float dampings[LEVEL_BINS];
    find_dampings(scatter.sigmas, populations, typical, dampings);
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        blocks->now.reaches[bin] = PEAK_SIGMAS * scatter.sigmas[bin] + PEAK_PHOTONS * photon;
    for (size_t i = 0; i < count; i++) {
        const struct deviation *one = &blocks->deviations[i];
        struct block *block = &blocks->now.tiles[i / PER_TILE].blocks[i % PER_TILE];
        if (one->size > blocks->now.reaches[one->bin])
            set_aside(block, blocks->now.reaches[one->bin], scatter.sigmas[one->bin], photon);
        else if (dampings[one->bin] < 1)
            block->weight *= dampings[one->bin];
    }
}

void blocks_load(const struct experiment *experiment, struct blocks *blocks)
{
    advance(blocks);
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        for (size_t top = 0; top < experiment->rows; top += BLOCK)
            sum_strip(experiment, &experiment->panels[i], top, blocks);
    blocks->now.scale = scale_of(blocks);

    const double photon = sparse_photon(blocks);
    blocks->typical_sum += fmax(blocks->now.scale, photon);
    const double typical =
        blocks->typical_sum == 0 ? 1 : blocks->typical_sum / (double)(experiment->frames + 1);
    double populations[LEVEL_BINS] = {0};
    for (uint32_t i = 0; !experiment->frames && i < experiment->panel_count; i++)
        blocks->dimmest +=
            (float)(DIMMEST_LEVEL * experiment->panels[i].read_noise / experiment->panel_count);
    for (size_t i = 0; i < blocks->tile_count; i++)
        predict_tile(blocks, &blocks->now.tiles[i], (float)typical, populations);
    find_peaks(blocks, populations, typical, (float)photon);
}
