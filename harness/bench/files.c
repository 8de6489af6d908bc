/* These cases are lockstep runs over PCIe into files. One is timed until they are flushed, and held against
 * what the link and the same folder give to plain copies and writes. The other times the verifier. */
#include <math.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/util.h"
#include "harness/bench/ceilings.h"
#include "harness/bench/named.h"
#include "harness/bench/trial.h"

/* Raw bytes for the case, which should take a second or two. */
#define GPU_BYTES 8e10
#define CPU_BYTES 4e8

enum {
    GPU_STREAMS = 8, /* take PCIe 5's frames at a ratio of 4, with 2 GB/s each */
    FEWEST_EVENTS = 16,
    MOST_EVENTS = 400000,
};

struct written {
    double raw_gb_s, ratio;
    uint64_t bytes;
};

static double event_bytes_of(const struct plan *plan)
{
    return (double)(plan->schedule.panels * detector_pixels(&plan->detector) * sizeof(uint16_t));
}

/* The run has just verified its files, and so left them in memory. The time includes reading and drawing the
 * golden frames, but not the start of CUDA, which the bench has behind it. */
static enum status time_verifier(const struct run *run, json_t *figures, struct error *error)
{
    const struct verify_request request = {.xtc_folder = run->folder.paths[RUN_XTC],
                                           .golden_path = run->folder.paths[RUN_GOLDEN],
                                           .workers = run->workers,
                                           .device = run->plan->scenario.device};
    struct verdict verdict;
    const uint64_t start = clock_now(), used = clock_process_time();
    enum status status = verify_run(&request, &verdict, error);
    const double seconds = seconds_of(clock_now() - start);
    status = status ? status : verdict_status(&verdict, error);
    if (!status)
        json_object_update_new(
            figures, json_pack("{ss sf sf sI sI sf ss}", "detector", run->plan->detector.name, "raw_gb_s",
                               (double)verdict.events_decoded * event_bytes_of(run->plan) / 1e9 / seconds,
                               "ratio", verdict.ratio, "events", (json_int_t)verdict.ledger.sent, "decoded",
                               (json_int_t)verdict.events_decoded, "host_cores",
                               seconds_of(clock_process_time() - used) / seconds, "verified_on",
                               verdict.used_gpu ? "cuda" : "cpu"));
    verdict_free(&verdict);
    return status;
}

static enum status run_in(const char *folder, const struct plan *plan, bool times_verifier,
                          struct written *written, json_t *figures, struct error *error)
{
    struct run run;
    run_init(&run, plan, (struct run_place){folder, {0}, NULL, ""});
    run.result.inputs = json_array();
    enum status status = run_perform(&run, error);
    status = status ? status : verdict_status(&run.result.verdict, error);
    const struct pipeline_figures *pipeline = &run.result.figures.pipeline;
    *written =
        (struct written){run.result.rate.raw_gb_s, run.result.verdict.ratio, (uint64_t)pipeline->event_bytes};
    if (!status && times_verifier)
        status = time_verifier(&run, figures, error);
    else if (!status)
        json_object_update_new(figures,
                               json_pack("{ss sf sf sI sI sI sf}", "detector", plan->detector.name,
                                         "raw_gb_s", written->raw_gb_s, "ratio", written->ratio, "events",
                                         pipeline->events, "streams", pipeline->streams, "batch",
                                         pipeline->batch, "host_cores", pipeline->host_cores));
    if (run.folder.output)
        run_folder_undo(&run.folder, &(struct error){""});
    run_free(&run);
    return status;
}

/* The storage's ceiling is not that of the run's own streams, if the most that it could have had do better.
 */
static enum status note_ceilings(const char *folder, uint32_t streams, const struct written *written,
                                 struct device *gpu, json_t *figures, struct error *error)
{
    double own, most, pcie = INFINITY;
    TRY(ceiling_of_storage(folder, streams, written->bytes, &own, error));
    TRY(ceiling_of_storage(folder, RANK_MOST_STREAMS, written->bytes, &most, error));
    if (gpu) {
        struct ceiling_probe probe;
        TRY(ceiling_probe_open(&probe, gpu, error));
        TRY(ceiling_to_device(&probe, fmin(1 / written->ratio, CEILING_MOST_BACK), &pcie, error));
        json_object_set_new(figures, "pcie_gb_s", json_real(pcie));
    }
    json_object_set_new(figures, "storage_gb_s", json_real(fmax(own, most)));
    json_object_set_new(figures, "ceiling_gb_s", json_real(fmin(pcie, fmax(own, most) * written->ratio)));
    return STATUS_OK;
}

enum status measure_files(const struct named_case *self, const struct scenario *scenario, struct device *gpu,
                          json_t *figures, struct error *error)
{
    struct scenario own = *scenario;
    struct plan plan = {0};
    size_t codec;
    TRY(name_find(self->codec, codec_names, "codec", &codec, error));
    own.sink = SINK_FILE;
    own.link.kind = LINK_PCIE;
    own.device.backend = gpu ? BACKEND_CUDA : BACKEND_CPU;
    own.reduce.codec = (enum codec)codec;
    own.reduce.codec_is_named = true;
    own.streams = own.streams ? own.streams : gpu ? GPU_STREAMS : 1;
    TRY(plan_emulation(&own, NULL, false, &plan, error));
    const double event_bytes = event_bytes_of(&plan);
    if (!own.timing.events)
        own.timing.events =
            clamp_u64((uint64_t)((gpu ? GPU_BYTES : CPU_BYTES) / event_bytes), FEWEST_EVENTS, MOST_EVENTS);

    char folder[PATH_MAX];
    struct written written;
    TRY(trials_make_folder(folder, error));
    enum status status = plan_run(&own, &plan, error);
    plan.measures = false;
    status = status ? status : run_in(folder, &plan, self->times_verifier, &written, figures, error);
    if (!status && !self->times_verifier)
        status = note_ceilings(folder, (uint32_t)own.streams, &written, gpu, figures, error);
    plan_free(&plan);
    path_remove(folder, &(struct error){""});
    return status;
}
