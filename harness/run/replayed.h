/* A run needs two things from a replay besides its frames: its mask and its report. */
#pragma once

#include <jansson.h>

#include "harness/run/plan.h"

/* A replay in keV or photons masks pixels that drp-gpu cannot know of. For one of those, this writes the
 * emulator's constants to `path`. */
enum status replayed_save_constants(const struct plan *plan, const char *path, struct error *error);

/* Reads the report that replay_report() made. A scene has none, and leaves *report alone. */
enum status replayed_load_report(const struct plan *plan, const char *golden_path, json_t **report,
                                 struct error *error);
