#include "common/base/util.h"
#include "pipeline/ingest/doorbells.h"

static enum status ring_doorbells(struct device_queue *queue, const struct dma_transfer *transfers,
                                  uint32_t count, const struct buffer_ring *ring, uint32_t *stale,
                                  struct error *error)
{
    (void)queue, (void)error;
    for (const struct dma_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
        uint8_t *buffer = (uint8_t *)(uintptr_t)transfer->address; // NOLINT(performance-no-int-to-ptr)
        struct dma_header *header = (struct dma_header *)buffer;
        if (header->bytes && transfer->header.bytes)
            *stale = transfer->buffer + 1;
        for (uint32_t at = 0; transfer->header.bytes && at < ring->lead_bytes; at += sizeof(uint64_t))
            store_u64(buffer + ring->bus_width + at, ring_lead_word(ring, at, &transfer->timing));
        memcpy(buffer + ring->bus_width + ring->lead_bytes, &transfer->timing,
               min_u64(sizeof transfer->timing, transfer->header.bytes));
        *header = transfer->header;
    }
    return STATUS_OK;
}

static enum status scan(struct device_queue *queue, const struct buffer_ring *ring, uint32_t first,
                        uint32_t count, struct frame_head *heads, struct error *error)
{
    (void)queue, (void)error;
    for (uint32_t i = 0; i < count * ring->cards; i++) {
        const uint8_t *buffer = ring_buffer(ring, (first + i / ring->cards) % ring->buffers, i % ring->cards);
        /* A card writes the header last and in one piece, so no read of the payload may overtake this one. */
        store_u64(&heads[i].dma, __atomic_load_n((const uint64_t *)buffer, __ATOMIC_ACQUIRE));
        if (!heads[i].dma.bytes)
            break; /* nothing after it counts as ready */
        heads[i].lead_bytes = ring_find_lead(ring, buffer);
        memcpy(&heads[i].timing, buffer + ring->bus_width + heads[i].lead_bytes, sizeof heads[i].timing);
    }
    return STATUS_OK;
}

static enum status clear(struct device_queue *queue, const struct buffer_ring *ring, uint32_t first,
                         uint32_t count, struct error *error)
{
    (void)queue, (void)error;
    for (uint32_t i = 0; i < count * ring->cards; i++) {
        uint8_t *buffer = ring_buffer(ring, (first + i / ring->cards) % ring->buffers, i % ring->cards);
        ring_spoil(ring, buffer);
        __atomic_store_n(&((struct dma_header *)buffer)->bytes, 0, __ATOMIC_RELEASE);
    }
    return STATUS_OK;
}

const struct doorbell_ops cpu_doorbell_ops = {.ring = ring_doorbells, .scan = scan, .clear = clear};
