/* The sensor on a GPU. pixel.h has the arithmetic, and this file the order of the work.
 *
 * A block walks down a band of one panel, with a warp for each row. The warps absorb their rows into a ring
 * of rows in shared memory, and then each reads out the row above its own, whose charge is now whole. A warp
 * goes along its row in steps of two of the generator's groups, so every word that it makes is used.
 *
 * The place of a row's nth photon is the nth word of a stream. The lanes therefore list their pixels' photons
 * by a prefix sum, and then share out the list evenly, whichever pixels the photons fell in. */
#include "common/base/random_blocks.h"
#include "common/device/cuda.cuh"

extern "C" {
#include "emulator/scenes/sensor.h"
}

namespace
{

constexpr unsigned MOST_WARPS = 8;
constexpr unsigned OWN = RANDOM_BLOCK_WORDS; /* pixels or photons of a lane in one step */
constexpr unsigned STEP = WARP * OWN;
static_assert(STEP <= SENSOR_SPARE_PIXELS, "the last step of an image reads past its end");
constexpr unsigned LIST = 4 * STEP;                 /* photons that can wait for their place */
constexpr unsigned MOST_ROUNDS = 8;                 /* of a block, in each of which every warp takes a row */
constexpr unsigned ENOUGH_BLOCKS = 2048;            /* to fill a GPU several times over */
constexpr unsigned GRAIN_SPAN = RANDOM_GROUP_WORDS; /* grains of a block, whose parts fill whole groups */
constexpr unsigned MOST_PARTS = 64;
constexpr unsigned RAMP_THREADS = 256;

/* A block's shared memory holds the tables, then these for each warp, then two rings of rows. Those are
 * padded to whole steps, so that only stores to the frame need mind where a row ends. */
struct Layout {
    unsigned warps, ring_rows, stride;
    unsigned warp_words; /* for a row's list of photons, and later for its common modes */

    __host__ __device__ Layout(const stage &stage, unsigned warps)
        : warps(warps), ring_rows(warps + 2), stride(round_up(stage.cols, STEP) + 2),
          warp_words(max_u64(LIST / 2, round_up(divide_up(stride, stage.bank_cols), RANDOM_GROUP_WORDS)))
    {
    }

