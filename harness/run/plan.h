/* A plan is a scenario that has been checked and settled. It is made before anything is written or started,
 * and is constant from then on. */
#pragma once

#include "common/base/text.h"
#include "emulator/schedule.h"
#include "reports/metrics/limits.h"

struct plan {
    struct scenario scenario; /* with the detector, panels, events and threshold filled in */
    struct detector detector;
    struct source_extent extent;
    struct framing framing; /* as the detector is described; packets drop that of `detector` */
    struct schedule schedule;

    /* Only plan_run() sets the rest. */
    struct trigger_settings trigger;
    struct limits limits;
    bool measures, gated;              /* the fidelity metrics; and whether the limits decide the verdict */
    struct short_text constants_notes; /* on the user's own */
    struct description *pipeline;      /* NULL for drp-gpu */
    struct pixel_layout *layout;       /* for CrystFEL; else NULL */
};

/* Plans the emulator alone. It sends to `address`, or nowhere if that is NULL. Such a plan holds nothing to
 * free. */
enum status plan_emulation(const struct scenario *scenario, const char *address, bool writes_golden,
                           struct plan *plan, struct error *error);

/* Plans the emulator, the pipeline and the verdict. The plan starts zeroed; free it after failure too. */
enum status plan_run(const struct scenario *scenario, struct plan *plan, struct error *error);

/* Plans the same frames for another reduction. `variant` borrows from `plan`, and is not freed. */
enum status plan_vary_reduction(const struct plan *plan, const struct reduce_settings *reduce,
                                struct plan *variant, struct error *error);

/* Plans another run of the frames that plan_emulation() has planned, without reading their source again. It
 * measures no fidelity. Free `variant` after failure too. */
enum status plan_vary_run(const struct plan *plan, const struct scenario *scenario, struct plan *variant,
                          struct error *error);

/* Counts the first frames, which golden.h5 stores. It holds a recipe if that is not all of them. */
uint64_t plan_stored_frames(const struct plan *plan);

static inline bool plan_reads_replay_again(const struct plan *plan)
{
    return plan->scenario.source.replay.path[0] && plan_stored_frames(plan) < plan->schedule.frames;
}

/* These give the least that golden.h5 and the XTC2 files can take. What a codec or a trigger will leave of
 * the pixels is not known, and counts as nothing. */
double plan_golden_bytes(const struct plan *plan);
double plan_recording_bytes(const struct plan *plan);

void plan_free(struct plan *plan);

/* This turns the plan of an emulation of `scenario` into that of a steered one. */
enum status plan_steering(const struct scenario *scenario, struct plan *plan, struct error *error);
