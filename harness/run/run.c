#include "harness/run/run.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/io/json_file.h"
#include "common/reduction/plug_in.h"
#include "harness/recording/settings.h"
#include "harness/run/drp.h"
#include "harness/run/inputs.h"
#include "harness/run/replayed.h"
#include "harness/run/report.h"
#include "harness/run/salvage.h"
#include "harness/run/written.h"
#include "pipeline/monitor/prometheus.h"

void run_init(struct run *run, const struct plan *plan, struct run_place place)
{
    *run = (struct run){.plan = plan, .place = place, .result = {.plan = plan, .out = place.out}};
}

enum {
    EMULATOR,
    PIPELINE,
    PROCESSES,
};

static const char *golden_path(const struct run *run)
{
    if (run->emulation)
        return run->emulation->golden_path;
    return run->shared_golden ? run->shared_golden : run->folder.paths[RUN_GOLDEN];
}

static const char *recording_path(const struct run *run)
{
    return drp_recording(&run->plan->scenario, &run->folder);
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
    *process = (struct process){
        .name = "the emulator", .kind = PROCESS_OURS, .log_path = paths[RUN_EMULATOR_LOG], .echoes = true};
    return process_start(process, words, error);
}

/* Returns once drp-gpu has called an open emulator, or has made its folder, which shows that both processes
 * have accepted their input. Returns false if the run ends before that. */
static bool await_start(const struct run *run, struct process processes[PROCESSES])
{
    struct error unused;
    struct wait_limit limit = {.seconds = process_timeout()};
    while (!stop_check(&unused) && !wait_limit_is_over(&limit, clock_now()) &&
           (run->emulation || process_poll(&processes[EMULATOR])) && process_poll(&processes[PIPELINE])) {
        if (run->emulation ? emulator_has_caller(run->emulation->emulator) : path_exists(recording_path(run)))
            return true;
        clock_sleep_until(clock_now() + NS_PER_MS);
    }
    return false;
}

static enum status start_processes(struct run *run, struct process processes[PROCESSES], struct error *error)
{
    char address[64];
    snprintf(address, sizeof address, "fibre:run-%d-%" PRIx64, (int)getpid(), clock_now());
    if (!run->emulation)
        TRY(start_emulator(run, address, &processes[EMULATOR], error));
    TRY(drp_start(&processes[PIPELINE], &run->plan->scenario, &run->folder,
                  run->emulation ? run->emulation->address : address, run->place.prometheus, !run->emulation,
                  error));
    if (!await_start(run, processes))
        return STATUS_OK;
    TRY(run_folder_drop_earlier(&run->folder, error));
    return run->emulation ? emulation_start(run->emulation, &run->plan->schedule, error) : STATUS_OK;
}

static enum status join_emulation(const struct run *run, struct error *error)
{
    TRY(emulation_join(run->emulation, error));
    return figures_save_emulator(&run->emulation->counts, &run->plan->schedule.replayed_packets,
                                 run->folder.paths[RUN_EMULATOR_JSON], error);
}

/* Enters each process's own failure in the verdict. Fails where one has refused its input. */
static enum status run_processes(struct run *run, struct error *error)
{
    struct process processes[PROCESSES] = {0};
    struct error cause, later;
    const _Atomic enum status started = start_processes(run, processes, &cause);
    processes_wait(processes, PROCESSES, run->emulation && !started ? &run->emulation->status : &started);
    enum status emulated = run->emulation ? join_emulation(run, &later) : STATUS_OK;
    if (process_was_killed(&processes[EMULATOR]))
        salvage_golden(run->folder.paths[RUN_GOLDEN]);
    /* A plug-in that crashes kills only the child of drp-gpu that writes the files. */
    if (process_was_killed(&processes[PIPELINE]) ||
        (plug_ins_are_loaded() && processes[PIPELINE].report.status))
        salvage_recording(recording_path(run));

    struct verdict *verdict = &run->result.verdict;
    enum status status = started ? started : stop_check(&cause);
    if (status) {
        verdict_add_error(verdict, status, &cause);
        return STATUS_OK;
    }
    /* The emulator mostly fails because the pipeline has, so the pipeline's cause comes first. */
    for (size_t i = PROCESSES; i--;) {
        if ((status = process_outcome(&processes[i], &cause)) == STATUS_BAD_INPUT)
            return FAIL(error, status, "%s", cause.message);
        if (status)
            verdict_add_error(verdict, status, &cause);
    }
    if (emulated)
        verdict_add_error(verdict, emulated, &later);
    return STATUS_OK;
}

