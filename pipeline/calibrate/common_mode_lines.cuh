/* These are the common-mode passes over rows and columns of up to 256 pixels. A thread has 6 or 8 fours of
 * neighbouring pixels in panel y, and keeps their pedestals in registers for the z-th run of events. At most
 * 8 lanes share a line, since the arithmetic between two probes would take longer than a whole warp's
 * counting. A line's median in one event is the guess for the next. The last pass also writes the values. */
#pragma once

#include "pipeline/calibrate/inputs.cuh"

extern "C" {
#include "pipeline/calibrate/common_mode_job.h"
}

__device__ inline float *corrections_of(const common_mode_pass &pass, uint32_t frame)
{
    return pass.corrections + size_t{frame} * pass.groups;
}

constexpr uint32_t FOUR = 4, MOST_LINE_LANES = 8, FEW_FOURS = 6, MANY_FOURS = 8;

/* Here any other NaN is a pixel that takes no part. This one takes part, and leaves its line uncorrected. */
constexpr uint32_t SPOILING_NAN = 0xFFFFFFFFu;

/* The compiler would work out all that follows from a value before the loop over the events, and then have no
 * registers for it. */
__device__ inline uint32_t afresh(uint32_t value)
{
    asm volatile("" : "+r"(value));
    return value;
}

/* Where a line has fewer lanes than the most, a lane is joined with itself. */
template <class Value, class Join> __device__ inline Value join_lanes(Value value, uint32_t lanes, Join join)
{
#pragma unroll
    for (uint32_t distance = 1; distance < MOST_LINE_LANES; distance *= 2)
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance & (lanes - 1)));
    return value;
}

/* Counting in floats leaves half of the work to the unit that does not compare. */
template <int Count, class Test>
__device__ inline float count_in_line(const float (&values)[Count], uint32_t lanes, Test test)
{
    float counts[2] = {test(values[0]) ? 1.0f : 0.0f, test(values[1]) ? 1.0f : 0.0f};
#pragma unroll
    for (int i = 2; i < Count; i++)
        counts[i % 2] += test(values[i]) ? 1.0f : 0.0f;
    return join_lanes(counts[0] + counts[1], lanes, [](float a, float b) { return a + b; }) *
           (float(lanes) / MOST_LINE_LANES);
}

/* The whole warp calls this, and goes on until all its lines have their medians. */
template <int Count>
__device__ inline float correction_of_line(const common_mode_pass &pass, const float (&values)[Count],
                                           uint32_t lanes, median_guess &guess)
{
    uint32_t highest = 0;
#pragma unroll
    for (int i = 0; i < Count; i += 2)
        highest = __vimax3_u32(highest, bits_of(values[i]), bits_of(values[i + 1]));
    highest = join_lanes(highest, lanes, [](uint32_t a, uint32_t b) { return max(a, b); });
    const float count = count_in_line(values, lanes, [](float value) { return value == value; });

    median_search search = median_start(count, pass.largest, guess);
    bool is_done = count < pass.least_pixels || highest == SPOILING_NAN;
    float correction = 0;
    for (bool is_first_round = true; __any_sync(ALL_LANES, !is_done); is_first_round = false) {
        search.bisects = !is_first_round; /* which the compiler then knows for the whole warp */
#pragma unroll 1
        for (int probe = 0; probe < MEDIAN_PROBES; probe++) {
            const float under =
                count_in_line(values, lanes, [&](float value) { return value < search.pivot; });
            median_take_miss(&search, probe, under - count / 2);
            if (!__any_sync(ALL_LANES, !is_done & median_wants_probe(&search)))
                break;
        }
        float least = INFINITY, greatest = -INFINITY;
#pragma unroll
        for (float value : values) {
            if (value >= search.low)
                least = fminf(least, value);
            if (!(value >= search.high))
                greatest = fmaxf(greatest, value);
        }
        least = join_lanes(least, lanes, [](float a, float b) { return fminf(a, b); });
        greatest = join_lanes(greatest, lanes, [](float a, float b) { return fmaxf(a, b); });
        if (!is_done && (is_done = median_conclude(&search, least, greatest))) {
            correction = common_mode_correction(&pass, search.median);
            guess = median_next_guess(&search, guess);
        }
    }
    return correction;
}

