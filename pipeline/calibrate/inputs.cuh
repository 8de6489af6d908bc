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
inline FrameGrid frame_grid(const frames &batch, uint32_t blocks_of_panel)
{
    constexpr uint32_t ENOUGH_BLOCKS = 1024;
    const uint32_t runs = std::max(1u, ENOUGH_BLOCKS / (blocks_of_panel * batch.panels));
    const uint32_t length = (batch.events + runs - 1) / runs;
    return {dim3(blocks_of_panel, batch.panels, (batch.events + length - 1) / length), length};
}

inline FrameGrid frame_grid(const frames &batch)
{
    return frame_grid(batch, batch.chunks);
}

/* Puts a run's words in the order of its pixels. */
__device__ inline uint4 turn_run(uint4 words, uint32_t run)
{
    const uint32_t choice = run & RUN_BACKWARDS ? 0x5476 : 0x3210;
    return {__byte_perm(words.x, words.w, choice), __byte_perm(words.y, words.z, choice),
            __byte_perm(words.z, words.y, choice), __byte_perm(words.w, words.x, choice)};
}

/* Gives the words of the 8 pixels from `pixel` on, which is a multiple of 8. */
__device__ inline uint4 load_run(const frames &batch, frames_kind kind, frame_view view, uint32_t pixel)
{
    if (kind == FRAMES_OF_WORDS)
        return __ldg(reinterpret_cast<const uint4 *>(view.pixels) + pixel / RUN_PIXELS);
    const uint32_t run = __ldg(batch.tiles.runs + pixel / RUN_PIXELS);
    const uint2 *halves = reinterpret_cast<const uint2 *>(view_run_words(view, run));
    const uint2 low = __ldg(halves), high = __ldg(halves + 1);
    return turn_run({low.x, low.y, high.x, high.y}, run);
}

__device__ inline void join_runs(uint4 front, uint4 back, uint32_t (&pairs)[GROUP_VALUES / 2])
{
    pairs[0] = front.x, pairs[1] = front.y, pairs[2] = front.z, pairs[3] = front.w;
    pairs[4] = back.x, pairs[5] = back.y, pairs[6] = back.z, pairs[7] = back.w;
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
        : batch(batch), shared(shared), fetched(first_event), end(end_event)
    {
#pragma unroll 1
        for (unsigned i = 0; i < STAGES - 1; i++)
            batch.tiles.runs ? fetch<FRAMES_OF_TILES>(i) : fetch<FRAMES_OF_WORDS>(i);
    }

    /* With one branch round all that differs, images pay for none of the tiles' instructions. */
    __device__ void next(uint32_t (&pairs)[GROUP_VALUES / 2])
    {
        __pipeline_wait_prior(STAGES - 2);
        __syncwarp();
        const unsigned free_stage = stage ? stage - 1 : STAGES - 1;
        const uint4 *mine = shared.stages[stage] + 2 * threadIdx.x;
        if (batch.tiles.runs) {
            const uint2 runs =
                reinterpret_cast<const uint2 *>(batch.tiles.runs)[blockIdx.x * THREADS + threadIdx.x];
            fetch<FRAMES_OF_TILES>(free_stage);
            join_runs(turn_run(mine[0], runs.x), turn_run(mine[1], runs.y), pairs);
        } else {
            fetch<FRAMES_OF_WORDS>(free_stage);
            join_runs(mine[0], mine[1], pairs);
        }
        stage = stage + 1 < STAGES ? stage + 1 : 0;
    }

  private:
    static constexpr unsigned STAGE_VECTORS = sizeof(Shared) / STAGES / sizeof(uint4);

    /* Tiles lie at multiples of 16 bytes unless the batch has the shortest lines. */
    __device__ static void fetch_runs(uint4 *to, const uint16_t *first, const uint16_t *second)
    {
        if ((reinterpret_cast<uintptr_t>(first) | reinterpret_cast<uintptr_t>(second)) % sizeof(uint4) == 0) {
            __pipeline_memcpy_async(to, first, sizeof(uint4));
            __pipeline_memcpy_async(to + WARP, second, sizeof(uint4));
            return;
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            __pipeline_memcpy_async(reinterpret_cast<uint2 *>(to) + half, first + half * RUN_PIXELS / 2,
                                    sizeof(uint2));
            __pipeline_memcpy_async(reinterpret_cast<uint2 *>(to + WARP) + half,
                                    second + half * RUN_PIXELS / 2, sizeof(uint2));
        }
    }

    template <frames_kind Kind> __device__ void fetch(unsigned into)
    {
        const uint32_t own = threadIdx.x + warp_id() * WARP, vector = blockIdx.x * STAGE_VECTORS + own;
        uint4 *to = shared.stages[into] + own;
        if (fetched < end && Kind == FRAMES_OF_TILES) {
            const frame_view view = frames_view(&batch, fetched++, blockIdx.y);
            const uint32_t *runs = batch.tiles.runs + vector;
            fetch_runs(to, view_run_words(view, runs[0]), view_run_words(view, runs[WARP]));
        } else if (fetched < end) {
            const uint4 *from =
                reinterpret_cast<const uint4 *>(frames_pixels(&batch, fetched++, blockIdx.y)) + vector;
            __pipeline_memcpy_async(to, from, sizeof(uint4));
            __pipeline_memcpy_async(to + WARP, from + WARP, sizeof(uint4));
        }
        __pipeline_commit();
    }

    const frames &batch;
    Shared &shared;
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
