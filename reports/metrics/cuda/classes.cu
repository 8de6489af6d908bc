/* These kernels give each block of 4 x 4 pixels a thread, so that half a warp has a tile. */
#include "reports/metrics/cuda/sums.cuh"

extern "C" {
#include "reports/metrics/cell_terms.h"
}

namespace
{

constexpr unsigned TILES = THREADS / PER_TILE; /* that a block of threads has at a time */
constexpr unsigned PLAIN_SUMS = BLOCK_CONTRAST_SQUARES;

__device__ inline unsigned count_blocks(const blocks &blocks)
{
    return static_cast<unsigned>(blocks.tile_count) * PER_TILE;
}

/* Adds in the order of the CPU's loops, and so gives the same floats. */
__device__ inline void sum_block(const gpu_frame &frame, unsigned panel, unsigned top, unsigned left,
                                 block_tile *tile, unsigned i)
{
    const size_t first = static_cast<size_t>(panel) * frame.pixels;
    const float clear = static_cast<float>(LIT_SIGMAS * frame.noises[panel].shown);
    float x[BLOCK][BLOCK], error[BLOCK][BLOCK], columns[BLOCK_SUMS][BLOCK] = {}, sums[PLAIN_SUMS];
    uint8_t valid[BLOCK][BLOCK];
#pragma unroll
    for (unsigned at = 0; at < BLOCK * BLOCK; at++) {
        const unsigned row = at / BLOCK, col = at % BLOCK;
        const bool exists = top + row < frame.rows && left + col < frame.cols;
        const size_t pixel = first + (top + row) * frame.cols + left + col;
        const float own = x[row][col] = exists ? frame.x[pixel] : 0;
        error[row][col] = exists ? frame.y[pixel] - own : 0;
        valid[row][col] = exists ? frame.valid[pixel] : 0;
        columns[BLOCK_PIXELS][col] += valid[row][col];
        columns[BLOCK_SIGNAL][col] += own;
        columns[BLOCK_ERROR][col] += error[row][col];
        columns[BLOCK_LIT_SIGNAL][col] += own > clear ? own : 0;
        columns[BLOCK_LIT_PIXELS][col] += own > clear ? 1 : 0;
    }
#pragma unroll
    for (unsigned sum = 0; sum < PLAIN_SUMS; sum++)
        tile->sums[sum][i] = sums[sum] = sum_of_columns(columns[sum]);
    const float mean_x = mean_of_block(sums[BLOCK_SIGNAL], sums[BLOCK_PIXELS]);
    const float mean_error = mean_of_block(sums[BLOCK_ERROR], sums[BLOCK_PIXELS]);
#pragma unroll
    for (unsigned at = 0; at < BLOCK * BLOCK; at++) {
        const unsigned row = at / BLOCK, col = at % BLOCK;
        const contrasts own =
            contrasts_of(valid[row][col], x[row][col] - mean_x, error[row][col] - mean_error, clear);
        columns[BLOCK_CONTRAST_SQUARES][col] += own.squares;
        columns[BLOCK_CONTRAST_PRODUCTS][col] += own.products;
        columns[BLOCK_ERROR_SQUARES][col] += own.error_squares;
        columns[BLOCK_DETAIL][col] += own.detail;
        columns[BLOCK_DETAIL_ERROR][col] += own.detail_error;
    }
#pragma unroll
    for (unsigned sum = PLAIN_SUMS; sum < BLOCK_SUMS; sum++)
        tile->sums[sum][i] = sum_of_columns(columns[sum]);
}

__global__ void __launch_bounds__(THREADS)
    sum_blocks(gpu_frame frame, struct blocks blocks, frame_survey *parts)
{
    __shared__ float roots[TILES][PER_TILE];
    const unsigned tile_cols = static_cast<unsigned>(blocks.tile_cols),
                   tile_rows = static_cast<unsigned>(blocks.tile_rows);
    const unsigned slot = threadIdx.x / PER_TILE, i = threadIdx.x % PER_TILE;
    frame_survey sums = {};
    for (unsigned first = blockIdx.x * TILES; first < blocks.tile_count; first += gridDim.x * TILES) {
        const unsigned at = first + slot, strip = at / tile_cols;
        block_survey own = {};
        if (at < blocks.tile_count) {
            block_tile *tile = &blocks.now.tiles[at];
            block_remember(tile, &blocks.before.tiles[at], i);
            sum_block(frame, strip / tile_rows, strip % tile_rows * TILE_PIXELS + i / TILE_BLOCKS * BLOCK,
                      at % tile_cols * TILE_PIXELS + i % TILE_BLOCKS * BLOCK, tile, i);
            own = block_settle(tile, i);
        }
        roots[slot][i] = own.root;
        __syncwarp();
        sums.roots += i ? 0 : sum_of_tile(roots[slot]);
        __syncwarp();
        sums.filled += own.filled;
        sums.lone += own.lone;
        sums.lone_bits += own.lone_bits;
    }
    block_total(sums, own_part(parts));
}

__global__ void __launch_bounds__(THREADS) predict_blocks(struct blocks blocks, struct forecast forecast)
{
    if (first_item() >= count_blocks(blocks))
        return;
    block_tile *tile = &blocks.now.tiles[first_item() / PER_TILE];
    const unsigned i = threadIdx.x % PER_TILE;
    tile->level[i] = forecast.has_history ? forecast.growth * tile->older[i]
                                          : level_of_neighbours(tile, i, total_of_tile(tile));
    block_classify(tile, i, forecast);
}

using ReachTable = Table<LEVEL_BINS, within_reach>;

__global__ void __launch_bounds__(THREADS)
    add_within_reach(struct blocks blocks, const by_level reaches, ReachTable *parts)
{
    __shared__ KeyedSums<LEVEL_BINS, within_reach> sums;
    __shared__ by_level limits; /* A parameter is slow to read at another place in each lane. */
    if (threadIdx.x < LEVEL_BINS)
        limits.of[threadIdx.x] = reaches.of[threadIdx.x];
    sums.clear();
    __syncthreads();
    for (unsigned first = blockIdx.x * THREADS; first < count_blocks(blocks); first += item_stride()) {
        const unsigned at = first + threadIdx.x, i = at % PER_TILE;
        const bool exists = at < count_blocks(blocks);
        const block_tile *tile = &blocks.now.tiles[(exists ? at : first) / PER_TILE];
        const float size = block_deviation(tile, i);
        const int bin = tile->bin[i];
        sums.add(exists & (size <= limits.of[bin]) ? bin : NO_BIN, {size, 1});
    }
    sums.store(own_part(parts)->of);
}

__global__ void __launch_bounds__(THREADS)
    set_peaks_aside(struct blocks blocks, const by_level reaches, const by_level dampings)
{
    if (first_item() >= count_blocks(blocks))
        return;
    block_tile *tile = &blocks.now.tiles[first_item() / PER_TILE];
    const unsigned i = threadIdx.x % PER_TILE;
    block_set_aside(tile, i, reaches.of[tile->bin[i]], dampings.of[tile->bin[i]]);
}

/* These are the tiles of a region, row by row. */
struct Region {
    unsigned panel, first, cols, count, panel_cols;

