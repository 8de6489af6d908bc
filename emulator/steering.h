/* A steered emulator has no script. It does what `beamrig control` tells it, for one reader after another,
 * until it is told to quit (docs/reference/control.md). All of it runs in the emulator's one thread. */
#pragma once

#include "emulator/monitor.h"

struct steering;

/* This takes the name at once, so that callers can wait while the frames are made. `way` says which faults
 * can be planted. The caller closes the steering after a failure too. */
enum status steering_open(const char *name, enum fault_way way, struct steering **steering,
                          struct error *error);

/* The emulator's `planter` gets the faults. `monitor` may be NULL. */
enum status steering_run(struct steering *steering, struct emulator *emulator,
                         const struct schedule *schedule, struct fault_planter *planter,
                         struct monitor *monitor, struct emulator_counts *counts, struct error *error);

/* This gives a stall's dead time at the highest rate that there has been, in nanoseconds. */
uint64_t steering_least_stall(const struct steering *steering);

/* Any thread may call these. The first does what `quit` does. */
void steering_quit(struct steering *steering);
bool steering_has_ended(const struct steering *steering);

/* Whoever asked to quit is told the outcome now, so close the steering once the outputs are whole. It may be
 * NULL. */
void steering_close(struct steering *steering, enum status outcome, const struct error *cause);
