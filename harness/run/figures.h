/* The figures are what the emulator and drp-gpu measured of themselves. Each file is read once, here, and a
 * missing key is an error. */
#pragma once

#include "common/base/statistics.h"
#include "common/link/packets/counts.h"

struct emulator_figures {
    double sent, withheld, stalled;
    double started_at, seconds; /* Sending began then, by the host's clock, and took this long. */
    double held_seconds;        /* Of that time, transitions took this much. */
    double worst_delay_ms, pause_depth;
    bool has_packets; /* It replayed a capture. */
    struct packet_counts packets;
};

/* These are rank 0's, with the counters, cores, memory, streams and bytes of all ranks added up. */
struct pipeline_figures {
    const char *backend, *device;
    const char *route, *sink_path; /* Each may be NULL. */
    json_int_t events, buffers, hold, batch;
    json_int_t ranks, streams, event_bytes;
    double storage_seconds; /* The busiest stream spent these in writes and flushes. */
    json_int_t host_memory_bytes, bytes_to_gpu, bytes_from_gpu;
    double finished_at, longest_round_ms, latency_p50_ms, latency_p99_ms, host_cores;
    struct spread events_per_second; /* This is zero where the run was too short to measure it. */
    json_t *counters, *incidents, *kernels;
    json_t *measured; /* These are the check sink's fidelity metrics, or NULL. */
    bool has_packets;
    struct packet_counts packets;
    json_t *file; /* This owns the texts and lists above. */
};

struct run_figures {
    struct emulator_figures emulator;
    struct pipeline_figures pipeline;
};

struct emulator_counts;

enum status figures_save_emulator(const struct emulator_counts *counts, const struct packet_counts *replayed,
                                  const char *path, struct error *error);

/* `figures` must be zeroed, and is to be freed after failure too. Only drp-gpu has any ranks. */
enum status figures_load(const char *emulator_path, const char *pipeline_path, uint32_t ranks,
                         struct run_figures *figures, struct error *error);
void figures_free(struct run_figures *figures);
