/* The script plays a whole schedule: Configure, each run with its steps and chunks, and Unconfigure. */
#pragma once

#include "emulator/emulator.h"

struct cue {
    enum transition transition;
    uint32_t run;      /* its number: that of the present run, or else of the next or the last */
    uint32_t step;     /* of that run, from 0 */
    uint64_t pulse_id; /* of the transition's header, once it has been sent */
};

/* A conductor is run control. It holds each transition but SlowUpdate for as long as it likes, in the
 * emulator's thread, and the triggers' clock stands still meanwhile. */
struct conductor {
    /* The cards have taken all earlier frames. Before Configure they need not be listening yet. */
    enum status (*before)(void *context, const struct cue *cue, struct error *error);
    /* The transition is on its way to the cards. */
    enum status (*after)(void *context, const struct cue *cue, struct error *error);
    void *context;
};

/* This waits for a consumer and plays. `conductor` may be NULL or zeroed, and only then does an interrupted
 * run still get its closing transitions. */
enum status script_play(struct emulator *emulator, const struct schedule *schedule,
                        const struct conductor *conductor, struct emulator_counts *counts,
                        struct error *error);
