/* This header is apart from constants.h because kernels include that one, and nvcc has no HDF5. */
#pragma once

#include "common/detector/constants.h"
#include "common/io/hdf5.h"

/* Writes the constants as constants_load() reads them. `group` is empty, or ends with '/'. */
enum status constants_write(hid_t file, const char *group, const struct constants *constants,
                            struct error *error);
