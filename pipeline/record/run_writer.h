/* A run writer writes one stream of an XTC2 run: its chunk files and its smalldata. */
#pragma once

#include "common/base/checksum.h"
#include "pipeline/record/datagrams.h"
#include "pipeline/record/output_file.h"

/* The caller zeroes it before run_writer_open(). */
struct run_writer {
    const struct pipeline_run *run;
    struct output_file data, smalldata;
    struct xtc2_builder builder;
    uint32_t chunk;
    bool chunk_has_events;
    struct last_event {
        uint64_t count, timestamp;
    } indexed, flushed;
};

/* Refuses a folder that has this stream already. */
enum status run_writer_check_folder(const char *folder, uint32_t stream, struct error *error);

/* The caller closes the writer, after failure too. */
enum status run_writer_open(struct run_writer *writer, const struct pipeline_run *run, struct error *error);

/* An Enable that follows events starts the next chunk. */
enum status run_writer_transition(struct run_writer *writer, const struct arrival *arrival,
                                  struct error *error);

/* Call it after writing an event to `data` from `offset` on. */
enum status run_writer_index_event(struct run_writer *writer, const struct arrival *arrival, uint64_t offset,
                                   struct error *error);

enum status run_writer_flush(struct run_writer *writer, struct error *error);

/* Adds to a failure's message how far both files are whole. */
void run_writer_locate(const struct run_writer *writer, struct error *error);

/* Where the sink keeps the bytes, this puts all files on disk, and moves *written_at to when the data were.
 */
enum status run_writer_finish(struct run_writer *writer, uint64_t *written_at, struct error *error);
void run_writer_close(struct run_writer *writer);
