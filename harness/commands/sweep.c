/* `beamrig sweep` makes a run for each setting that it is given, or that its search chooses. */
#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/stop.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/json_file.h"
#include "harness/commands/commands.h"
#include "harness/run/inputs.h"
#include "harness/run/report.h"
#include "harness/run/run.h"
#include "harness/sweep/search.h"
#include "harness/sweep/summary.h"

#define BUFFER_BYTES (32 * MIB)

enum {
    FEWEST_BUFFERS = 4,
    MOST_BUFFERS = 16,
    SEARCH_GROWTH = 10, /* a search's budget, over the events that it starts with */
};

struct sweep_request {
    bool search;
    uint64_t max_events;
};

struct sweep {
    const struct options *options;
    struct plan plan; /* of the first setting */
    bool searches;
    struct setting_list settings; /* for a search, one of each codec */
    uint64_t frames, event_budget;
    bool shares_golden;
    struct run_folder folder;
    json_t *inputs, *summary;
    size_t finished;
    bool found_wrong_data;
};

static uint64_t events_of(const struct sweep *sweep)
{
    return sweep->plan.schedule.triggers;
}

static enum status plan_setting(const struct sweep *sweep, const struct setting *setting, struct plan *plan,
                                struct error *error)
{
    const struct scenario scenario = setting_scenario(setting, &sweep->options->scenario);
    return plan_vary_reduction(&sweep->plan, &scenario.reduce, plan, error);
}

/* Works out what all settings share. */
static void take_measure(struct sweep *sweep)
{
    const struct schedule *schedule = &sweep->plan.schedule;
    struct scenario *scenario = &sweep->plan.scenario;
    uint64_t pixels = schedule->panels * detector_pixels(&sweep->plan.detector);
    sweep->frames = schedule->frames;
    /* Stored frames would bring back neither a paced run's dead time nor a capture's missing packets. */
    const struct packet_counts *packets = &schedule->replayed_packets;
    sweep->shares_golden =
        !schedule->paced && !schedule->numbers_frames && !packets->partial_frames && !packets->absent_frames;
    sweep->inputs = inputs_files(scenario, sweep->options->arguments[0], &sweep->plan.limits);
    /* The pipeline's own sizes are for speed, and only a long run would fill them. Neither changes a file. */
    if (!schedule->paced && link_crosses_card(scenario->link.kind) && !scenario->buffering.buffers &&
        !scenario->buffering.batch)
        scenario->buffering.buffers =
            clamp_u64(BUFFER_BYTES / (pixels * sizeof(uint16_t)), FEWEST_BUFFERS, MOST_BUFFERS);
}

/* Every setting is planned now, so that the last one's mistake is not found after all the others have run. */
static enum status check_settings(struct sweep *sweep, struct error *error)
{
    const struct sweep_request *request = sweep->options->own;
    const bool has_codec = options_given(sweep->options, "codec"),
               has_bound = options_given(sweep->options, "error-bound");
    if (request->search && has_bound)
        return FAIL(error, STATUS_BAD_INPUT, "--search chooses the bounds, so leave out --error-bound");
    sweep->searches = request->search || (!has_codec && !has_bound);
    if (sweep->searches && !has_codec)
        settings_list_codecs(&sweep->options->scenario, false, &sweep->settings);
    else
        TRY(settings_list(&sweep->options->scenario, &sweep->settings, error));
    struct scenario first = setting_scenario(&sweep->settings.items[0], &sweep->options->scenario);
    /* By name, so that the setting's own scenario repeats its verdict. */
    if (!first.limits[0])
        snprintf(first.limits, sizeof first.limits, "%s", verify_usual_limits(&first.source));
    TRY(plan_run(&first, &sweep->plan, error));
    take_measure(sweep);
    if (sweep->searches && !has_codec)
        settings_list_codecs(&sweep->options->scenario, sweep->plan.extent.photon_kev > 0, &sweep->settings);
    sweep->event_budget =
        request->max_events ? request->max_events : (sweep->searches ? SEARCH_GROWTH : 1) * events_of(sweep);
    for (size_t i = 0; i < sweep->settings.count; i++) {
        struct plan plan;
        TRY(plan_setting(sweep, &sweep->settings.items[i], &plan, error));
    }
    return STATUS_OK;
}

