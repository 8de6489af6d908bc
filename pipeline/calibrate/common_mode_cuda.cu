/* Each pass has a kernel, which reads the words, subtracts the corrections of the passes before it, and
 * leaves its own in a table. So floats are written only once, at the end. The usual rows and columns take the
 * kernels of common_mode_lines.cuh, and this file's take groups of any shape. */
#include "pipeline/calibrate/common_mode_lines.cuh"

namespace
{

struct Sum {
    __device__ static uint32_t of_warp(uint32_t value)
    {
        return __reduce_add_sync(ALL_LANES, value);
    }
};

struct Highest {
    __device__ static uint32_t of_warp(uint32_t value)
    {
        return __reduce_max_sync(ALL_LANES, value);
    }
};

struct WarpTeam {
    static constexpr unsigned SIZE = WARP, PER_BLOCK = WARPS, KEPT = 8;
    static constexpr bool IS_FIRST = false;

    template <class Operation> __device__ static uint32_t reduce(uint32_t value)
    {
        return Operation::of_warp(value);
    }
};

struct BlockTeam {
    static constexpr unsigned SIZE = WARP * WARP, PER_BLOCK = 1, KEPT = 32;
    static constexpr bool IS_FIRST = true; /* it only has banks, so no pass comes before it */

    template <class Operation> __device__ static uint32_t reduce(uint32_t value)
    {
        __shared__ uint32_t of_warps[WARP];
        value = Operation::of_warp(value);
        __syncthreads();
        if (lane_id() == 0)
            of_warps[warp_id()] = value;
        __syncthreads();
        return Operation::of_warp(of_warps[lane_id()]);
    }
};

/* Gives a pixel of frame y in ADU, after so many of the passes. */
__device__ inline float value_after(const common_mode_job &job, int passes, uint32_t pixel)
{
    const uint32_t event = blockIdx.y / job.words.panels, panel = blockIdx.y % job.words.panels;
    const uint16_t *words = reinterpret_cast<const uint16_t *>(frames_pixels(&job.words, event, panel));
    float value = common_mode_start(&job, panel, pixel, words[pixel]);
#pragma unroll 1
    for (const common_mode_pass *pass = job.passes; pass < job.passes + passes; pass++)
        if (pass->groups)
            value = common_mode_subtract(
                value, corrections_of(*pass, blockIdx.y)[common_mode_group_of(&job.words, pass, pixel)]);
    return value;
}

/* Gives the key of a group's pixel. Few shapes need this, so it is compiled only once. */
__device__ __noinline__ uint32_t key_after(const common_mode_job &job, int passes, pixel_group group,
                                           uint32_t at)
{
    return median_key(
        value_after(job, passes, group.first + at / group.cols * job.words.cols + at % group.cols));
}

/* This is one thread's share of a group, of which it keeps as much in registers as fits. */
template <class Team> class Share
{
  public:
    __device__ Share(const common_mode_job &job, int pass, pixel_group group)
        : job(job), pass(pass), group(group), size(group.rows * group.cols)
    {
#pragma unroll
        for (uint32_t i = 0; i < Team::KEPT; i++) {
            const uint32_t at = min(own(i), size - 1);
            const uint32_t key =
                Team::IS_FIRST
                    ? median_key(value_after(
                          job, 0, group.first + at + at / group.cols * (job.words.cols - group.cols)))
                    : key_after(job, pass, group, at);
            kept[i] = own(i) < size ? key : COMMON_MODE_ABSENT_KEY;
        }
    }

    template <class Visit> __device__ void for_keys(Visit visit) const
    {
#pragma unroll
        for (uint32_t key : kept)
            visit(key);
#pragma unroll 1
        for (uint32_t at = own(Team::KEPT); at < size; at += Team::SIZE)
            visit(key_after(job, pass, group, at));
    }

    /* Over the whole team. */
    template <class Test> __device__ uint32_t count(Test test) const
    {
        uint32_t found = 0;
        for_keys([&](uint32_t key) { found += test(key); });
        return Team::template reduce<Sum>(found);
    }

  private:
    __device__ static uint32_t own(uint32_t i)
    {
        return i * Team::SIZE + threadIdx.x % Team::SIZE;
    }

    const common_mode_job &job;
    const int pass;
    const pixel_group group;
    const uint32_t size;
    uint32_t kept[Team::KEPT];
};

/* Every branch is taken by whole teams. */
template <class Team> __device__ float find_correction(const common_mode_pass &pass, const Share<Team> &share)
{
    const uint32_t count = share.count([](uint32_t key) { return key != COMMON_MODE_ABSENT_KEY; });
    if (count < pass.least_pixels || share.count([](uint32_t key) { return common_mode_key_is_nan(key); }))
        return 0;
    median_search search = median_start(count, pass.largest, median_first_guess(count));
    uint32_t least, greatest;
    do {
#pragma unroll 1
        for (int probe = 0; probe < MEDIAN_PROBES && median_wants_probe(&search); probe++) {
            const uint32_t under = share.count([&](uint32_t key) { return key < median_key(search.pivot); });
            median_take_miss(&search, probe, median_miss(under, count));
        }
        least = COMMON_MODE_ABSENT_KEY, greatest = 0;
        share.for_keys([&](uint32_t key) {
            least = key < median_key(search.low) ? least : min(least, key);
            greatest = key < median_key(search.high) ? max(greatest, key) : greatest;
        });
        least = ~Team::template reduce<Highest>(~least);
        greatest = Team::template reduce<Highest>(greatest);
    } while (!median_conclude(&search, median_value(least), median_value(greatest)));
    return common_mode_correction(&pass, search.median);
}

/* Block (x, y) works on frame y. A group belongs to a team of threads, which is a warp or a whole block. */
template <class Team>
__global__ void __launch_bounds__(Team::SIZE *Team::PER_BLOCK)
    pass_kernel(const __grid_constant__ common_mode_job job, int number)
{
    const common_mode_pass &pass = job.passes[number];
    const uint32_t group = blockIdx.x * Team::PER_BLOCK + threadIdx.x / Team::SIZE;
    if (group >= pass.groups)
        return;
    const Share<Team> share(job, number, common_mode_group(&job.words, &pass, group));
    const float correction = find_correction(pass, share);
    if (threadIdx.x % Team::SIZE == 0)
        corrections_of(pass, blockIdx.y)[group] = correction;
}

__global__ void __launch_bounds__(THREADS) finish_kernel(const __grid_constant__ common_mode_job job)
{
    const uint32_t event = blockIdx.y / job.words.panels, panel = blockIdx.y % job.words.panels;
    float *values = common_mode_values(&job, blockIdx.y);
    const uint32_t first = blockIdx.x * CHUNK_VALUES, end = min(first + CHUNK_VALUES, job.words.values);
    for (uint32_t pixel = first + threadIdx.x; pixel < end; pixel += THREADS)
        values[pixel] =
            common_mode_finish(&job.words, event, panel, pixel, value_after(job, COMMON_MODE_PASSES, pixel));
}

template <class Team>
enum status launch_pass(const common_mode_job &job, int number, device_queue *queue, struct error *error)
{
    const dim3 blocks((job.passes[number].groups + Team::PER_BLOCK - 1) / Team::PER_BLOCK,
                      job.words.events * job.words.panels);
    return cuda_launch("common mode", pass_kernel<Team>, blocks, Team::SIZE * Team::PER_BLOCK, 0, queue,
                       error, job, number);
}

} // namespace

enum status cuda_common_mode(const common_mode *state, device_queue *queue, struct error *error)
{
    const common_mode_job &job = state->job;
    bool is_finished = false;
    for (int number = 0; number < COMMON_MODE_PASSES; number++) {
        const common_mode_pass &pass = job.passes[number];
        if (!pass.groups)
            continue;
        is_finished = has_usual_lines(job, number);
        if (is_finished)
            TRY(launch_lines(job, number, queue, error));
        else if (number == PASS_BANKS && pass.rows * pass.cols > BlockTeam::SIZE)
            TRY(launch_pass<BlockTeam>(job, number, queue, error));
        else
            TRY(launch_pass<WarpTeam>(job, number, queue, error));
    }
    if (is_finished)
        return STATUS_OK;
    return cuda_launch("gains", finish_kernel, dim3(job.words.chunks, job.words.events * job.words.panels),
                       THREADS, 0, queue, error, job);
}
