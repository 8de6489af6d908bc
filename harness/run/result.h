/* A result is the verdict with what was run, where, and how fast. It becomes result.json and the summary. */
#pragma once

#include "harness/run/rate.h"

struct run_result {
    const struct plan *plan;
    const char *out;
    bool has_figures; /* Both processes came to their end, so the next two are filled in. */
    struct run_figures figures;
    struct rate rate;
    json_t *inputs, *frames_hash; /* inputs.h makes these. */
    json_t *replay;               /* A replay reports here what it made of its file. */
    json_t *files;                /* written.h makes this. */
    bool pipeline_aborted;        /* It did so on a fault, as its description says. */
    struct verdict verdict;
};

json_t *result_to_json(const struct run_result *result);
void result_print(const struct run_result *result, FILE *to);
