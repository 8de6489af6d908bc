/* The last stage writes finished batches, in order, while the next ones are encoded. Each XTC2 stream has a
 * thread, which takes its share of every batch. */
#pragma once

#include "pipeline/batch.h"
#include "pipeline/monitor/stats.h"
#include "pipeline/record/sink.h"

struct recorder;

const struct sink *sink_of(enum sink_kind kind);

/* Batch n is in slot n mod BATCH_SLOTS. `flow` is the recorder's alone until it is finished. Close it after
 * failure too. */
enum status recorder_open(const struct pipeline_run *run, const struct batch *batches,
                          struct flow_stats *flow, struct recorder **recorder, struct error *error);

/* Hands over the next batch. */
void recorder_submit(struct recorder *recorder);

/* Says how many batches have been written, so that their slots are free. Fails if a thread has. */
enum status recorder_progress(struct recorder *recorder, uint64_t *batches, struct error *error);

/* Writes what has been handed over and closes the files. */
enum status recorder_finish(struct recorder *recorder, struct error *error);
void recorder_close(struct recorder *recorder);
