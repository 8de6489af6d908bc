/* Messages for people go to standard error, after the program's name. */
#pragma once

void log_set_name(const char *name);

/* Gives the name that was set, or NULL while the program is plain "beamrig". */
const char *log_name(void);

void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Shows a line on a terminal until the next line of either kind takes its place. An empty one erases it. */
void log_in_place(const char *text);
