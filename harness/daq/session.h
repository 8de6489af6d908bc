/* A session takes the place of the emulator's process and drp-gpu's when another pipeline is under test. It
 * serves the cards, and runs the emulator and run control in a thread. */
#pragma once

#include "harness/run/folder.h"
#include "harness/run/result.h"

/* Enters the pipeline's failures in the result's verdict, and leaves its files in the run's xtc/. It fails
 * only where the emulator refuses its input. */
enum status session_run(const struct run_folder *folder, struct run_result *result, struct error *error);
