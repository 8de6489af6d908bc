/* Holds what each planted fault must show as against what the files and the pipeline's incidents show. */
#include <stdlib.h>

#include "common/base/util.h"
#include "common/io/json_file.h"
#include "harness/daq/description.h"
#include "harness/verify/verifier.h"

#define DAMAGE_BITS 0xFFFFu
#define OF_THE_PIPELINE (SIGN_COUNTER_JUMP | SIGN_OUT_OF_ORDER | SIGN_DUPLICATE | SIGN_HEADER_ERROR)

/* With the names of the pipeline's counters, where they have one. */
static const struct {
    unsigned sign;
    const char *name;
} sign_names[] = {
    {SIGN_MISSING, "missing"},
    {SIGN_COUNTER_JUMP, "counter_jumps"},
    {SIGN_OUT_OF_ORDER, "out_of_order"},
    {SIGN_DUPLICATE, "duplicates"},
    {SIGN_HEADER_ERROR, "header_errors"},
    {SIGN_DEAD_TIME, "dead time"},
    {SIGN_CAUGHT, "caught"},
    {SIGN_TIGHT_DISABLE, "Disable on the next pulse"},
    {SIGN_ERROR_BIT, "flagged"},
    {SIGN_ABORT, "abort"},
};

static struct short_text describe(unsigned signs, const char *none)
{
    struct short_text text = damage_text(signs & DAMAGE_BITS);
    size_t used = strlen(text.text);
    for (size_t i = 0; i < COUNT_OF(sign_names); i++)
        if (signs & sign_names[i].sign)
            used += sprintf(text.text + used, "%s%s", used ? ", " : "", sign_names[i].name);
    if (!used)
        snprintf(text.text, sizeof text.text, "%s", none);
    return text;
}

enum status faults_open(struct verifier *verifier)
{
    struct verdict *verdict = verifier->verdict;
    TRY(golden_read_faults(verifier->golden, &verdict->planted, verifier->error));
    struct fault_list *list = &verdict->planted.list;
    list->count =
        faults_from(list, verifier->info.events); /* dead time can end a run before its last faults */
    const struct description *pipeline = verifier->request->pipeline;
    for (size_t kind = 0; kind < FAULT_KINDS; kind++)
        verdict->due[kind] = pipeline ? pipeline->signs[kind] : fault_rows[kind].signs;
    const size_t earlier = faults_from(list, verifier->search.first);
    if (earlier)
        memmove(list->items, list->items + earlier, (list->count -= earlier) * sizeof *list->items);
    verdict->signs = calloc(list->count + 1, sizeof *verdict->signs);
    return verdict->signs ? STATUS_OK : FAIL_NO_MEMORY(verifier->error);
}

/* No other pipeline is given a fault on one panel. */
static unsigned signs_due(const struct verdict *verdict, const struct fault *fault)
{
    return fault->panel ? fault_signs(fault) : verdict->due[fault->kind];
}

unsigned faults_expect(const struct verdict *verdict, uint64_t event)
{
    const struct fault *fault = fault_at(&verdict->planted.list, event);
    return fault ? signs_due(verdict, fault) : 0;
}

void faults_see(struct verdict *verdict, uint64_t event, unsigned signs)
{
    const struct fault *fault = fault_at(&verdict->planted.list, event);
    if (fault)
        verdict->signs[fault - verdict->planted.list.items] |= signs;
}

static enum status pulse_of(struct verifier *verifier, size_t fault, uint64_t *pulse_id)
{
    struct event_truth truth;
    TRY(golden_read_event(verifier->golden, verifier->verdict->planted.list.items[fault].event, &truth,
                          verifier->error));
    *pulse_id = truth.pulse_id;
    return STATUS_OK;
}

static uint64_t integer_at(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static unsigned sign_named(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(sign_names); i++)
        if (!strcmp(name, sign_names[i].name))
            return sign_names[i].sign;
    return 0;
}

/* The faults whose pulse IDs are above `after` and up to `last`. */
static void faults_between(const uint64_t *pulses, size_t count, uint64_t after, uint64_t last, size_t *first,
                           size_t *end)
{
    for (*first = 0; *first < count && pulses[*first] <= after;)
        ++*first;
    for (*end = *first; *end < count && pulses[*end] <= last;)
        ++*end;
}

/* One jump can stand for several lost frames, and must then be by just as many. Returns the fault that
 * explains the incident, or NULL. */
static const struct fault *explain(struct verdict *verdict, const uint64_t *pulses, const json_t *incident,
                                   unsigned sign)
{
    const struct fault_list *list = &verdict->planted.list;
    uint64_t pulse_id = integer_at(incident, "pulse_id"), skipped = 0;
    bool jump = sign == SIGN_COUNTER_JUMP, expected = false;
    size_t first, end;
    faults_between(pulses, list->count, jump ? integer_at(incident, "after") : pulse_id - 1, pulse_id, &first,
                   &end);
    for (size_t i = first; i < end; i++) {
        const struct fault *fault = &list->items[i];
        expected |= (fault_signs(fault) & sign & ~verdict->signs[i]) != 0;
        skipped += fault->kind == FAULT_COUNTER_JUMP ? FAULT_SKIPPED_COUNTS
                                                     : (fault_signs(fault) & SIGN_MISSING) != 0;
    }
    if (!expected || (jump && skipped != integer_at(incident, "skipped")))
        return NULL;
    for (size_t i = first; i < end; i++)
        verdict->signs[i] |= fault_signs(&list->items[i]) & sign;
    return &list->items[first];
}

