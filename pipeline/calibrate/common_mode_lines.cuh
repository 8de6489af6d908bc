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

/* Gives the j-th of places that lie `step` apart. The compiler then needs one instruction for each, where it
 * would otherwise derive each anew from the start of its array. */
template <class Value> class Places
{
  public:
    __device__ Places(Value *first, uint32_t step) : first(first), bytes(step * sizeof(Value))
    {
        asm volatile("" : "+l"(this->first));
    }

    __device__ Value *operator[](uint32_t j) const
    {
        return reinterpret_cast<Value *>(reinterpret_cast<uintptr_t>(first) + uint64_t{bytes} * j);
    }

  private:
    Value *first;
    uint32_t bytes;
};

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

/* What a line keeps from one event to the next. */
struct LineMemory {
    median_guess guess;
    float count = 0;
    bool was_plain = false; /* no pixel was switched or spoiling, and all such events have the same count */
};

/* Gives how many values take part, or 0 if one spoils the line. */
template <int Count> __device__ inline float count_usable(const float (&values)[Count], uint32_t lanes)
{
    uint32_t highest = 0;
#pragma unroll
    for (int i = 0; i < Count; i += 2)
        highest = __vimax3_u32(highest, bits_of(values[i]), bits_of(values[i + 1]));
    highest = join_lanes(highest, lanes, [](uint32_t a, uint32_t b) { return max(a, b); });
    const float count = count_in_line(values, lanes, [](float value) { return value == value; });
    return highest == SPOILING_NAN ? 0 : count;
}

/* A warp nearly always needs so many probes, so it takes them without asking. */
constexpr int SURE_PROBES = 4;

/* The whole warp calls this, and goes on until all its lines have their medians. */
template <int Count>
__device__ inline float correction_of_line(const common_mode_pass &pass, const float (&values)[Count],
                                           uint32_t lanes, bool is_plain, LineMemory &line)
{
    is_plain = __all_sync(ALL_LANES, is_plain);
    if (!(is_plain && line.was_plain))
        line.count = count_usable(values, lanes);
    line.was_plain = is_plain;
    const float count = line.count;

    median_search search = median_start(count, pass.largest, line.guess);
    const auto take_probe = [&](int probe) {
        const float under = count_in_line(values, lanes, [&](float value) { return value < search.pivot; });
        median_take_miss(&search, probe, under - count / 2);
    };
#pragma unroll
    for (int probe = 0; probe < SURE_PROBES; probe++)
        take_probe(probe);

    bool is_done = count < pass.least_pixels;
    float correction = 0;
    for (bool is_first_round = true; __any_sync(ALL_LANES, !is_done); is_first_round = false) {
        search.bisects = !is_first_round; /* which the compiler then knows for the whole warp */
#pragma unroll 1
        for (int probe = SURE_PROBES;
             probe < MEDIAN_PROBES && __any_sync(ALL_LANES, !is_done & median_wants_probe(&search)); probe++)
            take_probe(probe);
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
            line.guess = median_next_guess(&search, line.guess);
        }
    }
    return correction;
}

/* These lie in shared memory. The registers have no room for them, and a load at the time of need would leave
 * the warp waiting. A thread touches only its own, so there is no barrier. */
template <int Fours> struct FetchedFours {
    float4 factors[Fours][THREADS];
    uint2 words[Fours][THREADS]; /* of the next event */
};

