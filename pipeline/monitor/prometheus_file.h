/* A run's Prometheus files outlive drp-gpu, and must not show a pass where the run has failed. These
 * functions name the files and give them their last word. Those without a status do nothing for an empty
 * `given`. */
#pragma once

#include "common/io/prometheus_page.h"

enum status prometheus_path(const char *given, uint32_t rank, char path[PATH_MAX], struct error *error);

/* Claims this name until the command ends, and removes the files that the ranks of an earlier run wrote under
 * it. */
enum status prometheus_claim(const char *given, struct error *error);

/* Adds the run's exit status to each rank's file, and ends the file of a rank that could not end it itself.
 * Where drp-gpu wrote none, rank 0 gets a file with the status alone. A failure is only logged. */
void prometheus_conclude(const char *given, enum status outcome);

/* Puts the status of a run that never began in the place of an earlier run's files. */
void prometheus_refuse(const char *given, enum status outcome);
