/* The writer and the reader of golden.h5 share this (docs/reference/formats.md). */
#pragma once

#include "common/io/hdf5.h"

enum {
    GOLDEN_VERSION_WITH_PLAN = 2,
    GOLDEN_VERSION_BY_RECIPE = 3,
    GOLDEN_BLOCK_ROWS = 4096, /* of a table, written or read at once */
};

#define REFUSE(object, error, ...)                                                                           \
    (error_format(error, __VA_ARGS__), hdf5_locate(object, STATUS_BAD_INPUT, error), STATUS_BAD_INPUT)

/* Leaves *value alone where the attribute is absent, as in a file that another program wrote. */
static inline enum status read_optional(hid_t object, const char *name, hid_t type, void *value,
                                        struct error *error)
{
    return attribute_exists(object, name) ? attribute_read(object, name, type, 1, value, error) : STATUS_OK;
}

struct golden_reader;
hid_t golden_reader_file(const struct golden_reader *reader);
