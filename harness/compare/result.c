/* Puts what a comparison found into result.json and into lines for people. */
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>

#include "common/io/json_file.h"
#include "harness/compare/comparison.h"
#include "harness/run/inputs.h"
#include "reports/metrics/findings.h"

#define NOTABLE_MASKED_SHARE 0.25

enum {
    FAILURES_PRINTED = 5
};

void comparison_note(json_t *lines, const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.message, sizeof line.message, format, arguments);
    va_end(arguments);
    json_t *text = json_string(line.message);
    /* JSON holds only UTF-8, which a file's name need not be. */
    for (char *at = line.message; !text && *at; at++)
        *at = (char)(isascii(*at) ? *at : '?');
    json_array_append_new(lines, text ? text : json_string(line.message));
}

static void note_count(json_t *lines, const char *what, uint64_t count)
{
    if (count)
        comparison_note(lines, "%s: %" PRIu64 ".", what, count);
}

void comparison_note_store(struct comparison *comparison, const char *role, const struct store *store)
{
    const struct replay_contents *contents = &store->contents;
    const struct shape shape = store_shape(store);
    const bool is_own_unit = store->units == comparison->original.units && store->units != UNITS_RAW;
    const char *unit = store->units == UNITS_RAW ? "raw words"
                       : is_own_unit             ? comparison->unit
                                                 : units_names[store->units];
    comparison_note(comparison->summary, "%s: %s, %s%s%s, %s%s %s in %s%s", role, store->place, store->format,
                    contents->part[0] ? " " : "", contents->part, number_type_text(contents->type).text,
                    contents->type_guessed ? " (going by its values)" : "", shape_text(&shape).text, unit,
                    store->is_sample ? ", of its prescaled events" : "");
    if (store->units_assumed)
        comparison_note(comparison->cautions, "The %s values are taken to be %s. If they are not, give %s.",
                        role, unit,
                        store == &comparison->original ? "--units or --photon-signal" : "--reduced-units");
    if (store->frame.bad && !comparison->original.frame.bad && !comparison->constants.mask)
        comparison_note(comparison->cautions,
                        "Only %s has a mask, so nonfinite_changed counts its pixels as lost.", store->place);
    if (contents->cut.message[0])
        comparison_note(comparison->cautions, "%s, so later events may be missing.", contents->cut.message);
    for (const char *line = contents->cautions, *end; (end = strchr(line, '\n')); line = end + 1)
        comparison_note(comparison->cautions, "%s: %.*s", store->place, (int)(end - line), line);
    if (store->damaged)
        comparison_note(comparison->cautions, "Events of %s that are damaged or lack a panel: %" PRIu64 ".",
                        store->place, store->damaged);
}

static void note_findings(struct comparison *comparison)
{
    const struct event_counts *counts = &comparison->counts;
    const struct frame_values *values = &comparison->values;
    const double events = (double)(counts->compared + counts->dropped);
    const double masked = 1 - counts->usable_pixels / (events * (double)values_count(values));
    json_t *cautions = comparison->cautions;
    comparison_note(comparison->summary,
                    "%" PRIu64 " events compared and %" PRIu64
                    " dropped; %.3g%% of the pixels are masked or markers",
                    counts->compared, counts->dropped, 100 * masked);
    if (comparison->beam.photon_kev > 0)
        comparison_note(comparison->summary, "%g keV a photon", comparison->beam.photon_kev);
    if (comparison->shots.delays)
        comparison_note(comparison->summary, "pumped shots in %u delay bin%s", comparison->shots.delays,
                        comparison->shots.delays == 1 ? "" : "s");
    if (masked > NOTABLE_MASKED_SHARE)
        comparison_note(cautions,
                        "The verdict says nothing of the %.0f%% of the pixels that are masked or markers.",
                        100 * masked);
    const struct short_text nominal = values->of_original.raw
                                          ? constants_nominal_text(&comparison->constants, &values->grid)
                                          : (struct short_text){""};
    if (nominal.text[0])
        comparison_note(
            cautions,
            "The calibration is nominal in part (%s), so values in keV may be far from the true ones.",
            nominal.text);
    if (!counts->changed)
        comparison_note(
            cautions,
            "The reduced frames equal the originals. If the reduction is lossy, it was not applied.");
    note_count(cautions, "Events left out, as they repeat an earlier one", counts->repeated);
    note_count(cautions, "Events left out, as the original has only markers and masked pixels",
               counts->empty);
    note_count(cautions, "Events left out for want of beam, pump state or delay", counts->without_shot);
    note_count(cautions, "Pixels that the geometry does not place, and I(q) leaves out",
               comparison->beam.unplaced);
}

static void add_failure(json_t *failures, const char *check, const char *metric, const char *sentence)
{
    json_array_append_new(failures, json_pack("{ss ss so ss*}", "class",
                                              strcmp(check, "events") ? "limit" : "data", "check", check,
                                              "message", json_text_or_null(sentence), "metric", metric));
}

static void add_gate(void *failures, const char *name, const char *sentence)
{
    add_failure(failures, "limits", name, sentence);
}

