/* One run through all stages, from Configure to Unconfigure. */
#pragma once

#include "common/constants.h"
#include "common/fibre.h"
#include "pipeline/device/device.h"
#include "pipeline/stats.h"

struct pipeline_setup {
    const struct options *options;
    const struct detector *detector;
    const struct constants *constants;
    struct device
        *device; /* open; it holds the run's memory until it is closed, which must precede the fibre */
    struct fibre *fibre; /* connected */
    const char *folder;  /* for the XTC2 files */
    bool shows_status;   /* a line each second */
};

/* After a failure, too, the files end with a whole event and `stats` is filled. */
enum status pipeline_run(const struct pipeline_setup *setup, struct pipeline_stats *stats,
                         struct error *error);
