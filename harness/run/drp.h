/* This starts drp-gpu on a run folder's scenario, as one process, or under mpirun. */
#pragma once

#include "common/base/process.h"
#include "common/cli/scenario.h"
#include "harness/run/folder.h"

enum status drp_start(struct process *process, const struct scenario *scenario,
                      const struct run_folder *folder, const char *address, const char *prometheus,
                      bool echoes, struct error *error);

/* Gives the folder of its XTC2 files. */
const char *drp_recording(const struct scenario *scenario, const struct run_folder *folder);
