/* Every stage of the pipeline knows this much about the run. */
#pragma once

#include "common/detector/constants.h"
#include "common/detector/settings.h"
#include "common/device/device.h"
#include "common/link/fibre.h"
#include "common/reduction/settings.h"
#include "common/reduction/trigger.h"
#include "common/xtc2/format.h"
#include "pipeline/teb/ranks.h"

struct pipeline_run {
    const struct link_settings *link;
    const struct timing_settings *timing; /* counts only where no emulator gives the run's shape */
    const struct common_mode_settings *common_mode;
    const struct teb_settings *teb;
    const struct reduce_settings *reduce;
    const struct buffer_settings *buffering;
    enum sink_kind sink;
    uint64_t seed;
    uint32_t first_run;                   /* the number of the first that is recorded */
    uint32_t asked_panels, asked_streams; /* or 0 */
    unsigned planted_signs;               /* of the faults that the user has announced */
    const char *from;                     /* as the option */
    const char *scenario_path;            /* or NULL */

    const struct detector *detector;
    const struct trigger_settings *trigger;
    const struct ranks *ranks;
    const struct constants *constants; /* of this rank's panels alone */
    uint32_t first_panel;
    struct device *device; /* holds the run's memory until it is closed, which must precede the fibre */
    struct fibre *fibre;
    struct frame_feed *feed;       /* The check sink fills it. */
    const char *folder;            /* for the XTC2 files */
    struct prometheus *prometheus; /* or NULL */
};

static inline bool run_is_fed(const struct pipeline_run *run)
{
    return run->fibre->shape->numbering.is_fed && sink_rows[run->sink].checks &&
           link_rows[run->link->kind].resident;
}

static inline bool run_lists_peaks(const struct pipeline_run *run)
{
    return run->trigger->kind == TRIGGER_PEAKS || codec_facts(run->reduce->codec)->keeps_boxes;
}

static inline bool run_uses_teb(const struct pipeline_run *run)
{
    return run->trigger->kind != TRIGGER_NONE || run->teb->latency + run->teb->jitter > 0 ||
           run->planted_signs & DAMAGE_TIMED_OUT;
}

/* Tells whether prescaled events need their raw words besides the codec's stream. */
static inline bool run_adds_raw(const struct pipeline_run *run)
{
    return run->fibre->shape->prescaled && !codec_facts(run->reduce->codec)->keeps_tiles;
}
