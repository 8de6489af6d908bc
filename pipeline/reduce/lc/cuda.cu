/* `lc` and `pfpl`. Upstream transposes all 32 bit planes of a chunk and then removes the zeros. Here only the
 * planes of the bytes in use are made, usually 8, and the record grows over them in place. */
#include "pipeline/reduce/encode.cuh"
#include "pipeline/reduce/lc/format.h"

namespace
{

using Words = uint32_t[GROUP_VALUES];

struct LcShared {
    uint8_t record[(LC_LONGEST_RECORD + 15) / 16 * 16];
    uint64_t bitmap[2 + LC_BITMAP_BYTES / 8]; /* two words of zeros come before it */
    uint32_t third_bitmap[WARPS];
    uint32_t warp_values[WARPS], warp_bits[WARPS];
    uint32_t warp_sums[2][WARPS]; /* in turn, since scans follow each other without another barrier */
};

/* The given byte of eight words, the first word's at the top. */
__device__ inline uint64_t gather_bytes(const uint32_t *words, uint32_t level)
{
    const uint32_t pick = level * 0x11 + 0x40;
    uint32_t halves[2];
#pragma unroll
    for (int i = 0; i < 2; i++, words += 4)
        halves[i] =
            __byte_perm(__byte_perm(words[3], words[2], pick), __byte_perm(words[1], words[0], pick), 0x5410);
    return static_cast<uint64_t>(halves[0]) << 32 | halves[1];
}

/* Two threads share a word of each plane. Returns the offset before which everything would be zero. */
__device__ inline uint32_t transpose(LcShared &shared, const Words &words, uint32_t count)
{
    const uint32_t groups = count / LC_PLANE_GROUP, group = threadIdx.x / 2;
    uint32_t any_bits = 0;
#pragma unroll
    for (uint32_t word : words)
        any_bits |= word;
    any_bits = __reduce_or_sync(ALL_LANES, group < groups ? any_bits : 0);
    if (lane_id() == 0)
        shared.warp_bits[warp_id()] = any_bits;
    __syncthreads();
    const uint32_t levels = lc_bytes_in_use(__reduce_or_sync(ALL_LANES, shared.warp_bits[lane_id() % WARPS]));

    if (group < groups) {
        uint16_t *own = reinterpret_cast<uint16_t *>(shared.record) + (threadIdx.x ^ 1) + 31 * 2 * groups;
#pragma unroll 1
        for (uint32_t level = 0; level < levels; level++) {
            const uint64_t front = lc_transpose_bits(gather_bytes(words, level));
            const uint64_t back = lc_transpose_bits(gather_bytes(words + 8, level));
#pragma unroll
            for (uint32_t bit = 0; bit < 8; bit++, own -= 2 * groups)
                *own = static_cast<uint16_t>(__byte_perm(static_cast<uint32_t>(back >> bit / 4 * 32),
                                                         static_cast<uint32_t>(front >> bit / 4 * 32),
                                                         bit % 4 * 0x11 + 0x40));
        }
    } else if (group == groups) {
        uint32_t *own = reinterpret_cast<uint32_t *>(shared.record) + threadIdx.x * GROUP_VALUES;
#pragma unroll
        for (uint32_t i = 0; i < GROUP_VALUES; i++)
            own[i] = threadIdx.x * GROUP_VALUES + i < count ? words[i] : 0;
    }
    shared.bitmap[2 + threadIdx.x] = 0;
    if (threadIdx.x < 2)
        shared.bitmap[threadIdx.x] = 0;
    __syncthreads();
    return (4 - levels) * 8 * 4 * groups;
}

template <unsigned Count>
__device__ inline void put_flagged(uint8_t *to, const uint32_t (&words)[Count], uint32_t flags)
{
#pragma unroll
    for (unsigned i = 0; i < 4 * Count; i++)
        if (flags >> i & 1)
            *to++ = static_cast<uint8_t>(words[i / 4] >> i % 4 * 8);
}

/* Moves the bytes that are not zero to the front and makes the first bitmap. Returns how many there are. */
__device__ inline uint32_t remove_zeros(LcShared &shared, uint32_t start, uint32_t length)
{
    uint32_t kept = 0;
#pragma unroll 1
    for (uint32_t round = 0; start < length; start += THREADS * sizeof(uint4), round ^= 1) {
        const uint32_t offset = start + threadIdx.x * sizeof(uint4);
        uint32_t words[4], flags = 0;
        if (offset < length) {
            load_own(shared.record + start, words);
#pragma unroll
            for (int i = 0; i < 4; i++)
                flags |= lc_nonzero_bytes(words[i]) << 4 * i;
            reinterpret_cast<uint16_t *>(shared.bitmap + 2)[offset / 16] = static_cast<uint16_t>(flags);
        }
        const Scan scan = block_scan(__popc(flags), shared.warp_sums[round]);
        if (flags)
            put_flagged(shared.record + kept + scan.before, words, flags);
        kept += scan.total;
    }
    return kept;
}

__device__ inline uint32_t changed_bytes(uint64_t bytes, uint64_t earlier)
{
    return lc_nonzero_bytes_64(bytes ^ (bytes << 8 | earlier >> 56));
}

/* Appends what the three levels of repeat removal keep of the first bitmap. A thread has 8 of its bytes, and
 * so one byte of the second bitmap and one bit of the third. Returns the new size. */
__device__ inline uint32_t put_bitmaps(LcShared &shared, uint32_t size)
{
    const uint64_t *own = shared.bitmap + 2 + threadIdx.x;
    const uint32_t first[2] = {static_cast<uint32_t>(*own), static_cast<uint32_t>(*own >> 32)};
    const uint32_t second = changed_bytes(own[0], own[-1]);
    const bool second_changes = second != changed_bytes(own[-1], own[-2]);
    const uint32_t third = __ballot_sync(ALL_LANES, second_changes);
    if (lane_id() == 0)
        shared.third_bitmap[warp_id()] = third;
    const Scan scan = block_scan(__popc(second) | second_changes << 16, shared.warp_bits);

    if (second)
        put_flagged(shared.record + size + (scan.before & 0xFFFF), first, second);
    size += scan.total & 0xFFFF;
    if (second_changes)
        shared.record[size + (scan.before >> 16)] = static_cast<uint8_t>(second);
    size += scan.total >> 16;

    const uint8_t *thirds = reinterpret_cast<const uint8_t *>(shared.third_bitmap);
    const uint8_t byte = thirds[lane_id()];
    const bool third_changes = byte != (lane_id() ? thirds[lane_id() - 1] : 0);
    const uint32_t fourth = __ballot_sync(ALL_LANES, third_changes);
    if (warp_id() == 0 && third_changes)
        shared.record[size + __popc(fourth & ((1u << lane_id()) - 1))] = byte;
    size += __popc(fourth);
    if (threadIdx.x < 4)
        shared.record[size + threadIdx.x] = static_cast<uint8_t>(fourth >> 8 * threadIdx.x);
    return size + 4;
}

template <bool Pfpl> struct LcEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 2;
    static constexpr uint32_t SLOT_BYTES = GATHER_SLOT_BYTES;
    using Shared = LcShared;

