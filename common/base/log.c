#include "common/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#define ERASE_LINE "\033[K"
/* A line that wrapped could not be drawn over. */
#define UNWRAPPED(format) "\033[?7l" format "\033[?7h"

static const char *program;
static atomic_bool shows_line;

void log_set_name(const char *name)
{
    program = name;
}

const char *log_name(void)
{
    return program;
}

void log_line(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s%s: %s\n", atomic_exchange(&shows_line, false) ? ERASE_LINE : "",
            program ? program : "beamrig", text);
}

void log_in_place(const char *text)
{
    fprintf(stderr, ERASE_LINE UNWRAPPED("%s") "\r", text);
    shows_line = *text;
}
