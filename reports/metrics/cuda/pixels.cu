/* These are the kernels of the families that average pixels or count their photons. */
#include "reports/metrics/cuda/sums.cuh"

extern "C" {
#include "reports/metrics/averages.h"
#include "reports/metrics/counting.h"
}

namespace
{

__host__ __device__ inline size_t count_pixels(const gpu_frame &frame)
{
    return static_cast<size_t>(frame.panels) * frame.pixels;
}

template <class Sums> dim3 row_for_each_ring(const gpu *gpu)
{
    return grid_for<Sums>(RINGS, count_pixels(gpu->frame) / RINGS, 4);
}

template <class Sums> dim3 row_for_each_panel(const gpu *gpu)
{
    return grid_for<Sums>(gpu->frame.panels, gpu->frame.pixels, 8);
}

struct Pixel {
    float values[SIDES];
    uint8_t valid;
};

__device__ inline Pixel pixel_at(const gpu_frame &frame, size_t at)
{
    return {{frame.x[at], frame.y[at]}, frame.valid[at]};
}

__global__ void __launch_bounds__(THREADS) sum_rings(gpu_frame frame, ring *parts)
{
    struct Item {
        Pixel pixel;
        float correction;
        double variance;
    };
    ring sums = {};
    for_items<4>(
        frame.ring_starts[blockIdx.y] + first_item(), frame.ring_starts[blockIdx.y + 1], item_stride(),
        [&](unsigned place) {
            const unsigned at = frame.by_ring[place];
            return Item{pixel_at(frame, at), frame.correction[at], frame.noises[at / frame.pixels].variance};
        },
        [&](const Item &item) {
            sums.signal[X] += item.pixel.values[X];
            sums.signal[Y] += item.pixel.values[Y];
            sums.read_variance += item.pixel.valid ? item.variance : 0;
            sums.correction += item.pixel.valid ? item.correction : 0;
        });
    block_total(sums, own_part(parts));
}

using PatchTable = Table<RINGS + 1, halved_patch>;

__global__ void __launch_bounds__(THREADS) sum_patches(gpu_frame frame, patches tiles, PatchTable *parts)
{
    __shared__ KeyedSums<RINGS + 1, halved_patch> sums;
    const unsigned across = frame.cols / PATCH, down = frame.rows / PATCH;
    sums.clear();
    for (unsigned first = blockIdx.x * THREADS; first < tiles.count; first += item_stride()) {
        const unsigned at = first + threadIdx.x, panel = at / across / down;
        halved_patch patch = {};
        int ring = -1;
        if (at < tiles.count) {
            const size_t pixel = static_cast<size_t>(panel) * frame.pixels +
                                 (at / across % down * frame.cols + at % across) * PATCH;
            tiles.now[at] = patch =
                patch_at(frame.x + pixel, frame.y + pixel, frame.cols, frame.noises[panel].variance);
            ring = frame.ring ? frame.ring[patch_centre(pixel, frame.cols)] : static_cast<int>(NO_RING);
        }
        sums.add(ring, patch);
    }
    sums.store(own_part(parts)->of);
}

__global__ void __launch_bounds__(THREADS)
    compare_patches(patches tiles, struct expectation expectation, products *parts)
{
    products sums = {};
    for (unsigned at = first_item(); at < tiles.count; at += item_stride()) {
        const halved_patch now = tiles.now[at];
        halved_patch past = tiles.past[at];
        compare_patch(&expectation, &now, &past, &sums);
        tiles.past[at] = past;
    }
    block_total(sums, own_part(parts));
}

/* A pixel's sums are five times as large as its values, so they are read and written once for several frames.
 */
__global__ void __launch_bounds__(THREADS) add_pixels(gpu_frame oldest, unsigned count, pixel_sums sums)
{
    const size_t at = first_item(), all = count_pixels(oldest);
    if (at >= all)
        return;
    double errors = sums.errors[at], squares = sums.squares[at], signal = sums.signal[at],
           signal_squares = sums.signal_squares[at], products = sums.products[at];
    float largest = sums.largest[at];
    uint32_t frames = sums.frames[at];
    for_items<GPU_KEPT_FRAMES / 2>(
        0, count, 1, [&](unsigned frame) { return pixel_at(oldest, frame * all + at); },
        [&](const Pixel &pixel) {
            add_errors(&pixel.values[X], &pixel.values[Y], &pixel.valid, 1, &errors, &squares, &signal,
                       &signal_squares, &products, &largest, &frames);
        });
    sums.errors[at] = errors;
    sums.squares[at] = squares;
    sums.signal[at] = signal;
    sums.signal_squares[at] = signal_squares;
    sums.products[at] = products;
    sums.largest[at] = largest;
    sums.frames[at] = frames;
}

__global__ void __launch_bounds__(THREADS) add_delay(gpu_frame frame, double monitor, delay_pixel *bin)
{
    const unsigned at = first_item();
    if (at < count_pixels(frame))
        add_to_delay(frame.x[at], frame.y[at], frame.valid[at], monitor, &bin[at]);
}

/* A thread counts a run of pixels in one word, which has a field of bits for each count. */
constexpr unsigned FIELD_BITS = 64 / COUNTS, FIELD_MOST = (1 << FIELD_BITS) - 1;

__global__ void __launch_bounds__(THREADS) count_photons(gpu_frame frame, double per_unit, photon_sums *parts)
{
    const unsigned first = blockIdx.y * frame.pixels, run = FIELD_MOST * item_stride();
    uint32_t pixels = 0, miscounts = 0, histogram[SIDES][COUNTS] = {};
    uint64_t photons[SIDES] = {};
    const auto load = [&](unsigned i) { return pixel_at(frame, first + i); };
    for (unsigned start = first_item(); start < frame.pixels; start += run) {
        uint64_t fields[SIDES] = {};
        for_items<4>(start, min(start + run, frame.pixels), item_stride(), load, [&](const Pixel &pixel) {
            const unsigned counts[SIDES] = {photons_in(pixel.values[X], per_unit),
                                            photons_in(pixel.values[Y], per_unit)};
            pixels += pixel.valid;
            miscounts += counts[X] != counts[Y];
#pragma unroll
            for (unsigned side = X; side < SIDES; side++) {
                photons[side] += counts[side];
                fields[side] += uint64_t{pixel.valid} << FIELD_BITS * min(counts[side], COUNTS - 1u);
            }
        });
#pragma unroll
        for (unsigned at = 0; at < SIDES * COUNTS; at++)
            histogram[at / COUNTS][at % COUNTS] +=
                fields[at / COUNTS] >> at % COUNTS * FIELD_BITS & FIELD_MOST;
    }
    photon_sums sums = {double(pixels), double(miscounts), {double(photons[X]), double(photons[Y])}, {}, {}};
#pragma unroll
    for (unsigned at = 0; at < SIDES * COUNTS; at++)
        sums.histogram[at / COUNTS][at % COUNTS] = histogram[at / COUNTS][at % COUNTS];
    block_total(sums, own_part(parts));
}

/* The doubles hold whole numbers, so these sums are exact. */
__global__ void __launch_bounds__(THREADS)
    count_rings(gpu_frame frame, double per_unit, count_history history, ring_counts *parts)
{
    const unsigned end = frame.ring_starts[blockIdx.y + 1];
    ring_counts sums = {};
    for (unsigned place = frame.ring_starts[blockIdx.y] + first_item(); place < end; place += item_stride()) {
        const unsigned at = frame.by_ring[place];
        const uint32_t both = photons_in(frame.x[at], per_unit) |
                              static_cast<uint32_t>(photons_in(frame.y[at], per_unit)) << 16;
        uint32_t earlier[LAGS];
#pragma unroll
        for (unsigned lag = 0; lag < LAGS; lag++)
            earlier[lag] = both && history.then[lag] ? history.then[lag][place] : 0;
        sums.valid += frame.valid[at] ? 1 : 0;
        history.now[place] = both;
#pragma unroll
        for (unsigned side = X; side < SIDES; side++) {
            side_counts &own = sums.sides[side];
            const uint32_t count = both >> 16 * side & UINT16_MAX;
            own.photons += count;
            own.squares += count * count;
#pragma unroll
            for (unsigned photons = 0; photons < COUNT_OF(own.pixels_with); photons++)
                own.pixels_with[photons] += count == photons ? 1.0 : 0.0;
#pragma unroll
            for (unsigned lag = 0; lag < LAGS; lag++)
                own.products[lag] += count * (earlier[lag] >> 16 * side & UINT16_MAX);
        }
    }
    block_total(sums, own_part(parts));
}

__global__ void __launch_bounds__(THREADS) sum_negatives(gpu_frame frame, negatives *parts)
{
    const size_t first = static_cast<size_t>(blockIdx.y) * frame.pixels;
    negatives sums = {};
#pragma unroll 4
    for (unsigned i = first_item(); i < frame.pixels / STRETCH * STRETCH; i += item_stride()) {
        const float x = frame.x[first + i], negative = x < 0 ? x : 0;
        sums.squares += negative * negative;
        sums.products += negative * (frame.y[first + i] - x);
    }
    block_total(sums, own_part(parts));
}

struct RemovedNoise {
    float of[DETECTOR_MAX_PANELS];
};

constexpr unsigned SEARCHED = 16 * WARP; /* pixels that a warp searches at a time */

/* Few pixels are the centre of a droplet, and each of those is much work. So a warp first lists the pixels
 * that may be one, and then shares them out among its lanes. */
__global__ void __launch_bounds__(THREADS)
    add_droplets(gpu_frame frame, double photon, const RemovedNoise noises, droplet_sums *parts)
{
    __shared__ unsigned lists[THREADS / WARP][SEARCHED];
    unsigned *list = lists[threadIdx.x / WARP];
    const size_t first = static_cast<size_t>(blockIdx.y) * frame.pixels;
    const float *x = frame.x + first, *y = frame.y + first;
    const float noise = noises.of[blockIdx.y], seed = droplet_seed(photon);
    const unsigned lane = threadIdx.x % WARP, margin = frame.cols + 1;
    droplet_sums sums = {};
    for (unsigned start = first_item() / WARP * SEARCHED; frame.pixels > 2 * margin && start < frame.pixels;
         start += item_stride() / WARP * SEARCHED) {
        unsigned count = 0;
        for_items<4>(
            0, SEARCHED, WARP,
            [&](unsigned step) {
                const unsigned at = start + step + lane, i = min(max(at, margin), frame.pixels - margin - 1);
                const bool may_count =
                    ((x[i] >= seed) & is_maximum(x + i, frame.cols)) | (y[i] - x[i] >= seed);
                return may_count & (i == at) ? at : 0;
            },
            [&](unsigned at) {
                const unsigned listing = __ballot_sync(ALL_LANES, at);
                if (at)
                    list[count + __popc(listing & lanes_below())] = at;
                count += __popc(listing);
            });
        __syncwarp();
        for (unsigned place = lane; place < count; place += WARP) {
            const unsigned at = list[place], col = at % frame.cols;
            if (!col || col + 1 == frame.cols)
                continue;
            add_if_droplet(x + at, y + at, frame.cols, photon, noise, &sums);
            add_if_invented(x + at, y + at, frame.cols, photon, &sums);
        }
        __syncwarp();
    }
    block_total(sums, own_part(parts));
}

dim3 thread_for_each_pixel(const gpu *gpu)
{
    return static_cast<unsigned>(divide_up(count_pixels(gpu->frame), THREADS));
}

} // namespace

