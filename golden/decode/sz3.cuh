/* `sz3` as our encoders write it: a canonical code, in a zstd frame whose blocks are not compressed. Any
 * other stream is refused, and left to the host.
 *
 * A block takes a whole stream, whose codes are one row of bits. Each thread guesses that a code starts where
 * its share of the bits does, and reads to the end of that share. It reads again while the thread before it
 * ended elsewhere. A wrong start mostly falls into step within a few codes, so two rounds usually do. */
#pragma once

#include "golden/decode/job.cuh"

extern "C" {
#include "golden/decode/sz3.h"
}

constexpr uint32_t SZ3_MOST_LISTED = 4096;

struct Sz3Codes {
    sz3_quantiser quantiser;
    sz3_list list;
    uint32_t shorter[SZ3_MOST_CODE_BITS + 1]; /* codes than each length */
    uint32_t symbols[SZ3_MOST_LISTED];        /* in the order of their codes */
    uint32_t begin, end;                      /* in bits of the body */
};

/* This is enough for a misfit and its code at every pixel. */
__host__ __device__ inline uint64_t sz3_body_room(const decode_job &job)
{
    return 5 * layout_pixels(&job.layout) + 8192;
}

/* All threads of the block get the same result. */
__device__ inline enum status sz3_unpack(const decode_job &job, cursor stream, uint8_t *body,
                                         cursor *unpacked)
{
    constexpr uint64_t ZSTD_HEAD = 0xA0FD2FB528, ZSTD_BLOCK = 131072; /* one segment, whose size follows */
    sz3_envelope envelope;
    const uint8_t *bytes;
    TRY(sz3_read_envelope(stream, &envelope, nullptr));
    TRY(layout_check_count(&job.layout, envelope.values, nullptr));
    const uint64_t size = envelope.body_bytes;
    cursor frame = {envelope.packed, envelope.packed_bytes, 0, stream.codec};
    TRY(cursor_take(&frame, 9, "", &bytes, nullptr));
    if (envelope.stores_tree || !size || size > sz3_body_room(job) ||
        load_u64(bytes) << 24 >> 24 != ZSTD_HEAD || load_u32(bytes + 5) != size)
        return STATUS_WRONG_DATA;
    for (uint64_t start = 0; start < size; start += ZSTD_BLOCK) {
        const uint32_t length = static_cast<uint32_t>(min_u64(size - start, ZSTD_BLOCK));
        TRY(cursor_take(&frame, 3 + length, "", &bytes, nullptr));
        if ((load_u16(bytes) | uint32_t{bytes[2]} << 16) != (length << 3 | (start + length == size)))
            return STATUS_WRONG_DATA;
        for (uint32_t i = threadIdx.x; i < length; i += BLOCK_THREADS)
            body[start + i] = bytes[3 + i];
    }
    if (threadIdx.x < SZ3_BODY_SLACK)
        body[size + threadIdx.x] = 0;
    *unpacked = {body, size, 0, stream.codec};
    return cursor_check_end(&frame, nullptr);
}

__device__ inline enum status sz3_read_codes(cursor body, uint32_t values, Sz3Codes &codes)
{
    const sz3_list &list = codes.list;
    TRY(sz3_read_quantiser(&body, values, &codes.quantiser, nullptr));
    TRY(sz3_read_list(&body, codes.quantiser.radius, values, &codes.list, nullptr));
    if (list.count < 2 || list.count > SZ3_MOST_LISTED)
        return STATUS_WRONG_DATA;
    /* Each entry counts up as its symbols are placed, and so ends as that of the next length. */
    uint32_t *next = codes.shorter;
    next[0] = next[1] = 0;
    ROLLED
    for (uint32_t length = 2; length <= SZ3_MOST_CODE_BITS; length++)
        next[length] = next[length - 1] + static_cast<uint32_t>(list.counts[length - 1]);
    listed_code code = list.start;
    for (size_t i = 0; i < list.count; i++) {
        TRY(sz3_read_listed_code(&body, &code, nullptr));
        codes.symbols[next[code.length]++] = static_cast<uint32_t>(code.symbol);
    }
    ROLLED
    for (uint32_t length = SZ3_MOST_CODE_BITS; length; length--)
        next[length] = next[length - 1];

    const uint8_t *head;
    body.at = divide_up(code.end, 8);
    TRY(cursor_take(&body, 16, "", &head, nullptr));
    const uint64_t bits = load_u64(head + 8);
    if (load_u64(head) != values || bits > 8 * body.size || divide_up(bits, 8) != body.size - body.at)
        return STATUS_WRONG_DATA;
    codes.begin = static_cast<uint32_t>(8 * body.at);
    codes.end = static_cast<uint32_t>(codes.begin + bits);
    return STATUS_OK;
}

