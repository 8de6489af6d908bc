#include <stdarg.h>

#include "common/io/json_file.h"
#include "harness/crystfel/crystfel.h"
#include "harness/verify/verifier.h"
#include "reports/metrics/findings.h"

#define NOTABLE_OVERHEAD 1.05

enum {
    FAILURES_PRINTED = 5
};

static const struct {
    const char *name;
    enum status status;
} classes[FAILURE_CLASSES] = {
    [FAILURE_DATA] = {"data", STATUS_WRONG_DATA},
    [FAILURE_HOST] = {"host", STATUS_HOST},
    [FAILURE_LIMIT] = {"limit", STATUS_WRONG_DATA},
    [FAILURE_SLOW] = {"slow", STATUS_TOO_SLOW},
};

const char *verdict_unit(bool words)
{
    return words ? "raw word" : "keV";
}

static uint64_t failure_count(const struct verdict *verdict)
{
    uint64_t count = 0;
    for (size_t i = 0; i < FAILURE_CLASSES; i++)
        count += verdict->failure_counts[i];
    return count;
}

static json_t *keep_failure(struct verdict *verdict, enum failure_class kind, const char *check,
                            const char *message)
{
    if (!verdict->failures)
        verdict->failures = json_array();
    json_t *failure = json_pack("{ss ss}", "check", check, "class", classes[kind].name);
    /* Set apart, so that the failure is listed even if a damaged name makes its message invalid UTF-8. */
    json_object_set_new(failure, "message", json_string(message));
    return json_array_append_new(verdict->failures, failure) ? NULL : failure;
}

json_t *verdict_record(struct verdict *verdict, enum failure_class kind, const char *check, uint64_t event,
                       const char *message)
{
    faults_see(verdict, event, faults_expect(verdict, event) & SIGN_CAUGHT);
    /* The first of each class is always listed, since it may decide the exit status. */
    if (verdict->failure_counts[kind]++ && failure_count(verdict) > FAILURES_KEPT)
        return NULL;
    json_t *failure = keep_failure(verdict, kind, check, message);
    if (event != NO_EVENT)
        json_object_set_new(failure, "event", json_integer((json_int_t)event));
    return failure;
}

void verdict_add_failure(struct verdict *verdict, enum failure_class kind, const char *format, ...)
{
    struct error text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.message, sizeof text.message, format, arguments);
    va_end(arguments);
    verdict->failure_counts[kind]++;
    keep_failure(verdict, kind, "run", text.message);
}

void verdict_add_error(struct verdict *verdict, enum status status, const struct error *error)
{
    enum failure_class kind = status == STATUS_WRONG_DATA ? FAILURE_DATA
                              : status == STATUS_TOO_SLOW ? FAILURE_SLOW
                                                          : FAILURE_HOST;
    verdict_add_failure(verdict, kind, "%s", error->message);
}

enum status verdict_status(const struct verdict *verdict, struct error *cause)
{
    size_t kind = 0;
    while (!verdict->failure_counts[kind])
        if (++kind == FAILURE_CLASSES)
            return STATUS_OK;
    for (size_t i = json_array_size(verdict->failures); cause && i--;) {
        const json_t *failure = json_array_get(verdict->failures, i);
        if (!strcmp(json_text_at(failure, "class"), classes[kind].name))
            error_format(cause, "%s", json_text_at(failure, "message"));
    }
    return classes[kind].status;
}

static json_t *ledger_json(const struct ledger *ledger)
{
    return json_pack("{sI sI sI sI sI sI sI sI sI}", "sent", (json_int_t)ledger->sent, "written",
                     (json_int_t)ledger->written, "vetoed", (json_int_t)ledger->vetoed, "lost_to_faults",
                     (json_int_t)ledger->lost_to_faults, "unexplained", (json_int_t)ledger->unexplained,
                     "withheld", (json_int_t)ledger->withheld, "damaged", (json_int_t)ledger->damaged,
                     "repeated", (json_int_t)ledger->repeated, "foreign", (json_int_t)ledger->foreign);
}

