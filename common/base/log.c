#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>

static const char *program;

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
    fprintf(stderr, "%s: %s\n", program ? program : "beamrig", text);
}
