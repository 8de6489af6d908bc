/* These cases are resident runs into the check sink, in which every frame is drawn, reduced, decoded and
 * compared. */
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "harness/bench/named.h"
#include "harness/bench/trial.h"

/* Raw bytes for a case, which should take some seconds. */
#define GPU_PROOF_BYTES 2e11
#define GPU_FIDELITY_BYTES 5e10
#define CPU_BYTES 4e8

enum {
    FEWEST_EVENTS = 32,
    MOST_EVENTS = 400000,
};

static enum status note_figures(const struct run *run, double event_bytes, json_t *figures,
                                struct error *error)
{
    const struct verdict *verdict = &run->result.verdict;
    const struct pipeline_figures *pipeline = &run->result.figures.pipeline;
    const struct spread *rates = &pipeline->events_per_second;
    /* What the gates say of so short a run is no part of the measurement. */
    if (verdict->failure_counts[FAILURE_DATA] || verdict->failure_counts[FAILURE_HOST])
        return verdict_status(verdict, error);
    if (rates->median == 0)
        return FAIL(error, STATUS_BAD_INPUT, "too few events to measure a rate; raise --events");
    json_object_update_new(
        figures,
        json_pack("{ss sf sf sf sf sf sI sI sI sf}", "detector", run->plan->detector.name, "raw_gb_s",
                  run->result.rate.steady_gb_s, "lowest_gb_s", event_bytes / 1e9 * rates->lowest,
                  "highest_gb_s", event_bytes / 1e9 * rates->highest, "spread",
                  (rates->highest - rates->lowest) / rates->median, "ratio", verdict->ratio, "events",
                  pipeline->events, "decoded", (json_int_t)verdict->events_decoded, "batch", pipeline->batch,
                  "host_cores", pipeline->host_cores));
    return STATUS_OK;
}

static enum status run_in(const char *folder, const struct plan *plan, double event_bytes, json_t *figures,
                          struct error *error)
{
    struct run run;
    run_init(&run, plan, (struct run_place){folder, {0}, NULL, ""});
    run.result.inputs = json_array();
    enum status status = run_perform(&run, error);
    status = status ? status : note_figures(&run, event_bytes, figures, error);
    run_free(&run);
    return status;
}

enum status measure_proof(const struct named_case *self, const struct scenario *scenario, struct device *gpu,
                          json_t *figures, struct error *error)
{
    struct scenario own = *scenario;
    struct detector detector;
    size_t codec;
    TRY(name_find(self->codec, codec_names, "codec", &codec, error));
    TRY(detector_load(own.detector.name, &detector, error));
    if (own.source.replay.path[0] || detector.framing.line_bytes)
        return FAIL(error, STATUS_BAD_INPUT,
                    "case %s draws every frame anew, so it needs a scene and no batcher", self->name);
    const double event_bytes = (double)(own.detector.panels * detector_pixels(&detector) * sizeof(uint16_t));
    const double bytes = !gpu ? CPU_BYTES : self->limits ? GPU_FIDELITY_BYTES : GPU_PROOF_BYTES;
    own.sink = SINK_CHECK;
    own.link.kind = LINK_RESIDENT;
    own.device.backend = gpu ? BACKEND_CUDA : BACKEND_CPU;
    own.reduce.codec = (enum codec)codec;
    own.reduce.codec_is_named = true;
    own.timing.pool = 0;
    if (!own.timing.events)
        own.timing.events = clamp_u64((uint64_t)(bytes / event_bytes), FEWEST_EVENTS, MOST_EVENTS);
    if (self->limits) {
        own.source.scene.kind = SCENE_SFX;
        snprintf(own.limits, sizeof own.limits, "%s", self->limits);
    }

    char folder[PATH_MAX];
    struct plan plan = {0};
    TRY(trials_make_folder(folder, error));
    enum status status = plan_run(&own, &plan, error);
    status = status ? status : run_in(folder, &plan, event_bytes, figures, error);
    plan_free(&plan);
    path_remove(folder, &(struct error){""});
    return status;
}