/* A thread's pixels are `count` fours, which lie `step` pixels apart from `first` on, within one bank. */
template <int Fours> class OwnFours
{
  public:
    using Values = float[FOUR * Fours];

    __device__ OwnFours(const common_mode_job &job, uint32_t first, uint32_t step, uint32_t count)
        : job(job), first(count ? first : 0), step(step), count(count),
          bank(job.passes[PASS_BANKS].groups
                   ? common_mode_group_of(&job.words, &job.passes[PASS_BANKS], this->first)
                   : 0)
    {
        const float *usual =
            job.words.calibration.pedestals + common_mode_usual_index(&job.words, blockIdx.y, 0);
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++) {
            const uint32_t pixel = j < count ? first + j * step : 0;
            const float4 four = __ldg(reinterpret_cast<const float4 *>(usual + pixel));
            const float loaded[] = {four.x, four.y, four.z, four.w};
            const uint32_t good = j >= count  ? 0
                                  : !job.mask ? ~0u
                                              : *reinterpret_cast<const uint32_t *>(
                                                    job.mask + size_t{blockIdx.y} * job.words.values + pixel);
#pragma unroll
            for (uint32_t i = 0; i < FOUR; i++) {
                const bool is_good = good >> 8 * i & 0xFF;
                pedestals[FOUR * j + i] = is_good && loaded[i] == loaded[i] ? loaded[i] : NAN;
                spoiling |= uint32_t{is_good && loaded[i] != loaded[i]} << (FOUR * j + i);
            }
        }
    }

    /* Gives ADU, less the bank's correction and then each four's own. */
    __device__ void read(uint32_t event, const float (&corrections)[Fours], Values &values) const
    {
        const calibration &table = job.words.calibration;
        const common_mode_pass &banks = job.passes[PASS_BANKS];
        uint2 fours[Fours];
        load(reinterpret_cast<const uint16_t *>(frames_pixels(&job.words, event, blockIdx.y)), fours);
        const auto pair_of = [&](uint32_t i) { return i % FOUR < 2 ? fours[i / FOUR].x : fours[i / FOUR].y; };
        const float of_bank = banks.groups ? corrections_of(banks, frame_of(event))[bank] : 0;

        uint32_t switched = 0;
#pragma unroll
        for (uint32_t i = 0; i < FOUR * Fours; i++) {
            values[i] = adc_in_pair(table, pair_of(i), i % 2) - pedestals[i];
            switched |= switched_in_pair(table, pair_of(i));
        }
        if (banks.groups) {
#pragma unroll
            for (float &value : values)
                value -= of_bank;
        }
#pragma unroll
        for (uint32_t i = 0; i < FOUR * Fours; i++)
            values[i] -= corrections[i / FOUR];
        if (switched | spoiling) {
            const uint32_t spoilt = afresh(spoiling);
#pragma unroll
            for (uint32_t i = 0; i < FOUR * Fours; i++) {
                if (spoilt >> i & 1)
                    values[i] = __uint_as_float(SPOILING_NAN);
                if (switched_in_pair(table, pair_of(i)) & (i % 2 ? 0xFFFF0000 : 0xFFFF))
                    values[i] = NAN;
            }
        }
    }

    /* Writes keV, from the ADU that `corrected` gives for each four. */
    template <class Corrected> __device__ void finish(uint32_t event, Corrected corrected) const
    {
        float *values = common_mode_values(&job, frame_of(event));
        float4 factors[Fours];
        load(job.words.calibration.factors + common_mode_usual_index(&job.words, blockIdx.y, 0), factors);
        const uint32_t own = afresh(first);
        uint32_t nans = 0;
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++) {
            const float4 adu = corrected(j);
            const float kev[] = {adu.x * factors[j].x, adu.y * factors[j].y, adu.z * factors[j].z,
                                 adu.w * factors[j].w};
            if (j < count)
                __stcs(reinterpret_cast<float4 *>(values + (own + j * step)),
                       float4{kev[0], kev[1], kev[2], kev[3]});
#pragma unroll
            for (uint32_t i = 0; i < FOUR; i++)
                if (kev[i] != kev[i])
                    nans |= 1u << (FOUR * j + i);
        }

        /* Pixels that took no part are calibrated as they are. */