    __device__ static void take_deltas(Shared &shared, Words &words)
    {
        if (lane_id() == WARP - 1)
            shared.warp_values[warp_id()] = words[GROUP_VALUES - 1];
        uint32_t previous = __shfl_up_sync(ALL_LANES, words[GROUP_VALUES - 1], 1);
        __syncthreads();
        if (lane_id() == 0)
            previous = warp_id() ? shared.warp_values[warp_id() - 1] : 0;
#pragma unroll
        for (int i = GROUP_VALUES - 1; i >= 0; i--)
            words[i] = pfpl_delta(words[i], i ? words[i - 1] : previous);
    }

    __device__ static uint32_t encode(const reduce_job &job, Shared &shared,
                                      const float (&values)[GROUP_VALUES], uint32_t count, uint8_t *slot)
    {
        Words words;
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            words[i] = lc_word(job.quantiser, values[i], __float_as_uint(values[i]));
        if (Pfpl)
            take_deltas(shared, words);

        const uint32_t length = count * sizeof(float);
        uint32_t size = remove_zeros(shared, transpose(shared, words, count), length);
        if (size)
            size = put_bitmaps(shared, size);
        if (threadIdx.x < 2)
            shared.record[size + threadIdx.x] = static_cast<uint8_t>(length >> 8 * threadIdx.x);
        size += 2;
        __syncthreads();

        if (size < length)
            block_copy(slot, shared.record, size);
        else if (Pfpl)
            store_own(slot, values);
        else
            store_own(slot, words);
        return min(size, length);
    }
};

} // namespace

const reduce_ops lc_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                .encode = encode_calibrated<LcEncoder<false>>,
                                .assemble = gather_streams};
const reduce_ops pfpl_cuda_ops = {.scratch_bytes = gather_scratch_bytes,
                                  .encode = encode_calibrated<LcEncoder<true>>,
                                  .assemble = gather_streams};