static json_t *count_or_null(uint64_t count, bool known)
{
    return known ? json_integer((json_int_t)count) : json_null();
}

static json_t *trigger_json(const struct trigger_outcome *trigger)
{
    bool known = trigger->has_truth;
    return json_pack(
        "{ss? so so so so so}", "name", trigger->name, "threshold",
        count_or_null(trigger->threshold, trigger->decides), "hits", count_or_null(trigger->hits, known),
        "hits_lost", count_or_null(trigger->hits_lost, known), "blanks",
        count_or_null(trigger->blanks, known), "blanks_kept", count_or_null(trigger->blanks_kept, known));
}

json_t *verdict_to_json(const struct verdict *verdict)
{
    json_t *checked = json_pack("{sI sI sI ss? sf ss? ss}", "decoded", (json_int_t)verdict->events_decoded,
                                "checksummed", (json_int_t)verdict->events_checksummed, "decisions",
                                (json_int_t)verdict->decisions_compared, "codec", verdict->codec,
                                "error_bound", verdict->error_bound, "unit", verdict->unit, "against",
                                verdict->against_promise ? "promise" : "golden");
    if (verdict->photon.kev > 0)
        json_object_update_new(checked, json_pack("{ss sf sf}", "against", "promise", "photon_kev",
                                                  verdict->photon.kev, "extra_beam_time",
                                                  verdict->photon.extra_beam_time));
    if (verdict->stage)
        json_object_update_new(checked, json_pack("{ss ss sf}", "against", "stage", "stage", verdict->stage,
                                                  "stage_tolerance", verdict->stage_tolerance));
    if (verdict->knows_mask || verdict->values_compared)
        json_object_set_new(checked, "dead_share", json_real(verdict->dead_share));
    if (verdict->events_unsampled)
        json_object_set_new(checked, "header_only", json_integer((json_int_t)verdict->events_unsampled));
    json_t *json =
        json_pack("{ss so so sf sf sf so sI so}", "verdict", failure_count(verdict) ? "fail" : "pass",
                  "ledger", ledger_json(&verdict->ledger), "trigger", trigger_json(&verdict->trigger),
                  "ratio", verdict->ratio, "event_ratio", verdict->event_ratio, "max_error",
                  verdict->max_error, "checked", checked, "failure_count", (json_int_t)failure_count(verdict),
                  "failures", verdict->failures ? json_deep_copy(verdict->failures) : json_array());
    json_object_set_new(json, "faults", verdict->faults ? json_incref(verdict->faults) : json_array());
    if (verdict->place.text[0])
        json_object_set_new(json, "verified_on", json_string(verdict->used_gpu ? "cuda" : "cpu"));
    if (verdict->metrics) {
        json_object_set(json, "metrics", verdict->metrics);
        json_object_set(json, "fidelity", verdict->fidelity);
    }
    json_object_set(json, "crystfel", verdict->crystfel);
    if (verdict->configuration)
        json_object_set_new(json, "configuration", json_integer((json_int_t)verdict->configuration));
    if (verdict->runs)
        json_object_update_new(json, json_pack("{sI sI}", "runs", (json_int_t)verdict->runs, "steps",
                                               (json_int_t)verdict->steps));
    static const char *const from_files[] = {"ledger",    "trigger", "ratio", "event_ratio",
                                             "max_error", "checked", NULL};
    for (const char *const *key = from_files; *key && !verdict->files_read; key++)
        json_object_set_new(json, *key, json_null());
    return json;
}

