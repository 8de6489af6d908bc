/* The timing system makes a run's transitions and places them among its events. It ignores real time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/detector/timing.h"

enum {
    TIMING_MOST_HEADERS = 4, /* One call gives up to this many, so events lie this many pulses apart. */
    /* SLAC's event builder gathers windows of this many pulses, and can hang where a transition shares one
     * with an event. Real control is never that quick. */
    TIMING_TRANSITION_GAP = 64,
};

/* One XTC2 chunk has this many events: those `asked` for, unless that is 0. */
uint64_t timing_chunk_events(uint64_t asked, bool sink_keeps_bytes, uint64_t raw_event_bytes);

/* The caller sets the members up to readout_group, and zeroes the rest. */
struct timing_system {
    uint64_t chunk_events;
    uint64_t prescale; /* or 0 */
    bool slow_updates;
    uint32_t counter_offset;
    uint64_t pulse_offset; /* added in the headers alone */
    uint32_t readout_group;
    uint64_t pulse_id; /* of the last header */
    uint64_t second;   /* of the run, at the last SlowUpdate */
    uint32_t counter;
};

/* The transition comes `gap` pulses after the last header. */
struct timing_header timing_transition(struct timing_system *timing, enum transition service, uint64_t gap);

/* These fill `headers` and return how many. `event` counts from 0, and its own header comes last. */
size_t timing_begin_run(struct timing_system *timing, struct timing_header *headers);
size_t timing_event(struct timing_system *timing, uint64_t event, uint64_t pulse_id,
                    struct timing_header *headers);
size_t timing_end_run(struct timing_system *timing, struct timing_header *headers);