    __host__ __device__ unsigned words() const
    {
        return sizeof(sensor_tables) / 4 + warps * warp_words + ring_rows * (2 * stride + 1);
    }
};

/* A lane's words of a step are those from this one on, RANDOM_LANES apart. */
__device__ unsigned lane_offset()
{
    const unsigned lane = threadIdx.x % WARP;
    return lane / RANDOM_LANES * RANDOM_GROUP_WORDS + lane % RANDOM_LANES;
}

__device__ threefry4x32_ctr_t step_words(random_stream line, random_purpose purpose, unsigned first)
{
    line.purpose = purpose;
    return random_block(&line, first / OWN + threadIdx.x % WARP);
}

/* These point at column 0 of a row of a ring, and of the rows beside it. */
template <class Cell> struct Rows {
    Cell *above, *own, *below;
};

/* Shares the charge of the listed photons from `first` on: a step's worth, or up to `end`. */
__device__ void share_photons(const sensor_tables &tables, const random_stream &line, const uint16_t *list,
                              unsigned first, unsigned end, const Rows<uint32_t> &charge)
{
    const threefry4x32_ctr_t words = step_words(line, RANDOM_PHOTON_PLACE, first);
    const unsigned photon = first + lane_offset();
#pragma unroll
    for (unsigned i = 0; i < OWN; i++) {
        if (photon + i * RANDOM_LANES >= end)
            break;
        const unsigned col = list[photon % LIST + i * RANDOM_LANES];
        const cloud cloud = photon_cloud(&tables, words.v[i]);
        uint32_t *top = (cloud.down ? charge.own : charge.above) + col + cloud.across;
        uint32_t *bottom = (cloud.down ? charge.below : charge.own) + col + cloud.across;
        atomicAdd(top - 1, cloud.top_left);
        atomicAdd(top, cloud.top_right);
        atomicAdd(bottom - 1, cloud.bottom_left);
        atomicAdd(bottom, cloud.bottom_right);
    }
}

/* Numbers the step's photons in the order of their columns, from `total` on, and moves that past them. */
__device__ void number_photons(const unsigned (&counts)[OWN], unsigned (&firsts)[OWN], unsigned &total)
{
    const unsigned lane = threadIdx.x % WARP;
    /* Two sums share a word. */
    unsigned low = counts[0] | counts[1] << 16, high = counts[2] | counts[3] << 16;
#pragma unroll
    for (unsigned reach = 1; reach < RANDOM_LANES; reach *= 2) {
        const unsigned low_before = __shfl_up_sync(ALL_LANES, low, reach);
        const unsigned high_before = __shfl_up_sync(ALL_LANES, high, reach);
        if (lane % RANDOM_LANES >= reach) {
            low += low_before;
            high += high_before;
        }
    }
    const unsigned all_low = __shfl_sync(ALL_LANES, low, lane | (RANDOM_LANES - 1));
    const unsigned all_high = __shfl_sync(ALL_LANES, high, lane | (RANDOM_LANES - 1));
    const unsigned second = all_low & 0xFFFF, third = second + (all_low >> 16),
                   fourth = third + (all_high & 0xFFFF);
    const unsigned of_group = fourth + (all_high >> 16),
                   of_other = __shfl_xor_sync(ALL_LANES, of_group, RANDOM_LANES);
    const unsigned first = total + (lane < RANDOM_LANES ? 0 : of_other);
    firsts[0] = first + (low & 0xFFFF) - counts[0];
    firsts[1] = first + second + (low >> 16) - counts[1];
    firsts[2] = first + third + (high & 0xFFFF) - counts[2];
    firsts[3] = first + fourth + (high >> 16) - counts[3];
    total += of_group + of_other;
}

__device__ void count_photons(const sensor_tables &tables, const float (&expected)[OWN],
                              const threefry4x32_ctr_t &words, unsigned (&counts)[OWN])
{
    poisson_search searches[OWN];
#pragma unroll
    for (unsigned i = 0; i < OWN; i++) {
        searches[i] = poisson_begin(expected[i], words.v[i]);
        counts[i] = 0;
    }
#pragma unroll 1
    for (unsigned count = 1, unsettled = 1; unsettled && count <= MOST_PHOTONS; count++) {
        const float reciprocal = tables.reciprocals[count];
        unsettled = 0;
#pragma unroll
        for (unsigned i = 0; i < OWN; i++) {
            if (poisson_step(searches[i].mean, &searches[i].term, &searches[i].left, reciprocal)) {
                counts[i] = count;
                unsettled = 1;
            }
        }
    }
}

/* A row's light. The pointers are at its column 0. */
struct Light {
    enum {
        PLAIN,
        PUMPED,
        SPECKLED
    } kind;
    const float *mean, *other; /* the pump's change, or the grains */
    spot_span spots;
};

/* Pixels beyond the row's end expect nothing. */
__device__ void expect(const shot &shot, const Light &light, unsigned row, unsigned col, unsigned cols,
                       float (&expected)[OWN])
{
    const float *mean = light.mean + col;
#pragma unroll
    for (unsigned i = 0; i < OWN; i++)
        expected[i] = __ldg(mean + i * RANDOM_LANES);
    if (light.kind == Light::PLAIN) {
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            expected[i] = plain_light(&shot, expected[i]);
    } else if (light.kind == Light::PUMPED) {
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            expected[i] = pumped_light(&shot, expected[i], __ldg(light.other + col + i * RANDOM_LANES));
    } else {
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            expected[i] = speckled_light(
                expected[i], __ldg(light.other + col / GRAIN_PIXELS + i * RANDOM_LANES / GRAIN_PIXELS));
    }
#pragma unroll
    for (unsigned i = 0; i < OWN; i++)
        expected[i] = col + i * RANDOM_LANES < cols ? expected[i] : 0;
    /* A spot is narrower than the distance between a lane's pixels, so it lights one of them at most. */
    static_assert(2 * SPOT_REACH + 2 <= RANDOM_LANES, "a spot is too wide");
#pragma unroll 1
    for (const bragg_spot *spot = light.spots.first; spot < light.spots.end; spot++) {
        const unsigned last = min(spot_last_col(spot), cols - 1), lit = (last - col) / RANDOM_LANES;
        if (lit >= OWN || col + lit * RANDOM_LANES < spot_first_col(spot))
            continue;
        const float photons = spot_light(spot, row, col + lit * RANDOM_LANES);
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            expected[i] += i == lit ? photons : 0;
    }
}

/* The whole warp calls this. It returns whether the lane met a bright pixel. */
__device__ bool absorb_row(const sensor_tables &tables, const shot &shot, const Light &light,
                           const random_stream &line, unsigned cols, uint16_t *list,
                           const Rows<uint32_t> &charge, float *bright, uint8_t *photons)
{
    bool any_bright = false;
    unsigned total = 0, placed = 0;
#pragma unroll 1
    for (unsigned first = 0; first < cols; first += STEP) {
        const unsigned col = first + lane_offset();
        float expected[OWN], bright_counts[OWN] = {};
        unsigned counts[OWN], next[OWN];
        expect(shot, light, line.row, col, cols, expected);
        const threefry4x32_ctr_t words = step_words(line, RANDOM_PHOTON_COUNT, first);
        count_photons(tables, expected, words, counts);
        if (fmaxf(fmaxf(expected[0], expected[1]), fmaxf(expected[2], expected[3])) > BRIGHT_PHOTONS) {
            any_bright = true;
#pragma unroll
            for (unsigned i = 0; i < OWN; i++)
                if (expected[i] > BRIGHT_PHOTONS)
                    bright_counts[i] = bright_count(tables.quantiles, expected[i], words.v[i]);
        }
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            bright[col + i * RANDOM_LANES] = bright_counts[i];
        if (photons) {
#pragma unroll
            for (unsigned i = 0; i < OWN; i++)
                if (col + i * RANDOM_LANES < cols)
                    photons[col + i * RANDOM_LANES] = truth_count(counts[i], bright_counts[i]);
        }

        number_photons(counts, next, total);
        unsigned ends[OWN];
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            ends[i] = next[i] + counts[i];
        /* Photons wait in the list until they fill a step, or the row ends. */
        unsigned listed;
        do {
            listed = min(total, placed + LIST);
#pragma unroll
            for (unsigned i = 0; i < OWN; i++) {
#pragma unroll 1
                for (const unsigned end = min(ends[i], listed); next[i] < end; next[i]++)
                    list[next[i] % LIST] = static_cast<uint16_t>(col + i * RANDOM_LANES);
            }
            __syncwarp();
            const unsigned least = first + STEP >= cols ? 1 : STEP;
#pragma unroll 1
            for (; placed + least <= listed; placed += STEP)
                share_photons(tables, line, list, placed, listed, charge);
            __syncwarp();
        } while (listed < total);
    }
    return any_bright;
}

/* One half of the warp draws the variates of the row, and the other those of its banks. */
__device__ void draw_modes(const stage &stage, const sensor_tables &tables, random_stream line,
                           unsigned banks, float *modes)
{
    const unsigned lane = threadIdx.x % WARP;
    line.purpose = lane < RANDOM_LANES ? RANDOM_ROW_MODE : RANDOM_BANK_MODE;
    line.row = lane < RANDOM_LANES ? line.row : line.row / stage.bank_rows;
#pragma unroll 1
    for (unsigned first = 0; first < banks; first += RANDOM_GROUP_WORDS) {
        const threefry4x32_ctr_t words = random_block(&line, first / OWN + lane % RANDOM_LANES);
#pragma unroll
        for (unsigned i = 0; i < OWN; i++) {
            if (first + i * RANDOM_LANES >= banks)
                break;
            const float own = interpolate_normal(tables.quantiles, words.v[i]);
            const float of_bank = __shfl_xor_sync(ALL_LANES, own, RANDOM_LANES);
            if (lane < RANDOM_LANES)
                modes[first + i * RANDOM_LANES + lane] = common_mode(of_bank, own);
        }
    }
    __syncwarp();
}

/* This serves any pixel. Few are bad, or leave the first range. */
__device__ uint32_t careful_word(const stage &stage, size_t pixel, unsigned kind, float photons, float normal,
                                 float mode)
{
    sensor_range range = stage.ranges[0];
    size_t cell = pixel;
    photons = pixel_photons(kind, photons);
#pragma unroll
    for (unsigned plane = 1; plane < DETECTOR_MAX_RANGES; plane++) {
        if (plane < stage.range_count && photons > stage.ranges[plane].threshold) {
            range = stage.ranges[plane];
            cell = pixel + static_cast<size_t>(plane) * stage.panels * stage.rows * stage.cols;
        }
    }
    const uint32_t word = pixel_word(&stage, range, __ldg(stage.bases + cell), __ldg(stage.gains + cell),
                                     photons, pixel_noise(kind, normal, mode));
    return kind == PIXEL_DISABLED ? 0 : word;
}

/* What the host works out for a launch. */
struct Plan {
    Layout layout;
    unsigned band_rows, banks;
    unsigned bank_reciprocal; /* 2^31 / bank_cols, rounded up */
    float lowest_threshold;
};

/* This leaves the row's charge 0, for the ring's next turn. `bright.own` is NULL if no such pixel is near. */
__device__ void read_row(const stage &stage, const Plan &plan, const sensor_tables &tables,
                         const random_stream &line, const float *modes, uint32_t *charge,
                         const Rows<const float> &bright, uint16_t *words)
{
    const size_t row_pixel = (static_cast<size_t>(line.panel) * stage.rows + line.row) * stage.cols;
#pragma unroll 1
    for (unsigned first = 0; first < stage.cols; first += STEP) {
        const unsigned col = first + lane_offset();
        const size_t pixel = row_pixel + col;
        float bases[OWN], gains[OWN], photons[OWN], normals[OWN], own_modes[OWN];
        unsigned kinds[OWN], found[OWN];
#pragma unroll
        for (unsigned i = 0; i < OWN; i++) {
            bases[i] = __ldg(stage.bases + pixel + i * RANDOM_LANES);
            gains[i] = __ldg(stage.gains + pixel + i * RANDOM_LANES);
            kinds[i] = __ldg(stage.kinds + pixel + i * RANDOM_LANES);
            photons[i] = dim_photons(charge[col + i * RANDOM_LANES]);
            charge[col + i * RANDOM_LANES] = 0;
        }
        if (bright.own) {
#pragma unroll
            for (unsigned i = 0, at = col; i < OWN; i++, at += RANDOM_LANES)
                photons[i] +=
                    bright_photons(stage.mean_leak, bright.above + at, bright.own + at, bright.below + at);
        }
        const threefry4x32_ctr_t drawn = step_words(line, RANDOM_READ_NOISE, first);
        static_assert(PIXEL_GOOD == 3, "only a good pixel has both bits");
        bool is_usual = (kinds[0] & kinds[1] & kinds[2] & kinds[3]) == PIXEL_GOOD;
#pragma unroll
        for (unsigned i = 0; i < OWN; i++) {
            normals[i] = interpolate_normal(tables.quantiles, drawn.v[i]);
            own_modes[i] = modes[__umulhi(2 * (col + i * RANDOM_LANES), plan.bank_reciprocal)];
            found[i] = pixel_word(&stage, stage.ranges[0], bases[i], gains[i], photons[i],
                                  pixel_noise(PIXEL_GOOD, normals[i], own_modes[i]));
            is_usual &= photons[i] <= plan.lowest_threshold;
        }
        if (!is_usual) {
#pragma unroll
            for (unsigned i = 0; i < OWN; i++)
                if (kinds[i] != PIXEL_GOOD || photons[i] > plan.lowest_threshold)
                    found[i] = careful_word(stage, pixel + i * RANDOM_LANES, kinds[i], photons[i], normals[i],
                                            own_modes[i]);
        }
        uint16_t *to = words + col;
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            if (col + i * RANDOM_LANES < stage.cols)
                to[i * RANDOM_LANES] = static_cast<uint16_t>(found[i]);
    }
}

__device__ Light light_of_row(const stage &stage, const exposure &exposure, const shot &shot,
                              const random_stream &line)
{
    const size_t pixel = (static_cast<size_t>(line.panel) * stage.rows + line.row) * stage.cols;
    const size_t grain_row =
        (static_cast<size_t>(blockIdx.x) * exposure.panels + blockIdx.z) * stage.grain_rows +
        line.row / GRAIN_PIXELS;
    const spot_span spots = spots_of_row(&shot, line.panel, line.row);
    if (stage.parts)
        return {Light::SPECKLED, stage.mean + pixel, exposure.grains + grain_row * stage.grain_cols, spots};
    if (stage.pump_change)
        return {Light::PUMPED, stage.mean + pixel, stage.pump_change + pixel, spots};
    return {Light::PLAIN, stage.mean + pixel, nullptr, spots};
}

/* The grid is (shots, bands, panels), so that the blocks that run together share their constants. */
__global__ void __launch_bounds__(MOST_WARPS *WARP, 3)
    draw_bands(const stage stage, const Plan plan, const shot *shots, const exposure exposure)
{
    extern __shared__ uint32_t memory[];
    constexpr unsigned TABLE_WORDS = sizeof(sensor_tables) / 4;
    const Layout &layout = plan.layout;
    const unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP,
                   ring_cells = layout.ring_rows * layout.stride;
    const sensor_tables &tables = *reinterpret_cast<const sensor_tables *>(memory);
    uint32_t *own_words = memory + TABLE_WORDS + warp * layout.warp_words;
    uint32_t *charges = memory + TABLE_WORDS + layout.warps * layout.warp_words;
    float *brights = reinterpret_cast<float *>(charges + ring_cells);
    uint32_t *is_bright = charges + 2 * ring_cells; /* by row of the ring */
    for (unsigned i = threadIdx.x; i < TABLE_WORDS; i += blockDim.x)
        memory[i] = reinterpret_cast<const uint32_t *>(stage.tables)[i];
    for (unsigned i = threadIdx.x; i < 2 * ring_cells + layout.ring_rows; i += blockDim.x)
        charges[i] = 0;
    __syncthreads();

    const shot shot = shots[blockIdx.x];
    const int top = blockIdx.y * plan.band_rows, bottom = min(top + plan.band_rows, stage.rows);
    const size_t place = blockIdx.x * exposure.frame_stride + blockIdx.z * exposure.panel_stride;
    random_stream line = {stage.seed, shot.frame, RANDOM_READ_NOISE, exposure.first_panel + blockIdx.z, 0};
    /* The rings turn by `warps` rows a round, which is the same as two rows back. */
    auto before = [&](unsigned slot) { return slot ? slot - 1 : layout.ring_rows - 1; };
    auto start = [&](unsigned slot) { return slot * layout.stride + 1; };
    unsigned below = warp;
#pragma unroll 1
    for (int first = top - 1; first <= bottom; first += layout.warps, below = before(before(below))) {
        const int row = first + warp;
        const unsigned own = before(below), above = before(own), higher = before(above);
        const bool is_lit = stage.mean && row >= 0 && row <= bottom && row < static_cast<int>(stage.rows);
        bool any_bright = false;
        line.row = row;
        if (is_lit) {
            const bool is_kept = exposure.photons && row >= top && row < bottom;
            any_bright = absorb_row(
                tables, shot, light_of_row(stage, exposure, shot, line), line, stage.cols,
                reinterpret_cast<uint16_t *>(own_words),
                {charges + start(above), charges + start(own), charges + start(below)}, brights + start(own),
                is_kept ? exposure.photons + place + static_cast<size_t>(row) * stage.cols : nullptr);
        } else {
#pragma unroll 1
            for (unsigned col = lane; col < stage.cols; col += WARP)
                brights[start(own) + col] = 0;
        }
        any_bright = __any_sync(ALL_LANES, any_bright);
        if (!lane)
            is_bright[own] = any_bright;
        __syncthreads();

        line.row = row - 1;
        if (row > top && row <= bottom) {
            float *modes = reinterpret_cast<float *>(own_words);
            const bool is_near = is_bright[higher] | is_bright[above] | is_bright[own];
            draw_modes(stage, tables, line, plan.banks, modes);
            read_row(
                stage, plan, tables, line, modes, charges + start(above),
                {brights + start(higher), is_near ? brights + start(above) : nullptr, brights + start(own)},
                exposure.words + place + static_cast<size_t>(line.row) * stage.cols);
        } else {
#pragma unroll 1
            for (unsigned col = lane; col < stage.cols; col += WARP)
                charges[start(above) + col] = 0;
        }
        __syncthreads();
    }
}

/* The grid is (spans, grain rows, panels). A thread keeps four parts of the fields in registers, and takes
 * them through every frame up to each shot's. */
__global__ void __launch_bounds__(MOST_PARTS *RANDOM_LANES)
    advance_grains(const stage stage, const shot *shots, unsigned count, const exposure exposure)
{
    __shared__ float quantiles[QUANTILE_STEPS], span[GRAIN_SPAN * MOST_PARTS];
    const size_t line = static_cast<size_t>(blockIdx.z) * stage.grain_rows + blockIdx.y;
    const size_t shot_grains = static_cast<size_t>(exposure.panels) * stage.grain_rows * stage.grain_cols;
    const unsigned first_grain = blockIdx.x * GRAIN_SPAN,
                   grains = min(GRAIN_SPAN, stage.grain_cols - first_grain);
    const unsigned own = threadIdx.x / RANDOM_LANES * RANDOM_GROUP_WORDS + threadIdx.x % RANDOM_LANES;
    const size_t first = line * stage.grain_cols + first_grain;
    float *stored = exposure.fields + first * stage.parts + own, fields[OWN];
    for (unsigned i = threadIdx.x; i < QUANTILE_STEPS; i += blockDim.x)
        quantiles[i] = stage.tables->quantiles[i];
#pragma unroll
    for (unsigned i = 0; i < OWN; i++)
        fields[i] = own + i * RANDOM_LANES < grains * stage.parts ? stored[i * RANDOM_LANES] : 0;
    __syncthreads();

    random_stream stream = {stage.seed, exposure.next_frame, RANDOM_SPECKLE,
                            exposure.first_panel + blockIdx.z, blockIdx.y};
    for (unsigned taken = 0; taken < count; taken++) {
        const shot shot = shots[taken];
        for (stream.frame = speckle_start(shot.frame, stream.frame); stream.frame <= shot.frame;
             stream.frame++) {
            const threefry4x32_ctr_t words = random_block(&stream, blockIdx.x * blockDim.x + threadIdx.x);
#pragma unroll
            for (unsigned i = 0; i < OWN; i++)
                fields[i] =
                    advance_field(&stage, stream.frame, fields[i], interpolate_normal(quantiles, words.v[i]));
        }
#pragma unroll
        for (unsigned i = 0; i < OWN; i++)
            span[own + i * RANDOM_LANES] = fields[i];
        __syncthreads();
        for (unsigned grain = threadIdx.x; grain < grains; grain += blockDim.x)
            exposure.grains[taken * shot_grains + first + grain] =
                grain_light(&shot, span + grain * stage.parts, stage.parts);
        __syncthreads();
    }
#pragma unroll
    for (unsigned i = 0; i < OWN; i++)
        if (own + i * RANDOM_LANES < grains * stage.parts)
            stored[i * RANDOM_LANES] = fields[i];
}

/* The grid is (shots, rows, panels). */
__global__ void draw_ramp(const stage stage, const shot *shots, const exposure exposure)
{
    const unsigned row = blockIdx.y, panel = exposure.first_panel + blockIdx.z;
    const uint64_t frame = shots[blockIdx.x].frame;
    const uint8_t *kinds = stage.kinds + (static_cast<size_t>(panel) * stage.rows + row) * stage.cols;
    uint16_t *words = exposure.words + blockIdx.x * exposure.frame_stride +
                      blockIdx.z * exposure.panel_stride + static_cast<size_t>(row) * stage.cols;
    for (unsigned col = threadIdx.x; col < stage.cols; col += blockDim.x)
        words[col] = static_cast<uint16_t>(
            kinds[col] == PIXEL_DISABLED ? 0 : ramp_word(&stage, frame, panel, row, col));
}

Plan plan_launch(const stage &stage, unsigned warps, size_t panel_frames)
{
    /* Each band absorbs two rows that are not its own, so bands are as long as still fills the GPU. Then they
     * are evened out. */
    auto band_rows = [&](uint64_t rounds) { return static_cast<unsigned>(rounds * warps - 2); };
    const uint64_t fewest_rounds = divide_up(3, warps);
    uint64_t rounds = MOST_ROUNDS * MOST_WARPS / warps;
    while (rounds > fewest_rounds && panel_frames * divide_up(stage.rows, band_rows(rounds)) < ENOUGH_BLOCKS)
        rounds--;
    rounds = divide_up(divide_up(stage.rows, divide_up(stage.rows, band_rows(rounds))) + 2, warps);
    float lowest = INFINITY;
    for (unsigned plane = 1; plane < stage.range_count; plane++)
        lowest = fminf(lowest, stage.ranges[plane].threshold);
    return {Layout(stage, warps), band_rows(rounds),
            static_cast<unsigned>(divide_up(stage.cols, stage.bank_cols)),
            static_cast<unsigned>(divide_up(1u << 31, stage.bank_cols)), lowest};
}

} // namespace

