#pragma once

#include <limits.h>

#include "common/base/error.h"

enum status find_python(char python[PATH_MAX], struct error *error);

/* Draws report.html for the run or the sweep in `folder`. STATUS_HOST where there is no Python with
 * the page's packages. */
enum status report_write(const char *folder, struct error *error);
