/* This is the one way from a plan to result.json. `run` and `rerun` take it once, `sweep` for each setting,
 * and `bench` for each trial. */
#pragma once

#include "harness/run/emulation.h"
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

    /* The caller may set these after run_init(). */
    const char *shared_golden; /* The frames of this file, made before for the same plan, are sent. */
    struct emulation
        *emulation; /* This open emulator sends in place of a child, and drp-gpu is not echoed. */

    struct workers *workers;
    struct crystfel *crystfel;
    struct run_folder folder;
    struct run_result result;
    FILE *result_room;
};

/* `plan` and what `place` points to must outlive the run. */
void run_init(struct run *run, const struct plan *plan, struct run_place place);

/* Fails only where it leaves no result.json of its own. Otherwise verdict_status() gives the run's exit
 * status. */
enum status run_perform(struct run *run, struct error *error);

/* Draws the page, unless `no_report` is set, and prints the summary. */
void run_present(const struct run *run, bool no_report);

void run_free(struct run *run);
