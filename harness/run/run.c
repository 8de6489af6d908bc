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
#include "harness/crystfel/crystfel.h"
#include "harness/daq/description.h"
#include "harness/daq/session.h"
#include "harness/recording/settings.h"
#include "harness/run/drp.h"
#include "harness/run/inputs.h"
#include "harness/run/replayed.h"
#include "harness/run/report.h"
#include "harness/run/salvage.h"
#include "harness/run/written.h"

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
    char program[PATH_MAX], frames[PATH_MAX], constants[PATH_MAX], pool[32];
    TRY(path_installed(program, "bin/beamrig", error));
    const struct replay_settings *replay = &run->plan->scenario.source.replay;
    /* With --pool, code that now gives fewer frames than were counted is refused, and not started again. */
    TRY(text_format(frames, sizeof frames, error, "--frames-from=%s", replay->path));
    snprintf(pool, sizeof pool, "--pool=%" PRIu64, run->plan->schedule.frames);
    const char *source[] = {"--golden", paths[RUN_GOLDEN], replay->is_code ? frames : NULL, pool};
    if (run->shared_golden && plan_stored_frames(run->plan) < run->plan->schedule.frames) {
        source[0] = NULL; /* Golden data by recipe has too few frames to replay, so they are made again. */
    } else if (run->shared_golden) {
        TRY(text_format(frames, sizeof frames, error, "--replay=%s:/raw", run->shared_golden));
        TRY(text_format(constants, sizeof constants, error, "--constants=%s", run->shared_golden));
        source[0] = frames;
        source[1] = pool;
        source[2] = "--units=raw";
        source[3] = constants;
    }
    const char *words[] = {
        program,   "emulate", paths[RUN_SCENARIO], "--to",    address, "--json", paths[RUN_EMULATOR_JSON],
        source[0], source[1], source[2],           source[3], NULL};
    *process = (struct process){
        .name = "the emulator", .kind = PROCESS_OURS, .log_path = paths[RUN_EMULATOR_LOG], .echoes = true};
    return process_start(process, words, error);
}

/* Returns false if the run ends before drp-gpu has called the open emulator. */
static bool await_call(const struct run *run, struct process *pipeline)
{
    struct error unused;
    struct wait_limit limit = {.seconds = process_timeout()};
    while (!stop_check(&unused) && !wait_limit_is_over(&limit, clock_now()) && process_poll(pipeline))
        if (emulator_has_caller(run->emulation->emulator))
            return true;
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
    if (!run->emulation || !await_call(run, &processes[PIPELINE]))
        return STATUS_OK;
    return emulation_start(run->emulation, &run->plan->schedule, error);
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
    /* One mostly fails because the other has, and the first to go has the cause. */
    bool emulator_first = processes[PIPELINE].report.saw_peer_go && !processes[EMULATOR].report.saw_peer_go;
    const size_t order[] = {emulator_first ? EMULATOR : PIPELINE, emulator_first ? PIPELINE : EMULATOR};
    for (size_t i = 0; i < PROCESSES; i++) {
        if ((status = process_outcome(&processes[order[i]], &cause)) == STATUS_BAD_INPUT)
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
        .crystfel = run->crystfel,
        .figures = plan->pipeline ? NULL : &result->figures,
        .pipeline = plan->pipeline,
        .pipeline_aborted = result->pipeline_aborted,
        .link = link_rows[scenario->link.kind].name,
        .capture = scenario->source.replay.path,
        .device = scenario->device,
        .workers = run->emulation ? run->emulation->workers : run->workers,
    };
    /* The back end was named for the pipeline. The verifier starts a GPU again only where that pays. */
    if (request.device.backend == BACKEND_CUDA)
        request.device.backend = BACKEND_AUTO;
    TRY(figures_load(paths[RUN_EMULATOR_JSON], paths[RUN_PIPELINE_JSON],
                     plan->pipeline ? 0 : (uint32_t)scenario->ranks, &result->figures, error));
    result->has_figures = true;
    request.measured = result->figures.pipeline.measured;
    result->rate = rate_measure(plan, &result->figures);
    TRY(replayed_load_report(plan, request.golden_path, &result->replay, error));
    result->files = written_files(request.xtc_folder, plan->pipeline, request.workers);
    request.settings = settings_asked(&scenario->reduce, &plan->trigger, scenario->sink);
    enum status status =
        request.settings ? verify_run(&request, &result->verdict, error) : FAIL_NO_MEMORY(error);
    json_decref(request.settings);
    TRY(status);
    if (!result->pipeline_aborted)
        rate_judge(&result->rate, plan, &result->figures, &result->verdict);
    return result->verdict.failure_counts[FAILURE_DATA] ? STATUS_OK : path_remove(paths[RUN_HASH], error);
}

