/* Three kernels: a screen of all pixels at the speed of memory, a thread for each group that passed it, and
 * the results put in order. Spots crowd into a few panels of a few events; the queue between the first two
 * spreads them over the whole GPU. */
#include "pipeline/calibrate/inputs.cuh"

extern "C" {
#include "pipeline/trigger/peaks/finder.h"
#include "pipeline/trigger/peaks/job.h"
}

namespace
{

/* Small blocks, so that a short queue too reaches every multiprocessor. */
constexpr unsigned CONFIRM_THREADS = 64;
constexpr unsigned CONFIRM_MOST_BLOCKS = 4096;

__host__ __device__ uint32_t groups_of_frame(const frames &batch)
{
    return batch.chunks * CHUNK_GROUPS;
}

/* Knowing the kind of input leaves no branch between the loads. */
template <bool Floats> __device__ panel_view view_of(const frames &batch, uint32_t frame)
{
    __builtin_assume(batch.input_is_float == Floats);
    return {&batch, frame / batch.panels, frame % batch.panels};
}

template <class Input>
__global__ void __launch_bounds__(THREADS, 3)
    screen_kernel(const __grid_constant__ peaks_job job, uint32_t events_per_block)
{
    __shared__ __align__(16) typename Input::Shared shared;
    const uint32_t first = blockIdx.z * events_per_block,
                   end = min(first + events_per_block, job.frames.events);
    Input input(job.frames, shared, first, end);
    for (uint32_t event = first; event < end; event++) {
        float values[GROUP_VALUES];
        input.next(values);
        if (group_has_seeds(&job.settings, values))
            job.seeded[atomicAdd(job.seeded_count, 1)] =
                (event * job.frames.panels + blockIdx.y) * groups_of_frame(job.frames) +
                blockIdx.x * CHUNK_GROUPS + threadIdx.x;
    }
}

template <bool Floats>
__global__ void __launch_bounds__(CONFIRM_THREADS) confirm_kernel(const __grid_constant__ peaks_job job)
{
    const uint32_t groups = groups_of_frame(job.frames), count = *job.seeded_count;
    for (uint32_t i = blockIdx.x * CONFIRM_THREADS + threadIdx.x; i < count;
         i += gridDim.x * CONFIRM_THREADS) {
        const uint32_t group = job.seeded[i], frame = group / groups;
        const uint32_t peaks = group_peaks(&job.settings, view_of<Floats>(job.frames, frame), group % groups);
        if (peaks && job.lists)
            job.marks[group] = static_cast<uint16_t>(peaks);
        else if (peaks)
            atomicAdd(job.tallies + frame, __popc(peaks));
    }
}

__global__ void __launch_bounds__(THREADS) count_kernel(const __grid_constant__ peaks_job job)
{
    const uint32_t frame = blockIdx.x * THREADS + threadIdx.x;
    if (frame == 0)
        *job.seeded_count = 0;
    if (frame < job.frames.events * job.frames.panels) {
        job.counts[frame] = job.tallies[frame];
        job.tallies[frame] = 0;
    }
}

/* A block for each frame. Its threads take equal stretches of the marks, in order. */
template <bool Floats>
__global__ void __launch_bounds__(THREADS) list_kernel(const __grid_constant__ peaks_job job)
{
    __shared__ uint32_t warp_sums[WARPS], pixels[PEAKS_MAX];
    const uint32_t frame = blockIdx.x, stretch = job.frames.chunks, first = threadIdx.x * stretch;
    uint16_t *const marks = job.marks + frame * groups_of_frame(job.frames);

    uint32_t own = 0;
    for (uint32_t group = first; group < first + stretch; group++)
        own += __popc(marks[group]);
    const Scan scan = block_scan(own, warp_sums);
    for (uint32_t group = first, place = scan.before; place < scan.before + own; group++) {
        for (uint32_t left = marks[group]; left; left &= left - 1, place++) {
            if (place < PEAKS_MAX)
                pixels[place] = group * GROUP_VALUES + lowest_bit(left);
            marks[group] = 0;
        }
    }
    __syncthreads();

    const uint32_t count = min(scan.total, uint32_t{PEAKS_MAX});
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        peak found;
        measure_peak(&job.settings, view_of<Floats>(job.frames, frame), pixels[i], &found);
        job.lists[size_t{frame} * PEAKS_MAX + i] = found;
    }
    if (threadIdx.x == 0)
        job.counts[frame] = count;
    if (threadIdx.x == 0 && frame == 0)
        *job.seeded_count = 0;
}

template <class Input, bool Floats>
enum status find(device_queue *queue, const peaks_job &job, struct error *error)
{
    const FrameGrid grid = frame_grid(job.frames);
    const uint32_t count = job.frames.events * job.frames.panels;
    const uint32_t confirm_blocks =
        std::min(count * groups_of_frame(job.frames) / CONFIRM_THREADS, CONFIRM_MOST_BLOCKS);
    TRY(cuda_launch("peak screen", screen_kernel<Input>, grid.blocks, THREADS, 0, queue, error, job,
                    grid.events_per_block));
    TRY(cuda_launch("peak test", confirm_kernel<Floats>, confirm_blocks, CONFIRM_THREADS, 0, queue, error,
                    job));
    if (job.lists)
        return cuda_launch("peak list", list_kernel<Floats>, count, THREADS, 0, queue, error, job);
    return cuda_launch("peak count", count_kernel, (count + THREADS - 1) / THREADS, THREADS, 0, queue, error,
                       job);
}

} // namespace

enum status cuda_find_peaks(device *, device_queue *queue, const peaks_job *job, struct error *error)
{
    return job->frames.input_is_float ? find<FloatInput, true>(queue, *job, error)
                                      : find<CalibratedInput, false>(queue, *job, error);
}
