/* A limits file (docs/reference/validation.md). */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum {
    METRICS_MAX = 96,
    SITE_METRICS_MAX = 16,
    LIMITS_FILES_MAX = 8,
    METRIC_TEXT_SIZE = 128,
};

struct limit {
    bool set;
    bool is_bound;    /* `high` is the run's error bound */
    bool optional;    /* frames that lack what the metric needs can pass without it */
    bool if_planned;  /* it holds only where the limits give planned-events */
    bool if_shown;    /* it is a gate only where the frames show that it is exceeded */
    double low, high; /* infinite where open */
};

/* A Python function of one event's original and decoded frames. */
struct site_metric {
    char name[METRIC_TEXT_SIZE], title[METRIC_TEXT_SIZE], unit[METRIC_TEXT_SIZE];
    char file[PATH_MAX], function[METRIC_TEXT_SIZE];
    struct limit limit;
};

struct limits {
    char name[PATH_MAX];
    char paths[LIMITS_FILES_MAX][PATH_MAX]; /* its file, and those that it extends */
    uint32_t path_count;
    uint64_t planned_events;             /* 0: as many as were measured */
    bool gates_only;                     /* measure nothing that no limit needs */
    struct limit of_metric[METRICS_MAX]; /* in the catalogue's order */
    struct site_metric site[SITE_METRICS_MAX];
    uint32_t site_count;
    char python[PATH_MAX]; /* that runs them; the caller's to fill in */
};

/* `name` is that of a built-in metric. */
const struct limit *limits_of(const struct limits *limits, const char *name);

/* A built-in set by name, or a YAML file by path. */
enum status limits_load(const char *name_or_path, struct limits *limits, struct error *error);