static void judge_events(const struct comparison *comparison, const json_t *metrics, json_t *failures)
{
    const struct store *original = &comparison->original;
    const json_t *gate = json_object_get(metrics, "lost_events");
    struct error text;
    if (comparison->counts.lost) {
        error_format(&text, "events that are whole in ORIGINAL and damaged in REDUCED: %" PRIu64,
                     comparison->counts.lost);
        add_failure(failures, "events", NULL, text.message);
    }
    /* A small sample can miss a veto of which the run has the whole count. */
    if (comparison->reduction == &reduction_of_run && !strcmp(json_text_at(gate, "verdict"), "pass") &&
        (double)original->vetoed > json_number_at(gate, "limit") * (double)original->decoder.events) {
        error_format(&text,
                     "the run's veto dropped %" PRIu64 " of %" PRIu64
                     " events, and lost_events must be at most %g",
                     original->vetoed, original->decoder.events, json_number_at(gate, "limit"));
        add_failure(failures, "veto", NULL, text.message);
    }
}

static json_t *events_json(const struct comparison *comparison)
{
    const struct event_counts *counts = &comparison->counts;
    return json_pack("{sI sI sI sI sI sI sI}", "compared", (json_int_t)counts->compared, "dropped",
                     (json_int_t)counts->dropped, "repeated", (json_int_t)counts->repeated, "empty",
                     (json_int_t)counts->empty, "without_shot", (json_int_t)counts->without_shot, "damaged",
                     (json_int_t)comparison->original.damaged, "lost", (json_int_t)counts->lost);
}

static json_t *provenance_json(const struct comparison *comparison)
{
    const struct compare_request *request = &comparison->request;
    const struct shots *shots = &comparison->shots;
    json_t *inputs = inputs_files(request->scenario, NULL, &comparison->limits);
    /* Hashing the frames as they pass saves reading their files twice. */
    inputs_list_file(inputs, "original", request->original, false);
    inputs_list_file(inputs, "reduced", request->reduced ? request->reduced : "", false);
    inputs_list_file(inputs, "function", request->settings->function, true);
    inputs_list_file(inputs, "pump", shots->pump.column.path, true);
    inputs_list_file(inputs, "delay", shots->delay.column.path, true);
    inputs_list_file(inputs, "monitor", shots->monitor.column.path, true);
    json_t *provenance =
        json_pack("{so sb so so}", "source", json_text_or_null(request->original), "synthetic", false,
                  "codec", json_text_or_null(comparison->name.text), "inputs", inputs);
    if (comparison->values.of_original.raw)
        json_object_update_new(provenance,
                               json_pack("{ss si so}", "detector", comparison->values.grid.name, "panels",
                                         (int)comparison->values.panels, "constants",
                                         json_text_or_null(request->scenario->detector.constants)));
    if (comparison->error_bound > 0)
        json_object_set_new(provenance, "error_bound", json_real(comparison->error_bound));
    json_object_set_new(provenance, "pairs_hash", json_sprintf("%016" PRIx64, comparison->pairs_hash));
    json_object_update_new(provenance, inputs_invocation());
    return provenance;
}

json_t *comparison_result(struct comparison *comparison)
{
    const struct event_counts *counts = &comparison->counts;
    const struct run_size size = {(double)(counts->compared + counts->dropped), (double)counts->compared,
                                  counts->lacks_bytes ? 0 : counts->bytes};
    json_t *metrics, *fidelity, *failures = json_array();
    metrics_finish(comparison->metrics, size, &metrics, &fidelity);
    json_object_update_new(fidelity, json_pack("{sb si}", "gated", true, "frames_left_out", 0));
    note_findings(comparison);
    comparison_note(comparison->summary, "measured %s", comparison->place.text);
    judge_events(comparison, metrics, failures);
    findings_list(metrics, fidelity, add_gate, failures);
    const double words = size.sent * (double)values_count(&comparison->values) * sizeof(uint16_t);
    return json_pack(
        "{ss sI so so s{ss ss so sO sO} so so so}", "verdict", json_array_size(failures) ? "fail" : "pass",
        "failure_count", (json_int_t)json_array_size(failures), "failures", failures, "ratio",
        size.file_bytes > 0 ? json_real(words / size.file_bytes) : json_null(), "comparison", "form",
        comparison->reduction->form, "unit", comparison->unit, "events", events_json(comparison), "summary",
        comparison->summary, "cautions", comparison->cautions, "metrics", metrics, "fidelity", fidelity,
        "provenance", provenance_json(comparison));
}

bool compare_passes(const json_t *result)
{
    return !strcmp(json_text_at(result, "verdict"), "pass");
}

void compare_print(const json_t *result, const char *out, FILE *to)
{
    const json_t *metrics = json_object_get(result, "metrics"),
                 *fidelity = json_object_get(result, "fidelity");
    const json_t *failures = json_object_get(result, "failures");
    const json_t *lines = json_object_get(result, "comparison");
    replay_print_lines(json_object_get(lines, "summary"), "compared", to);
    replay_print_lines(json_object_get(lines, "cautions"), "caution", to);
    fprintf(to, "output     %s\n", out);
    if (json_number_at(result, "ratio") > 0)
        fprintf(to, "ratio      %.3f with %s, against 16-bit words\n", json_number_at(result, "ratio"),
                json_text_at(json_object_get(result, "provenance"), "codec"));
    findings_print(metrics, fidelity, to);
    crystfel_print(json_object_get(result, "crystfel"), to);
    for (size_t i = 0; i < json_array_size(failures) && i < FAILURES_PRINTED; i++)
        fprintf(to, "failure    %s\n", json_text_at(json_array_get(failures, i), "message"));
    if (json_array_size(failures) > FAILURES_PRINTED)
        fprintf(to, "           and %zu more\n", json_array_size(failures) - FAILURES_PRINTED);
    findings_print_verdict(metrics, fidelity, to);
    fputs(compare_passes(result) ? "PASS\n" : "FAIL\n", to);
}
