/* A sink is where written events go. */
#pragma once

#include <jansson.h>

#include "pipeline/record/run_writer.h"
#include "pipeline/reduce/job.h"

struct batch;

struct stream_set {
    const struct stream_result *streams; /* one for each panel; NULL where the event has no such set */
    const uint8_t *output; /* that their offsets count from; on the host if the sink needs that */
};

enum {
    SET_REDUCED,
    SET_RAW, /* of a prescaled event */
    SETS,
};

struct encoded_event {
    const struct arrival *arrival;
    const uint8_t *head; /* a datagram with all but the streams */
    size_t head_bytes;
    size_t peak_bytes; /* the end of the head that is the peaks' data */
    struct stream_set sets[SETS];
    uint32_t first_panel, end_panel; /* Only these of the sets are written. */
};

/* All but `event` may be NULL. The writer is open, and the transitions are written for the sink. */
struct sink {
    bool reads_streams;      /* on the host */
    bool writes_from_device; /* so that nothing need be fetched */
    bool takes_vetoed;       /* events too, which have no sets */
    enum status (*open)(struct run_writer *writer, uint64_t most_event_bytes, void **state,
                        struct error *error);
    /* Names the way that the bytes take, where the sink had a choice. */
    const char *(*describe)(const void *state, const struct run_writer *writer);
    /* This gets the first Configure alone, as all have the same contents. */
    enum status (*configure)(void *state, const struct arrival *arrival, struct error *error);
    /* This comes before the batch's events and transitions. */
    enum status (*begin_batch)(void *state, const struct batch *batch, struct error *error);
    enum status (*event)(void *state, struct run_writer *writer, const struct encoded_event *event,
                         struct error *error);
    /* After it, the events' memory is used again. */
    enum status (*end_batch)(void *state, struct run_writer *writer, struct error *error);
    enum status (*finish)(void *state, struct error *error);
    /* Gives the caller the fidelity metrics that the sink has measured, or NULL. It follows `finish`. */
    json_t *(*measured)(void *state, const struct run_writer *writer);
    void (*close)(void *state);
};

extern const struct sink sink_file, sink_hash, sink_cufile, sink_check;

/* This is the `event` of the sinks that keep all bytes. */
enum status sink_write_event(void *state, struct run_writer *writer, const struct encoded_event *event,
                             struct error *error);

/* Gives the size of the event's datagram. */
uint64_t event_bytes(const struct encoded_event *event);

/* Queues copies of a set's streams to `store`, from *used on, and points the set at them. */
enum status stream_set_fetch(const struct pipeline_run *run, struct device_queue *queue,
                             struct stream_set *set, struct stream_result *copies, uint8_t *store,
                             uint64_t *used, struct error *error);

/* Holds a copy of one of the event's streams to the checksum that it got when it was encoded. */
enum status stream_check_copy(const struct encoded_event *event, uint32_t panel,
                              const struct stream_digest *digest, const uint8_t *copy, struct error *error);

/* Writes that datagram. Its streams are only borrowed. */
enum status event_write(const struct pipeline_run *run, const struct encoded_event *event,
                        struct output_file *file, struct error *error);
