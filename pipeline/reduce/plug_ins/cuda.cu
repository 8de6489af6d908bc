/* What comes before and after a plug-in. */
#include "pipeline/calibrate/inputs.cuh"
#include "pipeline/reduce/kernels.cuh"

extern "C" {
#include "pipeline/reduce/plug_ins/plug_ins.h"
}

namespace
{

template <class Input>
__global__ void __launch_bounds__(THREADS)
    calibrate_kernel(const __grid_constant__ frames batch, uint32_t frames_per_block, float *values)
{
    __shared__ __align__(16) typename Input::Shared shared;
    const uint32_t first = blockIdx.z * frames_per_block, end = min(first + frames_per_block, batch.events);
    Input input(batch, shared, first, end);
    for (uint32_t event = first; event < end; event++) {
        float own[GROUP_VALUES];
        input.next(own);
        store_own(values + frames_panel_start(&batch, event * batch.panels) + chunk_start(batch), own);
    }
}

/* A block for each stream. What the plug-in left past a stream's end must not reach the checksum. */
__global__ void __launch_bounds__(THREADS)
    collect_kernel(const __grid_constant__ reduce_job job, const loose_streams streams)
{
    __shared__ uint64_t place;
    const uint32_t bytes = static_cast<uint32_t>(loose_stream_size(&streams, blockIdx.x));
    if (threadIdx.x == 0)
        place = claim_output(job, bytes);
    __syncthreads();
    if (threadIdx.x == 0)
        streams.sizes[blockIdx.x] = 0;

    uint64_t *from = reinterpret_cast<uint64_t *>(streams.bytes + blockIdx.x * job.output_stride);
    uint64_t *to = reinterpret_cast<uint64_t *>(job.output + place), sum = 0;
    for (uint32_t i = threadIdx.x; i * 8 < bytes; i += THREADS) {
        const uint32_t left = bytes - i * 8;
        const uint64_t pair = left < 8 ? from[i] & ((uint64_t{1} << left * 8) - 1) : from[i];
        to[i] = pair;
        from[i] = ~uint64_t{0};
        sum += checksum_term(static_cast<uint32_t>(pair), static_cast<uint32_t>(pair >> 32), i);
    }
    publish_stream<WARPS>(job, place, bytes, sum);
}

enum status calibrate(device *, device_queue *queue, const frames *batch, float *values, struct error *error)
{
    const FrameGrid grid = frame_grid(*batch);
    return cuda_launch(
        "calibrate", batch->input_is_float ? calibrate_kernel<FloatInput> : calibrate_kernel<CalibratedInput>,
        grid.blocks, THREADS, 0, queue, error, *batch, grid.events_per_block, values);
}

enum status collect(device *, device_queue *queue, const reduce_job *job, const loose_streams *streams,
                    struct error *error)
{
    TRY(cuda_check(
        cudaMemsetAsync(job->output_used, 0, sizeof *job->output_used, reinterpret_cast<cudaStream_t>(queue)),
        "emptying the output", error));
    return cuda_launch("collect", collect_kernel, job->frames.events * job->frames.panels, THREADS, 0, queue,
                       error, *job, *streams);
}

enum status fill_with_ones(uint8_t *memory, size_t bytes, struct error *error)
{
    TRY(cuda_check(cudaMemset(memory, 0xFF, bytes), "filling the streams", error));
    return cuda_check(cudaDeviceSynchronize(), "filling the streams", error);
}

} // namespace

const plug_in_ops cuda_plug_in_ops = {
    .calibrate = calibrate, .collect = collect, .fill_with_ones = fill_with_ones};
