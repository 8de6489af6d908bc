/* What every stage knows about the run. */
#pragma once

#include "common/detector/constants.h"
#include "common/link/fibre.h"
#include "common/reduction/trigger.h"
#include "pipeline/device/device.h"
#include "pipeline/teb/ranks.h"

struct pipeline_run {
    const struct options *options;
    const struct detector *detector;
    const struct trigger_settings *trigger;
    const struct ranks *ranks;
    const struct constants *constants; /* of this rank's panels alone */
    uint32_t first_panel;
    struct device *device; /* holds the run's memory until it is closed, which must precede the fibre */
    struct fibre *fibre;
    const char *folder;            /* for the XTC2 files */
    struct prometheus *prometheus; /* or NULL */
};

static inline bool run_lists_peaks(const struct pipeline_run *run)
{
    return run->trigger->kind == TRIGGER_PEAKS || run->options->codec == CODEC_ROIBIN;
}

static inline bool run_uses_teb(const struct pipeline_run *run)
{
    return run->trigger->kind != TRIGGER_NONE || run->options->teb_latency + run->options->teb_jitter > 0 ||
           fault_requests_kinds(&run->options->faults) & FAULT_BIT(TEB_TIMEOUT);
}

/* Whether prescaled events need their raw words besides the codec's stream. */
static inline bool run_adds_raw(const struct pipeline_run *run)
{
    return run->fibre->shared->shape.prescaled && run->options->codec != CODEC_RAW;
}
