/* These kernels make the panels ready for the families, and measure their spots. */
#include "reports/metrics/cuda/sums.cuh"

extern "C" {
#include "golden/reference/cuda.h"
#include "reports/metrics/integrate.h"
}

namespace
{

constexpr unsigned FOLDED_COLUMNS = 4; /* Memory is read 32 bytes at a time. */

/* A block takes only a few columns, so that each of its threads has few parts. */
__global__ void __launch_bounds__(THREADS)
    fold_parts(const double *__restrict__ parts, unsigned count, unsigned width, unsigned maxima,
               double *__restrict__ totals)
{
    __shared__ double warps[THREADS / WARP][FOLDED_COLUMNS];
    const unsigned place = threadIdx.x % FOLDED_COLUMNS, column = blockIdx.x * FOLDED_COLUMNS + place;
    const bool is_maximum = column < maxima;
    double total = is_maximum ? -INFINITY : 0;
    for_items<16>(
        threadIdx.x / FOLDED_COLUMNS, column < width ? count : 0, THREADS / FOLDED_COLUMNS,
        [&](unsigned part) { return parts[(blockIdx.y * count + part) * width + column]; },
        [&](double part) { total = join(total, part, is_maximum); });
#pragma unroll
    for (unsigned distance = WARP / 2; distance >= FOLDED_COLUMNS; distance /= 2)
        total = join(total, __shfl_xor_sync(ALL_LANES, total, distance), is_maximum);
    if (threadIdx.x % WARP < FOLDED_COLUMNS)
        warps[threadIdx.x / WARP][place] = total;
    __syncthreads();
    if (threadIdx.x >= FOLDED_COLUMNS || column >= width)
        return;
    for (unsigned warp = 1; warp < THREADS / WARP; warp++)
        total = join(total, warps[warp][place], is_maximum);
    totals[blockIdx.y * width + column] = total;
}

constexpr unsigned PANEL_MAXIMA = offsetof(panel_sums, moments) / sizeof(double);

/* This says quickly which words, or which ranges, leave their pixel out. */
struct RangeCodes {
    uint32_t shift, mask, unknown; /* the last has a bit for each code, and its highest for all beyond */

    __device__ bool is_known(uint32_t word) const
    {
        return !(unknown >> min(word >> shift & mask, 31u) & 1);
    }
};

RangeCodes codes_of(word_layout layout)
{
    RangeCodes codes = {layout.range_shift, (1u << layout.range_bits) - 1, 0};
    for (uint32_t code = 0; code < DETECTOR_MAX_RANGES; code++)
        codes.unknown |= (range_of_word(layout, static_cast<uint16_t>(code << codes.shift)) == NO_RANGE)
                         << code;
    return codes;
}

constexpr RangeCodes PLAIN_RANGES = {0, UINT8_MAX, UINT32_MAX << DETECTOR_MAX_RANGES};

struct Source {
    const float *original, *decoded, *encoded;
    const uint8_t *ranges, *boxes; /* these and the words may be NULL */
    const uint16_t *words;
    RangeCodes codes;
    double bound, photons_per_unit; /* the second is 0 where nothing counts photons */
};

struct SourcePixel {
    unsigned at;
    float original, decoded, encoded;
    uint32_t good, is_promised, code; /* the last is the word if there are words, or else the range */
};

__device__ inline SourcePixel load_pixel(const gpu_frame &frame, const Source &source, unsigned at)
{
    SourcePixel pixel = {at,
                         __ldg(source.original + at),
                         __ldg(source.decoded + at),
                         __ldg(source.encoded + at),
                         __ldg(frame.good + at),
                         1,
                         0};
    if (source.boxes)
        pixel.is_promised = __ldg(source.boxes + at);
    if (source.ranges)
        pixel.code = __ldg(source.ranges + at);
    if (source.words)
        pixel.code = __ldg(source.words + at);
    return pixel;
}

__global__ void __launch_bounds__(THREADS) prepare_panels(gpu_frame frame, Source source, panel_sums *parts)
{
    const unsigned first = blockIdx.y * frame.pixels;
    struct moments moments = {};
    double max_error = 0;
    float lowest = INFINITY, highest = -INFINITY;
    uint32_t pixels = 0, valid_count = 0, violations = 0, nonfinite = 0, changed = 0, changed_counts = 0,
             negatives = 0;
    uint64_t negative_bits = 0;
    const auto load = [&](unsigned i) { return load_pixel(frame, source, first + i); };
    for_items<4>(first_item(), frame.pixels, item_stride(), load, [&](const SourcePixel &pixel) {
        const auto [at, original, decoded, encoded, good, is_promised, code] = pixel;
        const bool valid = (good != 0) & source.codes.is_known(code) & both_finite(original, decoded);
        const float x = valid ? original : 0, y = valid ? decoded : 0;
        frame.valid[at] = valid;
        frame.x[at] = x;
        frame.y[at] = y;

        const double a = x, b = y - x, size = promised_error(encoded, decoded);
        moments.a += a;
        moments.b += b;
        moments.aa += a * a;
        moments.bb += b * b;
        moments.ab += a * b;
        max_error = fmax(max_error, size);
        lowest = valid ? fminf(lowest, x) : lowest;
        highest = valid ? fmaxf(highest, x) : highest;
        pixels++;
        valid_count += valid;
        violations += (size > source.bound) & is_promised;
        nonfinite += changes_nonfinite(original, decoded);
        changed += bits_of_float(original) != bits_of_float(decoded);
        negatives += x < 0;
        negative_bits += x < 0 ? bits_of_float(-x) : 0;
        if (source.photons_per_unit > 0)
            changed_counts +=
                photons_in(x, source.photons_per_unit) != photons_in(y, source.photons_per_unit);
    });
    moments.count = pixels;
    const panel_sums sums = {max_error,
                             -lowest,
                             highest,
                             moments,
                             double(valid_count),
                             double(violations),
                             double(nonfinite),
                             double(changed),
                             double(changed_counts),
                             double(negatives),
                             double(negative_bits)};
    block_total<PANEL_MAXIMA>(sums, own_part(parts));
}

/* Each thread takes one side of a spot. The blocks are single warps, so that a few spots reach many
 * processors. */
__global__ void integrate_spots(gpu_frame frame, struct spots spots, double photon)
{
    const unsigned item = blockIdx.x * WARP + threadIdx.x, spot = item / SIDES, side = item % SIDES;
    if (spot >= spots.count)
        return;
    const spot_place place = spots.places[spot];
    const size_t first = static_cast<size_t>(place.panel) * frame.pixels;
    const spot_image image = {(side == X ? frame.x : frame.y) + first, frame.valid + first,
                              static_cast<int>(frame.rows), static_cast<int>(frame.cols)};
    spots.integrals[spot][side] = integrate_spot(image, photon, place.row, place.col);
}

} // namespace

