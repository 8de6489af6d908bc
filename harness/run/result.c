#include "harness/run/result.h"

#include <inttypes.h>
#include <math.h>
#include <sys/utsname.h>
#include <time.h>

#include "common/base/version.h"
#include "common/detector/timing.h"
#include "common/io/json_file.h"
#include "common/link/datadev.h"
#include "common/link/fibre.h"
#include "common/link/packets/counts.h"
#include "emulator/replay/replay.h"
#include "firmware-models/registers.h"
#include "harness/run/inputs.h"

#define PACE_TOLERANCE 0.005
/* No burst that buffers are meant to absorb takes this long to work off. */
#define MOST_SECONDS_BEHIND 1.0

double result_seconds(const struct scenario *scenario, double started_at, double sending,
                      const json_t *pipeline)
{
    return fmax(sending, json_number_at(pipeline, "finished_at") - started_at - scenario->teb.latency);
}

static double seconds_behind(const struct scenario *scenario, double seconds)
{
    return seconds - (double)scenario->timing.events / scenario->timing.rate - scenario->teb.jitter;
}

bool result_sustained(const struct scenario *scenario, bool withheld, double seconds)
{
    return !withheld && seconds_behind(scenario, seconds) <= PACE_TOLERANCE * seconds;
}

static double run_seconds(const struct run_result *result)
{
    return result_seconds(&result->plan->scenario, json_number_at(result->emulator, "started_at"),
                          json_number_at(result->emulator, "seconds"), result->pipeline);
}

static double panel_bytes(const struct run_result *result)
{
    return (double)(detector_pixels(&result->plan->detector) * sizeof(uint16_t));
}

static double events_per_second(const struct run_result *result)
{
    return json_number_at(result->emulator, "sent") / run_seconds(result);
}

static double raw_gb_s(const struct run_result *result)
{
    return events_per_second(result) * (double)result->plan->scenario.detector.panels * panel_bytes(result) /
           1e9;
}

static double dead_time(const struct run_result *result)
{
    return json_number_at(result->emulator, "withheld") /
           ((double)result->plan->scenario.timing.events + json_number_at(result->emulator, "stalled"));
}

static double unplanned_withheld(const struct run_result *result)
{
    return json_number_at(result->emulator, "withheld") - json_number_at(result->emulator, "stalled");
}

/* Of a paced run. */
static double unstalled_seconds(const struct run_result *result)
{
    return run_seconds(result) -
           json_number_at(result->emulator, "stalled") / result->plan->scenario.timing.rate;
}

static bool sustained(const struct run_result *result)
{
    return result_sustained(&result->plan->scenario, unplanned_withheld(result) > 0,
                            unstalled_seconds(result));
}

static void judge_packets(const json_t *figures, const char *place, double planted, struct verdict *verdict)
{
    struct error cause;
    enum status status = packet_report_check(json_object_get(figures, "packets"), planted, &cause);
    if (!status)
        return;
    verdict->slow_failures += status == STATUS_TOO_SLOW;
    verdict_add_failure(verdict, "%s: %s", place, cause.message);
    size_t last = json_array_size(verdict->failures) - 1;
    json_array_insert(verdict->failures, 0, json_array_get(verdict->failures, last));
    json_array_remove(verdict->failures, last + 1);
}

void result_judge_packets(struct run_result *result)
{
    const json_t *packets = json_object_get(result->pipeline, "packets");
    const struct fault_list *faults = &result->verdict.planted.list;
    double planted = 0, lost = json_number_at(packets, "lost");
    for (size_t i = 0; i < faults->count; i++)
        planted += faults->items[i].kind == FAULT_PACKET_LOSS;
    if (lost < planted)
        verdict_add_failure(&result->verdict, "%.0f packets were left out, but %.0f counted as lost", planted,
                            lost);
    if (lost != planted || json_number_at(packets, "late") + json_number_at(packets, "dropped_by_host") > 0)
        judge_packets(result->pipeline, link_rows[result->plan->scenario.link.kind].name, planted,
                      &result->verdict);
    judge_packets(result->emulator, result->plan->scenario.source.replay.path, 0, &result->verdict);
}

