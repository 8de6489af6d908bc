/* Hashes of what a run wrote, by which it can be compared after its files are gone. */
#pragma once

#include <jansson.h>

/* Of each XTC2 file of a recording, by its path within `folder`. */
json_t *written_files(const char *folder);
