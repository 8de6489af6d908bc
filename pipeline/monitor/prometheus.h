/* A rank keeps its counters in a Prometheus text file. A thread of its own replaces the file once a second,
 * so that a slow disk causes no dead time. Every call takes NULL too, which stands for a run without the
 * file. */
#pragma once

#include <jansson.h>

#include "pipeline/ingest/ingest.h"
#include "pipeline/monitor/prometheus_file.h"

struct prometheus;

/* Writes the first file, and leaves *opened NULL if its `given` path is empty. Close it after failure too. */
enum status prometheus_open(const struct pipeline_run *run, const char *given, struct prometheus **opened,
                            struct error *error);

/* The pipeline's thread calls this. */
void prometheus_note_ingest(struct prometheus *prometheus, const struct ingest *ingest);

/* The recorder's thread calls this when a batch has been recorded, and the run's events have taken `bytes` so
 * far. */
void prometheus_note_batch(struct prometheus *prometheus, const struct arrival *arrivals, uint32_t count,
                           uint64_t bytes);

/* Takes what packet_counts_to_json() gave at the end of a run, or NULL. */
void prometheus_note_packets(struct prometheus *prometheus, json_t *packets);

/* Writes the last file. A failure is only logged, as it must not cost a long run its verdict. */
void prometheus_close(struct prometheus *prometheus, enum status outcome);