/* A thread's pixels are `count` fours, which lie `step` pixels apart from `first` on, within one bank. */
template <int Fours> class OwnFours
{
  public:
    __device__ OwnFours(const common_mode_job &job, FetchedFours<Fours> &shared, uint32_t first,
                        uint32_t step, uint32_t count, uint32_t first_event, bool finishes)
        : job(job), shared(shared), first(count ? first : 0), step(step), count(count),
          bank(job.passes[PASS_BANKS].groups
                   ? common_mode_group_of(&job.words, &job.passes[PASS_BANKS], this->first)
                   : 0)
    {
        const calibration &table = job.words.calibration;
        const size_t usual = common_mode_usual_index(&job.words, blockIdx.y, 0);
        if (finishes)
            fetch(table.factors + usual, shared.factors);
        fetch_words(first_event);
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++) {
            const uint32_t unswitched = (table.usual_code << table.range_shift) * BOTH_HALVES;
            if (j >= count)
                shared.words[j][threadIdx.x] = uint2{unswitched, unswitched};
            const uint32_t pixel = j < count ? first + j * step : 0;
            const float4 four = __ldg(reinterpret_cast<const float4 *>(table.pedestals + usual + pixel));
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

    /* Starts to fetch what read() takes next. */
    __device__ void fetch_words(uint32_t event) const
    {
        fetch(reinterpret_cast<const uint16_t *>(frames_pixels(&job.words, event, blockIdx.y)), shared.words);
    }

    /* Hands each four to `take` in ADU, less the bank's correction and then its own. Tells whether the event
     * is plain in these pixels. */
    template <class Take>
    __device__ bool read(uint32_t event, const float (&corrections)[Fours], Take take) const
    {
        const calibration &table = job.words.calibration;
        const common_mode_pass &banks = job.passes[PASS_BANKS];
        __pipeline_wait_prior(0);
        uint2 words[Fours];
        uint32_t switched = 0;
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++) {
            words[j] = shared.words[j][threadIdx.x];
            switched |= switched_in_pair(table, words[j].x) | switched_in_pair(table, words[j].y);
        }

        const auto convert = [&](bool has_banks, bool is_plain) {
            const float of_bank = has_banks ? corrections_of(banks, frame_of(event))[afresh(bank)] : 0;
            const uint32_t spoilt = is_plain ? 0 : afresh(spoiling);
#pragma unroll
            for (uint32_t j = 0; j < Fours; j++) {
                float adu[FOUR];
#pragma unroll
                for (uint32_t i = 0; i < FOUR; i++) {
                    const uint32_t pair = i < 2 ? words[j].x : words[j].y;
                    adu[i] =
                        adc_in_pair(table, pair, i % 2) - pedestals[FOUR * j + i] - of_bank - corrections[j];
                    if (spoilt >> (FOUR * j + i) & 1)
                        adu[i] = __uint_as_float(SPOILING_NAN);
                    if (!is_plain && switched_in_pair(table, pair) & (i % 2 ? 0xFFFF0000 : 0xFFFF))
                        adu[i] = NAN;
                }
                take(j, float4{adu[0], adu[1], adu[2], adu[3]});
            }
        };
        /* Each case gets code of its own, without what it does not need. */
        if (switched | spoiling)
            convert(banks.groups, false);
        else if (banks.groups)
            convert(true, true);
        else
            convert(false, true);
        return !(switched | spoiling);
    }

    /* Writes keV, from the ADU that `corrected` gives for each four. */
    template <class Corrected> __device__ void finish(uint32_t event, Corrected corrected) const
    {
        float *values = common_mode_values(&job, frame_of(event));
        const Places<float> to(values + first, step);
        float4 kev[Fours];
        float any = 0; /* a NaN if any of the values is one */
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++) {
            const float4 adu = corrected(j), factor = shared.factors[j][threadIdx.x];
            kev[j] = float4{adu.x * factor.x, adu.y * factor.y, adu.z * factor.z, adu.w * factor.w};
            if (j < count) {
                __stcs(reinterpret_cast<float4 *>(to[j]), kev[j]);
                any = __fmaf_rn(kev[j].x, kev[j].y, __fmaf_rn(kev[j].z, kev[j].w, any));
            }
        }
        if (any == any)
            return;

        /* Pixels that took no part are calibrated as they are. */
        uint32_t nans = 0;
#pragma unroll
        for (uint32_t i = 0; i < FOUR * Fours; i++)
            nans |= uint32_t{isnan(reinterpret_cast<const float *>(kev)[i])} << i;
#pragma unroll 1
        for (nans &= (uint64_t{1} << FOUR * count) - 1; nans; nans &= nans - 1) {
            const frame_view view = frames_view(&job.words, event, blockIdx.y);
            const uint32_t i = __ffs(nans) - 1, pixel = afresh(first) + i / FOUR * step + i % FOUR;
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

    template <class Pixel, class Four>
    __device__ void fetch(const Pixel *panel, Four (&fours)[Fours][THREADS]) const
    {
        const Places<const Pixel> from(panel + first, step);
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++)
            if (j < count)
                __pipeline_memcpy_async(&fours[j][threadIdx.x], from[j], sizeof(Four));
        __pipeline_commit();
    }

    const common_mode_job &job;
    FetchedFours<Fours> &shared;
    const uint32_t first, step, count, bank;
    uint32_t spoiling = 0; /* a bit for each pixel with a NaN as its pedestal */
    float pedestals[FOUR * Fours];
};

