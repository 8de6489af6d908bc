/* A table buffers rows of a struct on their way to and from one HDF5 dataset for each member. */
#pragma once

#include "common/io/hdf5.h"

struct column {
    const char *name; /* NULL ends the list */
    hid_t type;
    size_t offset;
};

struct table;

/* A member has at most 8 bytes. The caller frees *table, even after a failure. */
enum status table_create(hid_t file, const struct column *columns, struct table **table, struct error *error);

enum status table_add(struct table *table, const void *row, struct error *error);

/* Writes the rows that are still buffered. */
enum status table_flush(struct table *table, struct error *error);

/* Removes all rows. */
enum status table_clear(struct table *table, struct error *error);

/* Opens a table for reading. The columns that the file has must be equally long. The caller frees *table as
 * above. */
enum status table_open(hid_t file, const struct column *columns, struct table **table, uint64_t *rows,
                       struct error *error);

/* It is cheap when called in order, and leaves the members alone whose columns the file lacks. */
enum status table_read(struct table *table, uint64_t index, void *row, struct error *error);
