/* These are the commands of `beamrig`, and what they share. */
#pragma once

#include "common/cli/options.h"

#define TAKES_PLUG_IN_TIMEOUT                                                                                \
    TAKES_AS("peer-timeout", NULL, "how long a call into a plug-in may take (default 10min)")
#define TAKES_CONTROL(type)                                                                                  \
    OWN("control", type, control, TEXT, .value_name = "NAME",                                                \
        .help = "keep running, and do what 'beamrig control NAME' says"),                                    \
        TAKES_AS("prometheus", NULL,                                                                         \
                 "keep the emulator's counters in this text file, replacing it every second")
#define TAKES_CRYSTFEL                                                                                       \
    TAKES("crystfel"), TAKES("cell"), TAKES("point-group"), TAKES("indexamajig"), TAKES("partialator")

extern const struct command command_run, command_sweep, command_emulate, command_control, command_golden,
    command_verify, command_compare, command_export, command_xtc, command_detector, command_constants,
    command_codec, command_report, command_bench, command_card, command_doctor, command_scenario,
    command_rerun, command_diff, command_baseline, command_nights;
