#include "reports/metrics/cells.h"

#include "common/base/util.h"
#include "reports/metrics/gpu.h"

enum {
    WANTED_REGIONS = 64
};

_Static_assert((int)DETECTOR_MAX_PANELS <= REGIONS, "each panel is a region at least");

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
    return (panel * side + row * side / blocks->tile_rows) * side + col * side / blocks->tile_cols;
}

/* Gives the first pixel of a region along one axis. */
static size_t edge_of(size_t place, size_t side, size_t tiles, size_t pixels)
{
    return min_u64(first_tile_of(place, side, tiles) * TILE_PIXELS, pixels);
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

/* Gives each plain block its terms and its bin, and returns whether the tile may have a peak or a weak spot.
 */
static inline bool weigh_blocks(const struct block_tile *restrict tile, float read_noise,
                                struct terms *restrict terms, int32_t *restrict bins)
{
    int32_t peaks = 0;
    FOR_EACH_BLOCK (i) {
        bins[i] = weigh_block(tile, i, read_noise, terms);
        peaks |= (tile->kind[i] >= BLOCK_PEAK) | may_be_weak_spot(tile, i);
    }
    return peaks;
}

static inline void weigh_pairs(const struct block_tile *restrict now,
                               const struct block_tile *restrict before, struct mixture mix,
                               struct terms *restrict terms, int32_t *restrict bins)
{
    struct changes changes;
    FOR_EACH_BLOCK (i)
        find_change(now, before, i, mix, &changes);
    const struct tile_change tile = change_of_tile(now, before, &changes);
    FOR_EACH_BLOCK (i)
        bins[i] = weigh_pair(now, before, i, mix, &changes, tile, terms);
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

/* The lanes are emptied after each panel, since a float that is added to for longer drifts. */
VECTORISED static void add_panel(const struct blocks *blocks, const struct panel *panel,
                                 struct cell_plan plan, struct cell_lanes *lanes, struct cells *cells,
                                 struct peak_sums *peaks)
{
    const size_t tiles = blocks->tile_rows * blocks->tile_cols;
    for (size_t at = panel->index * tiles; at < (panel->index + 1) * tiles; at++) {
        const struct block_tile *tile = &blocks->now.tiles[at];
        const size_t region = region_of(plan.side, blocks, at);
        struct terms terms;
        int32_t bins[PER_TILE];
        const bool has_peak = weigh_blocks(tile, (float)panel->read_noise, &terms, bins);
        share_out(&terms, 0, TERM(pairs), bins, region, lanes);
        weigh_pairs(tile, &blocks->before.tiles[at], plan.mixture, &terms, bins);
        share_out(&terms, TERM(pairs), TERMS, bins, region, lanes);
        for (size_t i = 0; has_peak && i < PER_TILE; i++)
            if (tile->kind[i] >= BLOCK_PEAK)
                add_peak(blocks, tile, i, peaks);
            else if (is_weak_spot(blocks, at, i, plan.photon))
                add_weak_spot(tile, i, &cells->weak_spots[tile->bin[i]]);
    }
    empty_lanes(lanes->bins, lanes->bin_is_used, LEVEL_BINS, cells->bins);
    empty_lanes(lanes->regions, lanes->region_is_used, REGIONS, cells->regions);
}

static enum status add_on_gpu(const struct experiment *experiment, const struct blocks *blocks,
                              struct cell_plan plan, struct cells *cells, struct peak_sums *peaks,
                              struct error *error)
{
    struct level_sums levels;
    struct cell regions[REGIONS];
    TRY(ON_GPU(gpu_sum_cells(experiment->gpu, blocks, plan, &levels, regions, error)));
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        cell_add(&cells->bins[bin], &levels.bins[bin]);
        cells->weak_spots[bin].count += levels.weak_spots[bin].count;
        cells->weak_spots[bin].signal += levels.weak_spots[bin].signal;
        cells->weak_spots[bin].errors += levels.weak_spots[bin].errors;
    }
    for (size_t region = 0; region < experiment->panel_count * plan.side * plan.side; region++)
        cell_add(&cells->regions[region], &regions[region]);
    *peaks = levels.peaks;
    return STATUS_OK;
}

enum status cells_add_frame(const struct experiment *experiment, const struct blocks *blocks,
                            struct cell_lanes *lanes, struct cells *cells, struct error *error)
{
    const double angle = blocks->now.scale > 0 && blocks->before.scale > 0
                             ? atan2(blocks->now.scale, blocks->before.scale)
                             : M_PI_4;
    const struct cell_plan plan = {regions_across(experiment),
                                   {(float)cos(angle), (float)sin(angle)},
                                   experiment->setup.photon > 0 ? experiment->setup.photon : blocks->photon};
    struct peak_sums peaks = {0};
    if (experiment->gpu)
        TRY(add_on_gpu(experiment, blocks, plan, cells, &peaks, error));
    else
        for (uint32_t i = 0; i < experiment->panel_count; i++)
            add_panel(blocks, &experiment->panels[i], plan, lanes, cells, &peaks);
    cell_add(&cells->peaks, &(struct cell){.blocks = peaks.count,
                                           .pairs = peaks.count,
                                           .lit_signal = peaks.count,
                                           .lit_error = peaks.errors,
                                           .spread = peaks.spread});
    cell_add(&cells->strong_peaks, &(struct cell){.blocks = peaks.strong,
                                                  .pairs = peaks.strong,
                                                  .signal = peaks.strong_signal,
                                                  .error = peaks.strong_errors,
                                                  .spread = peaks.strong_spread});
    return STATUS_OK;
}
