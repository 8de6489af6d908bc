/* Users' arrays hold numbers of many types, which are described and widened to doubles here. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/text.h"

struct number_type {
    char kind;      /* 'u', 'i' or 'f', as in NumPy; 0 for anything else */
    unsigned bytes; /* 1, 2, 4 or 8 */
};

#define NUMBER_WORD ((struct number_type){'u', 2})
#define NUMBER_FLOAT ((struct number_type){'f', 4})

static inline bool number_type_is_word(struct number_type type)
{
    return type.kind == 'u' && type.bytes == 2;
}

/* Says whether numbers_widen() reads this type. */
bool number_type_known(struct number_type type);

/* Returns a name such as "uint16" or "float32", or else "not numbers". */
struct short_text number_type_text(struct number_type type);

/* The numbers at `from` are in the host's byte order, and may have any alignment. */
void numbers_widen(struct number_type type, const void *from, size_t count, double *to);

/* Says whether number_is_marker() holds for every one of them. */
bool numbers_are_markers(struct number_type type, const void *from, size_t count);

/* A value marks a gap or a bad pixel if it is not finite, or is at the end of its type's range. */
static inline bool number_is_marker(struct number_type type, double value)
{
    if (type.kind == 'f')
        return !isfinite(value);
    double half = (double)((uint64_t)1 << (8 * type.bytes - 1));
    /* Dectris marks gaps with -1 and bad pixels with -2, which unsigned 32-bit files keep. */
    return type.kind == 'u' ? value >= 2 * half - (type.bytes < 4 ? 1 : 2)
                            : value == -half || value >= half - 1;
}
