/* These read runs of SLAC's pipelines (lcls2, psdaq/drp and psdaq/drpGpu), whose Configure names the raw
 * array or the reducer, and nothing else. */
#pragma once

#include "common/detector/settings.h"
#include "harness/recording/recording.h"

/* Leaves a recording without panels where no stream declares one of SLAC's reducers, or raw words. */
enum status slac_describe(struct recording *recording, const struct xtc2_event *configure,
                          const struct unstated *unstated, struct error *error);

bool slac_is_reducer(const char *algorithm);

/* Says whether the timing stream marks the event as one that the trigger did not want. */
bool slac_event_is_unwanted(const struct xtc2_event *event);

/* Takes it from --shape or --detector, and --error-bound, where they were given. */
enum status unstated_from_settings(const struct detector_settings *named, const char *shape,
                                   const struct reduce_settings *reduce, struct unstated *unstated,
                                   struct error *error);