/* The sweep's own scenario.yaml keeps its lists, and what the user left open. */
static enum status save_scenario(const struct sweep *sweep, struct error *error)
{
    struct scenario lists = sweep->options->scenario;
    lists.detector = sweep->plan.scenario.detector;
    lists.detector.panels = sweep->options->scenario.detector.panels;
    lists.buffering = sweep->plan.scenario.buffering;
    return scenario_save_sweep(&lists, sweep->folder.paths[RUN_SCENARIO], error);
}

static enum status make_golden(const struct sweep *sweep, struct error *error)
{
    const char(*paths)[PATH_MAX] = sweep->folder.paths;
    char program[PATH_MAX], scenario[PATH_MAX];
    struct process process = {
        .name = "the emulator", .kind = PROCESS_OURS, .log_path = paths[RUN_EMULATOR_LOG]};
    if (!sweep->shares_golden)
        return STATUS_OK;
    TRY(path_installed(program, "bin/beamrig", error));
    TRY(path_join(scenario, paths[RUN_LOGS], "golden.yaml", error));
    TRY(scenario_save(&sweep->plan.scenario, scenario, error));
    log_line("making %" PRIu64 " frames and their golden data (%.3g GB)", sweep->frames,
             plan_golden_bytes(&sweep->plan) / 1e9);
    const struct replay_settings *replay = &sweep->plan.scenario.source.replay;
    const char *words[] = {program,           "golden",
                           scenario,          "--out",
                           paths[RUN_GOLDEN], replay->is_code ? "--frames-from" : NULL,
                           replay->path,      NULL};
    TRY(process_start(&process, words, error));
    processes_wait(&process, 1, NULL);
    TRY(stop_check(error));
    return process_outcome(&process, error);
}

static void show_progress(const struct sweep *sweep, const struct setting *setting, uint64_t started)
{
    size_t done = sweep->finished, count = sweep->settings.count;
    char left[48] = "";
    if (sweep->searches || done >= count) {
        log_line("trying %s on %" PRIu64 " events", setting->name, events_of(sweep));
        return;
    }
    if (done)
        snprintf(left, sizeof left, ", about %.0f s to go",
                 seconds_of(clock_now() - started) * (double)(count - done) / (double)done);
    log_line("setting %zu of %zu: %s%s", done + 1, count, setting->name, left);
}

/* Where `auto` found no GPU, the other settings need not say so again. Where it found one, it stays `auto`,
 * so that the verifier still leaves few frames to the CPU. */
static enum status keep_backend(struct sweep *sweep, const struct run *run, struct error *error)
{
    size_t backend;
    TRY(name_find(run->result.figures.pipeline.backend, backend_names, "back end", &backend, error));
    if (backend == BACKEND_CPU)
        sweep->plan.scenario.device.backend = BACKEND_CPU;
    return STATUS_OK;
}

static enum status record_setting(struct sweep *sweep, const struct setting *setting, const struct run *run,
                                  struct error *error)
{
    const char *runs = sweep->folder.paths[RUN_SWEEP_RUNS];
    json_t *result;
    TRY(json_file_load(run->folder.paths[RUN_RESULT], &result, error));
    summary_add(sweep->summary, setting, run->place.out + (strrchr(runs, '/') + 1 - runs), events_of(sweep),
                result);
    json_decref(result);
    TRY(summary_save(sweep->summary, sweep->folder.paths[RUN_SWEEP], error));
    if (!sweep->finished++)
        summary_print_heading(stdout);
    summary_print_entry(summary_find(sweep->summary, setting), stdout);
    return STATUS_OK;
}