void result_judge_rate(struct run_result *result)
{
    const struct scenario *scenario = &result->plan->scenario;
    double withheld = unplanned_withheld(result);
    double behind = scenario->timing.rate > 0 ? seconds_behind(scenario, unstalled_seconds(result)) : 0;
    if (withheld == 0 && behind > MOST_SECONDS_BEHIND)
        verdict_add_failure(
            &result->verdict,
            "the pipeline ended %.1f s behind the triggers, which a longer run would show as dead time",
            behind);
    if (withheld == 0)
        return;
    double needed = scenario->timing.rate * fibre_event_bytes(&result->plan->detector) / 1e9;
    double carried = card_type_of(scenario->link.card.kind)->bytes_per_ns;
    double delay_ms = json_number_at(result->emulator, "worst_delay_ms");
    double held_ms = json_number_at(result->pipeline, "longest_round_ms");
    double bearable_ms = 1e3 * json_number_at(result->emulator, "pause_depth") / scenario->timing.rate / 2;
    char cause[160];
    if (!scenario->link.card.paths[0] && needed > carried)
        snprintf(cause, sizeof cause, "a panel needs %.2f GB/s and the %s carries %.1f, which implies %.1f%%",
                 needed, card_names[scenario->link.card.kind], carried, 100 * (1 - carried / needed));
    else if (delay_ms > bearable_ms)
        snprintf(cause, sizeof cause, "the host is busy: the emulator itself was up to %.0f ms late",
                 delay_ms);
    else if (held_ms > bearable_ms)
        snprintf(cause, sizeof cause,
                 "the host is busy or too slow: drp-gpu was held up for up to %.0f ms at a time", held_ms);
    else
        snprintf(cause, sizeof cause, "the pipeline did not keep up");
    verdict_add_failure(&result->verdict, "dead time of %.3g%% (%.0f triggers withheld): %s",
                        100 * dead_time(result), withheld, cause);
}

static json_t *rate_json(const struct run_result *result)
{
    const struct scenario *scenario = &result->plan->scenario;
    json_t *rate =
        json_pack("{ss sf sI ss ss ss}", "time", scenario->timing.rate > 0 ? "real" : "virtual",
                  "requested_hz", scenario->timing.rate > 0 ? scenario->timing.rate : TIMING_RATE_35KHZ,
                  "panels", (json_int_t)scenario->detector.panels, "card", card_name(&scenario->link.card),
                  "link", link_rows[scenario->link.kind].name, "sink", sink_rows[scenario->sink].name);
    json_object_set_new(rate, "ranks", json_integer((json_int_t)scenario->ranks));
    if (!result->emulator || !result->pipeline)
        return rate;
    json_object_update_new(rate, json_pack("{sf sf sf sf sO}", "events_per_second", events_per_second(result),
                                           "raw_gb_s", raw_gb_s(result), "dead_time", dead_time(result),
                                           "seconds", run_seconds(result), "worst_trigger_delay_ms",
                                           json_object_get(result->emulator, "worst_delay_ms")));
    double steady = json_number_at(json_object_get(result->pipeline, "events_per_second"), "median");
    if (steady > 0)
        json_object_set_new(
            rate, "steady_gb_s",
            json_real(steady * (double)scenario->detector.panels * panel_bytes(result) / 1e9));
    if (scenario->timing.rate > 0)
        json_object_set_new(rate, "sustained", json_boolean(sustained(result)));
    static const char *const measured[] = {
        "backend",        "buffers",        "hold",       "batch",
        "latency_p50_ms", "latency_p99_ms", "host_cores", "host_memory_bytes",
        "route",          "sink_path",      NULL};
    for (const char *const *key = measured; *key; key++)
        json_object_set(rate, *key, json_object_get(result->pipeline, *key));
    return rate;
}

static const char *card_kind(const struct scenario *scenario)
{
    return scenario->link.card.paths[0] && !getenv(SERVED_CARDS_VARIABLE) ? "real card" : "software model";
}

