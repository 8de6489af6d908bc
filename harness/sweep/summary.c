#include "harness/sweep/summary.h"

#include <limits.h>
#include <string.h>

#include "common/base/text.h"
#include "common/io/json_file.h"
#include "common/io/outputs.h"
#include "emulator/replay/replay.h"
#include "harness/verify/verify.h"

enum {
    SWEEP_FORMAT_VERSION = 1,
    GATES_NAMED = 3,
};

#define UNDECIDED "too_little_data"

json_t *summary_create(size_t planned)
{
    return json_pack("{si sb sI sn sn s[]}", "format_version", SWEEP_FORMAT_VERSION, "complete", false,
                     "planned_settings", (json_int_t)planned, "recommended", "undecided", "settings");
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
    if (json_array_size(failures) || has_verdict(fidelity, "fail"))
        return "fail";
    return has_verdict(fidelity, "pass") ? "pass" : UNDECIDED;
}

static json_t *shared_provenance(const json_t *result)
{
    json_t *provenance = json_deep_copy(json_object_get(result, "provenance"));
    json_object_del(provenance, "codec");
    json_object_del(provenance, "error_bound");
    return provenance;
}

void summary_add(json_t *summary, const struct setting *setting, const char *folder, const json_t *result)
{
    json_t *settings = json_object_get(summary, "settings"), *metrics = json_object_get(result, "metrics");
    json_t *failures = other_failures(result);
    json_array_append_new(settings,
                          json_pack("{ss so sO ss so ss so}", "codec", setting->codec, "error_bound",
                                    setting->error_bound > 0 ? json_real(setting->error_bound) : json_null(),
                                    "ratio", json_object_get(result, "ratio"), "verdict",
                                    verdict_of(json_object_get(result, "fidelity"), failures), "failures",
                                    failures, "folder", folder, "metrics",
                                    json_is_object(metrics) ? json_incref(metrics) : json_object()));
    json_t *recommended = best_of(settings, "pass", 0);
    json_object_set(summary, "recommended", recommended);
    json_object_set(summary, "undecided", best_of(settings, UNDECIDED, json_number_at(recommended, "ratio")));
    json_object_set_new(
        summary, "complete",
        json_boolean((double)json_array_size(settings) == json_number_at(summary, "planned_settings")));
    if (json_array_size(settings) > 1)
        return;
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

/* Names the first few gates that gave the setting its verdict, and returns how many did. */
static size_t print_gates(const json_t *setting, FILE *to)
{
    json_t *metrics = json_object_get(setting, "metrics");
    size_t count = 0;
    for (void *at = json_object_iter(metrics); at; at = json_object_iter_next(metrics, at))
        if (has_verdict(json_object_iter_value(at), json_text_at(setting, "verdict")) &&
            count++ < GATES_NAMED)
            fprintf(to, "%s%s", count > 1 ? ", " : ": ", json_object_iter_key(at));
    if (count > GATES_NAMED)
        fprintf(to, " and %zu more", count - GATES_NAMED);
    return count;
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
    fprintf(to, "%-10s %10s %10s %10s %10s  %s\n", "codec", "bound/keV", "ratio", "max error", "intensity",
            "verdict");
}

void summary_print_last(const json_t *summary, FILE *to)
{
    const json_t *settings = json_object_get(summary, "settings");
    const json_t *setting = json_array_get(settings, json_array_size(settings) - 1);
    const json_t *failure = json_array_get(json_object_get(setting, "failures"), 0);
    fprintf(to, "%-10s", json_text_at(setting, "codec"));
    print_cell(json_object_get(setting, "error_bound"), "%g", 1, to);
    print_cell(json_object_get(setting, "ratio"), "%.3f", 1, to);
    print_cell(metric_value(setting, "max_error"), "%.4g", 1, to);
    print_cell(metric_value(setting, "mean_intensity_error"), "%+.3f%%", 100, to);
    fprintf(to, "  %s",
            has_verdict(setting, UNDECIDED) ? "too little data" : json_text_at(setting, "verdict"));
    if (failure)
        fprintf(to, ": %s", json_text_at(failure, "message"));
    else if (!has_verdict(setting, "pass"))
        print_gates(setting, to);
    fputc('\n', to);
    fflush(to);
}

static void print_setting(const json_t *setting, FILE *to)
{
    fputs(json_text_at(setting, "codec"), to);
    if (json_number_at(setting, "error_bound") > 0)
        fprintf(to, " at %g keV", json_number_at(setting, "error_bound"));
    double ratio = json_number_at(setting, "ratio");
    fprintf(to, ", ratio %.3f%s", ratio, ratio < 1 ? " (larger than the raw words)" : "");
}

void summary_print_advice(const json_t *summary, FILE *to)
{
    const json_t *undecided = json_object_get(summary, "undecided");
    replay_report_print(json_object_get(summary, "replay"), to);
    if (!json_is_true(json_object_get(summary, "complete")))
        fprintf(to, "incomplete   %zu of %.0f settings were measured\n",
                json_array_size(json_object_get(summary, "settings")),
                json_number_at(summary, "planned_settings"));
    if (json_is_object(undecided)) {
        fputs("undecided    ", to);
        print_setting(undecided, to);
        fputs(", fails no gate, but needs more events or hits", to);
        print_gates(undecided, to);
        fputc('\n', to);
    }
    fputs("recommended  ", to);
    if (summary_recommends(summary))
        print_setting(json_object_get(summary, "recommended"), to);
    else
        fputs("none, since no setting passes every gate", to);
    fputc('\n', to);
}
