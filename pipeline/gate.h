/* Takes events from the ingest stage, has them scored, and keeps them until the event builder has decided.
 * Events and transitions are numbered by position. Their frames wait in the DMA buffers or, where a card has
 * too few or images must be made of them, in a ring of the gate's own. When either is full the cards stall,
 * which is dead time and never loss. */
#pragma once

#include "pipeline/calibrate/common_mode.h"
#include "pipeline/ingest/ingest.h"
#include "pipeline/sizing.h"
#include "pipeline/teb/teb.h"
#include "pipeline/trigger/trigger.h"
#include "pipeline/unpack/unpack.h"

struct scoring {
    uint64_t first;
    uint32_t count;
    struct unpack_job unpack;
    void *trigger_state;
    struct common_mode *common_mode;
    uint32_t *scores;
    struct device_queue *queue;
    struct device_mark *moved, *scored;
};

struct gate {
    const struct pipeline_run *run;
    struct sizing sizing;
    struct ingest ingest;
    struct teb teb;
    const struct trigger *trigger; /* or NULL */

    struct frames frames; /* where they wait; without events */
    uint8_t *long_ring;   /* or NULL */
    uint32_t places;      /* of whichever ring it is */
    struct arrival *arrivals;
    struct peak_store peaks; /* where the run lists them */

    uint64_t admitted, contributed, decided, released; /* positions */
    struct scoring scorings[BATCH_SLOTS];
    uint64_t scorings_begun, scorings_moved, scorings_done;
    bool unconfigured; /* the last transition has been admitted */
};

/* Close it after failure too. */
enum status gate_open(struct gate *gate, const struct pipeline_run *run, const struct sizing *sizing,
                      struct error *error);
void gate_close(struct gate *gate);

/* Never waits. Sets *busy if more work may be waiting. */
enum status gate_poll(struct gate *gate, bool *busy, struct error *error);

static inline struct arrival *gate_arrival(const struct gate *gate, uint64_t position)
{
    return &gate->arrivals[position % gate->places];
}

/* Adds the event at `position` to a copy of gate->frames. */
static inline void gate_select(const struct gate *gate, uint64_t position, struct frames *frames)
{
    frames->buffer_of_event[frames->events++] = (uint16_t)(position % gate->places);
}

/* Says where the peaks of such a selection wait. */
static inline struct peak_places gate_peak_places(const struct gate *gate, const struct frames *frames)
{
    struct peak_places places = {.store = gate->peaks};
    memcpy(places.of_event, frames->buffer_of_event, sizeof places.of_event);
    return places;
}

/* Decided positions go back in two steps: queue the first after the work that reads their frames, and call
 * the second, in order, when the queue has got that far. */
enum status gate_end_reading(struct gate *gate, struct device_queue *queue, uint64_t first, uint32_t count,
                             struct error *error);
enum status gate_release(struct gate *gate, uint32_t count, struct error *error);
