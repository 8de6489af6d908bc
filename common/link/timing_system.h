/* The transitions of a run, and their place among its events. It knows nothing of real time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/detector/timing.h"

enum {
    TIMING_MOST_HEADERS = 4, /* that one call gives; an event must come this many pulses after the last */
    /* A whole number of nanoseconds into the run's first second, after the opening transitions. */
    TIMING_FIRST_TRIGGER_PULSE = 26,
};

/* Gives the events of one XTC2 chunk: those `asked` for, unless that is 0. */
uint64_t timing_chunk_events(uint64_t asked, bool sink_keeps_bytes, uint64_t raw_event_bytes);

/* The caller sets the members up to pulse_offset, and zeroes the rest. */
struct timing_system {
    uint64_t chunk_events;
    uint64_t prescale; /* or 0 */
    bool slow_updates;
    uint32_t counter_offset;
    uint64_t pulse_offset; /* added in the headers alone */
    uint64_t pulse_id;     /* of the last header */
    uint64_t second;       /* of the run, at the last SlowUpdate */
    uint32_t counter;
};

/* Each fills `headers` and returns how many. `event` counts the run's events from 0, and its header is last.
 */
size_t timing_begin_run(struct timing_system *timing, struct timing_header *headers);
size_t timing_event(struct timing_system *timing, uint64_t event, uint64_t pulse_id,
                    struct timing_header *headers);
size_t timing_end_run(struct timing_system *timing, struct timing_header *headers);
