/* A buffer's doorbell is the size in its DMA header. The device rings, reads and clears many in one call. */
#pragma once

#include "common/base/portable.h"
#include "common/detector/batcher.h"
#include "common/detector/timing.h"
#include "common/device/device.h"
#include "firmware-models/dma.h"

/* All cards' buffers lie in one allocation, ordered (buffer, card), so a run of events has one stride. */
struct buffer_ring {
    uint8_t *memory;
    uint64_t stride;
    uint32_t buffers, cards;
    uint32_t bus_width;
    /* In a batch, head lines come before the timing header. The model writes them with these sizes; a scan
     * goes by what the frame itself says. Both are 0 for plain frames. */
    uint32_t line_bytes, lead_bytes;
    uint32_t spoil_bytes;        /* of a body, within which clear() spoils some pixels; or 0 */
    uint32_t *const *free_lists; /* on the device, one for each card, where clear() frees the buffers too */
};

PORTABLE uint8_t *ring_buffer(const struct buffer_ring *ring, uint32_t buffer, uint32_t card)
{
    return ring->memory + ((uint64_t)buffer * ring->cards + card) * ring->stride;
}

/* This gives the word at `offset` of the head lines that the model writes. */
PORTABLE uint64_t ring_lead_word(const struct buffer_ring *ring, uint32_t offset,
                                 const struct timing_header *timing)
{
    return offset % ring->line_bytes ? 0 : batcher_head(ring->line_bytes, timing);
}

PORTABLE uint32_t ring_find_lead(const struct buffer_ring *ring, const uint8_t *buffer)
{
    return ring->line_bytes
               ? batcher_find_lead((const uint64_t *)(buffer + ring->bus_width), ring->lead_bytes)
               : 0;
}

/* A frame that is never copied in must not look like the one before it, which may be the same frame of a
 * pool. The four words lie far apart in value, so that no scene has them side by side. */
PORTABLE void ring_spoil(const struct buffer_ring *ring, uint8_t *buffer)
{
    uint64_t *body = (uint64_t *)(buffer + ring->bus_width + ring->lead_bytes + sizeof(struct timing_header));
    for (uint32_t fifth = 1; ring->spoil_bytes && fifth < 5; fifth++)
        body[ring->spoil_bytes / sizeof *body * fifth / 5] = UINT64_C(0x3A5AC5A515552AAA);
}

/* The head is all that the host sees of a frame. */
struct frame_head {
    struct dma_header dma;
    struct timing_header timing; /* only where dma.bytes is not 0 */
    uint64_t lead_bytes;         /* before that header, likewise */
};

struct doorbell_ops {
    /* For the card model, this writes timing headers and then doorbells. Where one was still set, *stale
     * becomes that buffer plus 1. */
    enum status (*ring)(struct device_queue *queue, const struct dma_transfer *transfers, uint32_t count,
                        const struct buffer_ring *ring, uint32_t *stale, struct error *error);
    /* This fills heads (count, cards) from `count` buffers in rotation. */
    enum status (*scan)(struct device_queue *queue, const struct buffer_ring *ring, uint32_t first,
                        uint32_t count, struct frame_head *heads, struct error *error);
    enum status (*clear)(struct device_queue *queue, const struct buffer_ring *ring, uint32_t first,
                         uint32_t count, struct error *error);

    /* Real cards need these, which are NULL on the CPU. The first readies memory for a peer's writes. The
     * second gives the device's address of mapped registers, or NULL if it may not have one. */
    enum status (*admit_peers)(void *memory, struct error *error);
    uint32_t *(*reach)(uint32_t *registers, size_t bytes);
    void (*leave)(uint32_t *registers);
};

extern const struct doorbell_ops cpu_doorbell_ops, cuda_doorbell_ops;