static enum status judge_recording(struct run *run, struct error *error)
{
    char(*paths)[PATH_MAX] = run->folder.paths;
    const struct plan *plan = run->plan;
    const struct scenario *scenario = &plan->scenario;
    struct run_result *result = &run->result;
    struct verify_request request = {
        .xtc_folder = recording_path(run),
        .golden_path = golden_path(run),
        .judges_rate = true,
        .sample_path = paths[RUN_SAMPLE],
        .limits = plan->measures ? &plan->limits : NULL,
        .gated = plan->gated,
        .figures = &result->figures,
        .link = link_rows[scenario->link.kind].name,
        .capture = scenario->source.replay.path,
        .workers = run->emulation ? run->emulation->workers : run->workers,
    };
    TRY(figures_load(paths[RUN_EMULATOR_JSON], paths[RUN_PIPELINE_JSON], (uint32_t)scenario->ranks,
                     &result->figures, error));
    result->has_figures = true;
    result->rate = rate_measure(plan, &result->figures);
    TRY(replayed_load_report(plan, request.golden_path, &result->replay, error));
    result->files = written_files(request.xtc_folder);
    request.settings = settings_asked(&scenario->reduce, &plan->trigger, scenario->sink);
    enum status status =
        request.settings ? verify_run(&request, &result->verdict, error) : FAIL_NO_MEMORY(error);
    json_decref(request.settings);
    TRY(status);
    rate_judge(&result->rate, plan, &result->figures, &result->verdict);
    return result->verdict.failure_counts[FAILURE_DATA] ? STATUS_OK : path_remove(paths[RUN_HASH], error);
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
    run->result.frames_hash = inputs_frames_hash(golden_path(run));
    json_t *result = result_to_json(&run->result);
    release_room(run);
    return json_file_save(result, run->folder.paths[RUN_RESULT], error);
}

enum status run_perform(struct run *run, struct error *error)
{
    process_set_timeout(run->plan->scenario.link.peer_timeout);
    if (!run->result.inputs)
        run->result.inputs = inputs_files(&run->plan->scenario, run->place.scenario_path, &run->plan->limits);
    if (run->place.prometheus[0] && prometheus_check_name(run->place.prometheus, error)) {
        error_prefix(error, "--prometheus");
        return STATUS_BAD_INPUT;
    }
    if (!run->emulation)
        TRY(workers_create((unsigned)run->plan->scenario.threads, &run->workers, error));
    TRY(run_folder_prepare(&run->folder, run->place.out, &run->place.guard, error));
    stop_catch_signals();
    enum status status = prepare_folder(run, error);
    if (status) {
        run_folder_undo(&run->folder, &(struct error){""});
        return status;
    }
    status = run_processes(run, error);
    if (!run->keeps_signals)
        stop_release_signals();
    TRY(path_remove(run->folder.paths[RUN_PIPELINE_CONSTANTS], error));
    if (status) {
        /* Nothing stays that would stand in the way of the corrected command. */
        TRY(run_folder_undo(&run->folder, error));
        return status;
    }
    TRY(run_folder_drop_earlier(&run->folder, error));
    struct verdict *verdict = &run->result.verdict;
    struct error cause;
    status = verdict_status(verdict, NULL) ? STATUS_OK : judge_recording(run, &cause);
    if (status == STATUS_BAD_INPUT)
        return FAIL(error, status, "%s", cause.message);
    if (status) {
        verdict->files_read = false;
        verdict_add_error(verdict, status, &cause);
    }
    return save_result(run, error);
}

void run_present(const struct run *run, bool no_report)
{
    struct error notice;
    if (run->result.verdict.files_read && !no_report && report_write(run->place.out, &notice))
        log_line("no report.html: %s", notice.message);
    result_print(&run->result, stdout);
}

void run_free(struct run *run)
{
    json_decref(run->result.replay);
    release_room(run);
    figures_free(&run->result.figures);
    json_decref(run->result.inputs);
    json_decref(run->result.frames_hash);
    json_decref(run->result.files);
    verdict_free(&run->result.verdict);
    workers_destroy(run->workers);
}
