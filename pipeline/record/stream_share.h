/* One file takes only so many bytes a second, so a rank may share its events among several XTC2 streams.
 * They divide its panels, as ranks do. If they outnumber the panels, they take turns at the events' pixels.
 */
#pragma once

#include "pipeline/run.h"

struct stream_share {
    uint32_t number;              /* in the files' names */
    uint32_t first_panel, panels; /* of the rank's own */
    uint32_t turn, turns;         /* A stream with the pixels of every event is turn 0 of 1. */
};

enum status stream_count_check(uint64_t streams, uint64_t ranks, struct error *error);

/* Gives the number of streams, which is the same for all ranks. It follows from the settings alone, and from
 * nothing that is measured, so a run that is repeated has the same files. */
uint32_t stream_count_choose(const struct pipeline_run *run);

/* Gives the size of the spool for each of `count` streams, or 0 where they need none. */
uint64_t stream_spool_bytes(const struct pipeline_run *run, uint32_t count);

struct stream_share stream_share_of(const struct pipeline_run *run, uint32_t index, uint32_t count);

/* Tells whether the files have arrays that psana reads by itself. It cannot where streams take turns. */
static inline bool run_records_raw_words(const struct pipeline_run *run)
{
    return codec_facts(run->reduce->codec)->keeps_tiles || run_adds_raw(run);
}
