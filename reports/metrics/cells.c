#include "reports/metrics/cells.h"

#include "common/base/util.h"

#define MOST_OF_A_TILE 0.9

enum {
    WANTED_REGIONS = 64,
};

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

static void add_peak(const struct block *block, struct cells *cells)
{
    const double signal = block->sums[BLOCK_SIGNAL], error = block->sums[BLOCK_ERROR];
    const double above = signal - (double)block->level * block->sums[BLOCK_PIXELS];
    cell_add(&cells->peaks, &(struct cell){.blocks = 1,
                                           .pairs = 1,
                                           .lit_signal = 1,
                                           .lit_error = error / above,
                                           .spread = square(block->sigma / above)});
    if (block->kind == BLOCK_STRONG_PEAK)
        cell_add(
            &cells->strong_peaks,
            &(struct cell){
                .blocks = 1, .pairs = 1, .signal = signal, .error = error, .spread = square(block->sigma)});
}

/* Neighbouring blocks mostly share their bin, so each run of them is added up apart. */
struct run_of_blocks {
    struct cell sums;
    struct cell *bin, *region;
};

VECTORISED static void move_sums(double *restrict sums, double *restrict bin, double *restrict region)
{
#pragma GCC unroll 32
    for (size_t i = 0; i < sizeof(struct cell) / sizeof *sums; i++) {
        bin[i] += sums[i];
        region[i] += sums[i];
        sums[i] = 0;
    }
}

static inline void end_run(struct run_of_blocks *run)
{
    if (run->bin)
        move_sums((double *)&run->sums, (double *)run->bin, (double *)run->region);
}

static inline struct cell *sums_for(struct run_of_blocks *run, struct cell *bin)
{
    if (bin != run->bin)
        end_run(run);
    run->bin = bin;
    return &run->sums;
}

static inline void add_block(struct cell *cell, const struct block *block, double read_noise)
{
    const float *sums = block->sums;
    const double weight = block->weight;
    cell->blocks++;
    cell->pixels += weight * sums[BLOCK_PIXELS];
    cell->signal += weight * sums[BLOCK_SIGNAL];
    cell->error += weight * sums[BLOCK_ERROR];
    cell->error_spread += square(weight * sums[BLOCK_ERROR]);
    cell->read_noise += weight * sums[BLOCK_PIXELS] * read_noise;
    cell->contrast_squares += weight * sums[BLOCK_CONTRAST_SQUARES];
    cell->contrast_products += weight * sums[BLOCK_CONTRAST_PRODUCTS];
    cell->error_squares += weight * sums[BLOCK_ERROR_SQUARES];
    cell->detail += weight * sums[BLOCK_DETAIL];
    cell->detail_error += weight * sums[BLOCK_DETAIL_ERROR];
}

/* These are of a block in two frames, or their means over a tile. */
struct change {
    double signal, error, lit;
    double error_now, error_before;
};

/* The weights of the two frames make the signals cancel, and have squares that add up to 1. */
struct mixture {
    double now, before;
};

static struct change change_of(const struct block *now, const struct block *before, struct mixture mixture)
{
    return (struct change){
        .signal = mixture.now * now->sums[BLOCK_SIGNAL] - mixture.before * before->sums[BLOCK_SIGNAL],
        .error = mixture.now * now->sums[BLOCK_ERROR] - mixture.before * before->sums[BLOCK_ERROR],
        .lit = mixture.now * now->sums[BLOCK_LIT_SIGNAL] - mixture.before * before->sums[BLOCK_LIT_SIGNAL],
        .error_now = now->sums[BLOCK_ERROR],
        .error_before = before->sums[BLOCK_ERROR],
    };
}

/* What a whole tile changes by is the sample's doing, and no noise, so it is taken out of the variance. */
static void add_changes(const struct blocks *blocks, size_t tile, struct mixture mixture, struct cell *bins,
                        struct run_of_blocks *run)
{
    const struct block_tile *now = &blocks->now.tiles[tile], *before = &blocks->before.tiles[tile];
    struct change changes[PER_TILE], sum = {0};
    const struct block *dimmers[PER_TILE]; /* the noise of a change is that of the dimmer frame */
    size_t count = 0;
    double weights = 0;
    for (size_t i = 0; i < PER_TILE; i++) {
        const struct block *a = &now->blocks[i], *b = &before->blocks[i];
        if (a->kind != BLOCK_PLAIN || b->kind != BLOCK_PLAIN ||
            a->sums[BLOCK_PIXELS] != b->sums[BLOCK_PIXELS])
            continue;
        const struct change change = changes[count] = change_of(a, b, mixture);
        /* A peak that has stayed for some frames is at its level in one of the two. */
        if (fabs(change.signal) >
            (a->bin < b->bin ? blocks->now.reaches[a->bin] : blocks->before.reaches[b->bin]))
            continue;
        dimmers[count] = a->bin < b->bin ? a : b;
        const double weight = dimmers[count++]->weight;
        weights += weight;
        sum.signal += weight * change.signal;
        sum.lit += weight * change.lit;
        sum.error_now += weight * change.error_now;
        sum.error_before += weight * change.error_before;
    }
    const double share = 1 / weights;
    for (size_t i = 0; i < count; i++) {
        const struct change *change = &changes[i];
        const struct block *dimmer = dimmers[i];
        const double weight = dimmer->weight, lit = weight * (change->lit - share * sum.lit);
        /* A block that all but makes the mean has nothing to be held against. */
        if (!(weight * share < MOST_OF_A_TILE))
            continue;
        const double unbiased = 1 / (1 - weight * share);
        const double variance = weight * unbiased * square(change->signal - share * sum.signal);
        const double staying = 2 * mixture.now * mixture.before * unbiased *
                               (change->error_now - share * sum.error_now) *
                               (change->error_before - share * sum.error_before);
        struct cell *cell = sums_for(run, &bins[dimmer->bin]);
        cell->pairs++;
        cell->variance += variance;
        cell->spread += weight * variance;
        cell->added += weight * (square(change->error) + staying);
        cell->products += weight * change->signal * change->error;
        cell->lit_signal += lit * change->signal;
        cell->lit_error += lit * change->error;
    }
}

void cells_add_frame(const struct experiment *experiment, const struct blocks *blocks, struct cells *cells)
{
    const size_t side = regions_across(experiment);
    const double length = hypot(blocks->now.scale, blocks->before.scale);
    const struct mixture mixture =
        blocks->now.scale > 0 && blocks->before.scale > 0
            ? (struct mixture){blocks->before.scale / length, blocks->now.scale / length}
            : (struct mixture){M_SQRT1_2, M_SQRT1_2};
    struct run_of_blocks run = {0};
    for (size_t i = 0; i < blocks->tile_count; i++) {
        const struct block_tile *tile = &blocks->now.tiles[i];
        const double read_noise = experiment->panels[i / (blocks->tile_rows * blocks->tile_cols)].read_noise;
        run.region = &cells->regions[region_of(side, blocks, i)];
        for (const struct block *block = tile->blocks; block < tile->blocks + PER_TILE; block++)
            if (block->kind == BLOCK_PLAIN)
                add_block(sums_for(&run, &cells->bins[block->bin]), block, read_noise);
            else if (block->kind >= BLOCK_PEAK)
                add_peak(block, cells);
        add_changes(blocks, i, mixture, cells->bins, &run);
        end_run(&run);
    }
}
