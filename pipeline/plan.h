/* This is the pipeline's share of a scenario. */
#pragma once

#include "common/cli/scenario.h"
#include "pipeline/run.h"

/* Refuses settings that do not go together. drp-gpu asks first of all, and `beamrig run` before it starts
 * drp-gpu. */
enum status pipeline_check(const struct scenario *scenario, const struct detector *detector,
                           struct error *error);

/* Gives a run with the settings filled in. They point into `scenario`. */
struct pipeline_run pipeline_run_of(const struct scenario *scenario);
