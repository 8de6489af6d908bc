/* The first kernel, put together from an input and an encoder, so that no calibrated frame reaches memory. */
#pragma once

#include <cuda_pipeline_primitives.h>

#include "pipeline/calibrate/cuda.cuh"
#include "pipeline/reduce/cuda/kernels.cuh"

/* This block's chunk of each frame in turn, fetched two frames ahead. A warp fetches only what it reads, so
 * there is no barrier. */
class WordFeed
{
  public:
    static constexpr unsigned STAGES = 3;
    struct Shared {
        uint4 stages[STAGES][CHUNK_VALUES * sizeof(uint16_t) / sizeof(uint4)];
    };

    __device__ WordFeed(const reduce_job &job, Shared &shared, uint32_t first_event, uint32_t end_event)
        : job(job), own(shared.stages[0] + warp_id() * 2 * WARP + lane_id()), fetched(first_event),
          end(end_event)
    {
        for (unsigned i = 0; i < STAGES - 1; i++)
            fetch(i);
    }

    __device__ void next(uint32_t (&pairs)[GROUP_VALUES / 2])
    {
        __pipeline_wait_prior(STAGES - 2);
        __syncwarp();
        fetch(stage ? stage - 1 : STAGES - 1);
        const uint4 *mine = own + stage * STAGE_VECTORS + lane_id();
        uint4 front = mine[0], back = mine[1];
        pairs[0] = front.x, pairs[1] = front.y, pairs[2] = front.z, pairs[3] = front.w;
        pairs[4] = back.x, pairs[5] = back.y, pairs[6] = back.z, pairs[7] = back.w;
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

  private:
    static constexpr unsigned STAGE_VECTORS = sizeof(Shared) / STAGES / sizeof(uint4);

    __device__ void fetch(unsigned into)
    {
        if (fetched < end) {
            const uint4 *from = reinterpret_cast<const uint4 *>(job_frame(&job, fetched++, blockIdx.y)) +
                                (blockIdx.x * STAGE_VECTORS + warp_id() * 2 * WARP + lane_id());
            __pipeline_memcpy_async(own + into * STAGE_VECTORS, from, sizeof(uint4));
            __pipeline_memcpy_async(own + into * STAGE_VECTORS + WARP, from + WARP, sizeof(uint4));
        }
        __pipeline_commit();
    }

    const reduce_job &job;
    uint4 *const own;
    uint32_t fetched;
    const uint32_t end;
    unsigned stage = 0;
};

/* In a table of (panel, padded pixels), where this block's chunk starts. */
__device__ inline size_t chunk_start(const reduce_job &job)
{
    return (static_cast<size_t>(blockIdx.y) * job.chunks + blockIdx.x) * CHUNK_VALUES;
}

class CalibratedInput
{
  public:
    using Shared = WordFeed::Shared;
    using Value = float;

    __device__ CalibratedInput(const reduce_job &job, Shared &shared, uint32_t first_event,
                               uint32_t end_event)
        : feed(job, shared, first_event, end_event),
          calibrate(job.calibration, chunk_start(job) + threadIdx.x * GROUP_VALUES)
    {
    }

    __device__ void next(float (&values)[GROUP_VALUES])
    {
        uint32_t pairs[GROUP_VALUES / 2];
        feed.next(pairs);
        calibrate(pairs, values);
    }

  private:
    WordFeed feed;
    Calibrator calibrate;
};

class FloatInput
{
  public:
    struct Shared {
    };
    using Value = float;

    __device__ FloatInput(const reduce_job &job, Shared &, uint32_t first_event, uint32_t)
        : job(job), event(first_event)
    {
    }

    __device__ void next(float (&values)[GROUP_VALUES])
    {
        uint32_t bits[GROUP_VALUES];
        load_own(job_frame(&job, event++, blockIdx.y) + blockIdx.x * CHUNK_VALUES * sizeof(float), bits);
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            values[i] = __uint_as_float(bits[i]);
    }

  private:
    const reduce_job &job;
    uint32_t event;
};

/* An encoder writes a chunk of `count` values into a slot and returns its size. All threads call it. */
template <class Input, class Encoder>
__global__ void __launch_bounds__(THREADS, Encoder::BLOCKS_PER_SM)
    encode_kernel(const __grid_constant__ reduce_job job, uint32_t frames_per_block)
{
    __shared__ __align__(16) typename Input::Shared input_shared;
    __shared__ __align__(16) typename Encoder::Shared encoder_shared;
    const uint32_t chunk = blockIdx.x, panel = blockIdx.y;
    const uint32_t first = blockIdx.z * frames_per_block, end = min(first + frames_per_block, job.events);
    Input input(job, input_shared, first, end);

    if (!(chunk | panel | first | threadIdx.x))
        *job.output_used = 0;
    for (uint32_t i = threadIdx.x; !chunk && i < (end - first) * job.head.prefix_bytes; i += THREADS)
        stream_scratch(job,
                       (first + i / job.head.prefix_bytes) * job.panels + panel)[i % job.head.prefix_bytes] =
            job.head.prefix[i % job.head.prefix_bytes];

    for (uint32_t event = first; event < end; event++) {
        typename Input::Value values[GROUP_VALUES];
        input.next(values);
        uint8_t *scratch = stream_scratch(job, event * job.panels + panel);
        uint32_t bytes = Encoder::encode(job, encoder_shared, values, job_chunk_values(&job, chunk),
                                         scratch + (scratch_head_bytes(job) + chunk * Encoder::SLOT_BYTES));
        if (threadIdx.x == 0)
            reinterpret_cast<uint16_t *>(scratch + job.head.prefix_bytes)[chunk] =
                static_cast<uint16_t>(bytes);
    }
}
