/* drp-gpu on a run folder's scenario: as one process, or under mpirun. */
#pragma once

#include <jansson.h>

#include "common/base/process.h"
#include "harness/run/folder.h"

enum status drp_start(struct process *process, const struct scenario *scenario,
                      const struct run_folder *folder, const char *address, const char *prometheus,
                      bool echoes, struct error *error);

/* The folder of its XTC2 files. */
const char *drp_recording(const struct scenario *scenario, const struct run_folder *folder);

/* Rank 0's figures, with the counters, cores, memory and bytes of all ranks added up. The caller releases
 * them. */
enum status drp_load_figures(const struct scenario *scenario, const struct run_folder *folder,
                             json_t **figures, struct error *error);
