/* These functions name what HDF5 lacks to read a dataset: a link's target or a filter. */
#pragma once

#include "common/io/hdf5.h"

#define FILTER_ADVICE                                                                                        \
    "set HDF5_PLUGIN_PATH to the folder that holds it, such as hdf5plugin/plugins after `pip install "       \
    "hdf5plugin`"

/* Makes a message of HDF5's last failure. It must follow the failed call at once, because the next HDF5 call
 * clears the library's error stack. */
enum status hdf5_failure(enum status status, const char *action, struct error *error);

/* Lets HDF5 find the filter plug-ins that a tarball brings, after those of HDF5_PLUGIN_PATH. */
void storage_find_filters(void);

/* Opens a dataset with these access settings, or says which link on the way to it is broken. */
enum status storage_open(hid_t file, const char *name, hid_t settings, struct dataset *dataset,
                         struct error *error);

/* Fails where HDF5 cannot undo that filter of a dataset, and says where to get it. */
enum status storage_check_filter(hid_t creation, unsigned index, struct error *error);
