/* An output file is new, and is written with few system calls and without copying the large pieces. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "common/base/error.h"

enum {
    OUTPUT_PIECES = 1024,
    OUTPUT_BUFFER_BYTES = 256 * 1024,
};

/* The caller zeroes it before output_open(). */
struct output_file {
    char path[PATH_MAX];
    bool durable; /* The caller sets this for a file that must be on disk once it is finished. */
    bool is_open;
    int descriptor;
    struct staging *staging; /* or NULL; with it, borrowed bytes are the device's, and cuFile writes them */
    uint64_t size;           /* with what waits to be written */
    uint64_t whole, whole_written; /* sizes at the end of a datagram */
    uint64_t sent_to_disk;
    uint64_t busy; /* ns for which the storage has held this file and those before it, apart from a staging */
    size_t piece_count, buffered;
    struct iovec pieces[OUTPUT_PIECES];
    uint8_t buffer[OUTPUT_BUFFER_BYTES];
};

enum status output_open(struct output_file *file, const char *folder, const char *name, struct error *error);

enum status output_copy(struct output_file *file, const void *bytes, size_t size, struct error *error);

/* The bytes must stay as they are until the next flush. */
enum status output_borrow(struct output_file *file, const void *bytes, size_t size, struct error *error);

/* Where the file has a staging, this ends the borrowing without writing. */
enum status output_collect(struct output_file *file, struct error *error);

static inline void output_end_datagram(struct output_file *file)
{
    file->whole = file->size;
}

/* A failure cuts the file back to a whole datagram. */
enum status output_flush(struct output_file *file, struct error *error);

/* Flushes and closes. A durable file is then on disk, though its name is not yet. */
enum status output_finish(struct output_file *file, struct error *error);

/* Gives the ns that the storage has taken in all. Call it when no write is under way. */
uint64_t output_busy_time(const struct output_file *file);

/* Drops what waits, so that nothing follows a write that failed, and closes the staging. */
void output_close(struct output_file *file);