/* Gives how many of the places `own`, `own` + `step` and so on lie before `end`. */
__device__ inline uint32_t places_before(uint32_t end, uint32_t own, uint32_t step)
{
    return own < end ? (end - own + step - 1) / step : 0;
}

template <class Shared> __device__ inline Shared &shared_memory()
{
    extern __shared__ float4 memory_of_lines[];
    return *reinterpret_cast<Shared *>(memory_of_lines);
}

/* Neighbouring lanes have neighbouring fours of a row. */
template <int Fours>
__global__ void __launch_bounds__(THREADS, Fours == FEW_FOURS ? 3 : 2)
    rows_kernel(const __grid_constant__ common_mode_job job, uint32_t lanes, uint32_t events_per_block)
{
    const common_mode_pass &pass = job.passes[PASS_ROWS];
    const uint32_t group = (blockIdx.x * THREADS + threadIdx.x) / lanes, col = threadIdx.x % lanes * FOUR;
    const pixel_group row = group < pass.groups ? common_mode_group(&job.words, &pass, group) : pixel_group{};
    const uint32_t first = blockIdx.z * events_per_block,
                   end = min(first + events_per_block, job.words.events);
    const bool finishes = !job.passes[PASS_COLUMNS].groups;
    const OwnFours<Fours> own(job, shared_memory<FetchedFours<Fours>>(), row.first + col, lanes * FOUR,
                              places_before(row.cols, col, lanes * FOUR), first, finishes);
    LineMemory line = {median_first_guess(pass.cols)};
#pragma unroll 1
    for (uint32_t event = first; event < end; event++) {
        float values[FOUR * Fours];
        const bool is_plain = own.read(event, {}, [&](uint32_t j, float4 adu) {
            float *four = values + FOUR * j;
            four[0] = adu.x, four[1] = adu.y, four[2] = adu.z, four[3] = adu.w;
        });
        if (event + 1 < end)
            own.fetch_words(event + 1);
        const float correction = correction_of_line(pass, values, lanes, is_plain, line);
        if (finishes)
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

template <int Fours> struct StripShared {
    FetchedFours<Fours> own;
    /* With a spare four, a warp's 8 rows of 4 columns lie in 32 different banks of the memory. */
    float4 strip[STRIP_ROWS_AT_ONCE * Fours][STRIP_FOURS + 1];
    float4 corrections[STRIP_FOURS];
};

/* The columns of an ePixUHR or ePix10k fill only so many of the places in a lane's few fours. */
constexpr uint32_t SHORT_COLUMN_VALUES = 22;

/* Threads read and write along the rows, and turn the strip in shared memory to find the medians. A lane then
 * has Count values of a column. */
template <int Fours, int Count>
__global__ void __launch_bounds__(THREADS, Fours == FEW_FOURS ? 3 : 2)
    columns_kernel(const __grid_constant__ common_mode_job job, uint32_t strips_across,
                   uint32_t events_per_block)
{
    StripShared<Fours> &shared = shared_memory<StripShared<Fours>>();
    const common_mode_pass &pass = job.passes[PASS_COLUMNS], &rows = job.passes[PASS_ROWS];
    const uint32_t row = threadIdx.x / STRIP_FOURS, four = threadIdx.x % STRIP_FOURS;
    const uint32_t top = blockIdx.x / strips_across * pass.rows,
                   col = blockIdx.x % strips_across * STRIP_COLS + four * FOUR;
    const uint32_t height = col < job.words.cols ? min(pass.rows, job.words.rows - top) : 0;
    const uint32_t count = places_before(height, row, STRIP_ROWS_AT_ONCE),
                   pixel = (top + row) * job.words.cols + col;
    const uint32_t first = blockIdx.z * events_per_block,
                   end = min(first + events_per_block, job.words.events);
    const OwnFours<Fours> own(job, shared.own, pixel, STRIP_ROWS_AT_ONCE * job.words.cols, count, first,
                              true);
    const auto own_four = [&](uint32_t j) -> float4 & {
        return shared.strip[row + j * STRIP_ROWS_AT_ONCE][four];
    };

    const uint32_t first_row_group = rows.groups ? common_mode_group_of(&job.words, &rows, pixel) : 0;
    float of_rows[Fours];
    const auto load_of_rows = [&](uint32_t event) {
        const Places<const float> from(corrections_of(rows, event * job.words.panels + blockIdx.y) +
                                           afresh(first_row_group),
                                       STRIP_ROWS_AT_ONCE * rows.across);
#pragma unroll
        for (uint32_t j = 0; j < Fours; j++)
            of_rows[j] = j < (rows.groups ? count : 0) ? __ldg(from[j]) : 0;
    };
    load_of_rows(first);

    LineMemory line = {median_first_guess(pass.rows)};
#pragma unroll 1
    for (uint32_t event = first; event < end; event++) {
        const bool own_is_plain =
            own.read(event, of_rows, [&](uint32_t j, float4 adu) { own_four(j) = adu; });
        if (event + 1 < end)
            own.fetch_words(event + 1);
        const bool is_plain = __syncthreads_and(own_is_plain);

        const uint32_t column = threadIdx.x / MOST_LINE_LANES, lane = threadIdx.x % MOST_LINE_LANES;
        float values[Count];
#pragma unroll
        for (uint32_t i = 0; i < Count; i++)
            values[i] = reinterpret_cast<const float *>(shared.strip[lane + i * MOST_LINE_LANES])[column];
        const float correction = correction_of_line(pass, values, MOST_LINE_LANES, is_plain, line);
        if (lane == 0)
            reinterpret_cast<float *>(shared.corrections)[column] = correction;
        load_of_rows(min(event + 1, end - 1)); /* as early as there are registers for them */
        __syncthreads();

        const float4 less = shared.corrections[four];
        own.finish(event, [&](uint32_t j) {
            const float4 adu = own_four(j);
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

template <int Fours>
enum status launch_rows(const common_mode_job &job, uint32_t lanes, device_queue *queue, struct error *error)
{
    const FrameGrid grid =
        frame_grid(job.words, (job.passes[PASS_ROWS].groups * lanes + THREADS - 1) / THREADS);
    return cuda_launch("rows", rows_kernel<Fours>, grid.blocks, THREADS, sizeof(FetchedFours<Fours>), queue,
                       error, job, lanes, grid.events_per_block);
}

template <int Fours, int Count>
enum status launch_columns(const common_mode_job &job, device_queue *queue, struct error *error)
{
    const common_mode_pass &pass = job.passes[PASS_COLUMNS];
    const uint32_t across = (job.words.cols + STRIP_COLS - 1) / STRIP_COLS;
    const FrameGrid grid = frame_grid(job.words, across * (pass.groups / pass.across));
    const auto kernel = columns_kernel<Fours, Count>;
    constexpr size_t BYTES = sizeof(StripShared<Fours>);
    TRY(cuda_check(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                                        cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES),
                   "allowing shared memory", error));
    return cuda_launch("columns", kernel, grid.blocks, THREADS, BYTES, queue, error, job, across,
                       grid.events_per_block);
}

inline enum status launch_lines(const common_mode_job &job, int number, device_queue *queue,
                                struct error *error)
{
    const uint32_t length = job.passes[number].rows * job.passes[number].cols;
    if (number == PASS_COLUMNS)
        return length <= MOST_LINE_LANES * SHORT_COLUMN_VALUES
                   ? launch_columns<FEW_FOURS, SHORT_COLUMN_VALUES>(job, queue, error)
                   : launch_columns<MANY_FOURS, MANY_FOURS * FOUR>(job, queue, error);
    uint32_t lanes = 1;
    while (lanes * MANY_FOURS * FOUR < length)
        lanes *= 2;
    return length <= lanes * FEW_FOURS * FOUR ? launch_rows<FEW_FOURS>(job, lanes, queue, error)
                                              : launch_rows<MANY_FOURS>(job, lanes, queue, error);
}
