/* A search has three kernels: a screen of all pixels at the speed of memory, a test of the groups that passed
 * it, and a count. Spots crowd into a few panels of a few events; the queue between the first two spreads
 * them over the whole GPU. A fourth kernel puts a kept frame's peaks in order. */
#include "pipeline/calibrate/inputs.cuh"

extern "C" {
#include "pipeline/trigger/peaks/finder.h"
#include "pipeline/trigger/peaks/job.h"
}

namespace
{

/* Small blocks, so that a short queue too reaches every multiprocessor. */
constexpr unsigned CONFIRM_THREADS = 64;
constexpr unsigned CONFIRM_BLOCKS_PER_SM = 10;
constexpr unsigned CONFIRM_MOST_BLOCKS = 4096;

/* A warp reads its windows in bands of three rows. A lane has this many columns of them under way at once. */
constexpr int BAND_ROWS = 3, BANDS = WINDOW_SIDE / BAND_ROWS;
constexpr int COLUMNS_AT_ONCE = 3;

__host__ __device__ uint32_t groups_of_frame(const frames &batch)
{
    return batch.chunks * CHUNK_GROUPS;
}

/* A lane has a bit for each event from `first` on in which its group has seeds. On bright frames an atomic
 * for each warp and event would take as long as the screen, since all have one address. */
__device__ void enqueue(const peaks_job &job, uint32_t first, uint32_t seeded)
{
    const uint32_t through = warp_scan(__popc(seeded));
    uint32_t place = 0;
    if (lane_id() == WARP - 1 && through)
        place = atomicAdd(job.seeded_count, through);
    place = __shfl_sync(ALL_LANES, place, WARP - 1) + through - __popc(seeded);
#pragma unroll 1
    for (; seeded; seeded &= seeded - 1)
        job.seeded[place++] =
            ((first + lowest_bit(seeded)) * job.frames.panels + blockIdx.y) * groups_of_frame(job.frames) +
            blockIdx.x * CHUNK_GROUPS + threadIdx.x;
}

template <class Input>
__global__ void __launch_bounds__(THREADS, 3)
    screen_kernel(const __grid_constant__ peaks_job job, uint32_t events_per_block)
{
    __shared__ __align__(16) typename Input::Shared shared;
    const uint32_t first = blockIdx.z * events_per_block,
                   end = min(first + events_per_block, job.frames.events);
    Input input(job.frames, shared, first, end);
    constexpr uint32_t EVENTS_PER_WORD = 32;
    for (uint32_t event = first; event < end; event += EVENTS_PER_WORD) {
        uint32_t seeded = 0;
#pragma unroll 1
        for (uint32_t i = 0; i < min(EVENTS_PER_WORD, end - event); i++) {
            float values[GROUP_VALUES];
            input.next(values);
            seeded |= uint32_t{group_has_seeds(&job.settings, values)} << i;
        }
        enqueue(job, event, seeded);
    }
}

template <frames_kind Kind>
__device__ uint32_t find_candidates(const peaks_job &job, frame_view view, uint32_t group)
{
    const uint32_t first = group * GROUP_VALUES;
    float values[GROUP_VALUES];
    if constexpr (Kind == FRAMES_OF_FLOATS) {
        load_floats(reinterpret_cast<const float *>(view.pixels) + first, values);
    } else {
        uint32_t pairs[GROUP_VALUES / 2];
        join_runs(load_run(job.frames, Kind, view, first),
                  load_run(job.frames, Kind, view, first + RUN_PIXELS), pairs);
        Calibrator(job.frames.calibration, view.panel_start + first)(pairs, values);
    }
    return group_candidates(&job.settings, &job.frames, group, values);
}

struct __align__(16) Candidate
{
    frame_view view;
    uint32_t row, col;
};

struct WarpRoom {
    Candidate candidates[WARP];
    int32_t levels[BAND_ROWS][WARP * WINDOW_SIDE]; /* the candidates' rows side by side */
};

/* Asks for the usual range's constants together with the words, since few words are of another. */
template <frames_kind Kind, int Count>
__device__ __forceinline__ void load_values(const frames &batch, const frame_view (&views)[Count],
                                            const uint32_t (&pixels)[Count], float (&kev)[Count])
{
    if constexpr (Kind == FRAMES_OF_FLOATS) {
#pragma unroll
        for (int i = 0; i < Count; i++)
            kev[i] = view_value(&batch, Kind, views[i], pixels[i]);
    } else {
        const calibration &table = batch.calibration;
        uint32_t words[Count], switched = 0;
        float pedestals[Count], factors[Count];
        const auto load_constants = [&](int i, uint32_t code) {
            const size_t panel = code * table.plane + views[i].panel_start;
            pedestals[i] = __ldg(table.pedestals + panel + pixels[i]);
            factors[i] = __ldg(table.factors + panel + pixels[i]);
        };
#pragma unroll
        for (int i = 0; i < Count; i++) {
            words[i] = view_word(&batch, Kind, views[i], pixels[i]);
            load_constants(i, table.usual_code);
        }
        __syncwarp(); /* or the compiler would wait for some words before it asks for the others */
#pragma unroll
        for (uint32_t word : words)
            switched |= word ^ table.usual_code << table.range_shift;
        if (switched & table.range_mask) {
#pragma unroll
            for (int i = 0; i < Count; i++)
                load_constants(i, (words[i] & table.range_mask) >> table.range_shift);
        }
#pragma unroll
        for (int i = 0; i < Count; i++)
            kev[i] = (adc_in_pair(table, words[i], false) - pedestals[i]) * factors[i];
    }
}

/* The cache serves one line a cycle, so neighbouring lanes read neighbouring pixels. No branch lies between
 * the loads: a lane with no pixel to read takes the panel's first. */
template <frames_kind Kind>
__device__ __forceinline__ void load_band(const frames &batch, WarpRoom &room, uint32_t candidates, int band)
{
    const uint32_t columns = candidates * WINDOW_SIDE;
#pragma unroll 1
    for (uint32_t first = lane_id(); first - lane_id() < columns; first += COLUMNS_AT_ONCE * WARP) {
        constexpr int PIXELS = COLUMNS_AT_ONCE * BAND_ROWS;
        frame_view views[PIXELS];
        uint32_t pixels[PIXELS];
        bool inside[PIXELS];
#pragma unroll
        for (int i = 0; i < PIXELS; i++) {
            const uint32_t column = min(first + i / BAND_ROWS * WARP, columns - 1);
            const Candidate of = room.candidates[column / WINDOW_SIDE];
            const uint32_t row = of.row + window_row(band * BAND_ROWS + i % BAND_ROWS),
                           col = of.col + column % WINDOW_SIDE - RING_REACH;
            views[i] = of.view;
            inside[i] = is_on_panel(&batch, row, col);
            pixels[i] = inside[i] ? row * batch.cols + col : 0;
        }
        float kev[PIXELS];
        load_values<Kind>(batch, views, pixels, kev);
#pragma unroll
        for (int i = 0; i < PIXELS; i++)
            room.levels[i % BAND_ROWS][first + i / BAND_ROWS * WARP] = level_of(inside[i] ? kev[i] : NAN);
    }
}

/* Each lane sums its own window, for as long as that may be a summit's. */
template <frames_kind Kind>
__device__ __forceinline__ void sum_windows(const frames &batch, WarpRoom &room, const Candidate &own,
                                            window &window)
{
    static_assert(WINDOW_SIDE % BAND_ROWS == 0 && WINDOW_SIDE % COLUMNS_AT_ONCE == 0);
#pragma unroll 1
    for (int band = 0; band < BANDS; band++) {
        const uint32_t summits = __ballot_sync(ALL_LANES, window.is_summit);
        const uint32_t rank = __popc(summits & ((1u << lane_id()) - 1));
        if (window.is_summit)
            room.candidates[rank] = own;
        __syncwarp();
        load_band<Kind>(batch, room, __popc(summits), band);
        __syncwarp();
#pragma unroll
        for (int turn = 0; turn < WINDOW_SIDE; turn++)
            if (turn / BAND_ROWS == band && window.is_summit)
                window_add_row(&window, window_row(turn), room.levels[turn % BAND_ROWS] + rank * WINDOW_SIDE);
        __syncwarp();
    }
}

/* A lane has a group from the queue, and the warp tests one candidate of each of its groups at a time. */
template <frames_kind Kind>
__global__ void __launch_bounds__(CONFIRM_THREADS, CONFIRM_BLOCKS_PER_SM)
    confirm_kernel(const __grid_constant__ peaks_job job)
{
    __shared__ WarpRoom rooms[CONFIRM_THREADS / WARP];
    const frames &batch = job.frames;
    const uint32_t groups = groups_of_frame(batch), count = *job.seeded_count;
    for (uint32_t i = blockIdx.x * CONFIRM_THREADS + threadIdx.x; i - lane_id() < count;
         i += gridDim.x * CONFIRM_THREADS) {
        const uint32_t seeded = job.seeded[min(i, count - 1)], frame = seeded / groups,
                       group = seeded % groups;
        const frame_view view = frames_view(&batch, frame / batch.panels, frame % batch.panels);
        uint32_t left = i < count ? find_candidates<Kind>(job, view, group) : 0;
        for (; __any_sync(ALL_LANES, left); left &= left - 1) {
            const uint32_t pixel = group * GROUP_VALUES + lowest_bit(left);
            const Candidate own = {view, pixel / batch.cols, pixel % batch.cols};
            window window = window_start();
            window.is_summit = left;
            sum_windows<Kind>(batch, rooms[warp_id()], own, window);
            peak found = {own.row, own.col, 0, 0};
            if (!window.is_summit || !window_holds_peak(&job.settings, window, &found))
                continue;
            const uint32_t number = atomicAdd(job.tallies + frame, 1);
            if (number < PEAKS_MAX)
                job.places.store.peaks[peaks_stored_as(&job, frame) * PEAKS_MAX + number] = found;
        }
    }
}

__global__ void __launch_bounds__(THREADS) count_kernel(const __grid_constant__ peaks_job job)
{
    const uint32_t frame = blockIdx.x * THREADS + threadIdx.x;
    if (frame == 0)
        *job.seeded_count = 0;
    if (frame < job.frames.events * job.frames.panels) {
        job.counts[frame] = job.places.store.counts[peaks_stored_as(&job, frame)] = job.tallies[frame];
        job.tallies[frame] = 0;
    }
}

/* Of too many peaks the store has any, so the block searches again, chunk by chunk, until it has the first.
 */
__device__ void search_in_order(const peaks_job &job, uint32_t *pixels, peak *stored)
{
    __shared__ uint32_t warp_sums[WARPS];
    const frames &batch = job.frames;
    const frame_view view = frames_view(&batch, blockIdx.x / batch.panels, blockIdx.x % batch.panels);
    uint32_t count = 0;
    for (uint32_t group = threadIdx.x; count < PEAKS_MAX && group < groups_of_frame(batch);
         group += THREADS) {
        float values[GROUP_VALUES];
        for (uint32_t i = 0; i < GROUP_VALUES; i++)
            values[i] = view_value(&batch, frames_kind_of(&batch), view, group * GROUP_VALUES + i);
        uint32_t peaks = 0;
        for (uint32_t left = group_candidates(&job.settings, &batch, group, values); left; left &= left - 1) {
            peak unused;
            if (measure_peak(&job.settings, &batch, view, group * GROUP_VALUES + lowest_bit(left), &unused))
                peaks |= left & -left;
        }
        const Scan scan = block_scan(__popc(peaks), warp_sums);
        for (uint32_t place = count + scan.before; peaks && place < PEAKS_MAX; peaks &= peaks - 1)
            pixels[place++] = group * GROUP_VALUES + lowest_bit(peaks);
        count += scan.total;
        __syncthreads();
    }
    for (uint32_t i = threadIdx.x; i < PEAKS_MAX; i += THREADS)
        measure_peak(&job.settings, &batch, view, pixels[i], stored + i);
}

/* A block has a frame. A peak's place in the list is the number of peaks before it. */
__global__ void __launch_bounds__(THREADS, 4) list_kernel(const __grid_constant__ peaks_job job)
{
    __shared__ uint32_t pixels[PEAKS_MAX];
    __shared__ uint16_t in_order[PEAKS_MAX];
    const size_t number = peaks_stored_as(&job, blockIdx.x);
    peak *stored = job.places.store.peaks + number * PEAKS_MAX;
    const uint32_t found = job.places.store.counts[number], count = min(found, uint32_t{PEAKS_MAX});
    if (threadIdx.x == 0)
        job.counts[blockIdx.x] = count;
    if (found > PEAKS_MAX)
        search_in_order(job, pixels, stored);
    for (uint32_t i = threadIdx.x; i < count; i += THREADS)
        pixels[i] = stored[i].row * job.frames.cols + stored[i].col;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        uint32_t place = 0;
        for (uint32_t other = 0; other < count; other++)
            place += pixels[other] < pixels[i];
        in_order[place] = static_cast<uint16_t>(i);
    }
    __syncthreads();

