/* The first stage owns the DMA buffers and the cards, and finds the events that all cards have delivered. */
#pragma once

#include "pipeline/ingest/realigner.h"
#include "pipeline/run.h"

struct ingest {
    struct device *device;
    struct readout *readout;
    struct buffer_ring
        ring; /* the readout's, or else the realigner's; it changes only while no buffer is held */
    struct arrival_checker checker;

    struct device_queue *queue;
    struct device_mark *scanned;
    struct frame_head *heads;
    uint32_t most;              /* buffers in one scan */
    uint32_t scanning;          /* buffers in the scan under way */
    uint64_t taken, given_back; /* frame n of a card is in buffer n mod buffers */
    uint64_t rung;              /* frames whose doorbells a scan has seen */
    uint64_t bytes_fetched;
    bool is_out_of_step;         /* the next buffers of the cards hold different frames */
    struct realigner *realigner; /* or NULL */
    bool has_drained;            /* a frame before Configure */
};

/* One card's buffer takes this much room. */
uint64_t ingest_buffer_bytes(const struct detector *detector, const struct fibre_shape *shape);

/* Where a detector has several tiles or packets, a buffer holds one of zeros this far into its payload,
 * beyond what the card may write. It stands in for any that is absent. */
uint32_t ingest_zeros_start(const struct fibre_shape *shape);

/* This opens the cards to ask how many buffers they can have. */
enum status ingest_most_buffers(const struct pipeline_run *run, uint32_t *most, struct error *error);

/* Opening arms the cards; readout_start() then lets frames come. The caller closes it after a failure too. */
enum status ingest_open(struct ingest *ingest, const struct pipeline_run *run, uint32_t buffers,
                        uint32_t batch, struct error *error);
void ingest_close(struct ingest *ingest);

/* This hands over the next frames of all cards without waiting: up to a batch, and as many as there is room
 * for. The room may only grow until some are handed over. */
enum status ingest_take(struct ingest *ingest, uint32_t room, struct arrival *arrivals, uint32_t *count,
                        struct error *error);

/* Buffers go back in two steps. The caller queues the first after the work that reads them, and calls the
 * second, in order, when the queue has got that far. */
enum status ingest_clear_doorbells(struct ingest *ingest, struct device_queue *queue, uint64_t first,
                                   uint32_t count, struct error *error);
enum status ingest_give_back(struct ingest *ingest, uint32_t count, struct error *error);

/* These are the pixels in buffer 0 of card 0. */
static inline const uint8_t *ingest_pixels(const struct ingest *ingest)
{
    return ingest->ring.memory + ingest->ring.bus_width + sizeof(struct timing_header);
}
