/* Verified runs of drp-gpu into the hash sink, all from one pool of frames and its golden data. */
#pragma once

#include <jansson.h>

#include "harness/run/emulation.h"

/* Starts zeroed. */
struct trials {
    struct plan plan;
    struct emulation emulation;
    char folder[PATH_MAX], golden[PATH_MAX];
    char address[64];
    uint64_t event_bytes;
};

struct trial {
    struct emulator_counts counts;
    json_t *pipeline; /* drp-gpu's own figures; the caller releases them */
    double ratio;
};

/* Makes the pool's frames, in a temporary folder. Close it after failure too. */
enum status trials_open(struct trials *trials, const struct scenario *scenario, struct error *error);
void trials_close(struct trials *trials);

/* With the events, rate and pipeline settings of `options`. Wrong output is STATUS_WRONG_DATA; dead time is
 * no failure. */
enum status trial_run(struct trials *trials, const struct scenario *scenario, struct trial *trial,
                      struct error *error);
