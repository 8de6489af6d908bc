/* A table of struct frame_origin ties each frame of a replay to the user's file. golden.h5 has one, and so
 * has an export. */
#pragma once

#include "common/detector/truth.h"
#include "golden/file/table.h"

#define GOLDEN_ORIGINS "/source"

/* This says which members besides `event` the table has. */
struct origin_columns {
    bool has_timestamps;
    struct shot_names shot_names;
};

/* The caller frees *table, even after a failure. */
enum status origins_create(hid_t file, const char *group, const struct origin_columns *columns,
                           struct table **table, struct error *error);

/* Opens a golden file's table, or leaves *table NULL where it has none. */
enum status origins_open(hid_t file, struct origin_columns *columns, struct table **table,
                         struct error *error);
