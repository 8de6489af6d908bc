#pragma once

#include "common/error.h"

/* Draws report.html from a run folder's result.json and sample.h5. STATUS_HOST where there is no Python with
 * the page's packages. */
enum status report_write(const char *folder, struct error *error);
