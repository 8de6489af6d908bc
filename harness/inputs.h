#pragma once

#include "common/options.h"

/* Refuses to let --force replace `output`, a file or folder, where the options read from it. */
enum status inputs_check_apart(const struct options *options, const char *output, struct error *error);
