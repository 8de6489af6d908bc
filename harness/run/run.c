#include "harness/run/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/json_file.h"
#include "harness/run/drp.h"
#include "harness/run/inputs.h"
#include "harness/run/replayed.h"
#include "harness/run/salvage.h"
#include "harness/run/written.h"
#include "pipeline/monitor/prometheus.h"

void run_init(struct run *run, const struct plan *plan, struct run_place place)
{
    *run = (struct run){.plan = plan, .place = place, .result = {.plan = plan, .out = place.out}};
}

/* Records each process's own failure in the verdict, and returns the status that says most. */
static enum status judge_processes(struct run *run, const struct process *processes, size_t count)
{
    struct error cause;
    enum status worst = stop_check(&cause);
    if (worst) {
        verdict_add_failure(&run->result.verdict, "%s", cause.message);
        return worst;
    }
    for (size_t i = 0; i < count; i++) {
        enum status status = process_outcome(&processes[i], &cause);
        if (!status || processes[i].stopped_by_us)
            continue;
        verdict_add_failure(&run->result.verdict, "%s", cause.message);
        worst = !worst || status < worst ? status : worst;
    }
    return worst;
}

/* Once drp-gpu has made its folder, both processes have accepted their input. */
static bool await_recording(const struct run *run, struct process processes[2])
{
    struct error unused;
    while (!stop_check(&unused) && process_poll(&processes[0]) && process_poll(&processes[1])) {
        if (path_exists(drp_recording(&run->plan->scenario, &run->folder)))
            return true;
        clock_sleep_until(clock_now() + NS_PER_MS);
    }
    return false;
}

static enum status start_emulator(const struct run *run, const char *address, struct process *process,
                                  struct error *error)
{
    const char(*paths)[PATH_MAX] = run->folder.paths;
    char program[PATH_MAX], frames[PATH_MAX], pool[32];
    TRY(path_installed(program, "bin/beamrig", error));
    const char *source[] = {"--golden", paths[RUN_GOLDEN]};
    if (run->shared_golden) {
        TRY(text_format(frames, sizeof frames, error, "--replay=%s:/raw", run->shared_golden));
        snprintf(pool, sizeof pool, "--pool=%" PRIu64, run->plan->schedule.frames);
        source[0] = frames;
        source[1] = pool;
    }
    const char *words[] = {program,
                           "emulate",
                           paths[RUN_SCENARIO],
                           "--to",
                           address,
                           "--json",
                           paths[RUN_EMULATOR_JSON],
                           source[0],
                           source[1],
                           run->shared_golden ? "--units=raw" : NULL,
                           NULL};
    return process_start(process, "the emulator", words, paths[RUN_EMULATOR_LOG], true, error);
}

static enum status run_processes(struct run *run, enum status *outcome, struct error *error)
{
    char address[64];
    snprintf(address, sizeof address, "fibre:run-%d-%llx", (int)getpid(), (unsigned long long)clock_now());
    struct process processes[2] = {0};
    TRY(start_emulator(run, address, &processes[0], error));
    enum status status = drp_start(&processes[1], &run->plan->scenario, &run->folder, address,
                                   run->place.prometheus, true, error);
    if (!status && await_recording(run, processes))
        status = run_folder_drop_earlier(&run->folder, error);
    processes_wait(processes, COUNT_OF(processes), status);
    *outcome = judge_processes(run, processes, COUNT_OF(processes));
    if (process_was_killed(&processes[0]))
        salvage_golden(run->folder.paths[RUN_GOLDEN]);
    if (process_was_killed(&processes[1]))
        salvage_recording(drp_recording(&run->plan->scenario, &run->folder));
    return status;
}

const char *run_golden(const struct run *run)
{
    return run->shared_golden ? run->shared_golden : run->folder.paths[RUN_GOLDEN];
}

