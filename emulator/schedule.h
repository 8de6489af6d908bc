/* A schedule has the numbers of a run, with everything decided that the scenario leaves open. */
#pragma once

#include "emulator/source.h"

struct schedule {
    uint64_t triggers;    /* of all runs together */
    uint32_t runs, steps; /* the steps are each run's */
    uint64_t frames;      /* distinct; schedule_frame() says which one an event carries */
    uint64_t seed;
    uint64_t chunk_events;
    uint64_t prescale; /* or 0 */
    uint32_t panels, consumers;
    uint32_t slots;      /* frames held in memory */
    double rate;         /* of the timestamps, Hz */
    double peer_timeout; /* seconds; 0 is none */
    uint64_t pulse_offset;
    uint32_t readout_group;
    uint32_t counter_offset;
    bool paced;
    bool is_steered; /* by `beamrig control`; `triggers` are then those of each Enable, and 0 is no limit */
    bool swaps_frames;
    bool numbers_frames; /* for the check sink */
    bool is_fed;         /* That sink draws the frames inside drp-gpu, and the emulator sends only headers. */
    bool has_faults;
    bool slow_updates;
    struct packet_counts replayed_packets;
};

enum status schedule_make(const struct scenario *scenario, const struct detector *detector,
                          const struct source_extent *extent, struct schedule *schedule, struct error *error);

/* This turns a schedule into that of a steered emulator, which always cycles through a pool. */
enum status schedule_steer(const struct scenario *scenario, const struct detector *detector,
                           const struct source_extent *extent, struct schedule *schedule,
                           struct error *error);

/* Says how many frames the emulator makes, apart from those for faults. It makes a pool that it holds only
 * once. */
uint64_t schedule_frames_made(const struct schedule *schedule);

/* The steps share the triggers as evenly as they can. Both numbers count from 0. */
uint64_t schedule_step_triggers(const struct schedule *schedule, uint32_t run, uint32_t step);

/* Event i carries frame i mod frames. In a fast run a few pairs of neighbours swap theirs, so that no stage
 * can pass by repeating what it made some whole number of pools ago. */
uint64_t schedule_frame(const struct schedule *schedule, uint64_t event);
