#include "harness/run/result.h"

#include <inttypes.h>

#include "common/link/datadev.h"
#include "emulator/replay/replay.h"
#include "harness/daq/description.h"
#include "harness/run/inputs.h"

static json_t *rate_json(const struct run_result *result)
{
    const struct scenario *scenario = &result->plan->scenario;
    const struct schedule *schedule = &result->plan->schedule;
    const struct pipeline_figures *pipeline = &result->figures.pipeline;
    const struct rate *rate = &result->rate;
    json_t *json = json_pack("{ss sf si ss ss ss sI}", "time", schedule->paced ? "real" : "virtual",
                             "requested_hz", schedule->rate, "panels", (int)schedule->panels, "card",
                             card_name(&scenario->link.card), "link", link_rows[scenario->link.kind].name,
                             "sink", sink_rows[scenario->sink].name, "ranks", (json_int_t)scenario->ranks);
    if (!result->has_figures || result->pipeline_aborted)
        return json;
    json_object_update_new(
        json, json_pack("{sf sf sf sf sf so* so*}", "events_per_second", rate->events_per_second, "raw_gb_s",
                        rate->raw_gb_s, "dead_time", rate->dead_time, "seconds", rate->seconds,
                        "worst_trigger_delay_ms", result->figures.emulator.worst_delay_ms, "steady_gb_s",
                        rate->steady_gb_s > 0 ? json_real(rate->steady_gb_s) : NULL, "sustained",
                        schedule->paced ? json_boolean(rate->sustained) : NULL));
    if (result->plan->pipeline)
        return json;
    json_object_update_new(
        json, json_pack("{ss sI sI sI sf sf sf sI ss* ss*}", "backend", pipeline->backend, "buffers",
                        pipeline->buffers, "hold", pipeline->hold, "batch", pipeline->batch, "latency_p50_ms",
                        pipeline->latency_p50_ms, "latency_p99_ms", pipeline->latency_p99_ms, "host_cores",
                        pipeline->host_cores, "host_memory_bytes", pipeline->host_memory_bytes, "route",
                        pipeline->route, "sink_path", pipeline->sink_path));
    json_object_set_new(json, "streams", json_integer(pipeline->streams));
    if (rate->storage_gb_s > 0)
        json_object_update_new(json, json_pack("{sf sf}", "storage_gb_s", rate->storage_gb_s,
                                               "storage_needed_gb_s", rate->storage_needed_gb_s));
    return json;
}

static const char *card_kind(const struct scenario *scenario)
{
    return scenario->link.card.paths[0] && !getenv(SERVED_CARDS_VARIABLE) ? "real card" : "software model";
}

static const char *constants_name(const struct plan *plan)
{
    const char *path = plan->scenario.detector.constants;
    return *path ? path : plan->extent.chooses_constants ? "psana's" : "nominal";
}

static json_t *provenance_json(const struct run_result *result)
{
    const struct scenario *scenario = &result->plan->scenario;
    json_t *provenance = json_pack("{ss sI ss sb ss ss ss? ss}", "detector", result->plan->detector.name,
                                   "panels", (json_int_t)scenario->detector.panels, "source",
                                   scenario->source.replay.path[0] ? scenario->source.replay.path
                                                                   : scene_names[scenario->source.scene.kind],
                                   "synthetic", !scenario->source.replay.path[0], "constants",
                                   constants_name(result->plan), "codec", codec_names[scenario->reduce.codec],
                                   "device", result->figures.pipeline.device, "card", card_kind(scenario));
    json_object_set_new(provenance, "distinct_frames",
                        json_integer((json_int_t)result->plan->schedule.frames));
    if (result->plan->pipeline)
        json_object_set_new(provenance, "pipeline", json_string(result->plan->pipeline->name));
    json_object_set_new(provenance, "trigger", json_string(trigger_names[scenario->trigger.kind]));
    if (!scenario->source.replay.path[0])
        json_object_set_new(provenance, "seed", json_integer((json_int_t)scenario->source.scene.seed));
    if (codec_facts(scenario->reduce.codec)->bounded)
        json_object_set_new(provenance, "error_bound", json_real(scenario->reduce.error_bound));
    if (codec_facts(scenario->reduce.codec)->counts_photons)
        json_object_set_new(provenance, "extra_beam_time",
                            json_real(scenario->reduce.photon.extra_beam_time));
    json_object_update_new(provenance, inputs_invocation());
    json_object_set(provenance, "inputs", result->inputs);
    json_object_set(provenance, "frames_xxh128", result->frames_hash);
    return provenance;
}