#pragma unroll 1
        for (nans &= (uint64_t{1} << FOUR * count) - 1; nans; nans &= nans - 1) {
            const frame_view view = frames_view(&job.words, event, blockIdx.y);
            const uint32_t i = __ffs(nans) - 1, pixel = own + i / FOUR * step + i % FOUR;
            const uint32_t word = view_word(&job.words, FRAMES_OF_WORDS, view, pixel);
            values[pixel] = common_mode_takes_part(&job, blockIdx.y, pixel, word)
                                ? __uint_as_float(CALIBRATION_NAN)
                                : calibrate_pixel(&job.words.calibration, view.panel_start + pixel, word);
        }
    }

  private:
    __device__ uint32_t frame_of(uint32_t event) const
    {
        return event * job.words.panels + blockIdx.y;
    }

    /* A four that the thread lacks is read from its first, so that no branch lies between the loads. */
    template <class Pixel, class Four> __device__ void load(const Pixel *panel, Four (&fours)[Fours]) const
    {
        const uint32_t own = afresh(first);
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++)
            fours[j] = __ldg(reinterpret_cast<const Four *>(panel + (j < count ? own + j * step : own)));
    }

    const common_mode_job &job;
    const uint32_t first, step, count, bank;
    uint32_t spoiling = 0; /* a bit for each pixel with a NaN as its pedestal */
    float pedestals[FOUR * Fours];
};

/* Gives how many of the places `own`, `own` + `step` and so on lie before `end`. */
__device__ inline uint32_t places_before(uint32_t end, uint32_t own, uint32_t step)
{
    return own < end ? (end - own + step - 1) / step : 0;
}

/* Neighbouring lanes have neighbouring fours of a row. */
template <int Fours>
__global__ void __launch_bounds__(THREADS, Fours == FEW_FOURS ? 3 : 2)
    rows_kernel(const __grid_constant__ common_mode_job job, uint32_t lanes, uint32_t events_per_block)
{
    const common_mode_pass &pass = job.passes[PASS_ROWS];
    const uint32_t group = (blockIdx.x * THREADS + threadIdx.x) / lanes, col = threadIdx.x % lanes * FOUR;
    const pixel_group row = group < pass.groups ? common_mode_group(&job.words, &pass, group) : pixel_group{};
    const OwnFours<Fours> own(job, row.first + col, lanes * FOUR, places_before(row.cols, col, lanes * FOUR));
    const uint32_t first = blockIdx.z * events_per_block,
                   end = min(first + events_per_block, job.words.events);
    median_guess guess = median_first_guess(pass.cols);
#pragma unroll 1
    for (uint32_t event = first; event < end; event++) {
        float values[FOUR * Fours];
        own.read(event, {}, values);
        const float correction = correction_of_line(pass, values, lanes, guess);
        if (!job.passes[PASS_COLUMNS].groups)
            own.finish(event, [&](uint32_t j) {
                const float *four = values + FOUR * j;
                return float4{four[0] - correction, four[1] - correction, four[2] - correction,
                              four[3] - correction};
            });
        else if (group < pass.groups && col == 0)
            corrections_of(pass, event * job.words.panels + blockIdx.y)[group] = correction;
    }
}

/* A block has a strip of so many columns, as high as a bank. */
constexpr uint32_t STRIP_COLS = THREADS / MOST_LINE_LANES, STRIP_FOURS = STRIP_COLS / FOUR;
constexpr uint32_t STRIP_ROWS_AT_ONCE = THREADS / STRIP_FOURS;

