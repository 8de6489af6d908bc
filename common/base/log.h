/* Messages for people, on standard error, after the program's name. */
#pragma once

void log_set_name(const char *name);
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