/* Only the first setting with wrong data keeps its files, as evidence. */
static enum status free_disk(struct sweep *sweep, const struct run *run, struct error *error)
{
    static const enum run_entry large[] = {RUN_XTC, RUN_HASH, RUN_GOLDEN};
    if (run->result.verdict.failure_counts[FAILURE_DATA] && !sweep->found_wrong_data) {
        sweep->found_wrong_data = true;
        return STATUS_OK;
    }
    for (size_t i = 0; run->folder.output && i < COUNT_OF(large); i++)
        TRY(path_remove(run->folder.paths[large[i]], error));
    return STATUS_OK;
}

static enum status measure_setting(struct sweep *sweep, const struct setting *setting, struct run *run,
                                   struct error *error)
{
    const struct verdict *verdict = &run->result.verdict;
    run->shared_golden = sweep->shares_golden ? sweep->folder.paths[RUN_GOLDEN] : NULL;

    run->result.inputs = json_incref(sweep->inputs);
    TRY(stop_check(error));
    TRY(run_perform(run, error));
    if (verdict->files_read)
        TRY(keep_backend(sweep, run, error));
    else if (!verdict->failure_counts[FAILURE_DATA])
        return verdict_status(verdict, error);
    return record_setting(sweep, setting, run, error);
}

static enum status try_setting(struct sweep *sweep, const struct setting *setting, struct error *error)
{
    char out[PATH_MAX];
    struct plan plan;
    struct run run;
    struct error later;
    TRY(path_join(out, sweep->folder.paths[RUN_SWEEP_RUNS], setting->name, error));
    TRY(plan_setting(sweep, setting, &plan, error));
    if (summary_find(sweep->summary, setting))
        TRY(path_remove(out, error));
    run_init(&run, &plan, (struct run_place){out, options_guard(sweep->options), NULL, ""});
    enum status status = measure_setting(sweep, setting, &run, error);
    enum status freed = free_disk(sweep, &run, status ? &later : error);
    run_free(&run);
    if (status && error->message[0])
        error_prefix(error, "%s", setting->name);
    return status ? status : freed;
}

/* Goes on with more frames if those would decide anything, and if the source has them and the disk takes
 * them. */
static enum status add_events(struct sweep *sweep, bool *added, struct error *error)
{
    struct scenario scenario = sweep->plan.scenario;
    struct plan longer = {0};
    struct error obstacle;
    scenario.timing.duration = 0;
    scenario.timing.events = search_events_wanted(sweep->summary, events_of(sweep), sweep->event_budget);
    *added = scenario.timing.events && !sweep->found_wrong_data;
    if (!*added)
        return STATUS_OK;
    enum status status = plan_run(&scenario, &longer, &obstacle);
    if (!status && longer.schedule.frames <= sweep->frames)
        status =
            FAIL(&obstacle, STATUS_BAD_INPUT, "there are only %" PRIu64 " distinct frames", sweep->frames);
    if (!status)
        status =
            output_check_room(sweep->options->out, "the golden data", plan_golden_bytes(&longer), &obstacle);
    if (status) {
        summary_note_obstacle(sweep->summary, obstacle.message);
        plan_free(&longer);
        sweep->event_budget = events_of(sweep);
        *added = false;
        return STATUS_OK;
    }
    plan_free(&sweep->plan);
    sweep->plan = longer;
    sweep->frames = longer.schedule.frames;
    TRY(path_remove(sweep->folder.paths[RUN_GOLDEN], error));
    return make_golden(sweep, error);
}

static bool choose_next(const struct sweep *sweep, struct setting *next)
{
    if (!sweep->searches && sweep->finished < sweep->settings.count)
        *next = sweep->settings.items[sweep->finished];
    else if (sweep->searches && !sweep->finished)
        *next = search_pilot(&sweep->settings);
    else
        return search_reopen(sweep->summary, events_of(sweep), next) ||
               (sweep->searches && search_next(&sweep->settings, sweep->summary, next));
    return true;
}