static enum status judge_recording(struct run *run, enum status *outcome, struct error *error)
{
    char(*paths)[PATH_MAX] = run->folder.paths;
    struct run_result *result = &run->result;
    const struct selection selection = selection_of(&run->plan->trigger, &run->plan->scenario.reduce);
    struct verify_request request = {
        .xtc_folder = drp_recording(&run->plan->scenario, &run->folder),
        .golden_path = run_golden(run),
        .codec = run->plan->scenario.reduce.codec,
        .error_bound = (float)run->plan->scenario.reduce.error_bound,
        .selection = &selection,
        .sample_path = paths[RUN_SAMPLE],
        .limits = run->plan->measures ? &run->plan->limits : NULL,
        .gated = run->plan->gated,
        .workers = run->workers,
    };
    TRY(json_file_load(paths[RUN_EMULATOR_JSON], &result->emulator, error));
    TRY(drp_load_figures(&run->plan->scenario, &run->folder, &result->pipeline, error));
    request.pipeline = result->pipeline;
    TRY(replayed_load_report(run->plan, run_golden(run), &result->replay, error));
    result->files = written_files(request.xtc_folder);
    TRY(verify_run(&request, &result->verdict, error));
    result_judge_packets(result);
    uint64_t wrong = result->verdict.failure_count - result->verdict.slow_failures;
    run->wrong_data = wrong > result->verdict.gate_failures;
    result_judge_rate(result);
    *outcome = wrong ? STATUS_WRONG_DATA : result->verdict.failure_count ? STATUS_TOO_SLOW : STATUS_OK;
    return run->wrong_data ? STATUS_OK : path_remove(paths[RUN_HASH], error);
}

static enum status prepare_folder(struct run *run, struct error *error)
{
    TRY(run_folder_hold_room(&run->folder, &run->result_room, error));
    TRY(scenario_save(&run->plan->scenario, run->folder.paths[RUN_SCENARIO], error));
    return replayed_save_constants(run->plan, run->folder.paths[RUN_PIPELINE_CONSTANTS], error);
}

static void release_room(struct run *run)
{
    if (run->result_room)
        fclose(run->result_room);
    run->result_room = NULL;
}

static enum status save_result(struct run *run, struct error *error)
{
    run->result.frames_hash = inputs_frames_hash(run_golden(run));
    json_t *result = result_to_json(&run->result);
    release_room(run);
    return json_file_save(result, run->folder.paths[RUN_RESULT], error);
}

enum status run_perform(struct run *run, enum status *outcome, struct error *error)
{
    if (!run->result.inputs)
        run->result.inputs = inputs_files(&run->plan->scenario, run->place.scenario_path, &run->plan->limits);
    if (run->place.prometheus[0] && prometheus_check_name(run->place.prometheus, error)) {
        error_prefix(error, "--prometheus");
        return STATUS_BAD_INPUT;
    }
    TRY(workers_create((unsigned)run->plan->scenario.threads, &run->workers, error));
    TRY(run_folder_prepare(&run->folder, run->place.out, &run->place.guard, error));
    stop_catch_signals();
    enum status status = prepare_folder(run, error);
    if (status) {
        run_folder_undo(&run->folder, &(struct error){""});
        return status;
    }
    TRY(run_processes(run, outcome, error));
    if (!run->keeps_signals)
        stop_release_signals();
    TRY(path_remove(run->folder.paths[RUN_PIPELINE_CONSTANTS], error));
    if (*outcome == STATUS_BAD_INPUT) {
        /* The process has said why. Nothing stays that would stand in the way of the corrected command. */
        TRY(run_folder_undo(&run->folder, error));
        return *outcome;
    }
    TRY(run_folder_drop_earlier(&run->folder, error));
    run->wrong_data = *outcome == STATUS_WRONG_DATA;
    status = *outcome ? STATUS_OK : judge_recording(run, outcome, error);
    if (status != STATUS_HOST)
        return status ? status : save_result(run, error);
    run->result.verdict.files_read = false;
    verdict_add_failure(&run->result.verdict, "%s", error->message);
    error->message[0] = '\0';
    *outcome = status;
    return save_result(run, error);
}

void run_free(struct run *run)
{
    json_decref(run->result.replay);
    release_room(run);
    json_decref(run->result.emulator);
    json_decref(run->result.pipeline);
    json_decref(run->result.inputs);
    json_decref(run->result.frames_hash);
    json_decref(run->result.files);
    verdict_free(&run->result.verdict);

    workers_destroy(run->workers);
}