/* An event that lacks one packet reaches every card without pixels. */
static uint64_t panels_struck(const struct fault *fault, uint64_t panels)
{
    return fault->panel && fault->kind != FAULT_PACKET_LOSS ? 1 : panels;
}

/* The incidents are those of rank 0, and the counters the sums of all ranks. */
static enum status check_counters(struct verifier *verifier, uint64_t *pulses)
{
    struct verdict *verdict = verifier->verdict;
    const struct fault_list *list = &verdict->planted.list;
    const struct pipeline_figures *pipeline = &verifier->request->figures->pipeline;
    const json_t *incident;
    const uint64_t panels = verifier->info.panels, ranks = (uint64_t)pipeline->ranks;
    uint64_t explained[COUNT_OF(sign_names)] = {0}, spoiled = verifier->delays.dropped * panels;
    size_t index;
    for (size_t i = 0; i < list->count; i++) {
        TRY(pulse_of(verifier, i, &pulses[i]));
        spoiled +=
            fault_takes_pixels(fault_signs(&list->items[i])) ? panels_struck(&list->items[i], panels) : 0;
    }
    json_array_foreach(pipeline->incidents, index, incident)
    {
        unsigned sign = sign_named(json_string_value(json_object_get(incident, "counter")));
        const struct fault *fault = sign & OF_THE_PIPELINE ? explain(verdict, pulses, incident, sign) : NULL;
        if (fault)
            explained[__builtin_ctz(sign / SIGN_MISSING)] +=
                sign == SIGN_HEADER_ERROR ? panels_struck(fault, panels) : ranks;
    }

    const char *name;
    json_t *counter, *counters = pipeline->counters;
    json_object_foreach(counters, name, counter)
    {
        unsigned sign = sign_named(name);
        uint64_t count = (uint64_t)json_integer_value(counter);
        uint64_t due = sign ? explained[__builtin_ctz(sign / SIGN_MISSING)] : 0;
        /* A batch that is short but whole is noticed only when it is unpacked. */
        if (spoiled && !strcmp(name, "framing_errors"))
            continue;
        if (spoiled && !strcmp(name, "dma_errors")) {
            count += integer_at(counters, "framing_errors");
            due = spoiled;
        }
        if (count != due && due)
            verdict_add_failure(verdict, FAILURE_DATA,
                                "drp-gpu counted %" PRIu64 " %s, and the faults explain %" PRIu64, count,
                                name, due);
        else if (count != due)
            verdict_add_failure(verdict, FAILURE_DATA, "drp-gpu counted %" PRIu64 " %s", count, name);
    }
    return STATUS_OK;
}

static void judge_fault(struct verifier *verifier, const struct fault *fault, unsigned seen)
{
    unsigned expected =
        signs_due(verifier->verdict, fault) & (verifier->request->figures ? ~0u : ~(unsigned)OF_THE_PIPELINE);
    bool self_test = fault_changes_pixels(fault->kind);
    const bool aborted = verifier->request->pipeline_aborted;
    if (aborted && expected & SIGN_ABORT)
        seen = SIGN_ABORT;
    struct short_text wanted = describe(expected, "nothing in the files");
    struct short_text found = describe(seen, self_test ? "not caught" : expected ? "nothing" : wanted.text);
    json_array_append_new(verifier->verdict->faults,
                          json_pack("{ss sI so* ss ss}", "kind", fault_rows[fault->kind].name, "event",
                                    (json_int_t)fault->event, "panel",
                                    fault->panel ? json_integer(fault->panel - 1) : NULL, "expected",
                                    wanted.text, "seen", found.text));
    if (aborted && seen != SIGN_ABORT && fault->event >= verifier->search.next)
        verifier_fail(verifier, "fault", fault->event,
                      "%s cannot be judged, as the pipeline aborted before it had written that event",
                      fault_rows[fault->kind].name);
    else if (self_test && !(seen & SIGN_CAUGHT))
        verifier_fail(
            verifier, "fault", fault->event,
            "no check noticed the planted %s; a veto, the hash sink's sample or the bound can hide it",
            fault_rows[fault->kind].name);
    else if (seen != expected)
        verifier_fail(verifier, "fault", fault->event, "%s must show as: %s; seen: %s",
                      fault_rows[fault->kind].name, wanted.text, found.text);
}

enum status faults_judge(struct verifier *verifier)
{
    struct verdict *verdict = verifier->verdict;
    const struct fault_list *list = &verdict->planted.list;
    uint64_t *pulses = calloc(list->count + 1, sizeof *pulses);
    verdict->faults = json_array();
    enum status status = pulses ? STATUS_OK : FAIL_NO_MEMORY(verifier->error);
    if (!status && verifier->request->figures)
        status = check_counters(verifier, pulses);
    free(pulses);
    for (size_t i = 0; !status && i < list->count; i++)
        judge_fault(verifier, &list->items[i], verdict->signs[i]);
    return status;
}

void faults_print(const struct verdict *verdict, FILE *to)
{
    enum {
        SHOWN = 12
    };
    size_t count = json_array_size(verdict->faults);
    for (size_t i = 0; i < min_u64(count, SHOWN); i++) {
        const json_t *fault = json_array_get(verdict->faults, i);
        fprintf(to, "%-10s %s@%" PRIu64, i ? "" : "faults", json_text_at(fault, "kind"),
                integer_at(fault, "event"));
        if (json_object_get(fault, "panel"))
            fprintf(to, " on panel %" PRIu64, integer_at(fault, "panel"));
        fprintf(to, ": %s\n", json_text_at(fault, "seen"));
    }
    if (count > SHOWN)
        fprintf(to, "           and %zu more\n", count - SHOWN);
}
