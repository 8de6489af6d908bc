/* Makes the experiment's panels ready for the families. */
#pragma once

#include "reports/metrics/family.h"

/* From `setup` and `truth`, which the caller has filled in. Free it after failure too. */
enum status experiment_open(struct experiment *experiment, struct golden_truth *truth, struct error *error);

enum status experiment_load(struct experiment *experiment, struct golden_truth *truth,
                            const struct frame_pair *pair, struct error *error);

/* Why a metric with these needs does not apply; NULL if it does. */
const char *experiment_lack(const struct experiment *experiment, unsigned needs);

void experiment_free(struct experiment *experiment);
