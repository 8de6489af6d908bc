/* Keeps a command's output from replacing what the user still needs. */
#pragma once

#include "common/cli/scenario.h"

struct output_guard {
    bool force;
    const struct scenario *scenario; /* which names inputs */
    const char *golden;
};

/* The real path of an input, which may end in ":DATASET". False if there is none. */
bool input_resolve(const char *input, char real[PATH_MAX]);

/* Refuses an output that is or holds this input. */
enum status output_spares(const char *input, const char *output, struct error *error);

/* Refuses a file or folder that exists, unless the user gave --force, and always one that holds an input. */
enum status output_check(const struct output_guard *guard, const char *output, struct error *error);

/* The same for a JSON or HDF5 file, whose folder must exist. */
enum status output_check_file(const struct output_guard *guard, const char *path, struct error *error);
