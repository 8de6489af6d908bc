/* This is the first kernel of a codec whose streams depend on the event's key and on the panel's number. */
#pragma once

#include "pipeline/reduce/dither/format.h"
#include "pipeline/reduce/encode.cuh"

/* The keys are a parameter, since a copy of so few bytes would wait behind the frames that cross the link. */
struct DitherKeys {
    uint64_t of_event[BATCH_MAX_EVENTS];
};

static_assert(sizeof(reduce_job) + sizeof(DitherKeys) + sizeof(uint64_t) <= 4096,
              "CUDA's limit on parameters");

/* It works as encode_kernel does, but gives the encoder the event and its key, which the head gets too. */
template <class Input, class Encoder>
__global__ void __launch_bounds__(THREADS, Encoder::BLOCKS_PER_SM)
    keyed_kernel(const __grid_constant__ reduce_job job, const __grid_constant__ DitherKeys keys,
                 uint32_t frames_per_block)
{
    __shared__ __align__(16) typename Input::Shared input_shared;
    __shared__ __align__(16) typename Encoder::Shared shared;
    const uint32_t chunk = blockIdx.x, panel = blockIdx.y;
    const uint32_t first = blockIdx.z * frames_per_block,
                   end = min(first + frames_per_block, job.frames.events);
    Input input(job.frames, input_shared, first, end);
    Encoder::start(shared);

    if (!(chunk | panel | first | threadIdx.x))
        *job.output_used = 0;
    for (uint32_t event = first + threadIdx.x; !chunk && event < end; event += THREADS) {
        uint8_t *head = stream_scratch(job, event * job.frames.panels + panel);
        for (uint32_t i = 0; i < job.head.prefix_bytes; i++)
            head[i] = job.head.prefix[i];
        *reinterpret_cast<uint32_t *>(head + DITHER_PANEL_OFFSET) = job.first_panel + panel;
        *reinterpret_cast<uint64_t *>(head + DITHER_KEY_OFFSET) = keys.of_event[event];
    }

    uint8_t *const scratch = stream_scratch(job, first * job.frames.panels + panel);
    uint8_t *size = scratch + job.head.prefix_bytes + chunk * sizeof(uint16_t);
    uint8_t *slot = scratch + scratch_head_bytes(job) + chunk * GATHER_SLOT_BYTES;
    const uint64_t stride = job.frames.panels * job.scratch_stride;
    for (uint32_t event = first; event < end; event++, size += stride, slot += stride) {
        float values[GROUP_VALUES];
        input.next(values);
        const uint32_t bytes = Encoder::encode(job, shared, values, event, keys.of_event[event], slot);
        if (threadIdx.x == 0)
            *reinterpret_cast<uint16_t *>(size) = static_cast<uint16_t>(bytes);
    }
}

template <class Encoder>
enum status encode_keyed(device *, device_queue *queue, const reduce_job *job, struct error *error)
{
    DitherKeys keys = {};
    std::copy_n(job->timestamps, job->frames.events, keys.of_event);
    const FrameGrid grid = frame_grid(job->frames);
    return cuda_launch("encode",
                       job->frames.input_is_float ? keyed_kernel<FloatInput, Encoder>
                                                  : keyed_kernel<CalibratedInput, Encoder>,
                       grid.blocks, THREADS, 0, queue, error, *job, keys, grid.events_per_block);
}
