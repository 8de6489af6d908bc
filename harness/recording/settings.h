/* The settings that shape a run's files are one JSON object, whether a scenario asks for them, a golden file
 * names them or a Configure states them. Its keys are the options' names, with `_` for `-`. */
#pragma once

#include <jansson.h>

#include "harness/recording/recording.h"

/* Gives every setting. The caller frees this and the next one, which are NULL without memory. */
json_t *settings_asked(const struct reduce_settings *reduce, const struct trigger_settings *trigger,
                       enum sink_kind sink);

/* Gives only those that matter to the run, so no bound for an exact codec. */
json_t *settings_stated(const struct recording *recording);

/* Fails at the first setting that both have and that differs. `place` begins a message that does not name the
 * files. */
enum status settings_compare(json_t *stated, const json_t *wanted, const char *place, struct error *error);
