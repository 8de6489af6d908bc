/* Runs of SLAC's GPU pipeline (lcls2, psdaq/drpGpu), whose Configure names the reducer and nothing else. */
#pragma once

#include "harness/recording/recording.h"

/* Leaves a recording without panels where no stream declares one of SLAC's reducers. */
enum status slac_describe(struct recording *recording, const struct xtc2_event *configure,
                          const struct unstated *unstated, struct error *error);

/* From --shape or --detector, and --error-bound, where they were given. */
enum status unstated_from_options(const struct options *options, struct unstated *unstated,
                                  struct error *error);
