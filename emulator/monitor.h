/* The monitor shows how an emulator is doing, once a second: in a status line, and in a Prometheus file.
 * Every call takes a NULL monitor too. */
#pragma once

#include <jansson.h>

#include "common/base/text.h"
#include "emulator/emulator.h"

enum status_line {
    STATUS_LINE_NONE,
    STATUS_LINE_LOGGED, /* whenever it has changed */
    STATUS_LINE_IN_PLACE,
};

struct monitor;

/* `prometheus` is the file's path, or empty, and must outlive the monitor. Close it after a failure too. */
enum status monitor_open(const char *prometheus, enum status_line line, struct monitor **monitor,
                         struct error *error);

/* The emulator's thread calls this. */
void monitor_note(struct monitor *monitor, const struct emulator *emulator);

/* The line leaves the terminal, and only monitor_close() may follow. */
void monitor_end_line(struct monitor *monitor);

/* The last file has the outcome. A failure to write it is only logged. */
void monitor_close(struct monitor *monitor, enum status outcome);

/* This puts the status of a command that never began in the place of an earlier one's file. */
void monitor_refuse(const char *prometheus, enum status outcome);

struct short_text survey_text(const struct emulator_survey *survey);
json_t *survey_to_json(const struct emulator_survey *survey);
