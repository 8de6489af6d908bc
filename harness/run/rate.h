/* This works out the rate that a run reached, and holds it to the one that was asked for. */
#pragma once

#include "harness/run/plan.h"
#include "harness/verify/verify.h"

struct rate {
    /* The run lasts from the first trigger until the last event is on disk, without the one wait for the
     * event builder that a run of any length has. */
    double seconds;
    double events_per_second, raw_gb_s;
    double steady_gb_s; /* This is 0 where the run was too short to measure it. */
    double dead_time;   /* This share of the triggers was withheld. */
    double unplanned_withheld;

    /* Only a paced run has these. */
    double seconds_behind, seconds_allowed; /* The waits of planted faults do not count. */
    /* The storage took the first while it was written to, and the rate needs the second; 0 without files. */
    double storage_gb_s, storage_needed_gb_s;
    bool sustained; /* It had no dead time, and ended without a backlog, which buffers can hide for long. */
};

struct rate rate_measure(const struct plan *plan, const struct run_figures *figures);

/* Fails the verdict, with the likely cause, if triggers were withheld or the pipeline fell far behind. */
void rate_judge(const struct rate *rate, const struct plan *plan, const struct run_figures *figures,
                struct verdict *verdict);

/* Gives how far an emulator has ended behind its triggers, or 0 where that is allowed. */
double rate_seconds_late(const struct plan *plan, const struct emulator_counts *counts);

/* Fails an emulator without a run around it if it ended far behind its triggers. */
enum status rate_judge_sending(const struct plan *plan, const struct emulator_counts *counts,
                               struct error *error);
