/* One run, from its options to result.json: what `run` does once and `sweep` for each setting. */
#pragma once

#include "common/reduction/trigger.h"
#include "emulator/schedule.h"
#include "harness/run/folder.h"
#include "harness/run/result.h"

struct run {
    struct options options;
    const char *shared_golden; /* of these options, made before: its frames are sent; or NULL */
    bool keeps_signals;        /* caught while it verifies too, for a caller that has more to clear up */
    struct detector detector;
    struct run_plan plan;
    struct trigger_settings trigger;
    struct limits limits;
    bool measures, gated; /* the fidelity metrics; and whether the limits decide the verdict */
    struct workers *workers;
    struct run_folder folder;
    struct run_result result;
    FILE *result_room;
    bool wrong_data; /* in the files, which is more than a missed limit or rate */
};

void run_init(struct run *run, const struct options *options);

/* Finds what is wrong with the input before anything is written, and settles what the options leave open. */
enum status run_settle(struct run *run, struct error *error);

/* Fails only where it leaves no result.json. Otherwise `outcome` is the run's exit status. */
enum status run_perform(struct run *run, enum status *outcome, struct error *error);

const char *run_golden(const struct run *run);

void run_free(struct run *run);
