/* `sz3`. The first kernel only calibrates and quantises. In the second, a block counts its stream's symbols,
 * builds the Huffman tree, which fixes the stream's size, and writes the stream in its final place. */
#include "pipeline/reduce/encode.cuh"

extern "C" {
#include "pipeline/reduce/sz3/format.h"
}

namespace
{

constexpr uint32_t SYMBOL_BYTES = CHUNK_VALUES * sizeof(uint16_t);
constexpr uint32_t RING_WORDS = 4096; /* more than a chunk of the longest codes */
constexpr uint32_t MISFIT_SHIFT = 17; /* a chunk's code bits and misfits share one scan */

using Pairs = uint32_t[GROUP_VALUES / 2];

/* A slot has the symbols, and then room for each value, used only where its symbol is 0. */
struct SymbolEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 3;
    static constexpr uint32_t SLOT_BYTES = SYMBOL_BYTES + CHUNK_VALUES * sizeof(float);
    struct Shared {
    };

    __device__ static uint32_t encode(const reduce_job &job, Shared &, const float (&values)[GROUP_VALUES],
                                      uint32_t, uint8_t *slot)
    {
        Pairs pairs;
        bool all_fit = true;
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i += 2) {
            uint32_t even = sz3_symbol(job.quantiser, values[i]),
                     odd = sz3_symbol(job.quantiser, values[i + 1]);
            pairs[i / 2] = even | odd << 16;
            all_fit &= even && odd;
        }
        store_own(slot, pairs);
        if (!all_fit)
            store_own(slot + SYMBOL_BYTES, values);
        return SYMBOL_BYTES;
    }
};

struct Shared {
    union {
        sz3_tree tree;
        uint32_t ring[RING_WORDS]; /* of code bits, the first in the top bit; zero where not in use */
    };
    uint32_t uses[SZ3_SYMBOLS], table[SZ3_SYMBOLS];
    uint32_t warp_sums[WARPS];
    uint32_t code_bits, lengths_bytes;
    uint64_t place;
};

__device__ inline uint32_t symbol_at(const Pairs &pairs, int i)
{
    return pairs[i / 2] >> i % 2 * 16 & 0xFFFF;
}

__device__ inline void count_symbols(const reduce_job &job, const uint8_t *slots, Shared &shared)
{
    for (uint32_t symbol = threadIdx.x; symbol < SZ3_SYMBOLS;
         symbol += THREADS) /* less the zeros that fill up */
        shared.uses[symbol] = symbol == SZ3_RADIUS ? job.frames.values - job.frames.chunks * CHUNK_VALUES : 0;
    if (threadIdx.x == 0)
        shared.tree.leaves = shared.code_bits = 0;
    __syncthreads();
#pragma unroll 2
    for (uint32_t chunk = 0; chunk < job.frames.chunks; chunk++) {
        Pairs pairs;
        load_own(slots + chunk * SymbolEncoder::SLOT_BYTES, pairs);
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            atomicAdd(&shared.uses[symbol_at(pairs, i)], 1);
    }
    __syncthreads();
}

__device__ inline void build_tree(uint32_t values, Shared &shared)
{
    sz3_tree &tree = shared.tree;
    uint32_t *unsorted = shared.table;
    for (uint32_t symbol = 1 + threadIdx.x; symbol < SZ3_SYMBOLS; symbol += THREADS) {
        const uint32_t uses = shared.uses[symbol];
        if (sz3_has_leaf(symbol, uses))
            unsorted[1 + atomicAdd(&tree.leaves, 1)] = sz3_key(symbol, uses, values);
        else if (uses)
            atomicAdd(&shared.uses[0], uses);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        unsorted[0] = sz3_key(0, shared.uses[0], values);
        tree.leaves++;
    }
    __syncthreads();
    /* Keys and symbols are distinct, so the count of smaller ones is the place of each. */
    for (uint32_t i = threadIdx.x; i < tree.leaves; i += THREADS) {
        uint32_t key = unsorted[i], smaller_keys = 0, smaller_symbols = 0;
        for (uint32_t j = 0; j < tree.leaves; j++) {
            smaller_keys += unsorted[j] < key;
            smaller_symbols += unsorted[j] % SZ3_SYMBOLS < key % SZ3_SYMBOLS;
        }
        tree.keys[smaller_keys] = key;
        tree.symbols[smaller_symbols] = key % SZ3_SYMBOLS;
    }
    __syncthreads();
    if (threadIdx.x == 0)
        sz3_link_tree(&tree);
    __syncthreads();
}