enum status sensor_prepare_cuda(const stage *stage, unsigned *warps, struct error *error)
{
    int device, most_bytes;
    TRY(cuda_check(cudaGetDevice(&device), "finding the device", error));
    TRY(cuda_check(cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
                   "reading its shared memory", error));
    for (*warps = MOST_WARPS;
         *warps && Layout(*stage, *warps).words() * 4 > static_cast<unsigned>(most_bytes);)
        *warps /= 2;
    if (!*warps && !stage->is_pattern)
        return FAIL(error, STATUS_HOST, "rows of %u pixels are too long for this GPU to draw", stage->cols);
    return cuda_check(cudaFuncSetAttribute(reinterpret_cast<const void *>(draw_bands),
                                           cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes),
                      "allowing shared memory", error);
}

enum status sensor_expose_cuda(device_queue *queue, const stage *stage, unsigned warps, const shot *shots,
                               uint32_t count, const exposure *exposure, struct error *error)
{
    const unsigned panels = exposure->panels;
    if (stage->is_pattern)
        return cuda_launch("draw ramp", draw_ramp, dim3(count, stage->rows, panels), RAMP_THREADS, 0, queue,
                           error, *stage, shots, *exposure);
    if (stage->parts)
        TRY(cuda_launch("draw grains", advance_grains,
                        dim3(divide_up(stage->grain_cols, GRAIN_SPAN), stage->grain_rows, panels),
                        stage->parts * RANDOM_LANES, 0, queue, error, *stage, shots, count, *exposure));
    const Plan plan = plan_launch(*stage, warps, static_cast<size_t>(count) * panels);
    return cuda_launch("draw bands", draw_bands, dim3(count, divide_up(stage->rows, plan.band_rows), panels),
                       warps * WARP, plan.layout.words() * 4, queue, error, *stage, plan, shots, *exposure);
}
