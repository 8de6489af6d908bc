#include "reports/metrics/cells.h"

#include "common/base/util.h"

#define MOST_OF_A_TILE 0.9f
#define WEAK_SPOT 0.4f /* of a block's reach */

enum {
    WANTED_REGIONS = 64,
    NO_BIN = -1,
    PEAK_SKIRT = 2, /* blocks */
};

/* A term is a member of a cell, by its place. Those of single blocks come before those of pairs. */
#define TERM(name) (offsetof(struct cell, name) / sizeof(double))
#define TERMS (sizeof(struct cell) / sizeof(double))

struct terms {
    float of[TERMS][PER_TILE];
};

struct cell_lanes {
    struct terms bins[LEVEL_BINS], regions[REGIONS];
    bool bin_is_used[LEVEL_BINS], region_is_used[REGIONS];
};

struct cell_lanes *cells_open(struct experiment *experiment)
{
    return experiment_allocate(experiment, 1, sizeof(struct cell_lanes));
}

void cell_add(struct cell *to, const struct cell *more)
{
    double *sums = (double *)to;
    for (size_t i = 0; i < sizeof *to / sizeof *sums; i++)
        sums[i] += ((const double *)more)[i];
}

/* Each panel is cut into this many regions on a side, of whole tiles. */
static size_t regions_across(const struct experiment *experiment)
{
    return (size_t)fmax(sqrt((double)WANTED_REGIONS / experiment->panel_count), 1);
}

static size_t region_of(size_t side, const struct blocks *blocks, size_t tile)
{
    size_t col = tile % blocks->tile_cols, row = tile / blocks->tile_cols % blocks->tile_rows;
    size_t panel = tile / blocks->tile_cols / blocks->tile_rows;
    return ((panel * side + row * side / blocks->tile_rows) * side + col * side / blocks->tile_cols) %
           REGIONS;
}

/* Gives the first pixel of a region along one axis. */
static size_t edge_of(size_t place, size_t side, size_t tiles, size_t pixels)
{
    return min_u64(divide_up(place * tiles, side) * TILE_PIXELS, pixels);
}

json_t *cells_name_region(const struct experiment *experiment, const struct blocks *blocks, size_t region)
{
    const size_t side = regions_across(experiment), row = region / side % side, col = region % side;
    return json_sprintf("panel %zu, rows %zu to %zu, columns %zu to %zu", region / side / side,
                        edge_of(row, side, blocks->tile_rows, experiment->rows),
                        edge_of(row + 1, side, blocks->tile_rows, experiment->rows) - 1,
                        edge_of(col, side, blocks->tile_cols, experiment->cols),
                        edge_of(col + 1, side, blocks->tile_cols, experiment->cols) - 1);
}

static void add_peak(const struct blocks *blocks, const struct block_tile *tile, size_t i,
                     struct cells *cells)
{
    const double signal = tile->sums[BLOCK_SIGNAL][i], error = tile->sums[BLOCK_ERROR][i];
    const double above = block_residual(tile, i), sigma = blocks_peak_sigma(blocks, tile, i);
    cell_add(&cells->peaks, &(struct cell){.blocks = 1,
                                           .pairs = 1,
                                           .lit_signal = 1,
                                           .lit_error = error / above,
                                           .spread = square(sigma / above)});
    if (tile->kind[i] == BLOCK_STRONG_PEAK)
        cell_add(&cells->strong_peaks,
                 &(struct cell){
                     .blocks = 1, .pairs = 1, .signal = signal, .error = error, .spread = square(sigma)});
}

static inline float least_weak_spot(const struct block_tile *tile, size_t i)
{
    return tile->level[i] * tile->sums[BLOCK_PIXELS][i] + WEAK_SPOT * tile->reach[i];
}

/* Its lit pixels must make the spot, so that read noise has no say. */
static inline bool may_be_weak_spot(const struct block_tile *tile, size_t i)
{
    return (tile->kind[i] == BLOCK_PLAIN) & (tile->sums[BLOCK_LIT_SIGNAL][i] > least_weak_spot(tile, i));
}

