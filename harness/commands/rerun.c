/* `beamrig rerun`: a run, or each run of a night, once more, held to the bytes of the first time. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/stop.h"
#include "common/base/util.h"
#include "common/cli/option_table.h"
#include "common/io/json_file.h"
#include "emulator/replay/replay.h"
#include "harness/commands/commands.h"
#include "harness/run/run.h"

struct repeat {
    json_t *before, *now; /* the two results */
    enum status outcome;  /* of the new run */
    bool differs;
    struct error finding;
};

/* A result only names the pipeline that was under test. The user must ask for it again, as for a plug-in. */
static enum status adopt_pipeline(const struct options *given, const char *folder, const json_t *result,
                                  struct options *options, struct error *error)
{
    const char *name = json_text_at(json_object_get(result, "provenance"), "pipeline");
    if (name[0] && !given->scenario.pipeline[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is a run of pipeline %s; name it or its file with --pipeline", folder, name);
    if (name[0] || !result)
        memcpy(options->scenario.pipeline, given->scenario.pipeline, PATH_MAX);
    return STATUS_OK;
}

static enum status load_run(const struct options *given, const char *folder, struct options *options,
                            json_t **result, struct error *error)
{
    char path[PATH_MAX];
    TRY(path_join(path, folder, "sweep.json", error));
    if (path_exists(path))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "%s is a sweep; give its scenario.yaml to 'beamrig sweep', or rerun one of its sweep-runs",
            folder);
    TRY(path_join(path, folder, "scenario.yaml", error));
    if (!path_exists(path))
        return FAIL(error, STATUS_BAD_INPUT, "%s is neither a run nor a night: it has no scenario.yaml",
                    folder);
    options_set_defaults(options);
    TRY(options_load_scenario(options, path, error));
    /* rerun takes only options that change no byte. */
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        if (!entry->group || !options_given(given, entry->name))
            continue;
        option_get(&given->scenario, entry, path);
        TRY(option_set(options, entry, path, error));
    }
    /* A night's other runs keep their own frames. */
    char file[PATH_MAX];
    const char *place = options->scenario.source.replay.path;
    replay_split_place(place, file);
    if (given->scenario.source.replay.is_code && (place_is_psanas(place) || path_has_suffix(file, "py")))
        TRY(option_set(options, option_named("frames-from"), given->scenario.source.replay.path, error));
    TRY(path_join(path, folder, "result.json", error));
    if (path_exists(path) && json_file_load(path, result, error))
        return STATUS_BAD_INPUT;
    enum status status = adopt_pipeline(given, folder, *result, options, error);
    if (status)
        json_decref(*result);
    return status;
}

/* A key of `a` for which `b` has another value, or none. */
static const char *first_difference(json_t *a, const json_t *b)
{
    for (void *at = json_object_iter(a); at; at = json_object_iter_next(a, at))
        if (!json_equal(json_object_iter_value(at), json_object_get(b, json_object_iter_key(at))))
            return json_object_iter_key(at);
    return NULL;
}

static json_t *member(const json_t *result, const char *section, const char *key)
{
    return json_object_get(json_object_get(result, section), key);
}

static const char *changed_input(const struct repeat *repeat)
{
    const json_t *before = member(repeat->before, "provenance", "inputs");
    const json_t *now = member(repeat->now, "provenance", "inputs");
    for (size_t i = 0; i < json_array_size(before); i++) {
        const json_t *old = json_array_get(before, i), *path = json_object_get(old, "path");
        for (size_t j = 0; j < json_array_size(now); j++)
            if (json_equal(path, json_object_get(json_array_get(now, j), "path")) &&
                !json_equal(old, json_array_get(now, j)))
                return json_string_value(path);
    }
    return NULL;
}

/* This is what the hashes of the files stand for. */
static const char *hashed(const struct repeat *repeat)
{
    return member(repeat->now, "provenance", "pipeline") ? "contents" : "bytes";
}

static void explain_other_bytes(struct repeat *repeat, const char *file)
{
    const char *input = changed_input(repeat);
    const json_t *commit = member(repeat->before, "provenance", "commit");
    if (json_number_value(member(repeat->before, "rate", "dead_time")) > 0 ||
        json_number_value(member(repeat->now, "rate", "dead_time")) > 0)
        error_format(&repeat->finding, "DIFFERENT %s in %s, as the clock decides dead time", hashed(repeat),
                     file);
    else if (input)
        error_format(&repeat->finding, "DIFFERENT %s in %s; %s has changed", hashed(repeat), file, input);
    else if (json_is_string(commit) && !json_equal(commit, member(repeat->now, "provenance", "commit")))
        error_format(&repeat->finding, "DIFFERENT %s in %s; the first run was by commit %s", hashed(repeat),
                     file, json_string_value(commit));
    else
        error_format(&repeat->finding, "DIFFERENT %s in %s", hashed(repeat), file);
}

