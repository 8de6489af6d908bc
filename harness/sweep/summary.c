#include "harness/sweep/summary.h"

#include <limits.h>
#include <string.h>

#include "common/base/text.h"
#include "common/io/json_file.h"
#include "common/io/outputs.h"
#include "emulator/replay/replay.h"
#include "harness/verify/verify.h"
#include "reports/metrics/findings.h"

enum {
    SWEEP_FORMAT_VERSION = 1
};

#define UNDECIDED "too_little_data"

json_t *summary_create(size_t planned, uint64_t event_budget)
{
    return json_pack("{si sb sb so sI sn sn s[]}", "format_version", SWEEP_FORMAT_VERSION, "complete", false,
                     "searched", !planned, "planned_settings",
                     planned ? json_integer((json_int_t)planned) : json_null(), "max_events",
                     (json_int_t)event_budget, "recommended", "undecided", "settings");
}

void summary_note_obstacle(json_t *summary, const char *obstacle)
{
    json_object_set_new(summary, "no_more_events", json_string(obstacle));
}

void summary_mark_complete(json_t *summary)
{
    json_object_set_new(summary, "complete", json_true());
    json_object_set_new(summary, "planned_settings",
                        json_integer((json_int_t)json_array_size(json_object_get(summary, "settings"))));
}

struct setting summary_setting(const json_t *entry)
{
    enum codec codec = 0;
    while (strcmp(codec_names[codec], json_text_at(entry, "codec")) != 0)
        codec++;
    return setting_of(
        codec, json_number_at(entry, codec_facts(codec)->counts_photons ? "extra_beam_time" : "error_bound"));
}

/* Gives the number of settings for one that is not among them. */
static size_t index_of(const json_t *settings, const struct setting *setting)
{
    size_t index = 0;
    while (index < json_array_size(settings) &&
           strcmp(summary_setting(json_array_get(settings, index)).name, setting->name) != 0)
        index++;
    return index;
}

const json_t *summary_find(const json_t *summary, const struct setting *setting)
{
    const json_t *settings = json_object_get(summary, "settings");
    return json_array_get(settings, index_of(settings, setting));
}

/* The setting with this verdict whose ratio is the highest, and above `ratio`. */
static json_t *best_of(const json_t *settings, const char *verdict, double ratio)
{
    json_t *best = json_null();
    for (size_t i = 0; i < json_array_size(settings); i++) {
        json_t *setting = json_array_get(settings, i);
        if (has_verdict(setting, verdict) && json_number_at(setting, "ratio") > ratio) {
            best = setting;
            ratio = json_number_at(setting, "ratio");
        }
    }
    return best;
}

/* Wrong data and dead time; the gates speak through the metrics. */
static json_t *other_failures(const json_t *result)
{
    json_t *all = json_object_get(result, "failures"), *others = json_array();
    for (size_t i = 0; i < json_array_size(all); i++)
        if (strcmp(json_text_at(json_array_get(all, i), "class"), "limit") != 0)
            json_array_append(others, json_array_get(all, i));
    return others;
}

static const char *verdict_of(const json_t *fidelity, const json_t *failures)
{
    if (json_array_size(failures))
        return "fail";
    return fidelity ? json_text_at(fidelity, "verdict") : "not_judged";
}

static json_t *shared_provenance(const json_t *result)
{
    json_t *provenance = json_deep_copy(json_object_get(result, "provenance"));
    json_object_del(provenance, "codec");
    json_object_del(provenance, "error_bound");
    return provenance;
}

void summary_add(json_t *summary, const struct setting *setting, const char *folder, uint64_t events,
                 const json_t *result)
{
    json_t *settings = json_object_get(summary, "settings"), *metrics = json_object_get(result, "metrics");
    json_t *failures = other_failures(result), *fidelity = json_object_get(result, "fidelity");
    json_t *entry =
        json_pack("{ss so sO ss sO? sI sO? sO? sO? so ss so}", "codec", codec_names[setting->codec],
                  "error_bound", setting->error_bound > 0 ? json_real(setting->error_bound) : json_null(),
                  "ratio", json_object_get(result, "ratio"), "verdict", verdict_of(fidelity, failures),
                  "limits", json_object_get(fidelity, "limits"), "events", (json_int_t)events,
                  "events_needed", json_object_get(fidelity, "events_needed"), "certified_shots",
                  json_object_get(fidelity, "certified_shots"), "certificate",
                  json_object_get(fidelity, "certificate"), "failures", failures, "folder", folder, "metrics",
                  json_is_object(metrics) ? json_incref(metrics) : json_object());
    if (setting->extra_beam_time > 0)
        json_object_set_new(entry, "extra_beam_time", json_real(setting->extra_beam_time));
    const size_t index = index_of(settings, setting);
    json_array_remove(settings, index);
    json_array_insert_new(settings, index, entry);
    json_t *recommended = best_of(settings, "pass", 0);
    json_object_set(summary, "recommended", recommended);
    json_object_set(summary, "undecided", best_of(settings, UNDECIDED, json_number_at(recommended, "ratio")));
    if (json_array_size(settings) > 1 && json_number_at(summary, "events") == (double)events)
        return;
    json_object_set_new(summary, "events", json_integer((json_int_t)events));
    json_object_set(summary, "replay", json_object_get(result, "replay"));
    json_object_set_new(summary, "provenance", shared_provenance(result));
}

