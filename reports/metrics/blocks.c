#include "reports/metrics/blocks.h"

#include "common/base/util.h"
#include "reports/metrics/block_steps.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

/* A bin that scatters this many times as much as shot noise explains holds peaks that stay for some frames.
 */
#define RESTLESS 3

#define SIGMAS_PER_MEAN_SIZE 1.2533 /* of a normal variate */

/* Levels below this share of the read noise are not told apart. */
#define DIMMEST_LEVEL 0.125

enum {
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

/* These say how far each block of a tile is from its level. An empty block's size is NaN. */
struct deviations {
    float size[PER_TILE];
    int32_t bin[PER_TILE];
};

void blocks_open(struct experiment *experiment, struct blocks *blocks)
{
    blocks->tile_rows = divide_up(experiment->rows, TILE_PIXELS);
    blocks->tile_cols = divide_up(experiment->cols, TILE_PIXELS);
    blocks->tile_count = experiment->panel_count * blocks->tile_rows * blocks->tile_cols;
    blocks->now.tiles = experiment_allocate_there(experiment, blocks->tile_count, sizeof(struct block_tile));
    blocks->before.tiles =
        experiment_allocate_there(experiment, blocks->tile_count, sizeof(struct block_tile));
    if (experiment->gpu)
        return;
    blocks->deviations = experiment_allocate(experiment, blocks->tile_count, sizeof(struct deviations));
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
        const struct contrasts own =
            contrasts_of(valid[i], x[i] - mean_x[i], error[i] - mean_error[i], clear);
        squares[i] += own.squares;
        products[i] += own.products;
        error_squares[i] += own.error_squares;
        detail[i] += own.detail;
        detail_error[i] += own.detail_error;
    }
}

VECTORISED static void fold(const float *columns, size_t count, float *restrict sums)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = sum_of_columns(columns + BLOCK * i);
}

