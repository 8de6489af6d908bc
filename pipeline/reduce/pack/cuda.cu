/* `pack`, `dither` and `lossless`: a thread encodes a group and a warp a block. */
#include "pipeline/reduce/encode.cuh"
#include "pipeline/reduce/pack/dither.h"

namespace
{

using Bins = int32_t[GROUP_VALUES];

class ResidualInput
{
  public:
    using Shared = WordFeed::Shared;
    using Value = int32_t;

    __device__ ResidualInput(const reduce_job &job, Shared &shared, uint32_t first_event, uint32_t end_event)
        : feed(job.frames, shared, first_event, end_event), adc_shift(job.frames.calibration.adc_shift),
          count(static_cast<int>(frames_chunk_values(&job.frames, blockIdx.x) - threadIdx.x * GROUP_VALUES))
    {
        load_own(job.predicted + chunk_start(job.frames), predicted);
    }

    __device__ void next(Bins &bins)
    {
        uint32_t pairs[GROUP_VALUES / 2];
        feed.next(pairs);
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            bins[i] = lossless_biased_bin(pairs[i / 2] >> i % 2 * 16 & 0xFFFF, adc_shift,
                                          predicted[i / 2] >> i % 2 * 16);
        if (count < GROUP_VALUES) {
#pragma unroll
            for (int i = 0; i < GROUP_VALUES; i++)
                bins[i] = i < count ? bins[i] : PACK_BIN_ZERO;
        }
    }

  private:
    WordFeed feed;
    const uint32_t adc_shift;
    const int count;
    uint32_t predicted[GROUP_VALUES / 2];
};

/* Up to 8 bits. Multiplying by 2^width shifts and adds in one instruction, and the base and the bins' bias
 * come off once for four numbers, since all of it is linear modulo 2^32. */
__device__ inline void put_narrow(uint16_t *to, const Bins &bins, int32_t base, uint32_t width)
{
    const uint32_t factor = 1u << width;
    const uint32_t bases = static_cast<uint32_t>(base) * (((factor + 1) * factor + 1) * factor + 1);
    uint32_t fours[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        fours[i] = ((bins[4 * i + 3] * factor + bins[4 * i + 2]) * factor + bins[4 * i + 1]) * factor +
                   bins[4 * i] - bases;
    const uint64_t front = fours[0] | static_cast<uint64_t>(fours[1]) << 4 * width;
    const uint64_t back = fours[2] | static_cast<uint64_t>(fours[3]) << 4 * width;
    const uint64_t low = front | back << 4 * width << 4 * width;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++)
        if (i < width)
            to[i] = static_cast<uint16_t>(low >> 16 * i);
    if (width > 4) {
        const uint64_t high = back >> (64 - 8 * width);
#pragma unroll
        for (uint32_t i = 4; i < 8; i++)
            if (i < width)
                to[i] = static_cast<uint16_t>(high >> 16 * (i - 4));
    }
}

__device__ inline void put_wide(uint16_t *to, const Bins &bins, int32_t base, uint32_t width)
{
    uint32_t pending = 0, count = 0;
#pragma unroll
    for (int32_t bin : bins) {
        pending |= static_cast<uint32_t>(bin - base) << count;
        count += width;
        if (count >= 16) {
            *to++ = static_cast<uint16_t>(pending);
            pending >>= 16;
            count -= 16;
        }
    }
}

__device__ inline void put_floats(uint16_t *to, const Bins &bits)
{
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i++) {
        to[2 * i] = static_cast<uint16_t>(bits[i]);
        to[2 * i + 1] = static_cast<uint16_t>(bits[i] >> 16);
    }
}

