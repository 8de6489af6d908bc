#include "pipeline/reduce/dither/format.h"
#include "pipeline/reduce/pack/chunk.cuh"

namespace
{

/* The keys are a parameter, since a copy of so few bytes would wait behind the frames that cross the link. */
struct DitherKeys {
    uint64_t of_event[BATCH_MAX_EVENTS];
};

static_assert(sizeof(reduce_job) + sizeof(DitherKeys) + sizeof(uint64_t) <= 4096,
              "CUDA's limit on parameters");

/* It works as encode_kernel does, but bins and head depend on the event. */
template <class Input>
__global__ void __launch_bounds__(THREADS, PackEncoder::BLOCKS_PER_SM)
    dither_kernel(const __grid_constant__ reduce_job job, const __grid_constant__ DitherKeys keys,
                  uint32_t frames_per_block)
{
    __shared__ __align__(16) typename Input::Shared input_shared;
    __shared__ __align__(16) PackEncoder::Shared shared;
    const uint32_t chunk = blockIdx.x, panel = blockIdx.y;
    const uint32_t first = blockIdx.z * frames_per_block,
                   end = min(first + frames_per_block, job.frames.events);
    Input input(job.frames, input_shared, first, end);

    if (!(chunk | panel | first | threadIdx.x))
        *job.output_used = 0;
    for (uint32_t event = first + threadIdx.x; !chunk && event < end; event += THREADS) {
        uint8_t *head = stream_scratch(job, event * job.frames.panels + panel);
        for (uint32_t i = 0; i < DITHER_PANEL_OFFSET; i++)
            head[i] = job.head.prefix[i];
        *reinterpret_cast<uint32_t *>(head + DITHER_PANEL_OFFSET) = job.first_panel + panel;
        *reinterpret_cast<uint64_t *>(head + DITHER_KEY_OFFSET) = keys.of_event[event];
    }

    constexpr int DRAWS = GROUP_VALUES / DITHER_DRAW_VALUES;
    for (uint32_t event = first; event < end; event++) {
        float values[GROUP_VALUES];
        Bins bins;
        input.next(values);
#pragma unroll
        for (int draw = 0; draw < DRAWS; draw++) {
            const philox4x32_ctr_t random = dither_draw(keys.of_event[event], job.first_panel + panel,
                                                        (chunk * THREADS + threadIdx.x) * DRAWS + draw);
#pragma unroll
            for (int i = 0, at = draw * DITHER_DRAW_VALUES; i < DITHER_DRAW_VALUES; i++, at++)
                bins[at] =
                    __float_as_int(dither_biased_bin(values[at], job.quantiser.inverse_step,
                                                     static_cast<uint16_t>(random.v[i / 2] >> i % 2 * 16)));
        }
        uint8_t *scratch = stream_scratch(job, event * job.frames.panels + panel);
        const uint32_t bytes = PackEncoder::put_values(
            shared, bins, values, scratch + (scratch_head_bytes(job) + chunk * PackEncoder::SLOT_BYTES));
        if (threadIdx.x == 0)
            reinterpret_cast<uint16_t *>(scratch + DITHER_PREFIX_BYTES)[chunk] = static_cast<uint16_t>(bytes);
    }
}

enum status encode(device *, device_queue *queue, const reduce_job *job, struct error *error)
{
    DitherKeys keys = {};
    std::copy_n(job->timestamps, job->frames.events, keys.of_event);
    const FrameGrid grid = frame_grid(job->frames);
    return cuda_launch(
        "encode", job->frames.input_is_float ? dither_kernel<FloatInput> : dither_kernel<CalibratedInput>,
        grid.blocks, THREADS, 0, queue, error, *job, keys, grid.events_per_block);
}

} // namespace

const reduce_ops dither_cuda_ops = {
    .scratch_bytes = gather_scratch_bytes, .encode = encode, .assemble = gather_streams};
