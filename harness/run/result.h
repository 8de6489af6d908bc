/* result.json and the summary: the verdict with what was run, where, and how fast. */
#pragma once

#include "harness/run/plan.h"
#include "harness/verify/verify.h"

struct run_result {
    const struct plan *plan;
    const char *out;
    json_t *emulator, *pipeline;  /* what the two measured; NULL where one failed */
    json_t *inputs, *frames_hash; /* see inputs.h */

    json_t *replay; /* what a replay made of its file; else NULL */

    struct verdict verdict;
    json_t *files; /* see written.h */
};

/* Fails the verdict, before all its other failures, if the link or the replayed capture lacks packets. */
void result_judge_packets(struct run_result *result);

/* Seconds from the first trigger, at `started_at` on the host's clock, until the last event was written,
 * without the one wait for the event builder that any length of run has. At least the emulator's `sending`.
 */
double result_seconds(const struct scenario *scenario, double started_at, double sending,
                      const json_t *pipeline);

/* Whether a paced run that took `seconds` had no dead time and ended without a backlog, which buffers can
 * hide for long. */
bool result_sustained(const struct scenario *scenario, bool withheld, double seconds);

/* Fails the verdict, with the likely cause, if triggers were withheld or the pipeline fell far behind. */
void result_judge_rate(struct run_result *result);

json_t *result_to_json(const struct run_result *result);
void result_print(const struct run_result *result, FILE *to);
