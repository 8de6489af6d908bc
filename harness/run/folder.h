/* This is what a run or a sweep leaves in its folder. It grows in place, unless it replaces an earlier one:
 * then it is written as a draft, and the earlier one stays untouched until the new one is whole. */
#pragma once

#include <stdio.h>

#include "common/io/outputs.h"

enum run_entry {
    RUN_SCENARIO,
    RUN_LOGS,
    RUN_GOLDEN,
    RUN_XTC,
    RUN_HASH, /* the hash sink's files, kept only after a failure */
    RUN_SAMPLE,
    RUN_RESULT,
    RUN_REPORT,
    RUN_CRYSTFEL,
    RUN_SWEEP,
    RUN_SWEEP_RUNS,
    RUN_EMULATOR_LOG,
    RUN_EMULATOR_JSON,
    RUN_PIPELINE_LOG,
    RUN_PIPELINE_JSON,
    RUN_PIPELINE_CONSTANTS, /* while the pipeline runs on a replay in keV or photons */
    RUN_PIPELINE_SCENARIO,  /* what another pipeline is told */
    RUN_PIPELINE_WORK,      /* Another pipeline runs here, and has its logs here. */
    RUN_ENTRIES,
};

struct run_folder {
    char paths[RUN_ENTRIES][PATH_MAX];
    struct output *output; /* NULL unless it is claimed */
    bool is_draft;
};

/* Fills in the paths alone, to read a run. */
enum status run_folder_name(struct run_folder *folder, const char *out, struct error *error);

/* Claims `out`. An earlier run there needs --force, and a file of anyone else's is never in the way of
 * the new one: it is left alone, or refused by name. */
enum status run_folder_claim(struct run_folder *folder, const char *out, const struct output_guard *guard,
                             struct error *error);

/* Takes room on the disk for result.json, in a file without a name. Closing that frees it. */
enum status run_folder_hold_room(const struct run_folder *folder, FILE **room, struct error *error);

/* Puts the files on disk. A draft then takes the place of the earlier run, and `paths` point there. */
enum status run_folder_keep(struct run_folder *folder, struct error *error);

/* Removes what this run wrote. */
enum status run_folder_undo(const struct run_folder *folder, struct error *error);

/* Ends the claim, if there is one. A draft that was not kept goes with it. */
void run_folder_release(struct run_folder *folder);