__device__ inline void make_table(Shared &shared)
{
    for (uint32_t leaf = threadIdx.x; leaf < shared.tree.leaves; leaf += THREADS) {
        const uint32_t symbol = shared.tree.keys[leaf] % SZ3_SYMBOLS,
                       depth = sz3_leaf_depth(&shared.tree, leaf);
        shared.table[symbol] = depth;
        atomicAdd(&shared.code_bits, shared.uses[symbol] * depth);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        sz3_assign_codes(&shared.tree, shared.table);
        shared.lengths_bytes = sz3_write_lengths(nullptr, 0, &shared.tree, shared.table);
    }
    __syncthreads();
    for (uint32_t symbol = threadIdx.x; symbol < SZ3_SYMBOLS; symbol += THREADS)
        if (!sz3_has_leaf(symbol, shared.uses[symbol]))
            shared.table[symbol] = shared.table[0];
}

__device__ inline void put_codes(uint32_t *ring, uint32_t first_bit, const uint32_t (&entries)[GROUP_VALUES])
{
    uint32_t word = first_bit / 32, count = first_bit % 32;
    uint64_t pending = 0;
#pragma unroll
    for (uint32_t entry : entries) {
        pending = pending << (entry & SZ3_LENGTH_MASK) | entry >> SZ3_CODE_SHIFT;
        count += entry & SZ3_LENGTH_MASK;
        if (count >= 32) {
            count -= 32;
            atomicOr(&ring[word++ % RING_WORDS], static_cast<uint32_t>(pending >> count));
        }
    }
    if (count)
        atomicOr(&ring[word % RING_WORDS], static_cast<uint32_t>(pending) << (32 - count));
}

__device__ __noinline__ void put_misfits(const reduce_job &job, const Shared &shared, const uint8_t *slot,
                                         uint32_t count, uint8_t *stream, uint32_t first_misfit)
{
    uint32_t offset = SZ3_MISFITS_OFFSET + 4 * first_misfit;
    for (uint32_t i = threadIdx.x * GROUP_VALUES, end = min(count, i + GROUP_VALUES); i < end; i++) {
        const uint32_t symbol = reinterpret_cast<const uint16_t *>(slot)[i];
        if (shared.table[symbol] & SZ3_AS_MISFIT)
            offset = sz3_put_body(stream, offset,
                                  symbol ? __float_as_uint(sz3_bin_value(job.quantiser, symbol))
                                         : reinterpret_cast<const uint32_t *>(slot + SYMBOL_BYTES)[i],
                                  4);
    }
}

/* Moves the ring's words [first, end) into the stream. */
__device__ inline void drain(uint32_t *ring, uint32_t first, uint32_t end, const sz3_layout &layout,
                             uint8_t *stream)
{
    for (uint32_t word = first + threadIdx.x; word < end; word += THREADS) {
        const uint32_t offset = layout.codes + 4 * word, bits = ring[word % RING_WORDS];
        ring[word % RING_WORDS] = 0;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (offset + i < layout.body_bytes)
                stream[sz3_place(offset + i)] = static_cast<uint8_t>(bits >> (24 - 8 * i));
    }
}

