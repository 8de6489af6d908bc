/* Trials are runs into the hash sink that share one emulator, with its pool of frames and their golden data.
 */
#pragma once

#include "harness/run/run.h"

/* The caller zeroes it before opening it. */
struct trials {
    struct plan plan;
    struct emulation emulation;
    char folder[PATH_MAX], golden[PATH_MAX];
    char address[64];
    uint64_t event_bytes;
};

struct trial {
    struct run_figures figures; /* The caller frees them. */
    struct rate rate;
    double ratio;
};

/* Gives a pool of so many distinct events that no cache holds them. */
uint64_t trials_usual_pool(uint64_t event_bytes);

/* Makes an empty temporary folder, which the caller removes. */
enum status trials_make_folder(char folder[PATH_MAX], struct error *error);

/* Makes the pool's frames, in a temporary folder. Close it after failure too. */
enum status trials_open(struct trials *trials, const struct scenario *scenario, struct error *error);

/* Leaves it zeroed, so that it can be opened for another input. */
void trials_close(struct trials *trials);

/* Takes the events, rate and pipeline settings from `scenario`, and returns the run's exit status. */
enum status trial_run(struct trials *trials, const struct scenario *scenario, struct trial *trial,
                      struct error *error);
