#include "reports/metrics/findings.h"

#include <stdbool.h>
#include <string.h>

#include "common/io/json_file.h"
#include "common/reduction/settings.h"

enum {
    GATES_NAMED = 3
};

static bool has_number(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key));
}

static bool has_outcome(const json_t *object, const char *verdict)
{
    return !strcmp(json_text_at(object, "verdict"), verdict);
}

static void describe_value(const json_t *metric, char *text, size_t size)
{
    const char *unit = json_text_at(metric, "unit"), *where = json_text_at(metric, "where");
    char value[64];
    if (!has_number(metric, "value")) {
        snprintf(text, size, "unknown");
        return;
    }
    if (json_number_at(metric, "uncertainty") > 0)
        snprintf(value, sizeof value, "%.4g +- %.2g", json_number_at(metric, "value"),
                 json_number_at(metric, "uncertainty"));
    else
        snprintf(value, sizeof value, "%.7g", json_number_at(metric, "value"));
    snprintf(text, size, "%s%s%s%s%s", value, *unit ? " " : "", unit, *where ? " in " : "", where);
}

static void describe(const char *name, const json_t *metric, struct error *text)
{
    char value[256], limit[64], doubt[256] = "";
    if (has_outcome(metric, "not_judged")) {
        error_format(text, "%s was not judged, since %s", name, json_text_at(metric, "reason"));
        return;
    }
    describe_value(metric, value, sizeof value);
    if (has_number(metric, "low") && has_number(metric, "high"))
        snprintf(limit, sizeof limit, "%g to %g", json_number_at(metric, "low"),
                 json_number_at(metric, "high"));
    else
        snprintf(limit, sizeof limit, "at %s %g", has_number(metric, "low") ? "least" : "most",
                 json_number_at(metric, "limit"));
    if (has_outcome(metric, "too_little_data"))
        snprintf(doubt, sizeof doubt, "; too little data: %s; about %.0f events are needed",
                 json_text_at(metric, "reason"), json_number_at(metric, "events_needed"));
    else if (*json_text_at(metric, "reason"))
        snprintf(doubt, sizeof doubt, "; %s", json_text_at(metric, "reason"));
    error_format(text, "%s is %s, and must be %s%s", name, value, limit, doubt);
}

/* Gives the first gate with this verdict after the one at `at`, or from the start for NULL. */
static void *next_gate(const json_t *metrics, void *at, const char *verdict)
{
    json_t *object =
        (json_t *)metrics; /* Jansson's iterators want no constant, though they change nothing. */
    for (at = at ? json_object_iter_next(object, at) : json_object_iter(object); at;
         at = json_object_iter_next(object, at))
        if (has_outcome(json_object_iter_value(at), verdict) &&
            has_number(json_object_iter_value(at), "limit"))
            break;
    return at;
}

static size_t count_gates(const json_t *metrics, const char *verdict)
{
    size_t count = 0;
    for (void *at = NULL; (at = next_gate(metrics, at, verdict));)
        count++;
    return count;
}

#define NO_GATE "none of the limits applies to this run, so nothing was judged"

void findings_list(const json_t *metrics, const json_t *fidelity,
                   void (*note)(void *context, const char *name, const char *sentence), void *context)
{
    static const char *const obstacles[] = {"fail", "not_judged", "too_little_data", NULL};
    bool any = false;
    for (const char *const *verdict = obstacles; *verdict; verdict++)
        for (void *at = NULL; (at = next_gate(metrics, at, *verdict)); any = true) {
            struct error text;
            describe(json_object_iter_key(at), json_object_iter_value(at), &text);
            note(context, json_object_iter_key(at), text.message);
        }
    if (!any && !has_outcome(fidelity, "pass"))
        note(context, NULL, NO_GATE);
}

/* The CPU goes without saying, unless it stands in for a GPU. */
static void print_backend(const json_t *fidelity, FILE *to)
{
    if (*json_text_at(fidelity, "kept_on_cpu_by"))
        fprintf(to, "           measured on the CPU, since %s has no GPU kernel\n",
                json_text_at(fidelity, "kept_on_cpu_by"));
    if (strcmp(json_text_at(fidelity, "backend"), backend_names[BACKEND_CUDA]) != 0)
        return;
    fputs("           measured on the GPU", to);
    if (has_number(fidelity, "sample_frames"))
        fprintf(to, "; metrics without a kernel, which are no gates, saw the first %.0f frames",
                json_number_at(fidelity, "sample_frames"));
    fputc('\n', to);
}

void findings_print(const json_t *metrics, const json_t *fidelity, FILE *to)
{
    const json_t *beam_time = json_object_get(metrics, "extra_beam_time");
    fprintf(
        to, "fidelity   limits %s on %s%.0f distinct frames: %zu pass, %zu fail, %zu with too little data",
        json_text_at(fidelity, "limits"), json_number_at(fidelity, "frames_left_out") > 0 ? "the first " : "",
        json_number_at(fidelity, "frames"), count_gates(metrics, "pass"), count_gates(metrics, "fail"),
        count_gates(metrics, "too_little_data"));
    if (count_gates(metrics, "not_judged"))
        fprintf(to, ", %zu not judged", count_gates(metrics, "not_judged"));
    fputc('\n', to);
    print_backend(fidelity, to);
    if (has_number(beam_time, "value"))
        fprintf(to, "           extra beam time %.3g%%, in %s\n", 100 * json_number_at(beam_time, "value"),
                json_text_at(beam_time, "where"));
    if (json_is_false(json_object_get(fidelity, "gated"))) {
        fprintf(to, "           reported only; --limits %s makes them gates\n",
                json_text_at(fidelity, "limits"));
        return;
    }
    for (void *at = NULL; (at = next_gate(metrics, at, "not_applicable"));)
        fprintf(to, "           %s is not applicable: %s\n", json_object_iter_key(at),
                json_text_at(json_object_iter_value(at), "reason"));
}

void findings_print_gates(const json_t *metrics, const char *verdict, FILE *to)
{
    size_t count = 0;
    for (void *at = NULL; (at = next_gate(metrics, at, verdict));)
        if (count++ < GATES_NAMED)
            fprintf(to, "%s%s", count > 1 ? ", " : "", json_object_iter_key(at));
    if (count > GATES_NAMED)
        fprintf(to, " and %zu more", count - GATES_NAMED);
}

void findings_print_science(const json_t *metrics, const json_t *fidelity, FILE *to)
{
    const char *verdict = json_text_at(fidelity, "verdict"), *limits = json_text_at(fidelity, "limits");
    void *first = next_gate(metrics, NULL, verdict);
    if (!fidelity) {
        fputs("not measured", to);
    } else if (has_outcome(fidelity, "pass")) {
        fprintf(to, "pass for %s", limits);
        if (*json_text_at(fidelity, "certificate"))
            fprintf(to, "; %s", json_text_at(fidelity, "certificate"));
    } else if (has_outcome(fidelity, "not_judged")) {
        fprintf(to, "not judged for %s: %s", limits,
                first ? json_text_at(json_object_iter_value(first), "reason") : NO_GATE);
    } else {
        fprintf(to, "%s for %s: ", has_outcome(fidelity, "fail") ? "fail" : "undecided", limits);
        findings_print_gates(metrics, verdict, to);
        if (has_number(fidelity, "events_needed"))
            fprintf(to, "; about %.0f events are needed", json_number_at(fidelity, "events_needed"));
    }
    fputc('\n', to);
}

void findings_print_verdict(const json_t *metrics, const json_t *fidelity, FILE *to)
{
    fputs("science    ", to);
    findings_print_science(metrics, fidelity, to);
}
