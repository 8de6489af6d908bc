/* How a kernel reads frames. Block (x, y, z) has chunk x of panel y, and walks through the z-th run of
 * events; next() gives each thread its 16 values of the following one. No calibrated frame reaches memory. */
#pragma once

#include <algorithm>

#include <cuda_pipeline_primitives.h>

#include "pipeline/block.cuh"
#include "pipeline/calibrate/cuda.cuh"

extern "C" {
#include "pipeline/calibrate/frames.h"
}

struct FrameGrid {
    dim3 blocks;
    uint32_t events_per_block;
};

/* Long runs save reading the constants again, so they are cut only to give each multiprocessor a few blocks.
 */
inline FrameGrid frame_grid(const frames &batch)
{
    constexpr uint32_t ENOUGH_BLOCKS = 1024;
    const uint32_t runs = std::max(1u, ENOUGH_BLOCKS / (batch.chunks * batch.panels));
    const uint32_t length = (batch.events + runs - 1) / runs;
    return {dim3(batch.chunks, batch.panels, (batch.events + length - 1) / length), length};
}

/* This block's chunk of each frame in turn, fetched two frames ahead. A warp fetches only what it reads, so
 * there is no barrier. */
class WordFeed
{
  public:
    static constexpr unsigned STAGES = 3;
    struct Shared {
        uint4 stages[STAGES][CHUNK_VALUES * sizeof(uint16_t) / sizeof(uint4)];
    };

    __device__ WordFeed(const frames &batch, Shared &shared, uint32_t first_event, uint32_t end_event)
        : batch(batch), own(shared.stages[0] + warp_id() * 2 * WARP + lane_id()), fetched(first_event),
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
            const uint4 *from =
                reinterpret_cast<const uint4 *>(frames_pixels(&batch, fetched++, blockIdx.y)) +
                (blockIdx.x * STAGE_VECTORS + warp_id() * 2 * WARP + lane_id());
            __pipeline_memcpy_async(own + into * STAGE_VECTORS, from, sizeof(uint4));
            __pipeline_memcpy_async(own + into * STAGE_VECTORS + WARP, from + WARP, sizeof(uint4));
        }
        __pipeline_commit();
    }

    const frames &batch;
    uint4 *const own;
    uint32_t fetched;
    const uint32_t end;
    unsigned stage = 0;
};

/* In a table of (panel, padded pixels), where this block's chunk starts. */
__device__ inline size_t chunk_start(const frames &batch)
{
    return frames_panel_start(&batch, blockIdx.y) + blockIdx.x * CHUNK_VALUES;
}

class CalibratedInput
{
  public:
    using Shared = WordFeed::Shared;
    using Value = float;

    __device__ CalibratedInput(const frames &batch, Shared &shared, uint32_t first_event, uint32_t end_event)
        : feed(batch, shared, first_event, end_event),
          calibrate(batch.calibration, chunk_start(batch) + threadIdx.x * GROUP_VALUES)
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

    __device__ FloatInput(const frames &batch, Shared &, uint32_t first_event, uint32_t)
        : batch(batch), event(first_event)
    {
    }

    __device__ void next(float (&values)[GROUP_VALUES])
    {
        uint32_t bits[GROUP_VALUES];
        load_own(frames_pixels(&batch, event++, blockIdx.y) + blockIdx.x * CHUNK_VALUES * sizeof(float),
                 bits);
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            values[i] = __uint_as_float(bits[i]);
    }

  private:
    const frames &batch;
    uint32_t event;
};