enum status fold_doubles(const gpu *gpu, const double *parts, dim3 grid, unsigned width, unsigned maxima,
                         struct error *error)
{
    if (grid.y * width > GPU_TOTALS)
        return FAIL(error, STATUS_HOST, "the metrics have no room for %u sums of %u numbers", grid.y, width);
    TRY(launch(gpu, "fold_parts", fold_parts,
               dim3(static_cast<unsigned>(divide_up(width, FOLDED_COLUMNS)), grid.y), error, parts, grid.x,
               width, maxima, gpu->totals));
    return await(gpu, error);
}

enum status gpu_prepare_panels(const struct experiment *experiment, panel_sums *sums, struct error *error)
{
    const gpu *gpu = experiment->gpu;
    const frame_pair &pair = gpu->pair;
    const metrics_setup &setup = experiment->setup;
    const bool counts = experiment->counts_photons && experiment_has(experiment, NEEDS_PHOTON);
    const Source source = {pair.original,
                           pair.decoded ? pair.decoded : pair.original,
                           pair.decoded && pair.encoded ? pair.encoded : pair.original,
                           pair.ranges,
                           pair.decoded && setup.bound_in_boxes ? pair.boxes : nullptr,
                           pair.words,
                           pair.words ? codes_of(setup.word) : PLAIN_RANGES,
                           setup.error_bound,
                           counts ? photons_per_unit(experiment) : 0};
    const dim3 grid = grid_for<panel_sums>(gpu->frame.panels, gpu->frame.pixels, 8);
    TRY(launch(gpu, "prepare_panels", prepare_panels, grid, error, gpu->frame, source,
               parts_of<panel_sums>(gpu)));
    return fold(gpu, parts_of<panel_sums>(gpu), grid, sums, error, PANEL_MAXIMA);
}

enum status gpu_find_peaks(const struct experiment *experiment, enum side side, uint16_t *marks,
                           struct peak *peaks, uint32_t *counts, struct error *error)
{
    const gpu *gpu = experiment->gpu;
    const gpu_frame &frame = gpu->frame;
    const peak_search search = {experiment->setup.peaks,
                                side == X ? frame.x : frame.y,
                                frame.panels,
                                frame.rows,
                                frame.cols,
                                marks,
                                counts,
                                peaks};
    TRY(cuda_reference_peaks(&search, gpu->queue, error));
    return await(gpu, error);
}

enum status gpu_integrate_spots(gpu *gpu, const struct spots *spots, double photon, struct error *error)
{
    TRY(cuda_launch("integrate_spots", integrate_spots,
                    static_cast<unsigned>(divide_up(spots->count * SIDES, WARP)), WARP, 0, gpu->queue, error,
                    gpu->frame, *spots, photon));
    return await(gpu, error);
}
