/* result.json and the summary: the verdict with what was run, where, and how fast. */
#pragma once

#include "common/detector.h"
#include "common/options.h"
#include "harness/verify/verify.h"

struct run_result {
    const struct options *options; /* with nothing left open */
    const struct detector *detector;
    json_t *emulator, *pipeline; /* what the two measured; NULL where one failed */
    struct verdict verdict;
};

/* Fails the verdict for each of the pipeline's error counters that is not 0. */
void result_judge_counters(const json_t *pipeline, struct verdict *verdict);

/* Fails the verdict, with the likely cause, if triggers were withheld. */
void result_judge_dead_time(struct run_result *result);

json_t *result_to_json(const struct run_result *result);
void result_print(const struct run_result *result, FILE *to);