json_t *result_to_json(const struct run_result *result)
{
    const struct pipeline_figures *pipeline = &result->figures.pipeline;
    json_t *json = verdict_to_json(&result->verdict);
    json_object_set(json, "files", result->files);
    json_object_set_new(json, "rate", rate_json(result));
    json_object_set(json, "counters", pipeline->counters);
    if (pipeline->has_packets)
        json_object_set_new(json, "packets", packet_counts_to_json(&pipeline->packets));
    if (result->figures.emulator.has_packets)
        json_object_set_new(json, pipeline->has_packets ? "replayed_packets" : "packets",
                            packet_counts_to_json(&result->figures.emulator.packets));
    json_object_set(json, "replay", result->replay);
    json_object_set_new(json, "provenance", provenance_json(result));
    return json;
}

static void print_figures(const struct run_result *result, FILE *to)
{
    const struct scenario *scenario = &result->plan->scenario;
    const struct pipeline_figures *pipeline = &result->figures.pipeline;
    const struct rate *rate = &result->rate;
    const bool paced = result->plan->schedule.paced;
    if (result->plan->pipeline)
        fprintf(to, "pipeline   %s, on the served %s\n", result->plan->pipeline->name,
                card_name(&scenario->link.card));
    else
        fprintf(to, "pipeline   %s%s, link %s, %" PRIu64 " x %s (%s), sink %s%s%s\n",
                card_name(&scenario->link.card), scenario->link.card.paths[0] ? "" : " model",
                link_rows[scenario->link.kind].name, scenario->ranks, pipeline->backend, pipeline->device,
                sink_rows[scenario->sink].name, pipeline->sink_path ? ", " : "",
                pipeline->sink_path ? pipeline->sink_path : "");
    if (pipeline->streams > pipeline->ranks)
        fprintf(to, "streams    %d, each written by its own thread\n", (int)pipeline->streams);
    if (pipeline->route)
        fprintf(to, "route      %s\n", pipeline->route);
    if (result->pipeline_aborted)
        return;
    fprintf(to, "rate       %.1f Hz, %.3f GB/s raw, for %.2f s %s\n", rate->events_per_second, rate->raw_gb_s,
            rate->seconds,
            paced ? "in real time" : "in lockstep (virtual time, as fast as the emulator goes)");
    if (paced && rate->unplanned_withheld == 0 && !rate->sustained)
        fprintf(to, "           ended %.3g ms behind, so it does not show that %.0f Hz can be sustained\n",
                1e3 * rate->seconds_behind, scenario->timing.rate);
    if (result->figures.emulator.has_packets)
        fprintf(to, "capture    packets: %s\n",
                packet_counts_summary(&result->figures.emulator.packets).text);
    if (pipeline->has_packets)
        fprintf(to, "packets    %s\n", packet_counts_summary(&pipeline->packets).text);
}

void result_print(const struct run_result *result, FILE *to)
{
    const struct scenario *scenario = &result->plan->scenario;
    fprintf(to, "detector   %s, %" PRIu64 " panel%s, constants: %s%s\n", result->plan->detector.name,
            scenario->detector.panels, scenario->detector.panels == 1 ? "" : "s",
            constants_name(result->plan), result->plan->constants_notes.text);
    if (scenario->source.replay.path[0])
        fprintf(to, "source     %s, %" PRIu64 " distinct frames\n", scenario->source.replay.path,
                result->plan->schedule.frames);
    else
        fprintf(to, "source     scene %s, seed %" PRIu64 ", %" PRIu64 " distinct frames\n",
                scene_names[scenario->source.scene.kind], scenario->source.scene.seed,
                result->plan->schedule.frames);
    if (plan_reads_replay_again(result->plan))
        fprintf(to,
                "           golden.h5 stores only %" PRIu64
                ", so keep that file, or use --golden-frames all\n",
                plan_stored_frames(result->plan));
    replay_report_print(result->replay, to);
    if (result->has_figures)
        print_figures(result, to);
    fprintf(to, "output     %s\n", result->out);
    verdict_print(&result->verdict, to);
}
