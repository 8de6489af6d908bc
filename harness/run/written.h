/* A run keeps hashes of what it wrote, so that it can be compared after its files are gone. */
#pragma once

#include <jansson.h>

/* Gives the hash of each XTC2 file of a recording, by its path within `folder`. */
json_t *written_files(const char *folder);