static json_t *provenance_json(const struct run_result *result)
{
    const struct scenario *scenario = &result->plan->scenario;
    struct utsname host = {0};
    struct tm now;
    char date[32];
    uname(&host);
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &now));
    json_t *provenance =
        json_pack("{ss sI ss sb ss ss sO? ss ss ss ss ss}", "detector", result->plan->detector.name, "panels",
                  (json_int_t)scenario->detector.panels, "source",
                  scenario->source.replay.path[0] ? scenario->source.replay.path
                                                  : scene_names[scenario->source.scene.kind],
                  "synthetic", !scenario->source.replay.path[0], "constants",
                  scenario->detector.constants[0] ? scenario->detector.constants : "nominal", "codec",
                  codec_names[scenario->reduce.codec], "device", json_object_get(result->pipeline, "device"),
                  "card", card_kind(scenario), "host", host.nodename, "date", date, "version",
                  beamrig_version, "commit", beamrig_commit);
    json_object_set_new(provenance, "distinct_frames",
                        json_integer((json_int_t)result->plan->schedule.frames));
    json_object_set_new(provenance, "trigger", json_string(trigger_names[scenario->trigger.kind]));
    if (!scenario->source.replay.path[0])
        json_object_set_new(provenance, "seed", json_integer((json_int_t)scenario->source.scene.seed));
    if (codec_facts(scenario->reduce.codec)->lossy)
        json_object_set_new(provenance, "error_bound", json_real(scenario->reduce.error_bound));
    json_object_set_new(provenance, "command", inputs_command());
    json_object_set(provenance, "inputs", result->inputs);
    json_object_set(provenance, "frames_xxh128", result->frames_hash);
    return provenance;
}

json_t *result_to_json(const struct run_result *result)
{
    json_t *json = verdict_to_json(&result->verdict);
    json_object_set(json, "files", result->files);
    json_object_set_new(json, "rate", rate_json(result));
    json_object_set(json, "counters", json_object_get(result->pipeline, "counters"));
    json_t *linked = json_object_get(result->pipeline, "packets");
    json_object_set(json, "packets", linked);
    json_object_set(json, linked ? "replayed_packets" : "packets",
                    json_object_get(result->emulator, "packets"));
    json_object_set(json, "replay", result->replay);
    json_object_set_new(json, "provenance", provenance_json(result));
    return json;
}

void result_print(const struct run_result *result, FILE *to)
{
    const struct scenario *scenario = &result->plan->scenario;
    fprintf(to, "detector   %s, %" PRIu64 " panel%s, constants: %s%s\n", result->plan->detector.name,
            scenario->detector.panels, scenario->detector.panels == 1 ? "" : "s",
            scenario->detector.constants[0] ? scenario->detector.constants : "nominal",
            result->plan->constants_notes.text);
    if (scenario->source.replay.path[0])
        fprintf(to, "source     %s, %" PRIu64 " distinct frames\n", scenario->source.replay.path,
                result->plan->schedule.frames);
    else
        fprintf(to, "source     scene %s, seed %" PRIu64 ", %" PRIu64 " distinct frames\n",
                scene_names[scenario->source.scene.kind], scenario->source.scene.seed,
                result->plan->schedule.frames);
    replay_report_print(result->replay, to);
    if (result->emulator && result->pipeline) {
        const char *sink_path = json_string_value(json_object_get(result->pipeline, "sink_path"));
        fprintf(to, "pipeline   %s%s, link %s, %" PRIu64 " x %s (%s), sink %s%s%s\n",
                card_name(&scenario->link.card), scenario->link.card.paths[0] ? "" : " model",
                link_rows[scenario->link.kind].name, scenario->ranks,
                json_string_value(json_object_get(result->pipeline, "backend")),
                json_string_value(json_object_get(result->pipeline, "device")),
                sink_rows[scenario->sink].name, sink_path ? ", " : "", sink_path ? sink_path : "");
        if (scenario->link.card.paths[0])
            fprintf(to, "route      %s\n", json_string_value(json_object_get(result->pipeline, "route")));
        fprintf(to, "rate       %.1f Hz, %.3f GB/s raw, for %.2f s %s\n", events_per_second(result),
                raw_gb_s(result), run_seconds(result),
                scenario->timing.rate > 0 ? "in real time"
                                          : "in lockstep (virtual time, as fast as the emulator goes)");
        if (scenario->timing.rate > 0 && unplanned_withheld(result) == 0 && !sustained(result))
            fprintf(to,
                    "           ended %.3g ms behind, so it does not show that %.0f Hz can be sustained\n",
                    1e3 * seconds_behind(scenario, unstalled_seconds(result)), scenario->timing.rate);
    }
    const json_t *replayed = json_object_get(result->emulator, "packets");
    const json_t *linked = json_object_get(result->pipeline, "packets");
    if (replayed)
        fprintf(to, "capture    packets: %s\n", packet_report_summary(replayed).text);
    if (linked)
        fprintf(to, "packets    %s\n", packet_report_summary(linked).text);
    fprintf(to, "output     %s\n", result->out);
    verdict_print(&result->verdict, to);
}
