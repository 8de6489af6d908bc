/* These functions read names and numbers as users type them, and build text of a bounded length. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

/* Documents put this character between a number and its unit. */
#define NO_BREAK_SPACE "\xC2\xA0"

struct short_text {
    char text[256];
};

/* Finds where the text of a file begins, after UTF-8's byte order mark if it has one, and refuses UTF-16. */
enum status text_find_start(const char *text, size_t bytes, size_t *start, struct error *error);

/* The comparison ignores letter case, and takes '_' for '-'. */
bool names_equal(const char *a, const char *b);

/* Finds `name` in a NULL-terminated list. The failure calls it an unknown `what` and names the nearest. */
enum status name_find(const char *name, const char *const *names, const char *what, size_t *index,
                      struct error *error);

/* Reads a whole number within [low, high]; "1e6" is one. */
enum status parse_count(const char *text, uint64_t low, uint64_t high, uint64_t *value, struct error *error);

/* Reads a finite number within [low, high]. */
enum status parse_real(const char *text, double low, double high, double *value, struct error *error);

struct unit {
    const char *name;
    double scale;
};

/* Reads a finite number and one of `units` (ended by a NULL name), with or without a space between them. */
enum status parse_quantity(const char *text, const struct unit *units, double *value, struct error *error);

enum status parse_flag(const char *text, bool *value, struct error *error);

/* Ends the text with "..." where the addition does not fit. */
void text_append(char *to, size_t size, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Refuses text that does not fit, where snprintf would cut it. */
enum status text_format(char *to, size_t size, struct error *error, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
