/* A stream is one writer's datagrams, in chunk files of which each names the next in its chunkinfo. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "common/xtc2/reader.h"

#define XTC2_FIRST_CHUNK_SUFFIX "-c000.xtc2"

/* A file that is still being written or copied has this after its name. */
#define XTC2_IN_PROGRESS ".inprogress"

/* Returns the length that the name will have once the file is finished. */
size_t xtc2_finished_length(const char *name);

struct xtc2_stream {
    struct xtc2_reader *reader;
    const char *folder;
    char next_chunk[XTC2_NAME_SIZE]; /* empty until an Enable names it */
    uint32_t chunk;
};

/* This list has the files of a folder that begin a stream, sorted by name. */
struct xtc2_first_chunks {
    struct dirent **entries;
    size_t count;
};

enum status xtc2_first_chunks_list(const char *folder, struct xtc2_first_chunks *list, struct error *error);
void xtc2_first_chunks_free(struct xtc2_first_chunks *list);

/* `folder` must outlive the stream. */
enum status xtc2_stream_open(const char *folder, const char *first_chunk, struct xtc2_stream *stream,
                             struct error *error);

/* Works as xtc2_reader_next() does, through all chunks. */
enum status xtc2_stream_next(struct xtc2_stream *stream, const struct xtc2_datagram **datagram,
                             struct error *error);

/* Closing is also safe on a zeroed stream. */
void xtc2_stream_close(struct xtc2_stream *stream);

/* Opens one file. A later chunk gets the Configure of its first chunk, which `configure_from` then names;
 * otherwise that is empty. */
enum status xtc2_open_with_configure(const char *path, struct xtc2_reader **reader,
                                     char configure_from[NAME_MAX + 1], struct error *error);
