/* Storage stalls now and then for longer than the DMA buffers last, which is 7 ms for the whole detector. So
 * in a paced run a stream's events are copied into a ring, and the spool's own thread writes them from there,
 * many at a time. One other thread adds them. */
#pragma once

#include "pipeline/record/sink.h"

/* The spool's thread calls these. An event's bytes stay as they are until the next flush. */
struct spool_output {
    enum status (*take)(void *context, const struct encoded_event *event, bool holds_pixels,
                        struct error *error);
    enum status (*flush)(void *context, struct error *error);
    void *context;
};

struct spool;

/* The ring has `bytes`, or more if two of the largest events need it. Close the spool after failure too. */
enum status spool_open(uint64_t bytes, uint64_t most_event_bytes, struct spool_output output,
                       struct spool **spool, struct error *error);

/* Copies an event, or a transition, which has only its arrival. It waits while the ring is full, and fails if
 * the output has. */
enum status spool_add(struct spool *spool, const struct encoded_event *event, bool holds_pixels,
                      struct error *error);

bool spool_has_failed(const struct spool *spool);

/* Returns once all has been written, and the thread has ended. */
enum status spool_finish(struct spool *spool, struct error *error);

/* It accepts NULL. */
void spool_close(struct spool *spool);
