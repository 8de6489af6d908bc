/* One run, from its plan to result.json: what `run` does once and `sweep` for each setting. */
#pragma once

#include "harness/run/folder.h"
#include "harness/run/result.h"

/* This says where a run goes. */
struct run_place {
    const char *out;
    struct output_guard guard;
    const char *scenario_path; /* the user's file, or NULL */
    const char *prometheus;    /* or empty */
};

struct run {
    const struct plan *plan;
    struct run_place place;
    const char *shared_golden; /* of this plan, made before: its frames are sent; or NULL */
    bool keeps_signals;        /* caught while it verifies too, for a caller that has more to clear up */
    struct workers *workers;
    struct run_folder folder;
    struct run_result result;
    FILE *result_room;
    bool wrong_data; /* in the files, which is more than a missed limit or rate */
};

/* `plan` and what `place` points to must outlive the run. */
void run_init(struct run *run, const struct plan *plan, struct run_place place);

/* Fails only where it leaves no result.json. Otherwise `outcome` is the run's exit status. */
enum status run_perform(struct run *run, enum status *outcome, struct error *error);

const char *run_golden(const struct run *run);

void run_free(struct run *run);
