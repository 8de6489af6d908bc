/* A run writer writes one stream of each XTC2 run: its chunk files and its smalldata. */
#pragma once

#include "common/base/checksum.h"
#include "pipeline/record/datagrams.h"
#include "pipeline/record/output_file.h"

/* The caller zeroes it before run_writer_open(). */
struct run_writer {
    const struct pipeline_run *run;
    struct stream_share share;
    struct output_file data, smalldata;
    struct xtc2_builder builder;
    struct arrival configure; /* the latest, with which each run's files begin */
    bool is_in_run;
    uint32_t number; /* of that run, or else of the next */
    uint32_t chunk;
    uint64_t chunk_events;
    uint64_t transition_bytes; /* in the data files of all runs */
    uint64_t finished_at;      /* when the last run's data were on disk, where the sink keeps the bytes */
    struct last_event {
        uint64_t count, timestamp;
    } indexed, flushed;
};

/* Refuses a folder that has this stream already, of the first run or a later one. */
enum status run_writer_check_folder(const char *folder, uint32_t first_run, uint32_t stream,
                                    struct error *error);

/* Creates the first run's files, so that a bad folder shows before any frame comes. The caller closes the
 * writer, after failure too. */
enum status run_writer_open(struct run_writer *writer, const struct pipeline_run *run,
                            struct stream_share share, struct error *error);

/* Takes every transition. BeginRun opens a run's files and EndRun closes them; an Enable may start a chunk.
 */
enum status run_writer_transition(struct run_writer *writer, const struct arrival *arrival,
                                  struct error *error);

/* Call it after writing an event to `data` from `offset` on. */
enum status run_writer_index_event(struct run_writer *writer, const struct arrival *arrival, uint64_t offset,
                                   struct error *error);

enum status run_writer_flush(struct run_writer *writer, struct error *error);

/* Adds to a failure's message how far both files are whole. */
void run_writer_locate(const struct run_writer *writer, struct error *error);

/* Closes the files of a run that is still open. */
enum status run_writer_finish(struct run_writer *writer, struct error *error);

/* Files in which no run has begun are removed. */
void run_writer_close(struct run_writer *writer);
