#pragma once

#include <stddef.h>

struct spread {
    double lowest, median, highest;
};

/* Sorts the samples, of which there must be one or more. */
struct spread spread_of(double *samples, size_t count);
