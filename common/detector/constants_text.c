#include "common/detector/constants_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/files.h"
#include "common/base/util.h"

enum {
    LONGEST_NUMBER = 63,
    COMMENT_KEPT = 255, /* bytes; those that matter are short */
};

struct reading {
    FILE *file;
    uint64_t most, count, room;
    float *values;
    uint64_t lines, width;       /* of those with numbers */
    struct shape stated, listed; /* by SHAPE, and by DIM lines */
};

static enum status read_comment(struct reading *reading, struct error *error)
{
    char text[COMMENT_KEPT + 1] = "", key[16], value[64];
    int letter, start = 0;
    for (size_t used = 0; (letter = getc_unlocked(reading->file)) != EOF && letter != '\n' && letter != '\r';)
        if (used < COMMENT_KEPT)
            text[used++] = (char)letter;
    ungetc(letter, reading->file);
    if (sscanf(text, "%15s %n%63s", key, &start, value) != 2)
        return STATUS_OK;
    if (!strcasecmp(key, "SHAPE") && *value == '(' && !shape_parse(text + start, &reading->stated))
        return FAIL(error, STATUS_BAD_INPUT, "SHAPE is no tuple of lengths");
    if (strncasecmp(key, "DIM:", strlen("DIM:")) != 0)
        return STATUS_OK;
    /* In their order, as in psana: older files count them from 1. */
    uint64_t length;
    if (reading->listed.rank == H5S_MAX_RANK)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d DIM lines", H5S_MAX_RANK);
    TRY(parse_count(value, 1, UINT32_MAX, &length, error));
    reading->listed.dims[reading->listed.rank++] = length;
    return STATUS_OK;
}

static enum status add_value(struct reading *reading, double value, struct error *error)
{
    if (reading->count == reading->most)
        return FAIL(error, STATUS_BAD_INPUT, "more than the %" PRIu64 " numbers that the detector can use",
                    reading->most);
    if (reading->count == reading->room) {
        reading->room = min_u64(max_u64(2 * reading->room, KIB), reading->most);
        float *larger = realloc(reading->values, reading->room * sizeof *larger);
        if (!larger)
            return FAIL_NO_MEMORY(error);
        reading->values = larger;
    }
    reading->values[reading->count++] = (float)value;
    return STATUS_OK;
}

static enum status read_number(struct reading *reading, int letter, struct error *error)
{
    char text[LONGEST_NUMBER + 1], *end;
    size_t used = 0;
    for (; letter != EOF && letter != '#' && !isspace(letter); letter = getc_unlocked(reading->file)) {
        if (used == LONGEST_NUMBER)
            return FAIL(error, STATUS_BAD_INPUT, "a word is longer than %d bytes", LONGEST_NUMBER);
        text[used++] = (char)(isprint(letter) ? letter : '?');
    }
    ungetc(letter, reading->file);
    text[used] = '\0';
    bool quoted = used > 2 && (*text == '"' || *text == '\'') && text[used - 1] == *text;
    double value = strtod(text + quoted, &end);
    if (end != text + used - quoted)
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not a number%s", text,
                    *end == ',' || *end == ';' ? "; write decimals with a point, and spaces between numbers"
                                               : "");
    return add_value(reading, value, error);
}

static enum status read_line(struct reading *reading, struct error *error)
{
    uint64_t before = reading->count;
    int letter;
    while ((letter = getc_unlocked(reading->file)) != EOF && letter != '\n' && letter != '\r')
        if (!isspace(letter))
            TRY(letter == '#' ? read_comment(reading, error) : read_number(reading, letter, error));
    if (letter == '\r' && (letter = getc_unlocked(reading->file)) != '\n')
        ungetc(letter, reading->file);
    uint64_t width = reading->count - before;
    if (!width)
        return STATUS_OK;
    if (reading->lines++ && width != reading->width)
        return FAIL(error, STATUS_BAD_INPUT, "%" PRIu64 " numbers, where the lines above have %" PRIu64,
                    width, reading->width);
    reading->width = width;
    return STATUS_OK;
}

static enum status read_all(struct reading *reading, struct shape *shape, struct error *error)
{
    TRY(file_start_text(reading->file, error));
    for (uint64_t line = 1; !feof(reading->file); line++) {
        enum status status = read_line(reading, error);
        if (!status && ferror(reading->file))
            status = FAIL(error, STATUS_HOST, "cannot read it");
        if (status) {
            error_prefix(error, "line %" PRIu64, line);
            return status;
        }
    }
    *shape = reading->stated.rank   ? reading->stated
             : reading->listed.rank ? reading->listed
                                    : *SHAPE(reading->lines, reading->width);
    if (!reading->count)
        return FAIL(error, STATUS_BAD_INPUT, "holds no numbers");
    if (shape_elements(shape, 0) != reading->count)
        return FAIL(error, STATUS_BAD_INPUT,
                    "its comments give the shape %s, but it holds %" PRIu64 " numbers",
                    shape_text(shape).text, reading->count);
    return STATUS_OK;
}

enum status constants_text_read(FILE *file, uint64_t most, struct shape *shape, float **values,
                                struct error *error)
{
    struct reading reading = {.file = file, .most = most};
    enum status status = read_all(&reading, shape, error);
    *values = reading.values;
    return status;
}
