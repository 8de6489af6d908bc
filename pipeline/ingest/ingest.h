/* The first stage: owns the DMA buffers and the cards, and finds the events that all cards have delivered. */
#pragma once

#include "pipeline/ingest/arrival.h"
#include "pipeline/ingest/dma_engine.h"

/* Buffers that follow each other in the rotation, on every card. */
struct buffer_span {
    uint32_t first, count;
};

struct ingest {
    struct device *device;
    const struct doorbell_ops *doorbells;
    struct card_bank *bank;
    struct dma_engine engine;
    struct buffer_ring ring;
    struct arrival_checker checker;

    struct device_queue *queue;
    struct device_mark *scanned;
    struct frame_head *heads;
    uint32_t most;     /* buffers in one scan */
    uint32_t scanning; /* buffers in the scan under way */
    uint32_t next, held;
    uint64_t bytes_fetched;
};

/* The room that one card's buffer takes. */
uint64_t ingest_buffer_bytes(const struct fibre_shape *shape);

/* Arms the cards; card_bank_start() then lets frames come. Close it after failure too. */
enum status ingest_open(struct ingest *ingest, struct device *device, struct fibre *fibre,
                        const struct options *options, uint32_t buffers, uint32_t batch, struct error *error);
void ingest_close(struct ingest *ingest);

/* Never waits. Hands over up to a batch of buffers, and an arrival for each; the span is empty if there are
 * none yet. */
enum status ingest_take(struct ingest *ingest, struct arrival *arrivals, struct buffer_span *span,
                        struct error *error);

/* Buffers go back in two steps: queue the first after the work that reads them, and call the second, span by
 * span in order, when the queue has got that far. */
enum status ingest_clear_doorbells(struct ingest *ingest, struct device_queue *queue, struct buffer_span span,
                                   struct error *error);
enum status ingest_give_back(struct ingest *ingest, struct buffer_span span, struct error *error);

/* Of buffer 0 of card 0. */
static inline const uint8_t *ingest_pixels(const struct ingest *ingest)
{
    return ingest->ring.memory + ingest->ring.bus_width + sizeof(struct timing_header);
}
