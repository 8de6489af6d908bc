#include "harness/run/figures.h"

#include <math.h>

#include "common/base/clock.h"
#include "common/io/json_file.h"
#include "emulator/emulator.h"
#include "pipeline/monitor/stats.h"

enum status figures_save_emulator(const struct emulator_counts *counts, const struct packet_counts *replayed,
                                  const char *path, struct error *error)
{
    json_t *file =
        json_pack("{sI sI sI sf sf sf sf sI so*}", "sent", (json_int_t)counts->sent, "withheld",
                  (json_int_t)counts->withheld, "stalled", (json_int_t)counts->stalled, "started_at",
                  seconds_of(counts->started_at), "seconds", seconds_of(counts->elapsed), "held_seconds",
                  seconds_of(counts->held), "worst_delay_ms", 1e3 * seconds_of(counts->worst_delay),
                  "pause_depth", (json_int_t)counts->pause_depth, "packets",
                  replayed->placed ? packet_counts_to_json(replayed) : NULL);
    return json_file_save(file, path, error);
}

static enum status read_emulator(json_t *file, const char *path, struct emulator_figures *to,
                                 struct error *error)
{
    json_t *packets = NULL;
    TRY(json_take(file, path, error, "{sF sF sF sF sF s?F sF sF s?o}", "sent", &to->sent, "withheld",
                  &to->withheld, "stalled", &to->stalled, "started_at", &to->started_at, "seconds",
                  &to->seconds, "held_seconds", &to->held_seconds, "worst_delay_ms", &to->worst_delay_ms,
                  "pause_depth", &to->pause_depth, "packets", &packets));
    to->has_packets = packets;
    return packets ? packet_counts_from_json(packets, path, &to->packets, error) : STATUS_OK;
}

static enum status load_rank(const char *first_path, uint32_t rank, struct pipeline_figures *to,
                             struct error *error)
{
    char path[PATH_MAX];
    json_t *rates, *packets = NULL;
    json_int_t count;
    TRY(pipeline_stats_path(path, first_path, rank, error));
    TRY(json_file_load(path, &to->file, error));
    TRY(json_take(to->file, path, error,
                  "{ss ss s?s s?s sI sI sI sI sI sI sI sF sF sF sF sF so so so so s?o}", "backend",
                  &to->backend, "device", &to->device, "route", &to->route, "sink_path", &to->sink_path,
                  "events", &to->events, "buffers", &to->buffers, "hold", &to->hold, "batch", &to->batch,
                  "host_memory_bytes", &to->host_memory_bytes, "bytes_to_gpu", &to->bytes_to_gpu,
                  "bytes_from_gpu", &to->bytes_from_gpu, "finished_at", &to->finished_at, "longest_round_ms",
                  &to->longest_round_ms, "latency_p50_ms", &to->latency_p50_ms, "latency_p99_ms",
                  &to->latency_p99_ms, "host_cores", &to->host_cores, "events_per_second", &rates, "counters",
                  &to->counters, "incidents", &to->incidents, "kernels", &to->kernels, "packets", &packets));
    to->ranks = to->streams = 1;
    TRY(json_take(to->file, path, error, "{s?I s?I s?F s?o}", "streams", &to->streams, "event_bytes",
                  &to->event_bytes, "storage_seconds", &to->storage_seconds, "measured", &to->measured));
    /* The verifier walks through the counters, so it would not miss one. */
    TRY(json_take(to->counters, path, error, "{sI sI sI sI sI sI}", "dma_errors", &count, "header_errors",
                  &count, "counter_jumps", &count, "out_of_order", &count, "framing_errors", &count,
                  "duplicates", &count));
    struct spread *spread = &to->events_per_second;
    if (!json_is_null(rates))
        TRY(json_take(rates, path, error, "{sF sF sF}", "lowest", &spread->lowest, "median", &spread->median,
                      "highest", &spread->highest));
    to->has_packets = packets;
    return packets ? packet_counts_from_json(packets, path, &to->packets, error) : STATUS_OK;
}

static void add_rank(struct pipeline_figures *total, const struct pipeline_figures *own)
{
    const char *name;
    json_t *sum;
    total->ranks++;
    total->streams += own->streams;
    total->event_bytes += own->event_bytes;
    total->storage_seconds = fmax(total->storage_seconds, own->storage_seconds);
    total->host_cores += own->host_cores;
    total->host_memory_bytes += own->host_memory_bytes;
    total->bytes_to_gpu += own->bytes_to_gpu;
    total->bytes_from_gpu += own->bytes_from_gpu;
    total->finished_at = fmax(total->finished_at, own->finished_at);
    total->longest_round_ms = fmax(total->longest_round_ms, own->longest_round_ms);
    json_object_foreach(total->counters, name, sum)
    {
        json_integer_set(sum,
                         json_integer_value(sum) + json_integer_value(json_object_get(own->counters, name)));
    }
}

enum status figures_load(const char *emulator_path, const char *pipeline_path, uint32_t ranks,
                         struct run_figures *figures, struct error *error)
{
    json_t *file;
    TRY(json_file_load(emulator_path, &file, error));
    enum status status = read_emulator(file, emulator_path, &figures->emulator, error);
    json_decref(file);
    if (!status && ranks)
        status = load_rank(pipeline_path, 0, &figures->pipeline, error);
    for (uint32_t rank = 1; !status && rank < ranks; rank++) {
        struct pipeline_figures own = {0};
        if (!(status = load_rank(pipeline_path, rank, &own, error)))
            add_rank(&figures->pipeline, &own);
        json_decref(own.file);
    }
    return status;
}

void figures_free(struct run_figures *figures)
{
    json_decref(figures->pipeline.file);
    *figures = (struct run_figures){0};
}
