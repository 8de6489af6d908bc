/* Where encoded events go. */
#pragma once

#include "pipeline/record/run_writer.h"
#include "pipeline/reduce/job.h"

struct encoded_event {
    const struct arrival *arrival;
    const struct stream_result *streams; /* one for each panel */
    const uint8_t *output; /* that their offsets count from; on the host if the sink needs that */
};

struct sink_setup {
    struct run_writer *writer; /* open; the transitions are written for the sink */
    struct device *device;
    uint64_t most_event_bytes;
    uint64_t expected_distinct; /* events, in a run that cycles through a pool; else 0 */
};

/* All but `event` may be NULL. */
struct sink {
    bool reads_streams;
    enum status (*open)(const struct sink_setup *setup, void **state, struct error *error);
    enum status (*configure)(void *state, const struct arrival *arrival, struct error *error);
    enum status (*event)(void *state, struct run_writer *writer, const struct encoded_event *event,
                         struct error *error);
    /* After it, the events' memory is used again. */
    enum status (*end_batch)(void *state, struct run_writer *writer, struct error *error);
    enum status (*finish)(void *state, struct error *error);
    void (*close)(void *state);
};

extern const struct sink sink_file, sink_hash;

/* The size of the event's datagram. */
uint64_t event_bytes(const struct run_description *run, const struct encoded_event *event);

/* Writes that datagram. Its streams, which must be on the host, are only borrowed. */
enum status event_write(const struct run_description *run, const struct encoded_event *event,
                        struct output_file *file, struct error *error);
