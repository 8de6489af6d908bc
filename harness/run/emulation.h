/* An emulation is the emulator with all that it needs, and the golden data of what it sends. */
#pragma once

#include <pthread.h>

#include "emulator/script.h"
#include "emulator/steering.h"
#include "golden/file/writer.h"
#include "harness/run/plan.h"

/* The caller zeroes it before opening it. */
struct emulation {
    json_t *named_settings;     /* The caller may give it these for the golden file before it opens it. */
    struct conductor conductor; /* The caller may set this, to hold each transition. */
    struct steering *steering;  /* A steered schedule needs this. The caller opens and closes it. */
    struct monitor *monitor;    /* The caller may open this, and then closes it. */
    const struct plan *plan;
    bool may_use_gpu; /* The caller sets this unless it will fork, which CUDA does not survive. */
    struct device gpu;
    const char *address, *golden_path;
    struct workers *workers;
    struct constants constants;
    struct source *source;
    struct fault_planter planter;
    struct golden_writer *golden;
    struct golden_plan golden_plan;
    struct emulator *emulator;

    /* These belong to a run in the background. */
    pthread_t thread;
    const struct schedule *schedule; /* This is NULL unless the thread has yet to be joined. */
    struct emulator_counts counts;
    _Atomic enum status status;
    struct error error;
};

/* The arguments must outlive it. `address` and `golden_path` may each be NULL. Close it after failure too. */
enum status emulation_open(struct emulation *emulation, const struct plan *plan, const char *address,
                           const char *golden_path, struct error *error);

/* Opens only the workers, the constants and the source. */
enum status emulation_open_source(struct emulation *emulation, const struct plan *plan, struct error *error);

/* Afterwards the golden file describes this run, also if it was interrupted. */
enum status emulation_run(struct emulation *emulation, const struct schedule *schedule,
                          struct emulator_counts *counts, struct error *error);

/* Does the same in a thread, until emulation_join() gives its status. */
enum status emulation_start(struct emulation *emulation, const struct schedule *schedule,
                            struct error *error);
enum status emulation_join(struct emulation *emulation, struct error *error);

void emulation_close(struct emulation *emulation);
