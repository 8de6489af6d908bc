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

__global__ void __launch_bounds__(THREADS) sum_rings(gpu_frame frame, ring *parts)
{
    const unsigned end = frame.ring_starts[blockIdx.y + 1];
    ring sums = {};
#pragma unroll 4
    for (unsigned place = frame.ring_starts[blockIdx.y] + first_item(); place < end; place += item_stride()) {
        const unsigned at = frame.by_ring[place];
        const double variance = frame.noises[at / frame.pixels].variance;
        const float correction = frame.correction[at];
        const bool valid = frame.valid[at];
        sums.signal[X] += frame.x[at];
        sums.signal[Y] += frame.y[at];
        sums.read_variance += valid ? variance : 0;
        sums.correction += valid ? correction : 0;
    }
    block_total(sums, own_part(parts));
}

using PatchTable = Table<RINGS + 1, halved_patch>;

__global__ void __launch_bounds__(THREADS) sum_patches(gpu_frame frame, patches tiles, PatchTable *parts)
{
    __shared__ KeyedSums<RINGS + 1, halved_patch> sums;
    __shared__ halved_patch items[THREADS];
    __shared__ int rings[THREADS];
    const unsigned across = frame.cols / PATCH, down = frame.rows / PATCH;
    sums.clear();
    for (unsigned first = blockIdx.x * THREADS; first < tiles.count; first += item_stride()) {
        const unsigned at = first + threadIdx.x, panel = at / across / down;
        rings[threadIdx.x] = -1;
        if (at < tiles.count) {
            const size_t pixel = static_cast<size_t>(panel) * frame.pixels +
                                 (at / across % down * frame.cols + at % across) * PATCH;
            tiles.now[at] = items[threadIdx.x] =
                patch_at(frame.x + pixel, frame.y + pixel, frame.cols, frame.noises[panel].variance);
            rings[threadIdx.x] =
                frame.ring ? frame.ring[patch_centre(pixel, frame.cols)] : static_cast<int>(NO_RING);
        }
        sums.add([&](unsigned item, unsigned) { return rings[item]; },
                 [&](unsigned item, unsigned term) {
                     return reinterpret_cast<const double *>(&items[item])[term];
                 });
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

__global__ void __launch_bounds__(THREADS)
    add_pixels(gpu_frame frame, pixel_sums sums, double monitor, delay_pixel *bin)
{
    const unsigned at = first_item();
    if (at >= count_pixels(frame))
        return;
    const float x = frame.x[at], y = frame.y[at];
    const uint8_t valid = frame.valid[at];
    add_to_pixels(&x, &y, &valid, 1, &sums, at);
    if (bin)
        add_to_delay(x, y, valid, monitor, &bin[at]);
}

__global__ void __launch_bounds__(THREADS) count_photons(gpu_frame frame, double per_unit, photon_sums *parts)
{
    const size_t first = static_cast<size_t>(blockIdx.y) * frame.pixels;
    uint32_t pixels = 0, miscounts = 0, histogram[SIDES][COUNTS] = {};
    uint64_t photons[SIDES] = {};
#pragma unroll 2
    for (unsigned i = first_item(); i < frame.pixels; i += item_stride()) {
        const uint8_t valid = frame.valid[first + i];
        const uint16_t counts[SIDES] = {photons_in(frame.x[first + i], per_unit),
                                        photons_in(frame.y[first + i], per_unit)};
        pixels += valid;
        miscounts += counts[X] != counts[Y];
#pragma unroll
        for (unsigned side = X; side < SIDES; side++) {
            photons[side] += counts[side];
#pragma unroll
            for (unsigned count = 0; count < COUNTS; count++)
                histogram[side][count] +=
                    valid & (count + 1 < COUNTS ? counts[side] == count : counts[side] >= count);
        }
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

__global__ void __launch_bounds__(THREADS)
    add_droplets(gpu_frame frame, double photon, const RemovedNoise noises, droplet_sums *parts)
{
    const size_t first = static_cast<size_t>(blockIdx.y) * frame.pixels;
    const float noise = noises.of[blockIdx.y];
    droplet_sums sums = {};
    for (unsigned i = frame.cols + first_item(); i + frame.cols < frame.pixels; i += item_stride()) {
        const unsigned col = i % frame.cols;
        if (!col || col + 1 == frame.cols)
            continue;
        add_if_droplet(frame.x + first + i, frame.y + first + i, frame.cols, photon, noise, &sums);
        add_if_invented(frame.x + first + i, frame.y + first + i, frame.cols, photon, &sums);
    }
    block_total(sums, own_part(parts));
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

enum status gpu_add_pixels(gpu *gpu, const pixel_sums *sums, double monitor, delay_pixel *bin,
                           struct error *error)
{
    return launch(gpu, "add_pixels", add_pixels,
                  static_cast<unsigned>(divide_up(count_pixels(gpu->frame), THREADS)), error, gpu->frame,
                  *sums, monitor, bin);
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
