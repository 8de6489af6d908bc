/* This plays LCLS-II's run control to a pipeline's programs. It conducts the emulator, which is the timing
 * master: a transition's first phase is a message, and its second is the transition in the cards' stream. */
#pragma once

#include "emulator/script.h"
#include "harness/daq/programs.h"
#include "harness/daq/zeromq.h"

/* The caller zeroes it. Until the emulator's thread has ended, other threads touch only the two flags. */
struct run_control {
    struct zeromq sockets;
    const struct description *description;
    const struct programs *programs;
    struct member *members; /* by program */
    uint64_t messages_sent;
    double timeout;

    atomic_bool abandoned; /* Another thread sets this to end any wait. */
    atomic_bool finished;  /* Every program has answered the last message. */

    bool has_all;                          /* Every program has answered the roll call. */
    char step[64];                         /* as in "at connect" */
    const struct started_program *culprit; /* of a failure, or NULL */
    uint64_t disable_began;
    uint64_t all_drains, longest_drain; /* A drain lasts from asking for Disable until its arrival, in ns. */
};

/* The programs need its address, so they start after this, and before the emulator's first transition. */
enum status run_control_open(struct run_control *control, const struct plan *plan,
                             const struct programs *programs, struct error *error);
struct conductor run_control_conductor(struct run_control *control);
void run_control_close(struct run_control *control);
