/* The emulator plays the detector: it sends a source's frames down a fibre or to a target, on time. */
#pragma once

#include "emulator/faults/faults.h"
#include "emulator/sequence.h"

/* An observer is told of each distinct frame, in order and once, and of each event and transition that is
 * sent. */
struct observer {
    enum status (*frame)(void *context, const uint16_t *words, const struct frame_truth *truth,
                         struct error *error);
    enum status (*event)(void *context, const struct event_truth *event, struct error *error);
    enum status (*transition)(void *context, const struct timing_header *header, struct error *error);
    void *context;
};

struct emulator_counts {
    uint64_t sent, withheld;
    uint64_t stalled;     /* of the withheld: by planted stalls, and added to the schedule's triggers */
    uint64_t started_at;  /* clock_now() of the first trigger */
    uint64_t elapsed;     /* from then until the cards had moved the last, ns */
    uint64_t held;        /* of that: for transitions, when no trigger was due, ns */
    uint64_t worst_delay; /* of a paced trigger behind its deadline, ns */
    uint64_t pause_depth;
    uint64_t faults;       /* that have struck */
    uint64_t fault_pulse;  /* the pulse ID of the last of those */
    uint64_t readers_lost; /* by a steered emulator, between Configure and Unconfigure */
    uint64_t orphaned;     /* of the withheld: as dead time of those readers */
};

enum reader_state {
    READER_ABSENT,
    READER_STARTING, /* it has the fibre, and its cards do not listen yet */
    READER_READY,    /* also where frames go to a target alone */
    READER_LEAVING,
};

/* A survey says how things stand. */
struct emulator_survey {
    enum run_state state;
    enum reader_state reader;
    uint32_t configurations, runs, steps;
    double rate; /* that was asked for, Hz; 0 is lockstep */
    struct emulator_counts counts;
};

/* The emulator's thread lets a watcher look about every 20 ms while it sends or waits. One that returns true
 * has the triggers stop before the next. */
struct watcher {
    bool (*look)(void *context);
    void *context;
};

struct emulator;

/* Opening fills the pool, if that holds all frames. `address` may be NULL to send nowhere, and so may
 * `observer`. All but `schedule` and `observer` must outlive the emulator, which the caller closes after a
 * failure too. */
enum status emulator_open(const struct link_settings *settings, const char *address,
                          const struct schedule *schedule, const struct detector *detector,
                          struct source *source, const struct fault_planter *planter,
                          const struct observer *observer, struct emulator **emulator, struct error *error);

/* This says whether a consumer is waiting for a run. It takes a few milliseconds to say no. */
bool emulator_has_caller(const struct emulator *emulator);

void emulator_watch(struct emulator *emulator, struct watcher watcher);
struct emulator_survey emulator_survey(const struct emulator *emulator);

/* This waits for a consumer, unless the schedule is steered. `schedule` and `counts` serve until the emulator
 * begins again, which it may do with other triggers and another rate. Ending follows Unconfigure. */
enum status emulator_begin(struct emulator *emulator, const struct schedule *schedule,
                           struct emulator_counts *counts, struct error *error);
enum status emulator_end(struct emulator *emulator, struct error *error);

/* Configure first waits until the consumer's cards listen. */
enum status emulator_send_transition(struct emulator *emulator, enum transition transition,
                                     struct error *error);

/* This counts *left down to 0, but stops early where the sequence owes a pause or the watcher asks for it. */
enum status emulator_give_triggers(struct emulator *emulator, uint64_t *left, struct error *error);

/* This waits until the cards have taken all that was sent. */
enum status emulator_drain(struct emulator *emulator, struct error *error);

/* This starts the triggers' clock, or sets it so that the next trigger is not overdue. It returns by how many
 * nanoseconds that puts the triggers off, which is without limit in lockstep. */
uint64_t emulator_resume(struct emulator *emulator);

/* Only a steered emulator uses these. It attends to the fibre between its other calls, to take a new reader
 * or to fail where its reader has gone. */
enum status emulator_attend(struct emulator *emulator, struct error *error);

/* This says whether the last failure came from a reader that has died or stood still. */
bool emulator_lost_reader(const struct emulator *emulator);

/* These go back to the state before Configure. The second also lets the reader go, and with `by_force` tells
 * it so. */
enum status emulator_reset(struct emulator *emulator, struct error *error);
void emulator_release_reader(struct emulator *emulator, bool by_force);

/* The caller has changed the schedule's rate. */
void emulator_change_rate(struct emulator *emulator);
void emulator_stop_listening(struct emulator *emulator);

const struct sequence *emulator_sequence(const struct emulator *emulator);

void emulator_close(struct emulator *emulator);
