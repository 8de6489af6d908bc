/* The commands of `beamrig`, each in a file command_NAME.c. */
#pragma once

#include "common/cli/options.h"

extern const struct command command_run, command_emulate, command_golden, command_verify, command_export,
    command_xtc, command_codec, command_report, command_bench;
extern const struct command command_sweep, command_card, command_constants;
extern const struct command command_detector;
extern const struct command command_doctor;
extern const struct command command_scenario, command_rerun, command_diff, command_baseline;
