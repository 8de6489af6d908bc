/* The triggers and transitions of a planned run, with their headers. It knows nothing of real time. */
#pragma once

#include "common/link/timing_system.h"
#include "emulator/schedule.h"

enum {
    SEQUENCE_MOST_HEADERS = TIMING_MOST_HEADERS
};

struct sequence {
    const struct schedule *schedule;
    uint64_t events;
    struct timing_system timing;
};

/* Each fills `headers` and returns how many. A withheld trigger is simply never asked for, which leaves a gap
 * in the pulse IDs and none in the counter. */
size_t sequence_begin(struct sequence *sequence, const struct schedule *schedule,
                      struct timing_header *headers);
size_t sequence_trigger(struct sequence *sequence, uint64_t trigger, struct timing_header *headers);
size_t sequence_end(struct sequence *sequence, struct timing_header *headers);

/* Nanoseconds from the first trigger to this one. It has no error that adds up. */
uint64_t sequence_trigger_time(const struct schedule *schedule, uint64_t trigger);