static void print_ledger(const struct ledger *ledger, FILE *to)
{
    fprintf(to,
            "ledger     %" PRIu64 " sent = %" PRIu64 " written + %" PRIu64 " vetoed + %" PRIu64
            " lost to faults + %" PRIu64 " unexplained\n",
            ledger->sent, ledger->written, ledger->vetoed, ledger->lost_to_faults, ledger->unexplained);
    fprintf(to,
            "           %" PRIu64 " withheld, %" PRIu64 " damaged, %" PRIu64 " repeated, %" PRIu64
            " foreign\n",
            ledger->withheld, ledger->damaged, ledger->repeated, ledger->foreign);
}

static void print_failures(const struct verdict *verdict, FILE *to)
{
    size_t shown = 0;
    for (; shown < json_array_size(verdict->failures) && shown < FAILURES_PRINTED; shown++) {
        const json_t *failure = json_array_get(verdict->failures, shown);
        const json_t *message = json_object_get(failure, "message");
        fprintf(to, "failure    %s\n",
                json_string_value(message ? message : json_object_get(failure, "check")));
    }
    if (failure_count(verdict) > shown)
        fprintf(to, "           and %" PRIu64 " more\n", failure_count(verdict) - shown);
}

static void print_trigger(const struct trigger_outcome *trigger, FILE *to)
{
    fprintf(to, "trigger    %s, threshold %u: ", trigger->name, trigger->threshold);
    if (trigger->has_truth)
        fprintf(to, "lost %" PRIu64 " of %" PRIu64 " hits, kept %" PRIu64 " of %" PRIu64 " blanks\n",
                trigger->hits_lost, trigger->hits, trigger->blanks_kept, trigger->blanks);
    else
        fputs("a replay does not say which events are hits\n", to);
}

static void print_checks(const struct verdict *verdict, FILE *to)
{
    fputs("checked    ", to);
    if (verdict->trigger.decides)
        fprintf(to, "%" PRIu64 " decisions; ", verdict->decisions_compared);
    if (verdict->ledger.vetoed && !verdict->ledger.written)
        fputs("no pixels, since every event was vetoed\n", to);
    else if (verdict->was_checked_in_passing)
        fprintf(to, "%" PRIu64 " events pixel by pixel, as they passed\n", verdict->events_decoded);
    else if (verdict->events_unsampled)
        fprintf(to,
                "%" PRIu64 " events pixel by pixel (a seeded sample), %" PRIu64 " by their headers alone\n",
                verdict->events_decoded, verdict->events_unsampled);
    else
        fprintf(to, "%" PRIu64 " events pixel by pixel, %" PRIu64 " by checksum\n", verdict->events_decoded,
                verdict->events_checksummed);
}

static void print_error(const struct verdict *verdict, FILE *to)
{
    fprintf(to, "max error  %.7g %s%s, ", verdict->max_error, verdict->unit,
            verdict->against_promise ? " against roibin's promise (exact boxes, means elsewhere)" : "");
    if (verdict->photon.kev > 0)
        fprintf(to, "held to the promise for photons of %g keV and %g%% extra beam time\n",
                verdict->photon.kev, 100 * verdict->photon.extra_beam_time);
    else if (verdict->error_bound > 0)
        fprintf(to, "bound %.7g\n", verdict->error_bound);
    else
        fputs("compared bit for bit\n", to);
    if (verdict->stage)
        fprintf(to, "           against the reference of stage %s, which adds %.7g keV to the bound\n",
                verdict->stage, verdict->stage_tolerance);
}

