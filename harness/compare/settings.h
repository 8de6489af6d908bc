/* What the user asks of a comparison, besides a scenario's keys. An empty text or 0 stands for "not given".
 */
#pragma once

#include "common/cli/scenario.h"

struct compare_settings {
    char filter[PATH_MAX], function[PATH_MAX];
    char pump[PATH_MAX], delay[PATH_MAX], monitor[PATH_MAX]; /* each [FILE:]DATASET */
    char timestamps[PATH_MAX], reduced_timestamps[PATH_MAX];
    enum units reduced_units;
    double photon_signal;
    uint64_t delay_bins;
    bool by_order, veto, sampled, all_metrics;
};

struct compare_request {
    const char *original, *reduced; /* each FILE or FILE:PART; the second may be NULL */
    const struct scenario *scenario;
    const struct compare_settings *settings;
    bool names_plug_in, names_peak_floor;
    const char *typed_as_energy; /* as in struct options */
};
