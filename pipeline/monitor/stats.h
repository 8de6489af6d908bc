/* A pipeline keeps these figures of itself, in constant memory. */
#pragma once

#include <jansson.h>

#include "pipeline/ingest/arrival.h"
#include "pipeline/sizing.h"

enum {
    FLOW_POINTS = 512,
    LATENCY_BINS_PER_OCTAVE = 16,
    LATENCY_BINS = 40 * LATENCY_BINS_PER_OCTAVE,
};

/* These figures count the events that have been recorded, from zero. */
struct flow_stats {
    uint64_t events, batches;
    uint64_t last_written_at;
    uint32_t streams;
    uint64_t event_bytes;
    uint64_t storage_time; /* ns that the busiest stream has spent in writes and flushes */
    const char *sink_path; /* or NULL */
    json_t *measured;      /* the check sink's fidelity metrics, which the owner releases; or NULL */
    struct error loss;     /* a run without pixels, or events without a run; empty otherwise */
    uint64_t latencies[LATENCY_BINS];
    uint32_t point_count, thinning; /* there is a point for every 2^thinning batches */
    struct flow_point {
        uint64_t time, events;
    } points[FLOW_POINTS];
};

struct pipeline_stats {
    const struct device *device;
    struct sizing sizing;
    char route[320]; /* of real cards */
    uint64_t bytes_to_device, bytes_from_device;
    uint64_t elapsed, processor_time; /* ns, from Configure on; the second of the whole process */
    uint64_t longest_round;           /* of the pipeline's loop, ns */
    struct ingest_counters counters;
    struct incidents incidents;
    struct flow_stats flow;
};

void flow_add(struct flow_stats *flow, uint32_t events, uint64_t taken_at, uint64_t written_at);

json_t *pipeline_stats_to_json(const struct pipeline_stats *stats);

/* Rank 0 writes `json` itself, and rank N that name with ".N" after it. */
enum status pipeline_stats_path(char path[PATH_MAX], const char *json, uint32_t rank, struct error *error);
