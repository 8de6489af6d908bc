/* Keeps a command's output from replacing what the user still needs. */
#pragma once

#include "common/cli/options.h"

/* The real path of an input, which may end in ":DATASET". False if there is none. */
bool input_resolve(const char *input, char real[PATH_MAX]);

/* Refuses a file or folder that exists, unless the user gave --force, and always one that holds an input. */
enum status output_check(const struct options *options, const char *output, struct error *error);

/* The same for a JSON or HDF5 file, whose folder must exist. */
enum status output_check_file(const struct options *options, const char *path, struct error *error);
