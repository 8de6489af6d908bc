/* This search finds the frames in an HDF5 file. */
#pragma once

#include "emulator/replay/reader.h"

/* NXmx spreads its frames over data_000001, data_000002 and so on. */
#define SERIES_NAME "data_"
#define SERIES_DIGITS 6

/* `name` gets the dataset that the request names, or else the only candidate in the group that it names or in
 * the file. For a series, `name` is the group and *series is true. */
enum status hdf5_find_frames(hid_t file, const struct replay_request *request, char name[PATH_MAX],
                             bool *series, struct error *error);

/* A series' member has its number in the last part of its path. Any other name gives 0. */
uint64_t hdf5_series_number(const char *name);
