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

/* This waits for a consumer. `schedule` and `counts` serve until the emulator begins again, which it may do
 * with other triggers and another rate. Ending follows Unconfigure. */
enum status emulator_begin(struct emulator *emulator, const struct schedule *schedule,
                           struct emulator_counts *counts, struct error *error);
enum status emulator_end(struct emulator *emulator, struct error *error);

/* Configure first waits until the consumer's cards listen. */
enum status emulator_send_transition(struct emulator *emulator, enum transition transition,
                                     struct error *error);

/* This counts *left down to 0, but stops early where the sequence owes a pause. */
enum status emulator_give_triggers(struct emulator *emulator, uint64_t *left, struct error *error);

/* This waits until the cards have taken all that was sent. */
enum status emulator_drain(struct emulator *emulator, struct error *error);

/* This starts the triggers' clock, or sets it so that the next trigger is not overdue. It returns by how many
 * nanoseconds that puts the triggers off, which is without limit in lockstep. */
uint64_t emulator_resume(struct emulator *emulator);

const struct sequence *emulator_sequence(const struct emulator *emulator);

void emulator_close(struct emulator *emulator);
