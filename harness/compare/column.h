/* A column has one number for each event: a dataset of an HDF5 file, or a .npy file. */
#pragma once

#include <limits.h>

#include "common/io/hdf5.h"

/* The caller zeroes it first, and frees the numbers, also after a failure. */
struct event_column {
    char path[PATH_MAX], dataset[PATH_MAX];
    uint64_t count;
    double *values;       /* from column_load_values() */
    uint64_t *timestamps; /* from the other two */
    struct error misfit;  /* says why a dataset in a usual place of timestamps was not taken */
};

/* `place` is FILE.npy, FILE:DATASET, or a DATASET of the file `own`. */
enum status column_load_values(const char *place, const char *own, struct event_column *column,
                               struct error *error);
enum status column_load_timestamps(const char *place, const char *own, struct event_column *column,
                                   struct error *error);

/* Looks where HDF5 files usually keep the timestamps of `dataset`, which has `count` events. It leaves NULL
 * where there are none. */
enum status column_find_timestamps(const char *path, const char *dataset, uint64_t count,
                                   struct event_column *column, struct error *error);

/* Fails if timestamps were found that do not fit. Events may then be missing, so their order proves nothing.
 */
enum status column_refuse_misfit(const struct event_column *column, const char *remedy, struct error *error);

struct timed_row {
    uint64_t timestamp, row;
};

/* Lists the rows in the order of time, and refuses a timestamp that two of them have. The caller frees *rows.
 */
enum status column_sort(const struct event_column *column, struct timed_row **rows, struct error *error);

/* Returns NULL if no row has this timestamp. */
const struct timed_row *timed_rows_find(const struct timed_row *rows, uint64_t count, uint64_t timestamp);
