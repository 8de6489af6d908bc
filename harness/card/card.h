/* The two halves of `beamrig card`. */
#pragma once

#include "common/cli/options.h"

/* Returns the program's own exit status once it has run. */
enum status card_exec(const struct options *options, struct error *error);

enum status card_regs(const struct options *options, struct error *error);