/* Moves a threshold up to between two photon counts. At a count, read noise would choose the spots, and its
 * removal would look like a loss. */
static double between_counts(double threshold, double photon)
{
    return photon > 0 ? (ceil(threshold / photon - 0.5) + 0.5) * photon : threshold;
}

static bool is_near_peak(const struct blocks *blocks, size_t tile, size_t i)
{
    const size_t tiles = blocks->tile_rows * blocks->tile_cols, place = tile % tiles;
    const struct block_tile *panel = blocks->now.tiles + (tile - place);
    const size_t own_row = place / blocks->tile_cols * TILE_BLOCKS + i / TILE_BLOCKS;
    const size_t own_col = place % blocks->tile_cols * TILE_BLOCKS + i % TILE_BLOCKS;
    const size_t end_row = min_u64(own_row + PEAK_SKIRT + 1, blocks->tile_rows * TILE_BLOCKS);
    const size_t end_col = min_u64(own_col + PEAK_SKIRT + 1, blocks->tile_cols * TILE_BLOCKS);
    for (size_t row = own_row - min_u64(own_row, PEAK_SKIRT); row < end_row; row++)
        for (size_t col = own_col - min_u64(own_col, PEAK_SKIRT); col < end_col; col++)
            if (panel[row / TILE_BLOCKS * blocks->tile_cols + col / TILE_BLOCKS]
                    .kind[row % TILE_BLOCKS * TILE_BLOCKS + col % TILE_BLOCKS] >= BLOCK_PEAK)
                return true;
    return false;
}

/* A reduction may spare the surroundings of peaks, so those would hide what it does to a weak spot. */
static bool is_weak_spot(const struct blocks *blocks, size_t at, size_t i, double photon)
{
    const struct block_tile *tile = &blocks->now.tiles[at];
    return may_be_weak_spot(tile, i) &&
           tile->sums[BLOCK_LIT_SIGNAL][i] > between_counts(least_weak_spot(tile, i), photon) &&
           !is_near_peak(blocks, at, i);
}

/* The other plain blocks of the tile give the background, on both sides, as in an integration. A tile that
 * has risen as a whole holds no spot. */
static void add_weak_spot(const struct block_tile *tile, size_t spot, struct cells *cells)
{
    double pixels = 0, residuals = 0, errors = 0;
    for (size_t i = 0; i < PER_TILE; i++)
        if (i != spot && tile->kind[i] == BLOCK_PLAIN) {
            pixels += tile->sums[BLOCK_PIXELS][i];
            residuals += block_residual(tile, i);
            errors += tile->sums[BLOCK_ERROR][i];
        }
    const double share = tile->sums[BLOCK_PIXELS][spot] / pixels, reach = tile->reach[spot];
    if (!(share <= 1 && share * residuals < WEAK_SPOT * reach / 2))
        return;
    struct weak_spots *spots = &cells->weak_spots[tile->bin[spot]];
    spots->count++;
    spots->signal += (block_residual(tile, spot) - share * residuals) / reach;
    spots->errors += (tile->sums[BLOCK_ERROR][spot] - share * errors) / reach;
}

/* Gives each plain block its terms and its bin, and returns whether the tile may have a peak or a weak spot.
 */
static inline bool weigh_blocks(const struct block_tile *restrict tile, float read_noise,
                                struct terms *restrict terms, int32_t *restrict bins)
{
    int32_t peaks = 0;
    FOR_EACH_BLOCK (i) {
        const float weight = tile->weight[i], error = weight * tile->sums[BLOCK_ERROR][i];
        const int32_t bin = tile->bin[i];
        bins[i] = tile->kind[i] == BLOCK_PLAIN ? bin : NO_BIN;
        peaks |= (tile->kind[i] >= BLOCK_PEAK) | may_be_weak_spot(tile, i);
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
    }
    return peaks;
}