struct PackEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 3;
    static constexpr uint32_t SLOT_BYTES = GATHER_SLOT_BYTES;
    struct Shared {
        int16_t bases[WARPS];
        uint8_t codes[CHUNK_GROUPS / 2];
        uint16_t groups[(CHUNK_VALUES * sizeof(float) + PACK_ALIGNMENT) / sizeof(uint16_t)];
        uint32_t warp_sums[WARPS];
    };
    static_assert(offsetof(Shared, codes) == PACK_CODES_OFFSET &&
                  offsetof(Shared, groups) == PACK_CHUNK_HEAD);

    struct Span {
        int32_t lowest, highest;
    };

    __device__ static Span span_of(const Bins &bins)
    {
        Span span = {min(bins[0], bins[1]), max(bins[0], bins[1])};
#pragma unroll
        for (int i = 2; i < GROUP_VALUES; i += 2)
            span = {__vimin3_s32(span.lowest, bins[i], bins[i + 1]),
                    __vimax3_s32(span.highest, bins[i], bins[i + 1])};
        return span;
    }

    /* A group that does not fit has its floats' bits in `bins`. */
    __device__ static uint32_t put_chunk(Shared &shared, const Bins &bins, Span span, bool fits,
                                         uint8_t *slot)
    {
        const int32_t base = __reduce_min_sync(ALL_LANES, fits ? span.lowest : INT32_MAX);
        const uint32_t code =
            fits ? pack_code_of_bits(32 - __clz(span.highest - base)) : uint32_t{PACK_CODE_FLOATS};
        const uint32_t width = pack_width_of_code(code);
        const uint32_t next_code = __shfl_down_sync(ALL_LANES, code, 1);
        const Scan scan = block_scan(width, shared.warp_sums);

        if (threadIdx.x % 2 == 0)
            shared.codes[threadIdx.x / 2] = static_cast<uint8_t>(code | next_code << 4);
        if (lane_id() == 0) {
            shared.bases[warp_id()] = static_cast<int16_t>(base == INT32_MAX ? 0 : base);
            shared.groups[scan.total + warp_id()] = 0; /* eight warps, and up to seven words of padding */
        }
        uint16_t *to = shared.groups + scan.before;
        if (width <= 8)
            put_narrow(to, bins, base, width);
        else if (fits)
            put_wide(to, bins, base, width);
        else
            put_floats(to, bins);
        __syncthreads();

        const uint32_t bytes =
            (PACK_CHUNK_HEAD + 2 * scan.total + PACK_ALIGNMENT - 1) & ~(PACK_ALIGNMENT - 1);
        block_copy(slot, &shared, bytes);
        return bytes;
    }

    __device__ static uint32_t encode(const reduce_job &job, Shared &shared,
                                      const float (&values)[GROUP_VALUES], uint32_t, uint8_t *slot)
    {
        Bins bins;
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            bins[i] = __float_as_int(pack_biased_bin(values[i], job.quantiser.inverse_step));
        return put_values(shared, bins, values, slot);
    }

    __device__ static uint32_t put_values(Shared &shared, Bins &bins, const float (&values)[GROUP_VALUES],
                                          uint8_t *slot)
    {
        const Span span = span_of(bins);
        const bool fits = pack_bins_fit(span.lowest, span.highest);
        if (__any_sync(ALL_LANES, !fits)) {
#pragma unroll
            for (int i = 0; i < GROUP_VALUES; i++)
                bins[i] = fits ? bins[i] : __float_as_int(values[i]);
        }
        return put_chunk(shared, bins, span, fits, slot);
    }

    __device__ static uint32_t encode(const reduce_job &, Shared &shared, const Bins &bins, uint32_t,
                                      uint8_t *slot)
    {
        return put_chunk(shared, bins, span_of(bins), true, slot);
    }
};

/* A kernel's parameter, since a copy of so few bytes would wait behind the frames that cross the link. */
struct DitherKeys {
    uint64_t of_event[BATCH_MAX_EVENTS];
};

static_assert(sizeof(reduce_job) + sizeof(DitherKeys) + sizeof(uint64_t) <= 4096,
              "CUDA's limit on parameters");

/* As encode_kernel, but bins and head depend on the event. */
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

} // namespace

enum status dither_encode(device_queue *queue, const reduce_job &job, struct error *error)
{
    DitherKeys keys = {};
    std::copy_n(job.timestamps, job.frames.events, keys.of_event);
    const FrameGrid grid = frame_grid(job.frames);
    return cuda_launch("encode",
                       job.frames.input_is_float ? dither_kernel<FloatInput> : dither_kernel<CalibratedInput>,
                       grid.blocks, THREADS, 0, queue, error, job, keys, grid.events_per_block);
}

CodecKernels pack_kernels()
{
    return with_gather(encode_kernel<CalibratedInput, PackEncoder>, encode_kernel<FloatInput, PackEncoder>);
}

CodecKernels lossless_kernels()
{
    return with_gather(encode_kernel<ResidualInput, PackEncoder>, nullptr);
}