__device__ inline void write_symbols(const reduce_job &job, const uint8_t *slot, Shared &shared,
                                     const sz3_layout &layout, uint8_t *stream)
{
    uint32_t bits = 0, misfits = 0;
    Pairs pairs;
    load_own(slot, pairs);
    for (uint32_t chunk = 0; chunk < job.frames.chunks; chunk++, slot += SymbolEncoder::SLOT_BYTES) {
        const uint32_t count = frames_chunk_values(&job.frames, chunk);
        uint32_t entries[GROUP_VALUES], own_bits = 0, own_misfits = 0;
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i++)
            entries[i] = shared.table[symbol_at(pairs, i)];
        if (chunk + 1 < job.frames.chunks) {
            load_own(slot + SymbolEncoder::SLOT_BYTES, pairs);
        } else {
#pragma unroll
            for (uint32_t i = 0; i < GROUP_VALUES; i++)
                entries[i] = threadIdx.x * GROUP_VALUES + i < count ? entries[i] : 0;
        }
#pragma unroll
        for (uint32_t entry : entries) {
            own_bits += entry & SZ3_LENGTH_MASK;
            own_misfits += entry & SZ3_AS_MISFIT;
        }
        const Scan scan =
            block_scan(own_bits | own_misfits / SZ3_AS_MISFIT << MISFIT_SHIFT, shared.warp_sums);
        put_codes(shared.ring, bits + scan.before % (1 << MISFIT_SHIFT), entries);
        if (own_misfits)
            put_misfits(job, shared, slot, count, stream, misfits + (scan.before >> MISFIT_SHIFT));
        __syncthreads();

        const uint32_t drained = bits / 32;
        bits += scan.total % (1 << MISFIT_SHIFT);
        misfits += scan.total >> MISFIT_SHIFT;
        drain(shared.ring, drained, chunk + 1 < job.frames.chunks ? bits / 32 : (bits + 31) / 32, layout,
              stream);
    }
}

__global__ void __launch_bounds__(THREADS, 4) huffman_kernel(const __grid_constant__ reduce_job job)
{
    __shared__ Shared shared;
    const uint8_t *slots = stream_scratch(job, blockIdx.x) + scratch_head_bytes(job);
    count_symbols(job, slots, shared);
    build_tree(job.frames.values, shared);
    make_table(shared);

    const sz3_layout layout = sz3_lay_out(job.frames.values, shared.uses[0], shared.tree.leaves,
                                          shared.lengths_bytes, shared.code_bits);
    if (threadIdx.x == 0)
        shared.place = claim_output(job, layout.stream_bytes);
    __syncthreads();
    uint8_t *stream = job.output + shared.place;
    if (threadIdx.x == THREADS - 1) {
        sz3_write_framing(stream, &layout, job.quantiser.bound);
        sz3_put(stream + layout.stream_bytes, 0, -layout.stream_bytes % 8); /* for the checksum */
    }
    if (threadIdx.x == 0)
        sz3_write_lengths(stream, layout.lengths, &shared.tree, shared.table);
    __syncthreads();
    for (uint32_t word = threadIdx.x; word < RING_WORDS; word += THREADS)
        shared.ring[word] = 0;
    write_symbols(job, slots, shared, layout, stream);
    __syncthreads();

    uint64_t sum = 0;
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < (layout.stream_bytes + 7) / 8; i += THREADS) {
        const uint2 pair = reinterpret_cast<const uint2 *>(stream)[i];
        sum += checksum_term(pair.x, pair.y, i);
    }
    publish_stream<WARPS>(job, shared.place, layout.stream_bytes, sum);
}

uint64_t scratch_bytes(const reduce_job *job)
{
    return chunk_scratch_bytes(*job, SymbolEncoder::SLOT_BYTES);
}

enum status assemble(device_queue *queue, const reduce_job *job, struct error *error)
{
    return cuda_launch("assemble", huffman_kernel, job->frames.events * job->frames.panels, THREADS, 0, queue,
                       error, *job);
}

} // namespace

const reduce_ops sz3_cuda_ops = {
    .scratch_bytes = scratch_bytes, .encode = encode_calibrated<SymbolEncoder>, .assemble = assemble};
