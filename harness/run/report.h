/* The HTML page is drawn by a Python program, which a run's verdict does not need. */
#pragma once

#include "common/base/files.h"

/* Draws report.html for the run or the sweep in `folder`. It fails with STATUS_HOST where there is no Python
 * with the page's packages. */
enum status report_write(const char *folder, struct error *error);
