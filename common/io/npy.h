/* These functions read NumPy's .npy files. Their messages leave the file's name to the caller. */
#pragma once

#include <stdio.h>

#include "common/io/hdf5.h"

#define NPY_MAGIC "\x93NUMPY"

enum {
    NPY_MOST_HEADER_BYTES = 10000, /* NumPy's own limit */
    NPY_MOST_RANK = 8,
};

/* The array lies in its file from `offset` on. */
struct npy_array {
    struct number_type type;
    bool big_endian, fortran_order;
    struct shape shape;
    uint64_t offset;
};

/* Reads the header and checks that the file is as long as it says, so a shape that passes cannot overflow. */
enum status npy_read_header(FILE *file, struct npy_array *array, struct error *error);

/* Reads `count` items of the first axis, row-major and in the host's byte order. In Fortran order each call
 * passes over the whole file. */
enum status npy_read(FILE *file, const struct npy_array *array, uint64_t first, uint64_t count, void *values,
                     struct error *error);
