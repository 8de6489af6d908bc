/* A run keeps hashes of what it wrote, so that it can be compared after its files are gone. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "common/base/workers.h"

/* Gives the hash of each XTC2 file of a recording, by its path within `folder`. The hash of its
 * contents is for a writer whose bytes vary from run to run. */
json_t *written_files(const char *folder, bool by_contents, struct workers *workers);
