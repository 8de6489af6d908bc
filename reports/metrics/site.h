#pragma once

#include "reports/metrics/family.h"

/* Fails where Python does not start or a function does not load, so that no run is made in vain. */
enum status site_check(const struct limits *limits, struct error *error);

/* Adds each of the site's metrics to `judged`. */
void site_judge(const struct tally *tally, json_t *judged);