VECTORISED static void spread_means(const float *sums, const float *pixels, size_t count,
                                    float *restrict columns)
{
    for (size_t i = 0; i < count; i++) {
        float mean = mean_of_block(sums[i], pixels[i]);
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
    for (size_t col = 0; col < blocks->tile_cols; col++)
        for (size_t i = 0; i < BLOCK_SUMS; i++)
            memcpy(&tiles[col].sums[i][top / BLOCK % TILE_BLOCKS * TILE_BLOCKS],
                   folded + i * count + col * TILE_BLOCKS, TILE_BLOCKS * sizeof(float));
}

VECTORISED static void remember(const struct blocks *blocks)
{
    for (size_t at = 0; at < blocks->tile_count; at++) {
        struct block_tile *restrict tile = &blocks->now.tiles[at];
        const struct block_tile *restrict next = &blocks->before.tiles[at];
        FOR_EACH_BLOCK (i)
            block_remember(tile, next, i);
    }
}

VECTORISED static struct frame_survey survey_tiles(const struct blocks *blocks)
{
    struct frame_survey survey = {0};
    for (struct block_tile *tile = blocks->now.tiles; tile < blocks->now.tiles + blocks->tile_count; tile++) {
        float roots[PER_TILE];
        uint32_t filled = 0, lone = 0, lone_bits = 0;
        FOR_EACH_BLOCK (i) {
            const struct block_survey own = block_settle(tile, i);
            roots[i] = own.root;
            filled += own.filled;
            lone += own.lone;
            lone_bits += own.lone_bits;
        }
        survey.roots += sum_of_tile(roots);
        survey.filled += filled;
        survey.lone += lone;
        survey.lone_bits += lone_bits;
    }
    return survey;
}

/* Sums the blocks of a new frame, and finds from all of them its scale and its photon. */
static enum status advance(const struct experiment *experiment, struct blocks *blocks, struct error *error)
{
    const struct block_frame leaving = blocks->before;
    struct frame_survey survey;
    blocks->before = blocks->now;
    blocks->now = leaving;
    blocks->older_scale += leaving.scale;
    if (experiment->gpu) {
        TRY(ON_GPU(gpu_sum_blocks(experiment->gpu, blocks, &survey, error)));
    } else {
        remember(blocks);
        for (uint32_t i = 0; i < experiment->panel_count; i++)
            for (size_t top = 0; top < experiment->rows; top += BLOCK)
                sum_strip(experiment, &experiment->panels[i], top, blocks);
        survey = survey_tiles(blocks);
    }
    blocks->now.scale = finite_or(square(survey.roots / survey.filled), 0);
    blocks->photon = (float)magnitudes_typical(
        &(struct magnitudes){(uint64_t)survey.lone, (uint64_t)survey.lone_bits * PER_TILE});
    return STATUS_OK;
}

double blocks_level_of_bin(size_t bin)
{
    return bin ? ldexp(bin % 2 ? 1.5 : 1, (int)(bin / 2) + LOWEST_OCTAVE) : 0;
}

VECTORISED static void predict(const struct blocks *blocks, struct forecast forecast)
{
    for (size_t at = 0; at < blocks->tile_count; at++) {
        struct block_tile *restrict tile = &blocks->now.tiles[at];
        struct deviations *restrict deviations = &blocks->deviations[at];
        if (forecast.has_history) {
            FOR_EACH_BLOCK (i)
                tile->level[i] = forecast.growth * tile->older[i];
        } else {
            const struct tile_total total = total_of_tile(tile);
            FOR_EACH_BLOCK (i)
                tile->level[i] = level_of_neighbours(tile, i, total);
        }
        FOR_EACH_BLOCK (i) {
            block_classify(tile, i, forecast);
            deviations->bin[i] = tile->bin[i];
            deviations->size[i] = block_deviation(tile, i);
        }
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

/* Bins with few blocks share their scatter with their neighbours, as shot noise would have it. */
struct scatter {
    uint8_t run_of_bin[LEVEL_BINS];
    double units[LEVEL_BINS]; /* the root of the level, or of the highest level of the first run */
    float sigmas[LEVEL_BINS];
    struct by_level reaches;
    struct within_reach within[LEVEL_BINS];
};

/* Neighbours mostly share their bin, so they take turns among several sums, none of which waits for another.
 */
static void add_within_reach(const struct blocks *blocks, struct scatter *scatter)
{
    struct within_reach sums[LEVEL_BINS][PER_TILE] = {0};
    for (const struct deviations *tile = blocks->deviations; tile < blocks->deviations + blocks->tile_count;
         tile++)
        for (size_t i = 0; i < PER_TILE; i++)
            if (tile->size[i] <= scatter->reaches.of[tile->bin[i]]) {
                sums[tile->bin[i]][i].sizes += tile->size[i];
                sums[tile->bin[i]][i].count++;
            }
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        scatter->within[bin] = (struct within_reach){0};
        for (size_t i = 0; i < PER_TILE; i++) {
            scatter->within[bin].sizes += sums[bin][i].sizes;
            scatter->within[bin].count += sums[bin][i].count;
        }
    }
}

static enum status find_within_reach(const struct experiment *experiment, const struct blocks *blocks,
                                     struct scatter *scatter, struct error *error)
{
    if (experiment->gpu)
        return ON_GPU(
            gpu_add_within_reach(experiment->gpu, blocks, &scatter->reaches, scatter->within, error));
    add_within_reach(blocks, scatter);
    return STATUS_OK;
}

/* Gives each bin the sigma of its run's blocks that are within reach, and a new reach. */
static void narrow(struct scatter *scatter, float photon)
{
    double run_sizes[LEVEL_BINS] = {0}, run_counts[LEVEL_BINS] = {0};
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        run_sizes[scatter->run_of_bin[bin]] += scatter->within[bin].sizes / scatter->units[bin];
        run_counts[scatter->run_of_bin[bin]] += scatter->within[bin].count;
    }
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        const size_t run = scatter->run_of_bin[bin];
        scatter->sigmas[bin] =
            (float)(SIGMAS_PER_MEAN_SIZE * scatter->units[bin] * run_sizes[run] / fmax(run_counts[run], 1));
        scatter->reaches.of[bin] = PEAK_SIGMAS * scatter->sigmas[bin] + PEAK_PHOTONS * photon;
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

VECTORISED static void set_peaks_aside(const struct blocks *blocks, const float *restrict reaches,
                                       const float *restrict dampings)
{
    for (size_t at = 0; at < blocks->tile_count; at++) {
        struct block_tile *restrict tile = &blocks->now.tiles[at];
        FOR_EACH_BLOCK (i)
            block_set_aside(tile, i, reaches[tile->bin[i]], dampings[tile->bin[i]]);
    }
}

/* Takes the scatter of the blocks of each level, sets aside those that lie far out, and repeats. */
static enum status find_peaks(const struct experiment *experiment, const struct blocks *blocks,
                              double typical, struct error *error)
{
    struct scatter scatter;
    double populations[LEVEL_BINS];
    struct by_level dampings;
    size_t lowest = 1;
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        scatter.reaches.of[bin] = FLT_MAX;
    TRY(find_within_reach(experiment, blocks, &scatter, error));
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        populations[bin] = scatter.within[bin].count;
    blocks_join_bins(populations, FEWEST_FOR_SIGMA, NULL, 0, scatter.run_of_bin);
    for (size_t bin = 1; bin < LEVEL_BINS; bin++)
        lowest = !scatter.run_of_bin[bin] && populations[bin] > 0 ? bin : lowest;
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        scatter.units[bin] = sqrt(blocks_level_of_bin(max_u64(bin, lowest)));
    narrow(&scatter, blocks->photon);
    for (int round = 1; round < CLIPPING_ROUNDS; round++) {
        TRY(find_within_reach(experiment, blocks, &scatter, error));
        narrow(&scatter, blocks->photon);
    }
    find_dampings(scatter.sigmas, populations, typical, dampings.of);
    if (experiment->gpu)
        return ON_GPU(gpu_set_peaks_aside(experiment->gpu, blocks, &scatter.reaches, &dampings, error));
    set_peaks_aside(blocks, scatter.reaches.of, dampings.of);
    return STATUS_OK;
}

enum status blocks_load(const struct experiment *experiment, struct blocks *blocks, struct error *error)
{
    TRY(advance(experiment, blocks, error));
    for (uint32_t i = 0; !experiment->frames && i < experiment->panel_count; i++)
        blocks->dimmest +=
            (float)(DIMMEST_LEVEL * experiment->panels[i].read_noise / experiment->panel_count);
    blocks->typical_sum += fmax(blocks->now.scale, blocks->photon);
    const double typical =
        blocks->typical_sum == 0 ? 1 : blocks->typical_sum / (double)(experiment->frames + 1);
    const struct forecast forecast = {blocks->older_scale > 0,
                                      (float)(blocks->now.scale / blocks->older_scale), (float)typical,
                                      blocks->dimmest};
    if (experiment->gpu)
        TRY(ON_GPU(gpu_predict_blocks(experiment->gpu, blocks, forecast, error)));
    else
        predict(blocks, forecast);
    return find_peaks(experiment, blocks, typical, error);
}