static void compare(struct repeat *repeat)
{
    json_t *before = json_object_get(repeat->before, "files"), *now = json_object_get(repeat->now, "files");
    const char *file = first_difference(before, now);
    file = file ? file : first_difference(now, before);
    repeat->differs = true;
    if (!json_object_size(before) || !json_object_size(now))
        error_format(&repeat->finding, "NOT COMPARED: %s run left no hashes of its files",
                     json_object_size(now) ? "the first" : "this");
    else if (file)
        explain_other_bytes(repeat, file);
    else if (!json_equal(json_object_get(repeat->before, "verdict"), json_object_get(repeat->now, "verdict")))
        error_format(&repeat->finding, "DIFFERENT verdict, from the same %s", hashed(repeat));
    else {
        repeat->differs = false;
        error_format(&repeat->finding, "SAME %s as the first time, in all %zu files", hashed(repeat),
                     json_object_size(now));
    }
}

/* `alone` is for a run that is not one of a night's: it gets its summary and its page. */
static enum status perform(struct run *run, bool alone, bool no_report, struct repeat *repeat,
                           struct error *error)
{
    TRY(run_perform(run, error));
    repeat->outcome = verdict_status(&run->result.verdict, NULL);
    repeat->now = result_to_json(&run->result);
    compare(repeat);
    if (alone)
        run_present(run, no_report);
    return alone || repeat->differs ? STATUS_OK : run_folder_undo(&run->folder, error);
}

static enum status repeat_run(const struct options *given, const char *folder, const char *out, bool alone,
                              struct repeat *repeat, struct error *error)
{
    struct options options;
    *repeat = (struct repeat){0};
    TRY(load_run(given, folder, &options, &repeat->before, error));
    struct plan plan = {0};
    struct run run;
    char scenario[PATH_MAX];
    TRY(path_join(scenario, folder, "scenario.yaml", error));
    options.arguments = (const char *[]){scenario, NULL};
    options.argument_count = 1;
    options.force = given->force || !given->out[0];
    run_init(&run, &plan, (struct run_place){out, options_guard(&options), NULL, ""});
    enum status status = plan_run(&options.scenario, &plan, error);
    status = status ? status : perform(&run, alone, given->no_report, repeat, error);
    run_free(&run);
    plan_free(&plan);
    json_decref(repeat->before);
    json_decref(repeat->now);
    return status;
}

/* Keeps only a run that differs. One that cannot start does not hold up the others. */
static enum status repeat_entry(const struct options *given, const char *runs, const char *name,
                                const char *out, int *same, struct error *error)
{
    char from[PATH_MAX], to[PATH_MAX];
    struct repeat repeat;
    struct error problem = {"it did not start"};
    TRY(path_join(from, runs, name, error));
    TRY(path_join(to, out, name, error));
    enum status status = repeat_run(given, from, to, false, &repeat, &problem);
    TRY(stop_check(error));
    printf("%s: %s\n", name, status ? problem.message : repeat.finding.message);
    fflush(stdout);
    if (status || repeat.differs)
        return STATUS_OK;
    ++*same;
    rmdir(to);
    return STATUS_OK;
}

static enum status repeat_night(const struct options *given, const char *out, struct error *error)
{
    char runs[PATH_MAX];
    struct dirent **entries;
    if (given->out[0] && !given->force && path_exists(out))
        return FAIL(error, STATUS_BAD_INPUT, "%s exists; choose another name, or add --force", out);
    TRY(path_join(runs, given->arguments[0], "runs", error));
    int count = scandir(runs, &entries, entry_is_visible, alphasort), same = 0;
    if (count < 0 && errno == ENOENT)
        return FAIL(error, STATUS_BAD_INPUT, "%s: this night made no run to repeat", given->arguments[0]);
    if (count < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", runs, strerror(errno));
    enum status status = STATUS_OK;
    for (int i = 0; i < count; i++) {
        if (!status)
            status = repeat_entry(given, runs, entries[i]->d_name, out, &same, error);
        free(entries[i]);
    }
    free((void *)entries);
    TRY(status);
    printf("%d of %d runs gave the same %s and verdict\n", same, count,
           given->scenario.pipeline[0] ? "bytes or contents," : "bytes");
    return same && same == count ? STATUS_OK : STATUS_WRONG_DATA;
}

static enum status run(const struct options *given, struct error *error)
{
    const char *folder = given->arguments[0];
    char night[PATH_MAX], inside[PATH_MAX];
    TRY(path_join(night, folder, "night.json", error));
    TRY(path_join(inside, folder, "rerun", error));
    const char *out = given->out[0] ? given->out : inside;
    if (path_exists(night))
        return repeat_night(given, out, error);
    struct repeat repeat;
    TRY(repeat_run(given, folder, out, true, &repeat, error));
    puts(repeat.finding.message);
    return repeat.outcome ? repeat.outcome : repeat.differs ? STATUS_WRONG_DATA : STATUS_OK;
}

const struct command command_rerun = {
    .name = "rerun",
    .usage = "DIR [--out DIR] [options]",
    .summary = "Repeat a run, or a night's runs, into DIR/rerun, and compare the bytes",
    .example = "beamrig rerun first --backend cpu",
    .groups = OPTIONS_BACKEND | OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(
        TAKES_AS("out", "DIR", "where to repeat it (default: DIR/rerun)"), TAKES("plug-in"),
        TAKES_AS("pipeline", NULL, "for the runs that had another pipeline than drp-gpu"),
        TAKES_AS("frames-from", NULL, "for the runs that had it"), TAKES("force"), TAKES("no-report")),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run,
};
