/* These functions read the run in a folder, with its streams merged by timestamp. */
#pragma once

#include <limits.h>

#include "common/xtc2/stream.h"

enum {
    XTC2_MAX_STREAMS = 256
};

struct xtc2_run;

/* An event is an L1Accept or another transition, with each stream's datagram of it. */
struct xtc2_event {
    uint64_t timestamp;
    enum transition transition;
    const struct xtc2_datagram *first; /* of the parts */
    size_t stream_count;
    const struct xtc2_datagram *parts[XTC2_MAX_STREAMS]; /* NULL where a stream has none */
};

/* Opens the run that the file `member` of the folder is a part of, or that file alone where its name is not
 * as psana's. NULL is the folder's only run. `folder` must outlive the reader. */
enum status xtc2_run_open_member(const char *folder, const char *member, struct xtc2_run **run,
                                 struct error *error);

/* Lists one member of each of a folder's runs, in the order of their names, and fails if there is none. The
 * caller zeroes the list first, and always frees it. */
enum status xtc2_runs_list(const char *folder, struct xtc2_first_chunks *members, struct error *error);

/* Takes the path of a folder or of one of its files apart, for that function. *member points into `path`. */
enum status xtc2_split_member(const char *path, char folder[PATH_MAX], const char **member,
                              struct error *error);

size_t xtc2_run_stream_count(const struct xtc2_run *run);

/* Returns the name of the stream's first chunk. */
const char *xtc2_run_stream_name(const struct xtc2_run *run, size_t stream);

/* Makes the path at which psana looks for the stream's smalldata. */
enum status xtc2_run_smalldata_path(const struct xtc2_run *run, size_t stream, char path[PATH_MAX],
                                    struct error *error);

/* From now on, a stream that is still in progress ends with its last whole datagram, and does not fail. */
void xtc2_run_take_unfinished(struct xtc2_run *run);

/* The event holds until the next call; it is NULL when all streams have ended. */
enum status xtc2_run_next(struct xtc2_run *run, const struct xtc2_event **event, struct error *error);

/* Applies xtc2_reader_check_end() to the streams that have ended so far. */
enum status xtc2_run_check_ends(const struct xtc2_run *run, struct error *error);

/* Streams may hold the same panels and take turns at their events. The count is 0 for one that does not. */
struct xtc2_turn {
    uint32_t number, count;
};

/* Reads it from a stream's Configure, which may be NULL. */
struct xtc2_turn xtc2_turn_of(const struct xtc2_datagram *configure);

void xtc2_run_close(struct xtc2_run *run);
