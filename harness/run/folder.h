/* A run or a sweep leaves these entries in its folder. */
#pragma once

#include <stdio.h>

#include "harness/run/outputs.h"

enum run_entry {
    RUN_SCENARIO,
    RUN_LOGS,
    RUN_GOLDEN,
    RUN_XTC,
    RUN_HASH, /* The hash sink's files are kept only after wrong data. */
    RUN_SAMPLE,
    RUN_RESULT,
    RUN_REPORT,
    RUN_SWEEP,
    RUN_SWEEP_RUNS,
    RUN_EMULATOR_LOG,
    RUN_EMULATOR_JSON,
    RUN_PIPELINE_LOG,
    RUN_PIPELINE_JSON,
    RUN_PIPELINE_CONSTANTS, /* This exists while drp-gpu runs on a replay in keV or photons. */
    RUN_ENTRIES,
};

struct run_folder {
    char paths[RUN_ENTRIES][PATH_MAX];
    char earlier[PATH_MAX];
};

/* Only fills in the paths. */
enum status run_folder_name(struct run_folder *folder, const char *out, struct error *error);

/* Makes `out` ready. An earlier run there is refused, or with --force set aside; other files stay. */
enum status run_folder_prepare(struct run_folder *folder, const char *out, const struct output_guard *guard,
                               struct error *error);

/* Takes room on the disk for result.json, in a file without a name. Closing that frees it. */
enum status run_folder_hold_room(const struct run_folder *folder, FILE **room, struct error *error);

enum status run_folder_drop_earlier(const struct run_folder *folder, struct error *error);

/* Removes this run, and puts back the earlier one unless it has been dropped. */
enum status run_folder_undo(const struct run_folder *folder, struct error *error);