enum status summary_save(json_t *summary, const char *path, struct error *error)
{
    struct output *output;
    TRY(output_claim(&(struct output_guard){.force = true}, path, &output_sweep, &output, error));
    return output_keep_json(output, json_incref(summary), error);
}

bool summary_recommends(const json_t *summary)
{
    return json_is_object(json_object_get(summary, "recommended"));
}

static void print_cell(const json_t *number, const char *format, double scale, FILE *to)
{
    char text[32] = "-";
    if (json_is_number(number))
        snprintf(text, sizeof text, format, scale * json_number_value(number));
    fprintf(to, " %10s", text);
}

static const json_t *metric_value(const json_t *setting, const char *name)
{
    return json_object_get(json_object_get(json_object_get(setting, "metrics"), name), "value");
}

void summary_print_heading(FILE *to)
{
    fprintf(to, "%-10s %10s %10s %10s %10s %10s  %s\n", "codec", "setting", "events", "ratio", "beam time",
            "intensity", "verdict");
}

void summary_print_entry(const json_t *setting, FILE *to)
{
    const json_t *failure = json_array_get(json_object_get(setting, "failures"), 0);
    const char *verdict = json_text_at(setting, "verdict");
    fprintf(to, "%-10s", json_text_at(setting, "codec"));
    if (json_object_get(setting, "extra_beam_time"))
        print_cell(json_object_get(setting, "extra_beam_time"), "%g%%", 100, to);
    else
        print_cell(json_object_get(setting, "error_bound"), "%g keV", 1, to);
    print_cell(json_object_get(setting, "events"), "%.0f", 1, to);
    print_cell(json_object_get(setting, "ratio"), "%.3f", 1, to);
    print_cell(metric_value(setting, "extra_beam_time"), "%+.1f%%", 100, to);
    print_cell(metric_value(setting, "mean_intensity_error"), "%+.3f%%", 100, to);
    fputs("  ", to);
    for (const char *letter = verdict; *letter; letter++)
        fputc(*letter == '_' ? ' ' : *letter, to);
    if (failure) {
        fprintf(to, ": %s", json_text_at(failure, "message"));
    } else if (!has_verdict(setting, "pass")) {
        fputs(": ", to);
        findings_print_gates(json_object_get(setting, "metrics"), verdict, to);
    }
    fputc('\n', to);
    fflush(to);
}

static void print_setting(const json_t *setting, FILE *to)
{
    fputs(json_text_at(setting, "codec"), to);
    if (json_number_at(setting, "error_bound") > 0)
        fprintf(to, " at %g keV", json_number_at(setting, "error_bound"));
    if (json_number_at(setting, "extra_beam_time") > 0)
        fprintf(to, " with --extra-beam-time %g%%", 100 * json_number_at(setting, "extra_beam_time"));
    double ratio = json_number_at(setting, "ratio");
    fprintf(to, ", ratio %.3f%s", ratio, ratio < 1 ? " (larger than the raw words)" : "");
}

void summary_print_advice(const json_t *summary, FILE *to)
{
    const json_t *undecided = json_object_get(summary, "undecided");
    replay_report_print(json_object_get(summary, "replay"), to);
    if (!json_is_true(json_object_get(summary, "complete")))
        fprintf(to, "incomplete   it ended after %zu settings\n",
                json_array_size(json_object_get(summary, "settings")));
    if (json_is_object(undecided)) {
        fputs("undecided    ", to);
        print_setting(undecided, to);
        fprintf(to, ", fails no gate, but needs about %.0f more events (%.0f in all; ",
                json_number_at(undecided, "events_needed") - json_number_at(undecided, "events"),
                json_number_at(undecided, "events_needed"));
        if (*json_text_at(summary, "no_more_events"))
            fprintf(to, "%s): ", json_text_at(summary, "no_more_events"));
        else
            fprintf(to, "the budget, --max-events, is %.0f): ", json_number_at(summary, "max_events"));
        findings_print_gates(json_object_get(undecided, "metrics"), UNDECIDED, to);
        fputc('\n', to);
    }
    const json_t *shown = summary_recommends(summary)
                              ? json_object_get(summary, "recommended")
                              : best_of(json_object_get(summary, "settings"), "not_judged", 0);
    if (json_is_object(shown)) {
        fputs("science      ", to);
        findings_print_science(json_object_get(shown, "metrics"), shown, to);
    }
    fputs("recommended  ", to);
    if (summary_recommends(summary))
        print_setting(json_object_get(summary, "recommended"), to);
    else
        fputs("none, since no setting passes every gate", to);
    fputc('\n', to);
}