/* The weights of the two frames make the signals cancel, and have squares that add up to 1. */
struct mixture {
    float now, before;
};

/* These are of each block in two frames. The weight is 0 where the two make no pair. */
struct changes {
    float weight[PER_TILE], signal[PER_TILE], error[PER_TILE], lit[PER_TILE];
};

/* The noise of a change is that of the dimmer frame, which so gives the pair its bin. A peak that has stayed
 * for some frames may be at its level in both, but changes by more than that noise. */
static inline void find_changes(const struct block_tile *restrict now,
                                const struct block_tile *restrict before, struct mixture mix,
                                struct changes *restrict changes, int32_t *restrict bins)
{
    FOR_EACH_BLOCK (i) {
        const int32_t bin_now = now->bin[i], bin_before = before->bin[i];
        const float reach_now = now->reach[i], reach_before = before->reach[i];
        const float weight_now = now->weight[i], weight_before = before->weight[i];
        const float signal =
            mix.now * now->sums[BLOCK_SIGNAL][i] - mix.before * before->sums[BLOCK_SIGNAL][i];
        const int32_t is_pair = (now->kind[i] == BLOCK_PLAIN) & (before->kind[i] == BLOCK_PLAIN) &
                                (now->sums[BLOCK_PIXELS][i] == before->sums[BLOCK_PIXELS][i]) &
                                (fabsf(signal) <= (bin_now < bin_before ? reach_now : reach_before));
        bins[i] = is_pair ? (bin_now < bin_before ? bin_now : bin_before) : NO_BIN;
        changes->weight[i] = (float)is_pair * (bin_now < bin_before ? weight_now : weight_before);
        changes->signal[i] = signal;
        changes->error[i] = mix.now * now->sums[BLOCK_ERROR][i] - mix.before * before->sums[BLOCK_ERROR][i];
        changes->lit[i] =
            mix.now * now->sums[BLOCK_LIT_SIGNAL][i] - mix.before * before->sums[BLOCK_LIT_SIGNAL][i];
    }
}

static inline float weighted_sum(const float *weights, const float *values)
{
    float products[PER_TILE];
    FOR_EACH_BLOCK (i) {
        const float product = weights[i] * values[i];
        products[i] = weights[i] > 0 ? product : 0;
    }
    return sum_of_tile(products);
}

/* What a whole tile changes by is the sample's doing, and no noise, so it is taken out of the variance. A
 * block that all but makes that mean has nothing to be held against. */
static inline void weigh_pairs(const struct block_tile *now, const struct block_tile *before,
                               struct mixture mix, struct terms *restrict terms, int32_t *restrict bins)
{
    struct changes changes;
    find_changes(now, before, mix, &changes, bins);
    const float *errors_now = now->sums[BLOCK_ERROR], *errors_before = before->sums[BLOCK_ERROR];
    const float share = 1 / sum_of_tile(changes.weight);
    const float mean_signal = share * weighted_sum(changes.weight, changes.signal);
    const float mean_lit = share * weighted_sum(changes.weight, changes.lit);
    const float mean_now = share * weighted_sum(changes.weight, errors_now);
    const float mean_before = share * weighted_sum(changes.weight, errors_before);
    FOR_EACH_BLOCK (i) {
        const float weight = changes.weight[i], signal = changes.signal[i], error = changes.error[i];
        const float unbiased = 1 / (1 - weight * share), lit = weight * (changes.lit[i] - mean_lit);
        const float variance = weight * unbiased * (signal - mean_signal) * (signal - mean_signal);
        const float staying = 2 * mix.now * mix.before * unbiased * (errors_now[i] - mean_now) *
                              (errors_before[i] - mean_before);
        bins[i] = weight * share < MOST_OF_A_TILE ? bins[i] : NO_BIN;
        terms->of[TERM(pairs)][i] = 1;
        terms->of[TERM(variance)][i] = variance;
        terms->of[TERM(spread)][i] = weight * variance;
        terms->of[TERM(added)][i] = weight * (error * error + staying);
        terms->of[TERM(products)][i] = weight * signal * error;
        terms->of[TERM(lit_signal)][i] = lit * signal;
        terms->of[TERM(lit_error)][i] = lit * error;
    }
}

