/* The first kernel is put together from an input and an encoder. */
#pragma once

#include "pipeline/calibrate/inputs.cuh"
#include "pipeline/reduce/kernels.cuh"

/* The inputs of the codecs that hold words need the job's own tables too. */
template <class Input>
__device__ inline Input make_input(const reduce_job &job, typename Input::Shared &shared, uint32_t first,
                                   uint32_t end)
{
    if constexpr (std::is_same_v<typename Input::Value, float>)
        return Input(job.frames, shared, first, end);
    else
        return Input(job, shared, first, end);
}

/* An encoder writes a chunk of `count` values into a slot and returns its size. All threads call it. */
template <class Input, class Encoder>
__global__ void __launch_bounds__(THREADS, Encoder::BLOCKS_PER_SM)
    encode_kernel(const __grid_constant__ reduce_job job, uint32_t frames_per_block)
{
    __shared__ __align__(16) typename Input::Shared input_shared;
    __shared__ __align__(16) typename Encoder::Shared encoder_shared;
    const uint32_t chunk = blockIdx.x, panel = blockIdx.y;
    const uint32_t first = blockIdx.z * frames_per_block,
                   end = min(first + frames_per_block, job.frames.events);
    Input input = make_input<Input>(job, input_shared, first, end);

    if (!(chunk | panel | first | threadIdx.x))
        *job.output_used = 0;
    for (uint32_t i = threadIdx.x; !chunk && i < (end - first) * job.head.prefix_bytes; i += THREADS)
        stream_scratch(job, (first + i / job.head.prefix_bytes) * job.frames.panels +
                                panel)[i % job.head.prefix_bytes] =
            job.head.prefix[i % job.head.prefix_bytes];

    for (uint32_t event = first; event < end; event++) {
        typename Input::Value values[GROUP_VALUES];
        input.next(values);
        uint8_t *scratch = stream_scratch(job, event * job.frames.panels + panel);
        uint32_t bytes = Encoder::encode(job, encoder_shared, values, frames_chunk_values(&job.frames, chunk),
                                         scratch + (scratch_head_bytes(job) + chunk * Encoder::SLOT_BYTES));
        if (threadIdx.x == 0)
            reinterpret_cast<uint16_t *>(scratch + job.head.prefix_bytes)[chunk] =
                static_cast<uint16_t>(bytes);
    }
}

/* This is the encode() of a codec that has one kind of input. */
template <class Input, class Encoder>
enum status encode_from(device *, device_queue *queue, const reduce_job *job, struct error *error)
{
    const FrameGrid grid = frame_grid(job->frames);
    return cuda_launch("encode", encode_kernel<Input, Encoder>, grid.blocks, THREADS, 0, queue, error, *job,
                       grid.events_per_block);
}

/* This is the encode() of a codec of calibrated values, which come from words or from an earlier stage. */
template <class Encoder>
enum status encode_calibrated(device *device, device_queue *queue, const reduce_job *job, struct error *error)
{
    return job->frames.input_is_float ? encode_from<FloatInput, Encoder>(device, queue, job, error)
                                      : encode_from<CalibratedInput, Encoder>(device, queue, job, error);
}