enum status gpu_sum_rings(gpu *gpu, ring rings[RINGS], struct error *error)
{
    const dim3 grid = row_for_each_ring<ring>(gpu);
    TRY(launch(gpu, "sum_rings", sum_rings, grid, error, gpu->frame, parts_of<ring>(gpu)));
    return fold(gpu, parts_of<ring>(gpu), grid, rings, error);
}

enum status gpu_sum_patches(gpu *gpu, const patches *tiles, halved_patch rings[RINGS + 1],
                            struct error *error)
{
    const dim3 grid = grid_for<PatchTable>(1, tiles->count, 1);
    TRY(launch(gpu, "sum_patches", sum_patches, grid, error, gpu->frame, *tiles, parts_of<PatchTable>(gpu)));
    return fold(gpu, parts_of<PatchTable>(gpu), grid, reinterpret_cast<PatchTable *>(rings), error);
}

enum status gpu_compare_patches(gpu *gpu, const patches *tiles, const struct expectation *expectation,
                                products *to, struct error *error)
{
    const dim3 grid = grid_for<products>(1, tiles->count, 1);
    TRY(launch(gpu, "compare_patches", compare_patches, grid, error, *tiles, *expectation,
               parts_of<products>(gpu)));
    return fold_into(gpu, grid, to, error);
}