/* Threads read and write along the rows, and turn the strip in shared memory to find the medians. */
template <int Fours>
__global__ void __launch_bounds__(THREADS, Fours == FEW_FOURS ? 3 : 2)
    columns_kernel(const __grid_constant__ common_mode_job job, uint32_t strips_across,
                   uint32_t events_per_block)
{
    /* With a spare four, a warp's 8 rows of 4 columns lie in 32 different banks of the memory. */
    __shared__ float4 strip[STRIP_ROWS_AT_ONCE * Fours][STRIP_FOURS + 1];
    __shared__ float4 corrections[STRIP_FOURS];
    const common_mode_pass &pass = job.passes[PASS_COLUMNS], &rows = job.passes[PASS_ROWS];
    const uint32_t row = threadIdx.x / STRIP_FOURS, four = threadIdx.x % STRIP_FOURS;
    const uint32_t top = blockIdx.x / strips_across * pass.rows,
                   col = blockIdx.x % strips_across * STRIP_COLS + four * FOUR;
    const uint32_t height = col < job.words.cols ? min(pass.rows, job.words.rows - top) : 0;
    const uint32_t count = places_before(height, row, STRIP_ROWS_AT_ONCE),
                   pixel = (top + row) * job.words.cols + col;
    const OwnFours<Fours> own(job, pixel, STRIP_ROWS_AT_ONCE * job.words.cols, count);
    const uint32_t first_row_group = rows.groups ? common_mode_group_of(&job.words, &rows, pixel) : 0;

    const uint32_t first = blockIdx.z * events_per_block,
                   end = min(first + events_per_block, job.words.events);
    median_guess guess = median_first_guess(pass.rows);
#pragma unroll 1
    for (uint32_t event = first; event < end; event++) {
        const float *of_frame = corrections_of(rows, event * job.words.panels + blockIdx.y);
        const uint32_t group = afresh(first_row_group);
        float of_rows[Fours], values[FOUR * Fours];
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++)
            of_rows[j] = rows.groups && j < count
                             ? __ldg(of_frame + (group + j * STRIP_ROWS_AT_ONCE * rows.across))
                             : 0;
        own.read(event, of_rows, values);
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++)
            strip[row + j * STRIP_ROWS_AT_ONCE][four] = {values[FOUR * j], values[FOUR * j + 1],
                                                         values[FOUR * j + 2], values[FOUR * j + 3]};
        __syncthreads();

        const uint32_t column = threadIdx.x / MOST_LINE_LANES, lane = threadIdx.x % MOST_LINE_LANES;
#pragma unroll
        for (uint32_t i = 0; i < FOUR * Fours; i++)
            values[i] = reinterpret_cast<const float *>(strip[lane + i * MOST_LINE_LANES])[column];
        const float correction = correction_of_line(pass, values, MOST_LINE_LANES, guess);
        if (lane == 0)
            reinterpret_cast<float *>(corrections)[column] = correction;
        __syncthreads();

        const float4 less = corrections[four];
        own.finish(event, [&](uint32_t j) {
            const float4 adu = strip[row + j * STRIP_ROWS_AT_ONCE][four];
            return float4{adu.x - less.x, adu.y - less.y, adu.z - less.z, adu.w - less.w};
        });
    }
}

inline bool has_usual_lines(const common_mode_job &job, int number)
{
    const common_mode_pass &pass = job.passes[number];
    return number != PASS_BANKS && job.words.cols % FOUR == 0 && job.passes[PASS_BANKS].cols % FOUR == 0 &&
           pass.rows * pass.cols <= MOST_LINE_LANES * MANY_FOURS * FOUR;
}

inline enum status launch_lines(const common_mode_job &job, int number, device_queue *queue,
                                struct error *error)
{
    const common_mode_pass &pass = job.passes[number];
    uint32_t lanes = number == PASS_COLUMNS ? MOST_LINE_LANES : 1;
    while (lanes * MANY_FOURS * FOUR < pass.rows * pass.cols)
        lanes *= 2;
    const bool few = lanes * FEW_FOURS * FOUR >= pass.rows * pass.cols;
    if (number == PASS_ROWS) {
        const FrameGrid grid = frame_grid(job.words, (pass.groups * lanes + THREADS - 1) / THREADS);
        return cuda_launch("rows", few ? rows_kernel<FEW_FOURS> : rows_kernel<MANY_FOURS>, grid.blocks,
                           THREADS, 0, queue, error, job, lanes, grid.events_per_block);
    }
    const uint32_t across = (job.words.cols + STRIP_COLS - 1) / STRIP_COLS;
    const FrameGrid grid = frame_grid(job.words, across * (pass.groups / pass.across));
    return cuda_launch("columns", few ? columns_kernel<FEW_FOURS> : columns_kernel<MANY_FOURS>, grid.blocks,
                       THREADS, 0, queue, error, job, across, grid.events_per_block);
}