struct Sz3Walk {
    uint32_t at, values, misfits;
    bool met_no_code;
};

/* Reads the codes that start before `limit`, and stores their values unless `image` is NULL. */
__device__ inline Sz3Walk sz3_walk(const Sz3Codes &codes, const uint32_t *body, Sz3Walk walk, uint32_t limit,
                                   uint32_t *image)
{
    for (; walk.at < limit; walk.values++) {
        const uint32_t next = __funnelshift_l(__byte_perm(body[walk.at / 32 + 1], 0, 0x0123),
                                              __byte_perm(body[walk.at / 32], 0, 0x0123), walk.at);
        uint32_t length = 1, rank = 0;
        ROLLED
        for (; length <= SZ3_MOST_CODE_BITS; length++) {
            rank = (next >> (32 - length)) - static_cast<uint32_t>(codes.list.firsts[length]);
            if (rank < static_cast<uint32_t>(codes.list.counts[length]))
                break;
        }
        if (length > SZ3_MOST_CODE_BITS) {
            walk.met_no_code = true;
            walk.at++;
            continue;
        }
        const uint32_t symbol = codes.symbols[codes.shorter[length] + rank];
        if (image)
            image[walk.values] = symbol ? bits_of_float(sz3_value_of(&codes.quantiser, symbol))
                                        : load_u32(codes.quantiser.misfits + walk.misfits * sizeof(float));
        walk.misfits += !symbol;
        walk.at += length;
    }
    return walk;
}

static __global__ void __launch_bounds__(BLOCK_THREADS) sz3_kernel(const __grid_constant__ decode_job job)
{
    __shared__ Sz3Codes codes;
    __shared__ uint32_t ends[BLOCK_THREADS];
    const uint32_t item = blockIdx.x, values = static_cast<uint32_t>(layout_pixels(&job.layout));
    uint32_t *body = own_scratch<uint32_t>(job, item);
    cursor unpacked;
    if (!job.items[item].bytes)
        return;
    if (sz3_unpack(job, cursor_of(job, item), reinterpret_cast<uint8_t *>(body), &unpacked))
        return refuse(job, item);
    __syncthreads();
    if (__syncthreads_or(!threadIdx.x && sz3_read_codes(unpacked, values, codes)))
        return refuse(job, item);

    const uint32_t share = static_cast<uint32_t>(divide_up(codes.end - codes.begin, BLOCK_THREADS));
    uint32_t start = min(codes.begin + threadIdx.x * share, codes.end);
    const uint32_t limit = min(start + share, codes.end);
    Sz3Walk walk = {};
    bool has_moved = true;
    do {
        if (has_moved)
            walk = sz3_walk(codes, body, {start, 0, 0, false}, limit, nullptr);
        ends[threadIdx.x] = walk.at;
        __syncthreads();
        has_moved = threadIdx.x && ends[threadIdx.x - 1] != start;
        start = has_moved ? ends[threadIdx.x - 1] : start;
    } while (__syncthreads_or(has_moved));

    const Sums read = sum_in_block(walk.values), misfits = sum_in_block(walk.misfits);
    if (__syncthreads_or(walk.met_no_code) || ends[BLOCK_THREADS - 1] != codes.end || read.total != values ||
        misfits.total != codes.quantiser.misfit_count)
        return refuse(job, item);
    sz3_walk(codes, body, {start, read.before, misfits.before, false}, limit, pixels_of<uint32_t>(job, item));
}
