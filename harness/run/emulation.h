/* The emulator with all that it needs, and golden data of what it sends. */
#pragma once

#include "emulator/emulator.h"
#include "golden/file/writer.h"

/* Starts zeroed. */
struct emulation {
    struct detector detector;
    struct run_plan plan;
    struct workers *workers;
    struct constants constants;
    struct source *source;
    struct saboteur saboteur;
    struct golden_writer *golden;
    struct emulator *emulator;
};

/* `address` and `golden_path` may each be NULL. Close it after failure too. */
enum status emulation_open(struct emulation *emulation, const struct options *options, const char *address,
                           const char *golden_path, struct error *error);

/* Only the workers, constants and source, for a detector that is loaded. */
enum status emulation_open_source(struct emulation *emulation, const struct options *options, uint32_t panels,
                                  struct error *error);

/* Afterwards the golden file describes this run, also if it was interrupted. */
enum status emulation_run(struct emulation *emulation, const struct run_plan *plan,
                          struct emulator_counts *counts, struct error *error);

void emulation_close(struct emulation *emulation);
