/* The detector: sends a source's frames down a fibre or to a target, on time. */
#pragma once

#include "emulator/faults/faults.h"
#include "emulator/schedule.h"

/* Told of each distinct frame, in order and once, and of each event that is sent. */
struct witness {
    enum status (*frame)(void *context, const uint16_t *words, const struct frame_truth *truth,
                         struct error *error);
    enum status (*event)(void *context, const struct event_truth *event, struct error *error);
    void *context;
};

struct emulator_counts {
    uint64_t sent, withheld;
    uint64_t stalled;     /* of the withheld: by planted stalls, and added to the schedule's triggers */
    uint64_t started_at;  /* clock_now() of the first trigger */
    uint64_t elapsed;     /* from then until the cards had moved the last, ns */
    uint64_t worst_delay; /* of a paced trigger behind its deadline, ns */
    uint64_t pause_depth;
};

struct emulator;

/* Fills the pool, if that holds all of the schedule's frames. A NULL `address` sends nowhere, without
 * waiting; a NULL `witness` tells no one. All but `schedule` and `witness` must outlive the emulator. */
enum status emulator_open(const struct link_settings *settings, const char *address,
                          const struct schedule *schedule, const struct detector *detector,
                          struct source *source, const struct saboteur *saboteur,
                          const struct witness *witness, struct emulator **emulator, struct error *error);

/* Whether a consumer is waiting for a run. Takes a few milliseconds to say no. */
bool emulator_has_caller(const struct emulator *emulator);

/* Waits for a consumer and sends it a whole run. Further runs may follow, with plans that differ in
 * triggers and rate. An interrupted run still gets its closing transitions. */
enum status emulator_run(struct emulator *emulator, const struct schedule *schedule,
                         struct emulator_counts *counts, struct error *error);

void emulator_close(struct emulator *emulator);
