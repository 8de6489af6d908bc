/* The numbers of a run, with everything that the options leave open decided. */
#pragma once

#include "emulator/source.h"

struct run_plan {
    uint64_t triggers;
    uint64_t frames; /* distinct; event i carries frame i mod frames */
    uint64_t chunk_events;
    uint64_t prescale; /* or 0 */
    uint32_t panels, consumers;
    uint32_t slots;      /* frames held in memory */
    double rate;         /* of the timestamps, Hz */
    double peer_timeout; /* seconds; 0 is none */
    uint64_t pulse_offset;
    uint32_t counter_offset;
    bool paced;
    bool slow_updates;
    struct packet_counts replayed_packets;
};

enum status plan_run(const struct options *options, const struct detector *detector, struct run_plan *plan,
                     struct error *error);
