/* The judged metrics, as failures and as lines of the summary. */
#include <string.h>

#include "common/io/json_file.h"
#include "harness/verify/verifier.h"

static bool has_number(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key));
}

static struct short_text describe_limit(const json_t *metric)
{
    struct short_text out;
    double low = json_number_at(metric, "low"), high = json_number_at(metric, "high");
    if (has_number(metric, "low") && has_number(metric, "high"))
        snprintf(out.text, sizeof out.text, "%g to %g", low, high);
    else
        snprintf(out.text, sizeof out.text, "at %s %g", has_number(metric, "low") ? "least" : "most",
                 json_number_at(metric, "limit"));
    return out;
}

static void describe(const char *name, const json_t *metric, struct error *text)
{
    char value[64] = "unknown";
    const char *unit = has_number(metric, "value") ? json_text_at(metric, "unit") : "";
    const char *where = json_text_at(metric, "where");
    bool undecided = has_verdict(metric, "too_little_data");
    if (json_number_at(metric, "uncertainty") > 0)
        snprintf(value, sizeof value, "%.4g +- %.2g", json_number_at(metric, "value"),
                 json_number_at(metric, "uncertainty"));
    else if (has_number(metric, "value"))
        snprintf(value, sizeof value, "%.7g", json_number_at(metric, "value"));
    error_format(text, "%s is %s%s%s%s%s, and must be %s%s%s", name, value, *unit ? " " : "", unit,
                 *where ? " in " : "", where, describe_limit(metric).text,
                 undecided ? "; too little data: " : "", undecided ? json_text_at(metric, "reason") : "");
}

static void record(struct verdict *verdict, const char *name, const char *message)
{
    json_object_set_new(verdict_record(verdict, FAILURE_LIMIT, "limits", NO_EVENT, message), "metric",
                        json_string(name));
}

static void record_all(struct verdict *verdict, const char *outcome)
{
    const char *name;
    json_t *metric;
    json_object_foreach(verdict->metrics, name, metric)
    {
        struct error text;
        if (!has_verdict(metric, outcome))
            continue;
        describe(name, metric, &text);
        record(verdict, name, text.message);
    }
}

void gates_record_failures(struct verdict *verdict)
{
    record_all(verdict, "fail");
    record_all(verdict, "too_little_data");
    if (!verdict->failure_counts[FAILURE_LIMIT] && !has_verdict(verdict->fidelity, "pass"))
        record(verdict, NULL, "none of the limits applies to this run, so nothing was judged");
}

static size_t count_gates(json_t *metrics, const char *outcome)
{
    size_t count = 0;
    for (void *at = json_object_iter(metrics); at; at = json_object_iter_next(metrics, at))
        count += has_verdict(json_object_iter_value(at), outcome);
    return count;
}

/* A limit that judged nothing must be seen, though it fails nothing. */
static void print_idle_gates(json_t *metrics, FILE *to)
{
    const char *name;
    json_t *metric;
    json_object_foreach(metrics, name, metric)
    {
        if (has_verdict(metric, "not_applicable") && has_number(metric, "limit"))
            fprintf(to, "           %s is not applicable: %s\n", name, json_text_at(metric, "reason"));
    }
}

void gates_print(const struct verdict *verdict, FILE *to)
{
    const json_t *fidelity = verdict->fidelity;
    bool gated = json_is_true(json_object_get(fidelity, "gated"));
    fprintf(
        to, "fidelity   limits %s on %s%.0f distinct frames: %zu pass, %zu fail, %zu with too little data\n",
        json_text_at(fidelity, "limits"), json_number_at(fidelity, "frames_left_out") > 0 ? "the first " : "",
        json_number_at(fidelity, "frames"), count_gates(verdict->metrics, "pass"),
        count_gates(verdict->metrics, "fail"), count_gates(verdict->metrics, "too_little_data"));
    if (gated)
        print_idle_gates(verdict->metrics, to);
    else
        fprintf(to, "           reported only; --limits %s makes them gates\n",
                json_text_at(fidelity, "limits"));
}