    /* Neighbouring vectors cross the bus in large packets. */
    static_assert(sizeof(peak) == sizeof(uint4));
    uint4 *list = reinterpret_cast<uint4 *>(job.lists + size_t{blockIdx.x} * PEAKS_MAX);
    for (uint32_t i = threadIdx.x; i < count; i += THREADS)
        list[i] = reinterpret_cast<const uint4 *>(stored)[in_order[i]];
}

} // namespace

enum status cuda_search_peaks(device *, device_queue *queue, const peaks_job *job, struct error *error)
{
    const frames_kind kind = frames_kind_of(&job->frames);
    const FrameGrid grid = frame_grid(job->frames);
    const uint32_t count = job->frames.events * job->frames.panels;
    TRY(cuda_launch("peak screen",
                    kind == FRAMES_OF_FLOATS ? screen_kernel<FloatInput> : screen_kernel<CalibratedInput>,
                    grid.blocks, THREADS, 0, queue, error, *job, grid.events_per_block));
    TRY(cuda_launch("peak test",
                    kind == FRAMES_OF_FLOATS  ? confirm_kernel<FRAMES_OF_FLOATS>
                    : kind == FRAMES_OF_TILES ? confirm_kernel<FRAMES_OF_TILES>
                                              : confirm_kernel<FRAMES_OF_WORDS>,
                    std::min(count * groups_of_frame(job->frames) / CONFIRM_THREADS, CONFIRM_MOST_BLOCKS),
                    CONFIRM_THREADS, 0, queue, error, *job));
    return cuda_launch("peak count", count_kernel, (count + THREADS - 1) / THREADS, THREADS, 0, queue, error,
                       *job);
}

enum status cuda_list_peaks(device *, device_queue *queue, const peaks_job *job, struct error *error)
{
    return cuda_launch("peak list", list_kernel, job->frames.events * job->frames.panels, THREADS, 0, queue,
                       error, *job);
}
