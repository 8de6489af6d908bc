/* What a run needs to know of a replay, beyond its frames. */
#pragma once

#include <jansson.h>

#include "harness/run/plan.h"

/* A replay in keV or photons masks pixels that drp-gpu cannot know of. For one of those, this writes the
 * emulator's constants to `path`. */
enum status replayed_save_constants(const struct plan *plan, const char *path, struct error *error);

/* As replay_report() gave it; NULL for a scene. */
enum status replayed_load_report(const struct plan *plan, const char *golden_path, json_t **report,
                                 struct error *error);