static enum status measure_all(struct sweep *sweep, struct error *error)
{
    TRY(save_scenario(sweep, error));
    TRY(make_golden(sweep, error));
    const uint64_t started = clock_now();
    for (bool added = true; added;) {
        struct setting next;
        while (choose_next(sweep, &next)) {
            show_progress(sweep, &next, started);
            TRY(try_setting(sweep, &next, error));
            /* The pilot says how many events the gates need of any setting. */
            if (sweep->searches && json_array_size(json_object_get(sweep->summary, "settings")) == 1)
                TRY(add_events(sweep, &added, error));
        }
        TRY(add_events(sweep, &added, error));
    }
    summary_mark_complete(sweep->summary);
    return summary_save(sweep->summary, sweep->folder.paths[RUN_SWEEP], error);
}

static enum status conclude(struct sweep *sweep, struct error *error)
{
    struct error notice;
    if (!sweep->found_wrong_data)
        TRY(path_remove(sweep->folder.paths[RUN_GOLDEN], error));
    TRY(run_folder_keep(&sweep->folder, error));
    if (!sweep->options->no_report && report_write(sweep->folder.output->path, &notice))
        log_line("no report.html: %s", notice.message);
    printf("output       %s\n", sweep->options->out);
    summary_print_advice(sweep->summary, stdout);
    bool unmet = options_given(sweep->options, "limits") && !summary_recommends(sweep->summary);
    return sweep->found_wrong_data || unmet ? STATUS_WRONG_DATA : STATUS_OK;
}

static enum status perform(struct sweep *sweep, struct error *error)
{
    struct error later;
    TRY(check_settings(sweep, error));
    sweep->summary = summary_create(sweep->searches ? 0 : sweep->settings.count, sweep->event_budget);
    stop_catch_signals();
    const struct output_guard guard = options_guard(sweep->options);
    TRY(output_check_room(sweep->options->out, "the golden data", plan_golden_bytes(&sweep->plan), error));
    TRY(run_folder_claim(&sweep->folder, sweep->options->out, &guard, error));
    enum status status = measure_all(sweep, error);
    struct error *last = status ? &later : error;
    /* What a cut sweep has measured is kept, but does not replace a whole one. */
    bool keeps = sweep->finished && !(status && sweep->folder.is_draft);
    enum status ending = keeps ? conclude(sweep, last) : run_folder_undo(&sweep->folder, last);
    return status ? status : ending;
}

static enum status run_sweep(const struct options *options, struct error *error)
{
    struct sweep sweep = {.options = options};
    enum status status = perform(&sweep, error);
    plan_free(&sweep.plan);
    json_decref(sweep.inputs);
    json_decref(sweep.summary);
    return status;
}

const struct command command_sweep = {
    .name = "sweep",
    .usage = "[SCENARIO.yaml] [--codec A,B] [--error-bound X,Y] --out DIR [options]",
    .summary = "Find the codec and bound that compress most and do no harm, or compare those that are given",
    .example = "beamrig sweep --scene saxs --out saxs",
    .groups = OPTIONS_SCENARIO,
    .options = COMMAND_OPTIONS(NEEDS("out", "DIR", "the sweep's folder"),
                               OWN("search", struct sweep_request, search, FLAG,
                                   .help = "search the bounds of the codecs that --codec names"),
                               OWN("max-events", struct sweep_request, max_events, COUNT, .value_name = "N",
                                   .low = 1, .high = 1e15,
                                   .help = "add events up to this many, to decide a setting (default: 10 "
                                           "times --events in a search, else none)"),
                               TAKES("force"), TAKES("no-report")),
    .own_bytes = sizeof(struct sweep_request),
    .most_arguments = 1,
    .takes_scenario = true,
    .takes_lists = true,
    .run = run_sweep,
};