static enum status prepare_folder(struct run *run, struct error *error)
{
    TRY(run_folder_hold_room(&run->folder, &run->result_room, error));
    if (run->plan->layout)
        TRY(crystfel_open(&run->plan->scenario.crystfel, run->plan->layout,
                          run->plan->layout->request.photon_kev, workers_count(run->workers),
                          run->folder.paths[RUN_CRYSTFEL], &run->crystfel, error));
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

static enum status claim_outputs(struct run *run, struct error *error)
{
    const struct run_place *place = &run->place;
    double golden_bytes = run->emulation || run->shared_golden ? 0 : plan_golden_bytes(run->plan);
    TRY(output_check_room(place->out, "the run's files", golden_bytes + plan_recording_bytes(run->plan),
                          error));

    return run_folder_claim(&run->folder, place->out, &place->guard, error);
}

/* Fails where the run was refused, or could not begin. */
static enum status run_and_judge(struct run *run, struct error *error)
{
    struct verdict *verdict = &run->result.verdict;
    struct error cause;
    TRY(prepare_folder(run, error));
    TRY(run->plan->pipeline ? session_run(&run->folder, &run->result, error) : run_processes(run, error));
    TRY(path_remove(run->folder.paths[RUN_PIPELINE_CONSTANTS], error));
    enum status status = verdict_status(verdict, NULL) ? STATUS_OK : judge_recording(run, &cause);
    /* A replayed file that has gone or changed since the run began is no reason to throw the run away. */
    if (status == STATUS_BAD_INPUT && plan_reads_replay_again(run->plan))
        status = STATUS_HOST;
    /* Files that the verifier cannot take are the fault of the pipeline that wrote them. */
    if (status == STATUS_BAD_INPUT && run->plan->pipeline)
        status = STATUS_WRONG_DATA;
    if (status == STATUS_BAD_INPUT)
        return FAIL(error, status, "%s", cause.message);
    if (status) {
        verdict->files_read = false;
        verdict_add_error(verdict, status, &cause);
    }
    return STATUS_OK;
}

/* A failure's message names a file where it will be once the draft is kept. */
static void leave_out_draft(json_t *failures, const struct output *output)
{
    for (size_t i = 0; i < json_array_size(failures); i++) {
        json_t *failure = json_array_get(failures, i);
        for (const char *text, *at; (text = json_string_value(json_object_get(failure, "message"))) &&
                                    (at = strstr(text, output->draft));)
            json_object_set_new(
                failure, "message",
                json_sprintf("%.*s%s%s", (int)(at - text), text, output->path, at + strlen(output->draft)));
    }
}

static void list_pipeline(const struct description *pipeline, json_t *inputs)
{
    inputs_list_file(inputs, "pipeline", pipeline->path, true);
    for (uint32_t i = 0; i < pipeline->program_count; i++)
        inputs_list_file(inputs, "program", pipeline->programs[i].path, true);
}

enum status run_perform(struct run *run, struct error *error)
{
    const struct verdict *verdict = &run->result.verdict;
    process_set_timeout(run->plan->scenario.link.peer_timeout);
    if (!run->result.inputs)
        run->result.inputs = inputs_files(&run->plan->scenario, run->place.scenario_path, &run->plan->limits);
    if (run->plan->pipeline)
        list_pipeline(run->plan->pipeline, run->result.inputs);
    if (!run->emulation)
        TRY(workers_create((unsigned)run->plan->scenario.threads, &run->workers, error));
    stop_catch_signals();
    TRY(claim_outputs(run, error));
    enum status status = run_and_judge(run, error);
    crystfel_close(run->crystfel);
    run->crystfel = NULL;
    if (!status && run->folder.is_draft && !verdict->files_read &&
        verdict_status(verdict, NULL) == STATUS_HOST) {
        status = verdict_status(verdict, error);
        text_append(error->message, sizeof error->message, "; the earlier run in %s stays", run->place.out);
    }
    if (status) {
        /* Nothing stays that would stand in the way of the corrected command. */
        run_folder_undo(&run->folder, &(struct error){""});
        return status;
    }
    leave_out_draft(verdict->failures, run->folder.output);
    TRY(save_result(run, error));
    return run_folder_keep(&run->folder, error);
}

void run_present(const struct run *run, bool no_report)
{
    struct error notice;
    if (run->result.verdict.files_read && !no_report && report_write(run->folder.output->path, &notice))
        log_line("no report.html: %s", notice.message);
    result_print(&run->result, stdout);
}

void run_free(struct run *run)
{
    json_decref(run->result.replay);
    release_room(run);
    run_folder_release(&run->folder);
    figures_free(&run->result.figures);
    json_decref(run->result.inputs);
    json_decref(run->result.frames_hash);
    json_decref(run->result.files);
    verdict_free(&run->result.verdict);
    workers_destroy(run->workers);
}
