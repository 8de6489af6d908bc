#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/util.h"

enum {
    LONGEST_NAME = 64,
    MOST_NAMES_LISTED = 12
};

enum status text_find_start(const char *text, size_t bytes, size_t *start, struct error *error)
{
    *start = bytes >= 3 && !memcmp(text, "\xEF\xBB\xBF", 3) ? 3 : 0;
    if (bytes >= 2 && (!memcmp(text, "\xFF\xFE", 2) || !memcmp(text, "\xFE\xFF", 2) || !text[0] != !text[1]))
        return FAIL(error, STATUS_BAD_INPUT, "is UTF-16, or no text at all; save it as UTF-8");
    return STATUS_OK;
}

static int fold(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool names_equal(const char *a, const char *b)
{
    for (; *a && fold(*a) == fold(*b); a++, b++) {
    }
    return fold(*a) == fold(*b);
}

static uint64_t edit_distance(const char *a, const char *b)
{
    size_t length = strnlen(b, LONGEST_NAME);
    uint64_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        uint64_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            uint64_t replaced = diagonal + (fold(*a) != fold(b[j - 1]));
            diagonal = row[j];
            row[j] = min_u64(replaced, min_u64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

enum status name_find(const char *name, const char *const *names, const char *what, size_t *index,
                      struct error *error)
{
    size_t count = 0;
    const char *nearest = NULL;
    char list[MOST_NAMES_LISTED * (LONGEST_NAME + 2)] = "";
    for (; names[count]; count++) {
        if (names_equal(name, names[count])) {
            *index = count;
            return STATUS_OK;
        }
        if (!nearest || edit_distance(name, names[count]) < edit_distance(name, nearest))
            nearest = names[count];
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", count ? ", " : "", names[count]);
    }
    if (!nearest)
        return FAIL(error, STATUS_BAD_INPUT, "unknown %s '%s'", what, name);
    if (count > MOST_NAMES_LISTED)
        return FAIL(error, STATUS_BAD_INPUT, "unknown %s '%s'; the nearest is '%s'", what, name, nearest);
    return FAIL(error, STATUS_BAD_INPUT, "unknown %s '%s'; the nearest is '%s' (known: %s)", what, name,
                nearest, list);
}

static enum status leading_number(const char *text, double *value, const char **rest, struct error *error)
{
    char *end;
    *value = strtod(text, &end);
    if (end == text || !isfinite(*value))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not a finite number", text);
    if (*end == ',')
        return FAIL(error, STATUS_BAD_INPUT,
                    "the comma in '%s' is ambiguous: write decimals with a point and thousands with nothing",
                    text);
    if (!strncmp(end, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        end += strlen(NO_BREAK_SPACE);
    *rest = end + strspn(end, " \t");
    return STATUS_OK;
}

enum status parse_real(const char *text, double low, double high, double *value, struct error *error)
{
    const char *rest;
    TRY(leading_number(text, value, &rest, error));
    if (*rest)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not a number", text);
    if (*value < low || *value > high)
        return FAIL(error, STATUS_BAD_INPUT, "%s is outside %g to %g", text, low, high);
    return STATUS_OK;
}

enum status parse_count(const char *text, uint64_t low, uint64_t high, uint64_t *value, struct error *error)
{
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    bool representable = isdigit((unsigned char)*text) && !*end && !errno;
    if (!representable) {
        double real;
        TRY(parse_real(text, -INFINITY, INFINITY, &real, error));
        if (real != floor(real))
            return FAIL(error, STATUS_BAD_INPUT, "'%s' is not a whole number", text);
        representable = real >= 0 && real <= 0x1p53;
        *value = representable ? (uint64_t)real : 0;
    }
    if (!representable || *value < low || *value > high)
        return FAIL(error, STATUS_BAD_INPUT, "%s is outside %" PRIu64 " to %" PRIu64, text, low, high);
    return STATUS_OK;
}

enum status parse_quantity(const char *text, const struct unit *units, double *value, struct error *error)
{
    const char *rest;
    TRY(leading_number(text, value, &rest, error));
    size_t length = strcspn(rest, " \t");
    bool alone = !rest[length + strspn(rest + length, " \t")];
    for (const struct unit *unit = units; alone && unit->name; unit++) {
        if (strlen(unit->name) == length && !strncasecmp(rest, unit->name, length)) {
            *value *= unit->scale;
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_BAD_INPUT, "'%s' needs a unit such as %s", text, units[0].name);
}

enum status parse_flag(const char *text, bool *value, struct error *error)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    size_t index;
    TRY(name_find(text, words, "truth value", &index, error));
    *value = index % 2;
    return STATUS_OK;
}

void text_append(char *to, size_t size, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(to + used, size - used, format, arguments) >= size - used)
        memcpy(to + size - sizeof "...", "...", sizeof "...");
    va_end(arguments);
}

enum status text_format(char *to, size_t size, struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(to, size, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= size)
        return FAIL(error, STATUS_BAD_INPUT, "'%.60s...' is longer than %zu bytes", to, size - 1);
    return STATUS_OK;
}
