/* The kernels of all codecs find their stream and their scratch through these. */
#pragma once

#include "golden/block.cuh"

extern "C" {
#include "golden/decode/cuda.h"
#include "golden/decode/lc.h"
#include "golden/decode/pack.h"
#include "golden/decode/photon_values.h"
#include "golden/decode/roibin.h"
}

static_assert(BLOCK_VALUES == DECODE_CHUNK && THREAD_VALUES == DECODE_GROUP, "a block decodes a chunk");

/* An item's scratch begins with this, which the kernel that opens its stream leaves for the others. The
 * chunks' starts follow, and then what is the codec's own. */
struct alignas(16) Notes {
    bool is_open; /* The head and the size table are sound. */
    uint32_t values;
    const uint8_t *bytes; /* from which the chunks' starts count */
    void *pixels;         /* that the chunks fill */
    union {
        pack_head pack;
        coded_head coded;
        lc_head lc;
    };
    boxes_head boxes;
    const uint8_t *box_values;
};

__host__ __device__ inline uint32_t chunks_of(uint64_t values)
{
    return static_cast<uint32_t>(divide_up(values, DECODE_CHUNK));
}

__host__ __device__ inline uint64_t own_scratch_offset(const decode_job &job)
{
    return sizeof(Notes) + round_up((chunks_of(layout_pixels(&job.layout)) + 1) * sizeof(uint32_t), 16);
}

__device__ inline Notes &notes_of(const decode_job &job, uint32_t item)
{
    return *reinterpret_cast<Notes *>(job.scratch + item * job.scratch_bytes);
}

__device__ inline uint32_t *starts_of(Notes &notes)
{
    return reinterpret_cast<uint32_t *>(&notes + 1);
}

template <class Own> __device__ inline Own *own_scratch(const decode_job &job, uint32_t item)
{
    return reinterpret_cast<Own *>(job.scratch + item * job.scratch_bytes + own_scratch_offset(job));
}

template <class Pixel> __device__ inline Pixel *pixels_of(const decode_job &job, uint32_t item)
{
    return static_cast<Pixel *>(job.pixels) + item * layout_pixels(&job.layout);
}

__device__ inline cursor cursor_of(const decode_job &job, uint32_t item)
{
    return {job.items[item].bytes, job.items[item].size, 0, job.layout.codec};
}

/* The stream stands before its first chunk. */
__device__ inline enum status find_chunks(cursor stream, const uint8_t *sizes, uint64_t values, Notes &notes)
{
    uint32_t *starts = starts_of(notes);
    notes.values = static_cast<uint32_t>(values);
    notes.bytes = stream.bytes;
    for (uint32_t index = 0; index < chunks_of(values); index++) {
        const uint32_t size = load_u16(sizes + 2 * index);
        const uint8_t *chunk;
        starts[index] = static_cast<uint32_t>(stream.at);
        TRY(cursor_take(&stream, size, "", &chunk, nullptr));
        /* One wrong size would put the words of the later chunks out of line. */
        if (stream.codec == CODEC_PHOTON)
            TRY(coded_check_size(size, nullptr));
    }
    starts[chunks_of(values)] = static_cast<uint32_t>(stream.at);
    return cursor_check_end(&stream, nullptr);
}

struct Chunk {
    const uint8_t *bytes;
    uint32_t size;
    uint32_t place, count; /* of its values; the count is 0 where there is no such chunk */
};

__device__ inline Chunk chunk_of(Notes &notes, uint32_t index)
{
    const uint32_t *starts = starts_of(notes), place = index * DECODE_CHUNK;
    if (!notes.is_open || place >= notes.values)
        return {nullptr, 0, 0, 0};
    return {notes.bytes + starts[index], starts[index + 1] - starts[index], place,
            min(notes.values - place, BLOCK_VALUES)};
}

/* Any number of threads may call this for an item. */
__device__ inline void refuse(const decode_job &job, uint32_t item)
{
    job.items[item].is_refused = true;
}
