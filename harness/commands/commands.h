/* These are the commands of `beamrig`, and what they share. */
#pragma once

#include "common/cli/options.h"
#include "harness/run/outputs.h"

#define TAKES_PLUG_IN_TIMEOUT                                                                                \
    TAKES_AS("peer-timeout", NULL, "how long a call into a plug-in may take (default 10min)")

extern const struct command command_run, command_sweep, command_emulate, command_golden, command_verify,
    command_export, command_xtc, command_detector, command_constants, command_codec, command_report,
    command_bench, command_card, command_doctor, command_scenario, command_rerun, command_diff,
    command_baseline;

static inline struct output_guard guard_of(const struct options *options)
{
    return (struct output_guard){options->force, &options->scenario, options->golden};
}

static inline enum status check_output(const struct options *options, const char *path, struct error *error)
{
    const struct output_guard guard = guard_of(options);
    return output_check_file(&guard, path, error);
}
