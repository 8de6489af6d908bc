/* A command holds files only to those of a run's settings that its user has named. */
#pragma once

#include <jansson.h>

#include "common/base/error.h"
#include "common/cli/options.h"

/* Gives those of settings_asked() that the user set, and the keys in `also`, which ends with NULL. The caller
 * frees *named, after failure too. */
enum status named_settings(const struct options *options, const char *const *also, json_t **named,
                           struct error *error);

/* Gives those that an emulator writes into its golden file. */
enum status named_settings_for_golden(const struct options *options, json_t **named, struct error *error);
