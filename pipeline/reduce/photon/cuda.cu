/* Each thread of `photon` looks up the 4 or 8 codes of its group, and joins them in two registers. A scan of
 * their lengths places them, and they are ORed into the chunk in shared memory. The tables are read through
 * the L1 cache, since a block uses few of them. */
#include "pipeline/reduce/dither/keys.cuh"
#include "pipeline/reduce/photon/quantise.cuh"

namespace
{

/* A piece is some bits of the stream. It has the last 64 of them in the lowest bits of `high` and `low`. */
struct Piece {
    uint32_t high, low, length;

    /* A funnel shift takes its distance from the lowest bits of a table's entry, and the code from the
     * highest. The codes also pile up above the length, until trim(). */
    __device__ void append(uint32_t entry)
    {
        high = __funnelshift_l(low, high, entry);
        low = __funnelshift_l(entry, low, entry);
        length += entry;
    }

    __device__ Piece trim() const
    {
        return {high, low, length & 0xFF};
    }
};

/* This writes into a row of words, each of which is filled from its highest bit. It may OR zeros into the
 * word before the row and the word after it. */
struct BitWriter {
    uint32_t *words;
    uint32_t place; /* in bits */

    /* A sparse warp's pieces share a few words, so leaving out those without a 1 spares conflicts. */
    __device__ void put(Piece piece)
    {
        place += piece.length;
        if (!(piece.high | piece.low))
            return;
        uint32_t *last = words + place / 32;
        atomicOr(last, __funnelshift_r(0, piece.low, place));
        atomicOr(last - 1, __funnelshift_r(piece.low, piece.high, place));
        if (const uint32_t first = __funnelshift_r(piece.high, 0, place))
            atomicOr(last - 2, first);
    }

    __device__ void put(photon_bits code)
    {
        place += code.length;
        atomicOr(words + place / 32, __funnelshift_r(0, code.bits, place));
        atomicOr(words + place / 32 - 1, __funnelshift_r(code.bits, 0, place));
    }
};

/* Calls `take` with the entry of each of the group's codes. The flag of a sparse group is like one. */
template <class Take> __device__ inline void look_up(const photon_coder &coder, const Group &group, Take take)
{
    const uint32_t table = group.kind * PHOTON_TABLE_SIZE;
    if (group.kind >= PHOTON_KIND_PAIRS) {
#pragma unroll
        for (uint32_t four : group.symbols.fours) {
            take(__ldg(coder.codes + __dp4a(four, 0x00001001u, table)));
            take(__ldg(coder.codes + __dp4a(four, 0x10010000u, table)));
        }
        return;
    }
    const bool sparse = group.kind == PHOTON_KIND_SPARSE, lit = group.symbols.any();
    take(sparse ? (lit ? 0x80000001 : 1) : 0);
    /* The empty kind's table has codes of no length. */
#pragma unroll
    for (uint32_t four : group.symbols.fours)
        take(__ldg(coder.codes + __dp4a(four, 0x40100401u, sparse && !lit ? 0 : table)));
}

/* Joins the group's escapes. For a piece that is too long or has floats, it also replaces each parked one by
 * its excess, or marks it in `floats`. */
__device__ inline Piece join_escapes(const photon_coder &coder, const Group &group, ParkedValues parked,
                                     const philox4x32_ctr_t &random, uint32_t &floats)
{
    uint64_t bits = 0;
    uint32_t length = 0;
    for (uint32_t left = group.escapes; left; left &= left - 1) {
        const uint32_t i = __ffs(left) - 1;
        int32_t number = photon_count(parked[i], coder.per_kev);
        bool fits = photon_count_fits(number);
        if (group.kind >= PHOTON_KIND_ROOT) {
            const float steps = photon_steps(&coder, group.kind < PHOTON_KIND_FINE, parked[i]);
            const uint8_t dither = i < 8 ? __byte_perm(random.v[0], random.v[1], i % 8)
                                         : __byte_perm(random.v[2], random.v[3], i % 8);
            number = (photon_place(steps) - photon_origin(group.head_number) + dither) >> PHOTON_DITHER_BITS;
            fits = photon_steps_fit(steps);
        }
        if (fits)
            parked[i] = __uint_as_float(photon_excess(number));
        else
            floats |= 1u << i;
        const photon_bits code = photon_golomb(fits ? photon_excess(number) : 0);
        bits = bits << code.length | code.bits;
        length += code.length + (fits ? 0 : 32);
    }
    return {static_cast<uint32_t>(bits >> 32), static_cast<uint32_t>(bits), length};
}

__device__ inline void put_escapes(BitWriter &writer, uint32_t escapes, uint32_t floats, ParkedValues parked)
{
    for (uint32_t left = escapes; left; left &= left - 1) {
        const uint32_t i = __ffs(left) - 1, held = bits_of(parked[i]);
        writer.put(photon_golomb(floats >> i & 1 ? 0 : held));
        if (floats >> i & 1)
            writer.put(photon_bits{held, 32});
    }
}

/* This must come before join_escapes(), which changes the parked values. */
__device__ inline photon_bits make_hints(const reduce_job &job, const Group &group, int32_t run_remainder,
                                         ParkedValues parked, uint64_t key)
{
    const uint32_t number = blockIdx.x * THREADS + threadIdx.x;
    photon_bits hints = photon_group_hint(group.sums, run_remainder,
                                          photon_hint_dither(key, job.first_panel + blockIdx.y, number));
    for (uint32_t ends = photon_row_ends(JOB_OWN(&job, photon_coder), number, job.frames.cols); ends;
         ends &= ends - 1)
        hints = photon_add_end_hint(hints, parked[__ffs(ends) - 1], JOB_OWN(&job, photon_coder)->per_kev);
    return hints;
}

/* So few chunks are stored as floats that they are read again. */
__device__ inline uint32_t put_floats(const frames &batch, uint32_t event, uint8_t *slot)
{
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < CHUNK_VALUES; i += THREADS)
        reinterpret_cast<float *>(slot)[i] =
            frames_value(&batch, event, blockIdx.y, blockIdx.x * CHUNK_VALUES + i);
    return CHUNK_VALUES * sizeof(float);
}

