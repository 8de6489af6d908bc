/* The arrival checker judges the headers of one event's frames. */
#pragma once

#include "common/link/fault.h"
#include "pipeline/ingest/doorbells.h"

/* An arrival is an event or a transition that all cards have delivered. */
struct arrival {
    struct timing_header timing;
    uint16_t damage;
    bool has_pixels; /* an event whose frames are all whole, or lack only some tiles */
    bool keep;       /* until the event builder says otherwise */
    bool discarded;  /* it came again, too late for its place in the files, or before Configure */
    uint64_t score, seen_at, contributed_at;
};

static inline bool arrival_is_prescaled(const struct arrival *arrival)
{
    return timing_service(&arrival->timing) == TRANSITION_L1_ACCEPT && arrival->timing.env & TIMING_KEEP_RAW;
}

static inline bool arrival_is_written(const struct arrival *arrival)
{
    return arrival->has_pixels && (arrival->keep || arrival_is_prescaled(arrival));
}

struct ingest_counters {
    uint64_t bytes;
    uint64_t dma_errors;    /* frames with a bad status or size */
    uint64_t header_errors; /* frames with the timing header's error bit, or unlike the first card's */
    uint64_t counter_jumps;
    uint64_t out_of_order;   /* events whose pulse ID went back */
    uint64_t duplicates;     /* events with the pulse ID of the one before */
    uint64_t framing_errors; /* batches that are malformed, or lack a whole tile */
};

enum {
    INCIDENTS_MAX = 2 * FAULTS_MAX
};

/* Incidents are the first events that added to a counter and left no damage behind. */
struct incidents {
    uint32_t count;
    struct incident {
        const char *counter;
        uint64_t pulse_id, after; /* the second is that of the last frame that was kept */
        uint32_t skipped;         /* by the event counter */
    } items[INCIDENTS_MAX];
};

struct arrival_checker {
    uint32_t cards;
    uint32_t event_bytes; /* of one frame's payload; of a batch at most */
    uint32_t line_bytes;  /* not 0 for batches, whose size the unpack stage judges */
    uint32_t counter_offset;
    uint64_t least_runs; /* before which an Unconfigure only waits for the next Configure */
    bool is_configured;
    bool has_ended; /* the last Unconfigure has come */
    uint64_t runs;  /* that have begun */
    struct timing_header last;
    uint64_t events;
    struct ingest_counters counters;
    struct incidents *incidents; /* or NULL */
};

struct arrival arrival_check(struct arrival_checker *checker, const struct frame_head *heads);

/* Two headers that differ are of two frames if this holds one way round. Otherwise one of them is corrupt. */
bool arrival_follows(const struct timing_header *later, const struct timing_header *earlier);
