/* In psana's text form an array is rows of numbers, with # comments, some of which give the shape. */
#pragma once

#include <stdio.h>

#include "common/io/hdf5.h"

/* Refuses more than `most` numbers. Without a stated shape it is (lines, numbers in a line). The caller frees
 * *values, after a failure too. Messages leave the file's name to the caller. */
enum status constants_text_read(FILE *file, uint64_t most, struct shape *shape, float **values,
                                struct error *error);
