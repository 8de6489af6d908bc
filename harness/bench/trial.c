#include "harness/bench/trial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/stop.h"
#include "common/detector/timing.h"
#include "harness/run/drp.h"
#include "harness/run/replayed.h"
#include "harness/run/result.h"

enum status trials_open(struct trials *trials, const struct scenario *scenario, struct error *error)
{
    char folder[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    TRY(path_join(folder, temporary ? temporary : "/tmp", "beamrig-bench-XXXXXX", error));
    if (!mkdtemp(folder))
        return FAIL(error, STATUS_HOST, "cannot create %s: %s", folder, strerror(errno));
    memcpy(trials->folder, folder, sizeof folder);
    snprintf(trials->address, sizeof trials->address, "fibre:%.40s", strrchr(folder, '/') + 1);
    TRY(path_join(trials->golden, folder, "pool.h5", error));

    /* As for a resident link, all frames stay in memory. */
    struct scenario pooled = *scenario;
    pooled.link.kind = LINK_RESIDENT;
    pooled.timing.events = UINT32_MAX;
    TRY(plan_emulation(&pooled, trials->address, true, &trials->plan, error));
    TRY(emulation_open(&trials->emulation, &trials->plan, trials->address, trials->golden, error));
    trials->event_bytes =
        trials->plan.schedule.panels * detector_pixels(&trials->plan.detector) * sizeof(uint16_t);
    return STATUS_OK;
}

void trials_close(struct trials *trials)
{
    struct error unused;
    emulation_close(&trials->emulation);
    if (trials->folder[0])
        path_remove(trials->folder, &unused);
}

static enum status send_run(struct trials *trials, const struct scenario *scenario,
                            const struct run_folder *folder, struct emulator_counts *counts,
                            struct error *error)
{
    struct schedule plan = trials->plan.schedule;
    plan.triggers = scenario->timing.events;
    plan.paced = scenario->timing.rate > 0;
    plan.rate = plan.paced ? scenario->timing.rate : TIMING_RATE_35KHZ;
    plan.slow_updates = !link_rows[scenario->link.kind].resident;
    plan.chunk_events = UINT64_MAX;

    struct process pipeline;
    TRY(drp_start(&pipeline, scenario, folder, trials->address, "", false, error));
    enum status status = STATUS_OK;
    while (!status && process_poll(&pipeline) && !emulator_has_caller(trials->emulation.emulator))
        status = stop_check(error);
    if (!status && pipeline.id)
        status = emulation_run(&trials->emulation, &plan, counts, error);
    processes_wait(&pipeline, 1, status);
    if (!pipeline.stopped_by_us)
        TRY(process_outcome(&pipeline, error));
    return status;
}

static enum status verify_trial(struct trials *trials, const struct scenario *scenario, const char *recording,
                                struct trial *trial, struct error *error)
{
    struct trigger_settings trigger;
    struct verdict verdict = {0};
    enum status status = trigger_settings_load(&scenario->trigger, &trigger, error);
    const struct selection selection = selection_of(&trigger, &scenario->reduce);
    struct verify_request request = {recording,
                                     trials->golden,
                                     scenario->reduce.codec,
                                     (float)scenario->reduce.error_bound,
                                     &selection,
                                     .pipeline = trial->pipeline,
                                     .workers = trials->emulation.workers};
    if (!status)
        status = verify_run(&request, &verdict, error);
    trigger_settings_free(&trigger);
    if (!status && verdict.failure_count)
        status =
            FAIL(error, verdict.failure_count > verdict.slow_failures ? STATUS_WRONG_DATA : STATUS_TOO_SLOW,
                 "%s", json_string_value(json_object_get(json_array_get(verdict.failures, 0), "message")));
    trial->ratio = verdict.ratio;
    verdict_free(&verdict);
    return status;
}

enum status trial_run(struct trials *trials, const struct scenario *scenario, struct trial *trial,
                      struct error *error)
{
    struct scenario settings = *scenario;
    struct run_folder folder;
    *trial = (struct trial){0};
    settings.sink = SINK_HASH;
    settings.timing.duration = 0;
    settings.detector = trials->plan.scenario.detector;
    TRY(run_folder_prepare(&folder, trials->folder, &(struct output_guard){true, &settings, ""}, error));
    TRY(run_folder_drop_earlier(&folder, error));
    TRY(scenario_save(&settings, folder.paths[RUN_SCENARIO], error));
    TRY(replayed_save_constants(&trials->plan, folder.paths[RUN_PIPELINE_CONSTANTS], error));
    TRY(send_run(trials, &settings, &folder, &trial->counts, error));
    TRY(drp_load_figures(&settings, &folder, &trial->pipeline, error));
    return verify_trial(trials, &settings, folder.paths[RUN_HASH], trial, error);
}
