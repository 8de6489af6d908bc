/* The judge holds metrics to their limits. */
#pragma once

#include "reports/metrics/family.h"

/* Adds the metric to `judged`. A family that did not run has no sums. */
void judge_metric(const struct tally *tally, const struct family *family, const struct metric *metric,
                  struct limit limit, json_t *judged);

/* Settles the gates of which either is enough, and gives `fidelity` the verdict over all, with
 * `events_needed` or with `certified_shots` and its `certificate`. */
void judge_all(json_t *judged, json_t *fidelity);