    __device__ Region(const blocks &blocks, unsigned side, unsigned region)
    {
        const unsigned row = region / side % side, col = region % side;
        const size_t top = first_tile_of(row, side, blocks.tile_rows),
                     left = first_tile_of(col, side, blocks.tile_cols);
        panel = region / side / side;
        panel_cols = static_cast<unsigned>(blocks.tile_cols);
        first = static_cast<unsigned>((panel * blocks.tile_rows + top) * panel_cols + left);
        cols = static_cast<unsigned>(first_tile_of(col + 1, side, blocks.tile_cols) - left);
        count = cols * static_cast<unsigned>(first_tile_of(row + 1, side, blocks.tile_rows) - top);
    }

    __device__ unsigned tile(unsigned place) const
    {
        return first + place / cols * panel_cols + place % cols;
    }
};

/* A row of the grid has one region, whose sums are therefore those of all bins together. */
__global__ void __launch_bounds__(THREADS, 3)
    sum_cells(struct blocks blocks, cell_plan plan, const panel_noise *noises, level_sums *level_parts,
              cell *region_parts)
{
    __shared__ KeyedSums<LEVEL_BINS, cell> cells;
    __shared__ KeyedSums<LEVEL_BINS, weak_spots> spots;
    __shared__ struct terms terms[TILES];
    __shared__ struct changes changes[TILES];
    const Region region(blocks, static_cast<unsigned>(plan.side), blockIdx.y);
    const float read_noise = static_cast<float>(noises[region.panel].shown);
    const unsigned slot = threadIdx.x / PER_TILE, i = threadIdx.x % PER_TILE;
    peak_sums peaks = {};
    cells.clear();
    spots.clear();
    for (unsigned first = blockIdx.x * TILES; first < region.count; first += gridDim.x * TILES) {
        const bool exists = first + slot < region.count;
        const unsigned at = region.tile(exists ? first + slot : first);
        const block_tile *now = &blocks.now.tiles[at], *before = &blocks.before.tiles[at];
        find_change(now, before, i, plan.mixture, &changes[slot]);
        __syncwarp();
        const int bin = weigh_block(now, i, read_noise, &terms[slot]);
        const int pair_bin = weigh_pair(now, before, i, plan.mixture, &changes[slot],
                                        change_of_tile(now, before, &changes[slot]), &terms[slot]);
        const auto term_of = [&](unsigned term) { return terms[slot].of[term][i]; };
        cells.add<0, TERM(pairs)>(exists ? bin : NO_BIN, term_of);
        cells.add<TERM(pairs), TERMS>(exists ? pair_bin : NO_BIN, term_of);

        weak_spots spot = {};
        if (exists && now->kind[i] >= BLOCK_PEAK)
            add_peak(&blocks, now, i, &peaks);
        else if (exists && is_weak_spot(&blocks, at, i, plan.photon))
            add_weak_spot(now, i, &spot);
        spots.add(spot.count > 0 ? bin : NO_BIN, spot);
    }
    cells.store(own_part(level_parts)->bins);
    spots.store(own_part(level_parts)->weak_spots);
    if (threadIdx.x < TERMS) {
        double sum = 0;
        for (unsigned bin = 0; bin < LEVEL_BINS; bin++)
            sum += cells.table[bin * TERMS + threadIdx.x];
        reinterpret_cast<double *>(own_part(region_parts))[threadIdx.x] = sum;
    }
    block_total(peaks, &own_part(level_parts)->peaks);
}

dim3 thread_for_each(const blocks *blocks)
{
    return static_cast<unsigned>(divide_up(blocks->tile_count, TILES));
}

} // namespace