struct PhotonEncoder {
    static constexpr unsigned BLOCKS_PER_SM = 3;
    static constexpr unsigned VECTORS = PHOTON_MOST_CODED_BYTES / sizeof(uint4);
    static_assert(VECTORS <= 2 * THREADS, "a thread moves two vectors at most");

    struct Shared {
        uint32_t warp_sums[WARPS];
        uint4 before_chunk;
        uint4 chunk[VECTORS]; /* all 0 between two frames */
        uint4 after_chunk;
        ParkedValues::Room values;
    };

    /* The first scan has a barrier before any thread ORs. */
    __device__ static void start(Shared &shared)
    {
        for (uint32_t i = threadIdx.x; i < VECTORS; i += THREADS)
            shared.chunk[i] = {};
    }

    __device__ static void move_out(Shared &shared, uint32_t vector, uint8_t *slot)
    {
        reinterpret_cast<uint4 *>(slot)[vector] = shared.chunk[vector];
        shared.chunk[vector] = {};
    }

    __device__ static uint32_t encode(const reduce_job &job, Shared &shared, const Values &values,
                                      uint32_t event, const uint64_t &key, uint8_t *slot)
    {
        const photon_coder &coder = *JOB_OWN(&job, photon_coder);
        const ParkedValues parked(shared.values, values);
        Group group;
        const photon_run run = count_group(coder, values, parked, group);
        const bool bright = photon_run_is_bright(&coder, run);
        const bool dithered = bright || photon_run_is_blurred(&coder, run);
        photon_bits hints = {};
        if (!dithered && photon_has_hints(group.kind, group.head_number))
            hints = make_hints(job, group, run.remainder, parked, key);
        Piece escapes = {};
        uint32_t floats = 0;
        if (__any_sync(ALL_LANES, dithered || group.escapes)) {
            philox4x32_ctr_t random = {};
            if (__any_sync(ALL_LANES, dithered)) {
                random = dither_draw(key, job.first_panel + blockIdx.y, blockIdx.x * THREADS + threadIdx.x);
                const Group other = dither_group(coder, bright, parked, random);
                if (dithered)
                    group = other;
            }
            escapes = join_escapes(coder, group, parked, random, floats);
        }

        const photon_bits run_head = photon_run_head(group.kind, group.head_number);
        photon_bits head = threadIdx.x % PHOTON_RUN_GROUPS ? photon_bits{} : run_head;
        head = {head.bits << hints.length | hints.bits, head.length + hints.length};
        Piece piece = {0, head.bits, head.length};
        look_up(coder, group, [&](uint32_t entry) { piece.append(entry); });
        piece = piece.trim();

        /* A chunk has under 2^18 bits, so the scan has room to sum the splits too. */
        constexpr uint32_t LENGTH_BITS = 18, LENGTH_MASK = (1u << LENGTH_BITS) - 1;
        const Scan scan =
            block_scan(piece.length + escapes.length + (static_cast<uint32_t>(group.splits) << LENGTH_BITS),
                       shared.warp_sums);
        const uint32_t bytes = ((scan.total & LENGTH_MASK) + PHOTON_SPLITS_BITS + 31) / 32 * 4;
        if (bytes > PHOTON_MOST_CODED_BYTES) {
            __syncthreads();
            return put_floats(job.frames, event, slot);
        }
        BitWriter writer = {&shared.chunk->x, (scan.before & LENGTH_MASK) + PHOTON_SPLITS_BITS};
        const uint32_t splits = static_cast<int32_t>(scan.total) >> LENGTH_BITS;
        if (threadIdx.x == 0)
            atomicOr(&shared.chunk->x, splits << (32 - PHOTON_SPLITS_BITS));
        if (piece.length <= 64) {
            writer.put(piece);
        } else {
            writer.put(head);
            look_up(coder, group, [&](uint32_t entry) {
                writer.put(photon_bits{__funnelshift_l(entry, 0, entry), entry & 0xFF});
            });
        }
        if (escapes.length) {
            if (floats || escapes.length > 64)
                put_escapes(writer, group.escapes, floats, parked);
            else
                writer.put(escapes);
        }
        __syncthreads();
        if (threadIdx.x * 16 < bytes) {
            move_out(shared, threadIdx.x, slot);
            if ((threadIdx.x + THREADS) * 16 < bytes)
                move_out(shared, threadIdx.x + THREADS, slot);
        }
        return bytes;
    }
};

} // namespace

const reduce_ops photon_cuda_ops = {
    .scratch_bytes = gather_scratch_bytes, .encode = encode_keyed<PhotonEncoder>, .assemble = gather_streams};
