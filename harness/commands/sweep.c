/* `beamrig sweep`: a run for each codec and bound, all on the same frames. */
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
#include "harness/sweep/summary.h"

#define BUFFER_BYTES (32 * MIB)

enum {
    FEWEST_BUFFERS = 4,
    MOST_BUFFERS = 16,
};

struct sweep {
    const struct options *options;
    struct plan plan; /* of the first setting */
    struct setting_list settings;
    uint64_t frames;
    double golden_bytes;
    bool shares_golden;
    struct run_folder folder;
    json_t *inputs, *summary;
    size_t finished;
    bool found_wrong_data;
};

static enum status plan_setting(const struct sweep *sweep, size_t index, struct plan *plan,
                                struct error *error)
{
    const struct scenario scenario =
        setting_scenario(&sweep->settings.items[index], &sweep->options->scenario);
    return plan_vary_reduction(&sweep->plan, &scenario.reduce, plan, error);
}

/* Works out what all settings share. */
static void take_measure(struct sweep *sweep)
{
    const struct schedule *schedule = &sweep->plan.schedule;
    struct scenario *scenario = &sweep->plan.scenario;
    uint64_t pixels = schedule->panels * detector_pixels(&sweep->plan.detector);
    sweep->frames = schedule->frames;
    sweep->golden_bytes = plan_golden_bytes(&sweep->plan);
    /* Stored frames would bring back neither a paced run's dead time nor a capture's missing packets. */
    const struct packet_counts *packets = &schedule->replayed_packets;
    sweep->shares_golden = !schedule->paced && !packets->partial_frames && !packets->absent_frames;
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
    TRY(settings_list(&sweep->options->scenario, &sweep->settings, error));
    struct scenario first = setting_scenario(&sweep->settings.items[0], &sweep->options->scenario);
    /* By name, so that the setting's own scenario repeats its verdict. */
    if (!first.limits[0])
        snprintf(first.limits, sizeof first.limits, "%s", verify_usual_limits(&first.source));
    TRY(plan_run(&first, &sweep->plan, error));
    take_measure(sweep);
    for (size_t i = 1; i < sweep->settings.count; i++) {
        struct plan plan;
        TRY(plan_setting(sweep, i, &plan, error));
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
    return scenario_save(&lists, sweep->folder.paths[RUN_SCENARIO], error);
}

static enum status make_golden(const struct sweep *sweep, struct error *error)
{
    const char(*paths)[PATH_MAX] = sweep->folder.paths;
    char program[PATH_MAX], scenario[PATH_MAX];
    struct process process = {
        .name = "the emulator", .kind = PROCESS_OURS, .log_path = paths[RUN_EMULATOR_LOG]};
    TRY(path_installed(program, "bin/beamrig", error));
    TRY(path_join(scenario, paths[RUN_LOGS], "golden.yaml", error));
    TRY(scenario_save(&sweep->plan.scenario, scenario, error));
    log_line("making %" PRIu64 " frames and their golden data (%.3g GB)", sweep->frames,
             sweep->golden_bytes / 1e9);
    const char *words[] = {program, "golden", scenario, "--out", paths[RUN_GOLDEN], NULL};
    TRY(process_start(&process, words, error));
    processes_wait(&process, 1, NULL);
    TRY(stop_check(error));
    return process_outcome(&process, error);
}

static void show_progress(const struct sweep *sweep, uint64_t started)
{
    size_t done = sweep->finished, count = sweep->settings.count;
    char left[48] = "";
    if (done)
        snprintf(left, sizeof left, ", about %.0f s to go",
                 seconds_of(clock_now() - started) * (double)(count - done) / (double)done);
    log_line("setting %zu of %zu: %s%s", done + 1, count, sweep->settings.items[done].name, left);
}

/* What `auto` chose holds for the other settings, which then need not say it again. */
static enum status keep_backend(struct sweep *sweep, const struct run *run, struct error *error)
{
    size_t backend;
    TRY(name_find(run->result.figures.pipeline.backend, backend_names, "back end", &backend, error));
    sweep->plan.scenario.device.backend = (enum backend_kind)backend;
    return STATUS_OK;
}

static enum status record_setting(struct sweep *sweep, const struct run *run, struct error *error)
{
    const char *runs = sweep->folder.paths[RUN_SWEEP_RUNS];
    json_t *result;
    TRY(json_file_load(run->folder.paths[RUN_RESULT], &result, error));
    summary_add(sweep->summary, &sweep->settings.items[sweep->finished],
                run->place.out + (strrchr(runs, '/') + 1 - runs), result);
    json_decref(result);
    TRY(summary_save(sweep->summary, sweep->folder.paths[RUN_SWEEP], error));
    if (!sweep->finished++)
        summary_print_heading(stdout);
    summary_print_last(sweep->summary, stdout);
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

static enum status measure_setting(struct sweep *sweep, struct run *run, struct error *error)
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
    return record_setting(sweep, run, error);
}

static enum status measure_all(struct sweep *sweep, struct error *error)
{
    TRY(save_scenario(sweep, error));

    if (sweep->shares_golden)
        TRY(make_golden(sweep, error));
    for (uint64_t started = clock_now(); sweep->finished < sweep->settings.count;) {
        const char *name = sweep->settings.items[sweep->finished].name;
        char out[PATH_MAX];
        struct plan plan;
        struct run run;
        struct error later;
        show_progress(sweep, started);
        TRY(path_join(out, sweep->folder.paths[RUN_SWEEP_RUNS], name, error));
        TRY(plan_setting(sweep, sweep->finished, &plan, error));
        run_init(&run, &plan, (struct run_place){out, options_guard(sweep->options), NULL, ""});
        enum status status = measure_setting(sweep, &run, error);
        enum status freed = free_disk(sweep, &run, status ? &later : error);
        run_free(&run);
        if (status && error->message[0])
            error_prefix(error, "%s", name);
        TRY(status ? status : freed);
    }
    return STATUS_OK;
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
    sweep->summary = summary_create(sweep->settings.count);
    stop_catch_signals();
    const struct output_guard guard = options_guard(sweep->options);
    TRY(output_check_room(sweep->options->out, "the golden data", sweep->golden_bytes, error));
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
    .usage = "[SCENARIO.yaml] --codec A,B --error-bound X,Y --out DIR [options]",
    .summary = "Run each codec at each bound on the same frames, and recommend the best that is safe",
    .example =
        "beamrig sweep --scene saxs --codec lc,pack,dither --error-bound 0.5,1,3 --events 200 --out saxs",
    .groups = OPTIONS_SCENARIO,
    .options = COMMAND_OPTIONS(NEEDS("out", "DIR", "the sweep's folder"), TAKES("force"), TAKES("no-report")),
    .most_arguments = 1,
    .takes_scenario = true,
    .takes_lists = true,
    .run = run_sweep,
};
