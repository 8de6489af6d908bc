/* A sequence gives the headers of triggers and transitions, and knows which transition may come next. It
 * ignores real time. */
#pragma once

#include "common/link/timing_system.h"
#include "emulator/schedule.h"

/* Each state lies within the one before it. */
enum run_state {
    STATE_UNCONFIGURED,
    STATE_CONFIGURED,
    STATE_STARTING,
    STATE_PAUSED,
    STATE_RUNNING,
    STATES,
};

/* The names from `configured` on are those of SLAC's run control. */
extern const struct state_row {
    const char *name;
    enum transition enter, leave; /* from the state before, and back to it */
} state_rows[STATES];

struct sequence {
    const struct schedule *schedule;
    struct timing_system timing;
    enum run_state state;
    uint64_t origin;  /* the pulse of trigger 0 */
    uint64_t trigger; /* the next; one that is passed over leaves a gap in the pulse IDs alone */
    uint64_t events;
    uint64_t chunk_start;                 /* the first event of the reader's present file */
    uint32_t configurations, runs, steps; /* that have begun; the steps are those of the last run */
    bool is_tight;                        /* the Disable that is due comes on the very next pulse */
};

void sequence_begin(struct sequence *sequence, const struct schedule *schedule);

/* As a real Reset, this gives no header. Pulse IDs go on rising, and the next event has the number `events`.
 */
void sequence_reset(struct sequence *sequence, uint64_t events);

/* The transition must enter the next state or leave the present one, or be a SlowUpdate while running. */
struct timing_header sequence_transition(struct sequence *sequence, enum transition transition);

/* This takes the next trigger. It gives the event's header, after a SlowUpdate's if one is due, and returns
 * how many there are. */
size_t sequence_event(struct sequence *sequence, struct timing_header headers[TIMING_MOST_HEADERS]);

/* The caller has changed the schedule's rate. The triggers are counted anew. */
void sequence_change_rate(struct sequence *sequence);

static inline bool sequence_owes_pause(const struct sequence *sequence)
{
    return sequence->is_tight || sequence->events - sequence->chunk_start >= sequence->schedule->chunk_events;
}

/* The time is in nanoseconds from trigger 0. It has no error that adds up. */
uint64_t sequence_trigger_time(const struct schedule *schedule, uint64_t trigger);
