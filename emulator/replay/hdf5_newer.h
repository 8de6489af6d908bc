/* HDF5 1.10, which Debian 12 has, cannot open a virtual or compressed dataset that a newer library saved in
 * its latest form. psana saves its joined small data so. h5py then writes a stand-in for the file, with the
 * same names. */
#pragma once

#include "common/io/hdf5.h"

/* Works as hdf5_open() does, but opens the stand-in where the file needs one, and says so. */
enum status hdf5_open_any_version(const char *path, hid_t *file, struct error *error);

/* For frames that did not open. This stand-in also has copies of compressed datasets in the files that `path`
 * refers to, and gives a dataset of an array type the array's axes. */
enum status hdf5_open_restated(const char *path, hid_t *file, struct error *error);

/* Says whether some dataset's elements are themselves images. */
bool hdf5_has_image_elements(hid_t file);
