/* `sleek`. Eight lanes agree on their run's width. Each thread's 16 codes then fill whole 16-bit words, so
 * that a scan of the widths places them and no two threads share a word. */
#include "pipeline/reduce/pack/chunk.cuh"
#include "pipeline/reduce/sleek/format.h"

namespace
{

constexpr uint32_t RUN_LANES = SLEEK_RUN_VALUES / GROUP_VALUES;

/* Returns the codes ORed together. For usual values, a float's own rounding gives them in a fifth of the
 * instructions: under the carrier, the lowest bits count half steps. Any other value gives a code beyond the
 * carrier, and so does every value if the bound is near the ends of the floats' range. */
__device__ inline uint32_t find_codes(uint32_t exact_exponent, const float (&values)[GROUP_VALUES],
                                      Bins &codes)
{
    constexpr float CARRIER = 0x1p22f;
    const uint32_t step_exponent = exact_exponent - SLEEK_MANTISSA_BITS;
    const float per_step = step_exponent > 8 && step_exponent < 246
                               ? __uint_as_float((254 - step_exponent) << SLEEK_MANTISSA_BITS)
                               : NAN;
    uint32_t any_bits = 0;
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i++) {
        const int32_t even = __float_as_int(__fmaf_rz(fabsf(values[i]), per_step, CARRIER + 0.5f)) & ~1;
        any_bits |= codes[i] =
            __viaddmax_s32(even + (__float_as_int(values[i]) >> 31), -__float_as_int(CARRIER), 0);
    }
    if (any_bits < static_cast<uint32_t>(CARRIER))
        return any_bits;
    any_bits = 0;
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i++)
        any_bits |= codes[i] = sleek_code(bits_of(values[i]), exact_exponent);
    return any_bits;
}

struct SleekEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 3;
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
        Bins codes;
        uint32_t any_bits = find_codes(sleek_exact_exponent(job.quantiser.bound), values, codes);
#pragma unroll
        for (uint32_t distance = 1; distance < RUN_LANES; distance *= 2)
            any_bits |= __shfl_xor_sync(ALL_LANES, any_bits, distance);
        const uint32_t width = sleek_width(any_bits);
        const Scan scan = block_scan(width, shared.warp_sums);
        const uint32_t size = SLEEK_RUNS + 2 * (scan.total + 1), length = count * sizeof(float);

        if (size < length) {
            if (threadIdx.x % RUN_LANES == 0)
                shared.widths[threadIdx.x / RUN_LANES] = static_cast<uint8_t>(width);
            uint16_t *to = shared.words + scan.before;
            if (width <= 8)
                put_narrow(to, codes, 0, width);
            else if (width <= 16)
                put_wide(to, codes, 0, width);
            else
                sleek_pack_group(reinterpret_cast<const uint32_t *>(codes), width, to);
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
