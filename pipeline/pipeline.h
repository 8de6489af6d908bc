/* The runs from Configure to Unconfigure, through all stages. */
#pragma once

#include "pipeline/monitor/stats.h"
#include "pipeline/run.h"

/* After a failure, too, the files end with a whole event. */
enum status pipeline_serve(const struct pipeline_run *run, struct pipeline_stats *stats, struct error *error);
