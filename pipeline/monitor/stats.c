#include "pipeline/monitor/stats.h"

#include <math.h>
#include <sys/resource.h>

#include "common/base/clock.h"
#include "common/base/statistics.h"
#include "common/base/text.h"
#include "common/base/util.h"

enum {
    STRETCHES = 7,
    FEWEST_STRETCHES = 3, /* that give a spread */
};

void flow_add(struct flow_stats *flow, uint32_t events, uint64_t taken_at, uint64_t written_at)
{
    if (!events)
        return;
    flow->events += events;
    flow->last_written_at = written_at;
    double bin = ceil(log2((double)(written_at - taken_at + 1)) * LATENCY_BINS_PER_OCTAVE);
    flow->latencies[min_u64((uint64_t)bin, LATENCY_BINS - 1)] += events;

    if (flow->batches++ % ((uint64_t)1 << flow->thinning))
        return;
    if (flow->point_count == FLOW_POINTS) {
        flow->point_count /= 2;
        flow->thinning++;
        for (size_t i = 0; i < flow->point_count; i++)
            flow->points[i] = flow->points[2 * i];
    }
    flow->points[flow->point_count++] = (struct flow_point){written_at, flow->events};
}

/* Seconds from seeing an event's doorbell to having written it, rounded up by at most 4.5%. */
static double flow_latency(const struct flow_stats *flow, double quantile)
{
    size_t bin = 0;
    for (uint64_t below = flow->latencies[0]; (double)below < quantile * (double)flow->events;)
        below += flow->latencies[++bin];
    return exp2((double)bin / LATENCY_BINS_PER_OCTAVE) / NS_PER_SECOND;
}

/* Events a second over consecutive stretches of the run, after its first eighth. NULL if it is too short. */
static json_t *steady_rates(const struct flow_stats *flow)
{
    const struct flow_point *first = flow->points, *end = first + flow->point_count;
    while (first < end && first->events < flow->events / 8)
        first++;
    if (end - first <= FEWEST_STRETCHES)
        return NULL;
    size_t steps = (size_t)(end - first) - 1, stretches = min_u64(steps, STRETCHES);
    double samples[STRETCHES];
    for (size_t i = 0; i < stretches; i++) {
        const struct flow_point *from = first + i * steps / stretches,
                                *to = first + (i + 1) * steps / stretches;
        samples[i] = (double)(to->events - from->events) / seconds_of(to->time - from->time);
    }
    struct spread rates = spread_of(samples, stretches);
    return json_pack("{sf sf sf}", "lowest", rates.lowest, "median", rates.median, "highest", rates.highest);
}

static json_t *kernels_json(const struct device *device)
{
    struct kernel_usage usages[KERNELS_MAX];
    json_t *kernels = json_array();
    for (size_t i = 0, count = device->ops->list_kernels(usages); i < count; i++)
        json_array_append_new(kernels,
                              json_pack("{ss si si si sf}", "name", usages[i].name, "registers",
                                        (int)usages[i].registers, "spill_bytes", (int)usages[i].spill_bytes,
                                        "shared_bytes", (int)usages[i].shared_bytes, "occupancy",
                                        usages[i].occupancy));
    return kernels;
}

static json_t *incidents_json(const struct incidents *incidents)
{
    json_t *list = json_array();
    for (const struct incident *one = incidents->items; one < incidents->items + incidents->count; one++)
        json_array_append_new(list, json_pack("{ss sI sI sI}", "counter", one->counter, "pulse_id",
                                              (json_int_t)one->pulse_id, "after", (json_int_t)one->after,
                                              "skipped", (json_int_t)one->skipped));
    return list;
}

json_t *pipeline_stats_to_json(const struct pipeline_stats *stats)
{
    const struct flow_stats *flow = &stats->flow;
    const struct ingest_counters *counters = &stats->counters;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    json_t *counts =
        json_pack("{sI sI sI sI sI sI}", "dma_errors", (json_int_t)counters->dma_errors, "header_errors",
                  (json_int_t)counters->header_errors, "counter_jumps", (json_int_t)counters->counter_jumps,
                  "out_of_order", (json_int_t)counters->out_of_order, "framing_errors",
                  (json_int_t)counters->framing_errors, "duplicates", (json_int_t)counters->duplicates);
    return json_pack("{ss ss si si si sI so? sf sf sf sf sI sI sI so ss* so ss* so sf si sI sf sO*}",
                     "backend", backend_names[stats->device->kind], "device", stats->device->name, "buffers",
                     (int)stats->sizing.buffers, "hold", (int)stats->sizing.hold, "batch",
                     (int)stats->sizing.batch, "events", (json_int_t)flow->events, "events_per_second",
                     steady_rates(flow), "finished_at", seconds_of(flow->last_written_at), "latency_p50_ms",
                     1e3 * flow_latency(flow, 0.5), "latency_p99_ms", 1e3 * flow_latency(flow, 0.99),
                     "host_cores", (double)stats->processor_time / (double)max_u64(stats->elapsed, 1),
                     "host_memory_bytes", (json_int_t)usage.ru_maxrss * 1024, "bytes_to_gpu",
                     (json_int_t)stats->bytes_to_device, "bytes_from_gpu",
                     (json_int_t)stats->bytes_from_device, "counters", counts, "route",
                     stats->route[0] ? stats->route : NULL, "kernels", kernels_json(stats->device),
                     "sink_path", flow->sink_path, "incidents", incidents_json(&stats->incidents),
                     "longest_round_ms", 1e3 * seconds_of(stats->longest_round), "streams",
                     (int)flow->streams, "event_bytes", (json_int_t)flow->event_bytes, "storage_seconds",
                     seconds_of(flow->storage_time), "measured", flow->measured);
}

enum status pipeline_stats_path(char path[PATH_MAX], const char *json, uint32_t rank, struct error *error)
{
    return rank ? text_format(path, PATH_MAX, error, "%s.%u", json, rank)
                : text_format(path, PATH_MAX, error, "%s", json);
}