enum status gpu_add_pixels(gpu *gpu, unsigned frames, const pixel_sums *sums, struct error *error)
{
    return launch(gpu, "add_pixels", add_pixels, thread_for_each_pixel(gpu), error, gpu->oldest, frames,
                  *sums);
}

enum status gpu_add_delay(gpu *gpu, double monitor, delay_pixel *bin, struct error *error)
{
    return launch(gpu, "add_delay", add_delay, thread_for_each_pixel(gpu), error, gpu->frame, monitor, bin);
}

enum status gpu_count_photons(const struct experiment *experiment, photon_sums *sums, struct error *error)
{
    const gpu *gpu = experiment->gpu;
    const dim3 grid = row_for_each_panel<photon_sums>(gpu);
    TRY(launch(gpu, "count_photons", count_photons, grid, error, gpu->frame, photons_per_unit(experiment),
               parts_of<photon_sums>(gpu)));
    return fold_into(gpu, grid, sums, error);
}

enum status gpu_count_rings(const struct experiment *experiment, const count_history *history,
                            ring_counts rings[RINGS], struct error *error)
{
    const gpu *gpu = experiment->gpu;
    const dim3 grid = row_for_each_ring<ring_counts>(gpu);
    TRY(launch(gpu, "count_rings", count_rings, grid, error, gpu->frame, photons_per_unit(experiment),
               *history, parts_of<ring_counts>(gpu)));
    return fold(gpu, parts_of<ring_counts>(gpu), grid, rings, error);
}

enum status gpu_add_droplets(const struct experiment *experiment, droplet_sums *sums, struct error *error)
{
    const gpu *gpu = experiment->gpu;
    const double photon = experiment->setup.photon;
    const dim3 grid = row_for_each_panel<droplet_sums>(gpu);
    negatives panels[DETECTOR_MAX_PANELS];
    RemovedNoise noises = {};
    TRY(launch(gpu, "sum_negatives", sum_negatives, grid, error, gpu->frame, parts_of<negatives>(gpu)));
    TRY(fold(gpu, parts_of<negatives>(gpu), grid, panels, error));
    for (unsigned i = 0; i < experiment->panel_count; i++)
        noises.of[i] = removed_noise(panels[i], experiment->panels[i].read_noise, photon);
    TRY(launch(gpu, "add_droplets", add_droplets, grid, error, gpu->frame, photon, noises,
               parts_of<droplet_sums>(gpu)));
    return fold_into(gpu, grid, sums, error);
}