/* Adds the terms from `first` to `end` of the blocks whose bin is from `low` to `high`. */
static inline void add_terms(const struct terms *restrict terms, size_t first, size_t end,
                             const int32_t *bins, int32_t low, int32_t high, struct terms *restrict to)
{
    FOR_EACH_BLOCK (i) {
        const bool is_chosen = (bins[i] >= low) & (bins[i] <= high);
#pragma GCC unroll 16
        for (size_t term = first; term < end; term++) {
            const float value = terms->of[term][i];
            to->of[term][i] += is_chosen ? value : 0;
        }
    }
}

/* Goes through the bins that the tile has, from the highest down. */
static inline void share_out(const struct terms *terms, size_t first, size_t end, const int32_t *bins,
                             size_t region, struct cell_lanes *lanes)
{
    add_terms(terms, first, end, bins, 0, LEVEL_BINS, &lanes->regions[region]);
    lanes->region_is_used[region] = true;
    for (int32_t above = LEVEL_BINS;;) {
        int32_t bin = NO_BIN;
        FOR_EACH_BLOCK (i) {
            const int32_t candidate = bins[i] | -(int32_t)(bins[i] >= above);
            bin = candidate > bin ? candidate : bin;
        }
        if (bin == NO_BIN)
            return;
        add_terms(terms, first, end, bins, bin, bin, &lanes->bins[bin]);
        lanes->bin_is_used[bin] = true;
        above = bin;
    }
}

static inline void empty_lanes(struct terms *lanes, bool *is_used, size_t count, struct cell *cells)
{
    for (size_t at = 0; at < count; at++) {
        if (!is_used[at])
            continue;
        for (size_t term = 0; term < TERMS; term++)
            ((double *)&cells[at])[term] += sum_of_tile(lanes[at].of[term]);
        memset(&lanes[at], 0, sizeof *lanes);
        is_used[at] = false;
    }
}

VECTORISED void cells_add_frame(const struct experiment *experiment, const struct blocks *blocks,
                                struct cell_lanes *lanes, struct cells *cells)
{
    const size_t side = regions_across(experiment);
    const double angle = blocks->now.scale > 0 && blocks->before.scale > 0
                             ? atan2(blocks->now.scale, blocks->before.scale)
                             : M_PI_4;
    const double photon = experiment->setup.photon > 0 ? experiment->setup.photon : blocks->photon;
    const struct mixture mixture = {(float)cos(angle), (float)sin(angle)};
    for (size_t at = 0; at < blocks->tile_count; at++) {
        const struct block_tile *tile = &blocks->now.tiles[at];
        const double read_noise = experiment->panels[at / (blocks->tile_rows * blocks->tile_cols)].read_noise;
        const size_t region = region_of(side, blocks, at);
        struct terms terms;
        int32_t bins[PER_TILE];
        const bool has_peak = weigh_blocks(tile, (float)read_noise, &terms, bins);
        share_out(&terms, 0, TERM(pairs), bins, region, lanes);
        weigh_pairs(tile, &blocks->before.tiles[at], mixture, &terms, bins);
        share_out(&terms, TERM(pairs), TERMS, bins, region, lanes);
        for (size_t i = 0; has_peak && i < PER_TILE; i++)
            if (tile->kind[i] >= BLOCK_PEAK)
                add_peak(blocks, tile, i, cells);
            else if (is_weak_spot(blocks, at, i, photon))
                add_weak_spot(tile, i, cells);
    }
    empty_lanes(lanes->bins, lanes->bin_is_used, LEVEL_BINS, cells->bins);
    empty_lanes(lanes->regions, lanes->region_is_used, REGIONS, cells->regions);
}
