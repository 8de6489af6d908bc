/* Batches in DMA buffers that are to be parsed and may become images, as both back ends take them. Frame n of
 * a job is panel n mod cards of position first + n / cards. */
#pragma once

#include "common/detector/batcher.h"
#include "common/detector/tiling.h"
#include "pipeline/ingest/doorbells.h"

/* A pixel's source is its piece, a tile or a packet, above its place in that piece, in half bytes. */
enum {
    SOURCE_PLACE_BITS = 25,
    SOURCE_WORD_STEP = 4,
    UNPACK_GROUP = 8, /* pixels of a GPU thread; the sources are padded to that */
};

#define NO_TILE_START 0u

struct unpack_job {
    struct batcher_layout layout;
    enum packing packing;
    struct buffer_ring ring;
    uint32_t most_bytes;  /* of a payload */
    uint32_t zeros_start; /* from which an absent piece is read */
    const uint32_t *sources;
    uint32_t pixels;
    uint8_t *images; /* (place, panel); NULL where the stages read the tiles in place */
    uint64_t image_stride;
    uint32_t places;

    uint32_t *tile_starts; /* (buffer, panel, piece); the first is NO_TILE_START where there is no image */

    uint32_t first_buffer, first_place, frames;
    uint8_t *verdicts; /* host memory: each frame's enum batcher_verdict */
};

PORTABLE const uint8_t *unpack_buffer(const struct unpack_job *job, uint32_t frame)
{
    const struct buffer_ring *ring = &job->ring;
    return ring_buffer(ring, (job->first_buffer + frame / ring->cards) % ring->buffers, frame % ring->cards);
}

PORTABLE uint32_t *unpack_starts(const struct unpack_job *job, uint32_t frame)
{
    const uint32_t cards = job->ring.cards, buffer = (job->first_buffer + frame / cards) % job->ring.buffers;
    return job->tile_starts + ((size_t)buffer * cards + frame % cards) * job->layout.pieces;
}

PORTABLE uint16_t *unpack_image(const struct unpack_job *job, uint32_t frame)
{
    const uint32_t cards = job->ring.cards, place = (job->first_place + frame / cards) % job->places;
    return (uint16_t *)(job->images + ((uint64_t)place * cards + frame % cards) * job->image_stride);
}

PORTABLE void unpack_parse(const struct unpack_job *job, uint32_t frame)
{
    const uint8_t *buffer = unpack_buffer(job, frame);
    const uint32_t size = ((const struct dma_header *)buffer)->bytes;
    uint32_t *starts = unpack_starts(job, frame);
    const enum batcher_verdict verdict =
        size > job->most_bytes ? BATCHER_MALFORMED
                               : batcher_parse(&job->layout, buffer + job->ring.bus_width, size, starts);
    const bool has_image = verdict == BATCHER_WHOLE || verdict == BATCHER_PARTIAL;
    for (uint32_t piece = 0; has_image && piece < job->layout.pieces; piece++)
        if (starts[piece] == BATCHER_ABSENT)
            starts[piece] = job->zeros_start;
    if (!has_image)
        *starts = NO_TILE_START;
    job->verdicts[frame] = (uint8_t)verdict;
}

/* Where in its batch a pixel starts. */
PORTABLE uint32_t unpack_offset(const uint32_t *tile_starts, uint32_t source)
{
    return tile_starts[source >> SOURCE_PLACE_BITS] + (source & ((1u << SOURCE_PLACE_BITS) - 1)) / 2;
}

PORTABLE uint16_t unpack_pixel(enum packing packing, const uint8_t *batch, const uint32_t *tile_starts,
                               uint32_t source)
{
    const uint8_t *at = batch + unpack_offset(tile_starts, source);
    if (packing == PACKING_WORDS)
        return *(const uint16_t *)at;
    return (uint16_t)((at[0] | at[UHR12_LANES] << 8) >> source % 2 * 4 & 0xFFF);
}

enum status cpu_unpack(struct device *device, struct device_queue *queue, const struct unpack_job *job,
                       struct error *error);
enum status cuda_unpack(struct device *device, struct device_queue *queue, const struct unpack_job *job,
                        struct error *error);