enum status gpu_sum_blocks(gpu *gpu, const struct blocks *blocks, struct frame_survey *survey,
                           struct error *error)
{
    const dim3 grid = grid_for<struct frame_survey>(1, blocks->tile_count * PER_TILE, 1);
    TRY(launch(gpu, "sum_blocks", sum_blocks, grid, error, gpu->frame, *blocks,
               parts_of<struct frame_survey>(gpu)));
    return fold(gpu, parts_of<struct frame_survey>(gpu), grid, survey, error);
}

enum status gpu_predict_blocks(gpu *gpu, const struct blocks *blocks, struct forecast forecast,
                               struct error *error)
{
    return launch(gpu, "predict_blocks", predict_blocks, thread_for_each(blocks), error, *blocks, forecast);
}

enum status gpu_add_within_reach(gpu *gpu, const struct blocks *blocks, const by_level *reaches,
                                 within_reach within[LEVEL_BINS], struct error *error)
{
    const dim3 grid = grid_for<ReachTable>(1, blocks->tile_count * PER_TILE,
                                           blocks->tile_count > MOST_BLOCKS * TILES ? 4 : 1);
    TRY(launch(gpu, "add_within_reach", add_within_reach, grid, error, *blocks, *reaches,
               parts_of<ReachTable>(gpu)));
    return fold(gpu, parts_of<ReachTable>(gpu), grid, reinterpret_cast<ReachTable *>(within), error);
}

enum status gpu_set_peaks_aside(gpu *gpu, const struct blocks *blocks, const by_level *reaches,
                                const by_level *dampings, struct error *error)
{
    return launch(gpu, "set_peaks_aside", set_peaks_aside, thread_for_each(blocks), error, *blocks, *reaches,
                  *dampings);
}

enum status gpu_sum_cells(gpu *gpu, const struct blocks *blocks, cell_plan plan, level_sums *levels,
                          cell regions[REGIONS], struct error *error)
{
    struct Both {
        level_sums levels;
        cell region;
    };
    const unsigned count = gpu->frame.panels * static_cast<unsigned>(plan.side * plan.side);
    const dim3 grid = grid_for<Both>(count, blocks->tile_count * PER_TILE / count, 1);
    level_sums *level_parts = parts_of<level_sums>(gpu);
    cell *region_parts = reinterpret_cast<cell *>(level_parts + grid.x * grid.y);
    TRY(launch(gpu, "sum_cells", sum_cells, grid, error, *blocks, plan, gpu->frame.noises, level_parts,
               region_parts));
    TRY(fold(gpu, level_parts, dim3(grid.x * grid.y), levels, error));
    return fold(gpu, region_parts, grid, regions, error);
}
