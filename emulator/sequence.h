/* A sequence gives the headers of a planned run's triggers and transitions. It ignores real time. */
#pragma once

#include "common/link/timing_system.h"
#include "emulator/schedule.h"

struct sequence {
    const struct schedule *schedule;
    uint64_t events;
    struct timing_system timing;
};

/* These fill `headers` and return how many. A withheld trigger is simply never asked for, which leaves a gap
 * in the pulse IDs and none in the counter. */
size_t sequence_begin(struct sequence *sequence, const struct schedule *schedule,
                      struct timing_header *headers);
size_t sequence_trigger(struct sequence *sequence, uint64_t trigger, struct timing_header *headers);
size_t sequence_end(struct sequence *sequence, struct timing_header *headers);

/* The time is in nanoseconds from the first trigger. It has no error that adds up. */
uint64_t sequence_trigger_time(const struct schedule *schedule, uint64_t trigger);
