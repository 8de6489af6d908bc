/* The GPU writes the chunks of `pack`, `dither` and `lossless` so: a thread has a group, and a warp a block.
 */
#pragma once

#include "pipeline/reduce/encode.cuh"
#include "pipeline/reduce/pack/format.h"

using Bins = int32_t[GROUP_VALUES];

/* The width is at most 8. Multiplying by 2^width shifts and adds in one instruction, and the base and the
 * bins' bias come off once for four numbers, since all of it is linear modulo 2^32. */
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

struct PackShared {
    int16_t bases[WARPS];
    uint8_t codes[CHUNK_GROUPS / 2];
    uint16_t groups[(CHUNK_VALUES * sizeof(float) + PACK_ALIGNMENT) / sizeof(uint16_t)];
    uint32_t warp_sums[WARPS];
};

struct PackEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 3;
    static constexpr uint32_t SLOT_BYTES = GATHER_SLOT_BYTES;
    using Shared = PackShared;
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
