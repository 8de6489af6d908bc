/* These functions wrap HDF5 so that errors name the file and the dataset. Call them from one thread at a
 * time. */
#pragma once

#include <hdf5.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/io/numbers.h"

struct shape {
    int rank;
    hsize_t dims[H5S_MAX_RANK];
};

/* SHAPE makes a shape from its lengths, as in SHAPE(panels, rows, cols). */
#define SHAPE(...) (&(struct shape){sizeof((hsize_t[]){__VA_ARGS__}) / sizeof(hsize_t), {__VA_ARGS__}})

/* A dataset is valid until its file is closed. */
struct dataset {
    hid_t id;
    struct shape shape;
};

bool shapes_equal(const struct shape *a, const struct shape *b);

/* Returns the product of the lengths from `axis` on, or UINT64_MAX where that overflows. */
uint64_t shape_elements(const struct shape *shape, int axis);

/* Reads a shape from text that begins with a Python tuple of one length or more. */
bool shape_parse(const char *text, struct shape *shape);

/* Writes a shape as Python does: "(2, 336, 576)". */
struct short_text shape_text(const struct shape *shape);

/* The functions here that open a file call this. Whoever calls the library without them does so first. */
void hdf5_start(void);

bool hdf5_is_file(const char *path);

/* Both functions leave *file at 0 after a failure. hdf5_create() replaces a file that exists. */
enum status hdf5_open(const char *path, hid_t *file, struct error *error);
enum status hdf5_create(const char *path, hid_t *file, struct error *error);

/* Returns once everything written has been handed to the system. */
enum status hdf5_flush(hid_t file, struct error *error);

/* Closes the file's datasets too, and accepts 0. A writer calls hdf5_flush() first, to learn of a failure. */
void hdf5_close(hid_t file);

/* Puts "FILE: /DATASET: " before the message if `status` is a failure, and returns `status`. */
enum status hdf5_locate(hid_t object, enum status status, struct error *error);

/* A link whose target is missing also counts as existing. */
bool hdf5_exists(hid_t file, const char *name);

/* Says whether both names lead to one group or dataset. */
bool hdf5_same_object(hid_t file, const char *first, const char *second);

/* Reads one string of an object's attribute, or of a dataset where `attribute` is NULL, and cuts it to fit.
 * Where there is no such string, the text is empty and the result false. */
bool hdf5_find_text(hid_t file, const char *name, const char *attribute, size_t index, char *text,
                    size_t size);

/* Refuses what is not numbers, and whatever HDF5 would make up: parts never written, a missing filter,
 * or a missing source of a virtual dataset. */
enum status dataset_open(hid_t file, const char *name, struct dataset *dataset, struct error *error);

/* Returns the type of a dataset's numbers, whatever their byte order. */
struct number_type dataset_type(hid_t dataset);

static inline struct short_text dataset_type_text(hid_t dataset)
{
    return number_type_text(dataset_type(dataset));
}

/* Returns the HDF5 type with which to read numbers of a known type other than float16. */
hid_t hdf5_native_type(struct number_type type);

bool dataset_is_virtual(const struct dataset *dataset);

/* This is what HDF5 reads where nothing was written. */
double dataset_fill_value(const struct dataset *dataset);

/* Creates a dataset and the groups above it. With a `chunk`, the first axis can grow; with NULL the shape is
 * fixed. */
enum status dataset_create(hid_t file, const char *name, hid_t type, const struct shape *shape,
                           const struct shape *chunk, struct dataset *dataset, struct error *error);

/* Creates a dataset and writes all of it; or nothing, where `values` is NULL. */
enum status dataset_save(hid_t file, const char *name, hid_t type, const struct shape *shape,
                         const void *values, struct error *error);

/* Sets the length of the first axis. */
enum status dataset_resize(struct dataset *dataset, uint64_t length, struct error *error);

/* These two move `count` items along one axis, each whole in the later axes. `start` holds the indices up to
 * that axis, so SHAPE(frame, panel) with a count of 1 is one panel. NULL is the whole dataset. `type` is that
 * of `values`. */
enum status dataset_read(const struct dataset *dataset, const struct shape *start, uint64_t count, hid_t type,
                         void *values, struct error *error);
enum status dataset_write(const struct dataset *dataset, const struct shape *start, uint64_t count,
                          hid_t type, const void *values, struct error *error);

/* Adds `count` items to the first axis. */
enum status dataset_append(struct dataset *dataset, uint64_t count, hid_t type, const void *values,
                           struct error *error);

/* An attribute belongs to a file's root, a group or a dataset. Writing replaces it; a `count` of 1 is a
 * scalar. */
bool attribute_exists(hid_t object, const char *name);
enum status attribute_read(hid_t object, const char *name, hid_t type, size_t count, void *values,
                           struct error *error);
enum status attribute_write(hid_t object, const char *name, hid_t type, size_t count, const void *values,
                            struct error *error);
enum status attribute_read_text(hid_t object, const char *name, char *text, size_t size, struct error *error);
enum status attribute_write_text(hid_t object, const char *name, const char *text, struct error *error);
