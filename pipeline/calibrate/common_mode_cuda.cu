/* A kernel for each step. Block (x, y) works on frame y. A group belongs to a team of threads, a warp or a
 * whole block, which keeps as much of it in registers as fits. */
#include "pipeline/block.cuh"

extern "C" {
#include "pipeline/calibrate/common_mode_job.h"
}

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

    template <class Operation> __device__ static uint32_t reduce(uint32_t value)
    {
        return Operation::of_warp(value);
    }
};

struct BlockTeam {
    static constexpr unsigned SIZE = WARP * WARP, PER_BLOCK = 1, KEPT = 32;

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

/* One thread's pixels of a group. No other thread touches them. */
template <class Team> class Share
{
  public:
    __device__ Share(float *frame, uint32_t frame_cols, pixel_group group)
        : corner(frame + group.first), frame_cols(frame_cols), cols(group.cols), size(group.rows * group.cols)
    {
#pragma unroll
        for (uint32_t i = 0; i < Team::KEPT; i++)
            kept[i] = own(i) < size ? common_mode_key(pixel(own(i))) : COMMON_MODE_ABSENT_KEY;
    }

    template <class Visit> __device__ void for_keys(Visit visit) const
    {
#pragma unroll
        for (uint32_t key : kept)
            visit(key);
#pragma unroll 1
        for (uint32_t at = own(Team::KEPT); at < size; at += Team::SIZE)
            visit(common_mode_key(pixel(at)));
    }

    /* Over the whole team. */
    template <class Test> __device__ uint32_t count(Test test) const
    {
        uint32_t found = 0;
        for_keys([&](uint32_t key) { found += test(key); });
        return Team::template reduce<Sum>(found);
    }

    __device__ void subtract(float correction)
    {
        for (uint32_t at = own(0); at < size; at += Team::SIZE) {
            float &value = pixel(at);
            if (value == value)
                value -= correction;
        }
    }

  private:
    __device__ static uint32_t own(uint32_t i)
    {
        return i * Team::SIZE + threadIdx.x % Team::SIZE;
    }

    __device__ float &pixel(uint32_t at) const
    {
        return corner[at / cols * frame_cols + at % cols];
    }

    float *const corner;
    const uint32_t frame_cols, cols, size;
    uint32_t kept[Team::KEPT];
};

/* As on the CPU, a limit is settled bit by bit until half of the keys lie under it. Every branch is taken by
 * whole teams. */
template <class Team>
__global__ void __launch_bounds__(Team::SIZE *Team::PER_BLOCK)
    pass_kernel(const __grid_constant__ common_mode_job job, const common_mode_pass pass)
{
    const uint32_t group = blockIdx.x * Team::PER_BLOCK + threadIdx.x / Team::SIZE;
    if (group >= pass.groups)
        return;
    Share<Team> share(common_mode_values(&job, blockIdx.y), job.words.cols,
                      common_mode_group(&job.words, &pass, group));
    const uint32_t count = share.count([](uint32_t key) { return key != COMMON_MODE_ABSENT_KEY; });
    if (count < pass.least_pixels || share.count([](uint32_t key) { return common_mode_key_is_nan(key); }))
        return;

    uint32_t limit = 0, under = 0;
#pragma unroll 1
    for (uint32_t bit = 1u << 31; bit && under < count / 2; bit >>= 1) {
        const uint32_t found = share.count([=](uint32_t key) { return key < (limit | bit); });
        if (found <= count / 2) {
            limit |= bit;
            under = found;
        }
    }
    uint32_t below = 0, middle = COMMON_MODE_ABSENT_KEY;
    share.for_keys([&](uint32_t key) {
        if (key < limit)
            below = max(below, key);
        else
            middle = min(middle, key);
    });
    below = Team::template reduce<Highest>(below);
    middle = ~Team::template reduce<Highest>(~middle);
    share.subtract(common_mode_correction(&pass, count, under == count / 2 ? below : middle, middle));
}

template <bool Start>
__global__ void __launch_bounds__(THREADS) pixel_kernel(const __grid_constant__ common_mode_job job)
{
    const uint32_t event = blockIdx.y / job.words.panels, panel = blockIdx.y % job.words.panels;
    const uint16_t *words = reinterpret_cast<const uint16_t *>(frames_pixels(&job.words, event, panel));
    float *values = common_mode_values(&job, blockIdx.y);
    const uint32_t first = blockIdx.x * CHUNK_VALUES, end = min(first + CHUNK_VALUES, job.words.values);
    for (uint32_t pixel = first + threadIdx.x; pixel < end; pixel += THREADS)
        values[pixel] = Start ? common_mode_start(&job, panel, pixel, words[pixel])
                              : common_mode_finish(&job.words, event, panel, pixel, values[pixel]);
}

template <class Team>
enum status launch_pass(const common_mode_job &job, const common_mode_pass &pass, device_queue *queue,
                        struct error *error)
{
    const dim3 blocks((pass.groups + Team::PER_BLOCK - 1) / Team::PER_BLOCK,
                      job.words.events * job.words.panels);
    return cuda_launch("common mode", pass_kernel<Team>, blocks, Team::SIZE * Team::PER_BLOCK, 0, queue,
                       error, job, pass);
}

} // namespace

enum status cuda_common_mode(const common_mode *state, device_queue *queue, struct error *error)
{
    const common_mode_job &job = state->job;
    const dim3 chunks(job.words.chunks, job.words.events * job.words.panels);
    TRY(cuda_launch("pedestals", pixel_kernel<true>, chunks, THREADS, 0, queue, error, job));
    for (const common_mode_pass *pass = job.passes; pass < job.passes + job.pass_count; pass++) {
        const bool large = pass->rows * pass->cols > BlockTeam::SIZE;
        TRY((large ? launch_pass<BlockTeam> : launch_pass<WarpTeam>)(job, *pass, queue, error));
    }
    return cuda_launch("gains", pixel_kernel<false>, chunks, THREADS, 0, queue, error, job);
}
