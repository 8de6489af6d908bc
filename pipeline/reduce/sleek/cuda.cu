/* `sleek`. Eight lanes agree on their run's width. Each thread's 16 codes then fill whole 16-bit words, so
 * that a scan of the widths places them and no two threads share a word. */
#include "pipeline/reduce/encode.cuh"
#include "pipeline/reduce/sleek/format.h"

namespace
{

constexpr uint32_t RUN_LANES = SLEEK_RUN_VALUES / GROUP_VALUES;

struct SleekEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 2;
    static constexpr uint32_t SLOT_BYTES = GATHER_SLOT_BYTES;

    struct Shared {
        uint8_t widths[SLEEK_RUNS];
        uint16_t words[2 * CHUNK_VALUES];
        uint32_t warp_sums[WARPS];
    };

    /* The scan's barrier keeps a frame's words from being written while the last frame's are copied. */
    __device__ static uint32_t encode(const reduce_job &job, Shared &shared,
                                      const float (&values)[GROUP_VALUES], uint32_t count, uint8_t *slot)
    {
        const uint32_t exact_exponent = sleek_exact_exponent(job.quantiser.bound);
        uint32_t codes[GROUP_VALUES], any_bits = 0;
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            any_bits |= codes[i] = sleek_code(bits_of(values[i]), exact_exponent);
#pragma unroll
        for (uint32_t distance = 1; distance < RUN_LANES; distance *= 2)
            any_bits |= __shfl_xor_sync(ALL_LANES, any_bits, distance);
        const uint32_t width = sleek_width(any_bits);
        const Scan scan = block_scan(width, shared.warp_sums);
        const uint32_t size = SLEEK_RUNS + 2 * (scan.total + 1), length = count * sizeof(float);

        if (size < length) {
            if (threadIdx.x % RUN_LANES == 0)
                shared.widths[threadIdx.x / RUN_LANES] = static_cast<uint8_t>(width);
            sleek_pack_group(codes, width, shared.words + scan.before);
            if (threadIdx.x == 0)
                shared.words[scan.total] = static_cast<uint16_t>(length);
        }
        __syncthreads();
        if (size < length)
            block_copy(slot, &shared, size);
        else
            store_own(slot, values);
        return min(size, length);
    }
};

} // namespace

const reduce_ops sleek_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                   .encode = encode_calibrated<SleekEncoder>,
                                   .assemble = gather_streams};