static void print_findings(const struct verdict *verdict, FILE *to)
{
    print_ledger(&verdict->ledger, to);
    if (verdict->configuration)
        fprintf(to, "           of configuration %" PRIu64 " alone, of %" PRIu64 "\n", verdict->configuration,
                verdict->configurations);
    else if (verdict->configurations > 1)
        fprintf(to, "           of all %" PRIu64 " configurations; --configuration N judges one reader's\n",
                verdict->configurations);
    if (verdict->steps > 1)
        fprintf(to, "           of %" PRIu64 " run%s and %" PRIu64 " steps\n", verdict->runs,
                verdict->runs == 1 ? "" : "s", verdict->steps);
    if (verdict->trigger.decides)
        print_trigger(&verdict->trigger, to);
    faults_print(verdict, to);
    print_checks(verdict, to);
    if (verdict->events_decoded && (verdict->knows_mask || verdict->values_compared))
        fprintf(to, "           %.4g%% of the pixels are %s\n", 100 * verdict->dead_share,
                verdict->knows_mask ? "masked or not finite"
                                    : "not finite; the golden file does not count the masked ones");
    if (verdict->place.text[0] && !verdict->was_checked_in_passing)
        fprintf(to, "           %s\n", verdict->place.text);
    if (verdict->streams_left_to_host)
        fprintf(to, "           but for %" PRIu64 " streams that only the CPU decodes\n",
                verdict->streams_left_to_host);
    if (verdict->events_decoded || verdict->decisions_compared)
        fprintf(to, "ratio      %.3f with %s\n", verdict->ratio, verdict->codec);
    if (verdict->events_decoded && verdict->event_ratio > NOTABLE_OVERHEAD * verdict->ratio)
        fprintf(to, "           %.3f for the events alone, without Configure\n", verdict->event_ratio);
    if (verdict->events_decoded)
        print_error(verdict, to);
    if (verdict->metrics)
        findings_print(verdict->metrics, verdict->fidelity, to);
}

static const char *file_verdict(const struct verdict *verdict)
{
    if (verdict->failure_counts[FAILURE_DATA])
        return "wrong";
    if (!verdict->files_read || verdict->failure_counts[FAILURE_HOST])
        return "not judged";
    return verdict->failure_counts[FAILURE_SLOW] ? "right, but the host was too slow" : "right";
}

static bool is_lossy(const struct verdict *verdict)
{
    return verdict->max_error > 0 || verdict->error_bound > 0 || verdict->against_promise || verdict->stage;
}

/* Without --limits the file alone decides, but a bare PASS would read as advice to use the setting. */
static const char *qualified_pass(const struct verdict *verdict)
{
    const json_t *fidelity = verdict->fidelity;
    if (!verdict->events_decoded)
        return "PASS, but no pixel was compared";
    if (!fidelity)
        return is_lossy(verdict) ? "PASS, but fidelity was not measured" : "PASS";
    if (has_verdict(fidelity, "pass"))
        return "PASS";
    if (has_verdict(fidelity, "fail"))
        return "PASS, but fidelity is outside its limits";
    return has_verdict(fidelity, "not_judged") ? "PASS, but fidelity was not judged"
                                               : "PASS, but fidelity is undecided";
}

void verdict_print(const struct verdict *verdict, FILE *to)
{
    if (verdict->files_read)
        print_findings(verdict, to);
    else
        fputs("checked    nothing, as the run did not finish; 'beamrig verify' judges what it left\n", to);
    crystfel_print(verdict->crystfel, to);
    print_failures(verdict, to);
    fprintf(to, "file       %s\n", file_verdict(verdict));
    findings_print_verdict(verdict->metrics, verdict->fidelity, to);
    fprintf(to, "%s\n", failure_count(verdict) ? "FAIL" : qualified_pass(verdict));
}

bool has_verdict(const json_t *object, const char *verdict)
{
    return !strcmp(json_text_at(object, "verdict"), verdict);
}

void verdict_free(struct verdict *verdict)
{
    json_decref(verdict->failures);
    json_decref(verdict->metrics);
    json_decref(verdict->fidelity);
    json_decref(verdict->faults);
    json_decref(verdict->crystfel);
    free(verdict->planted.list.items);
    free(verdict->signs);
    verdict->failures = verdict->metrics = verdict->fidelity = verdict->faults = verdict->crystfel = NULL;
    verdict->planted = (struct golden_faults){0};
    verdict->signs = NULL;
}
