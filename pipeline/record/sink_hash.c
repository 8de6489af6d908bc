/* Records each event's checksum, and keeps the first event with each checksum for the verifier to decode.
 * Those wait in memory, since they all come at the start of a run, faster than a file takes them. */
#include <stdlib.h>

#include "common/util.h"
#include "pipeline/record/sink.h"

#define LEAST_STORE_BYTES (32 * MIB)
#define MOST_STORE_BYTES (5 * GIB / 4)

enum {
    SEEN_SLOTS = 1 << 18, /* with half in use, further events are kept every time */
    MOST_KEPT = 1024,
};

struct hash_sink {
    struct run_description run;
    struct device *device;
    struct device_queue *queue;
    struct output_file distinct;
    struct xtc2_builder builder;

    uint8_t *store;
    uint64_t store_bytes, stored;
    size_t kept;
    struct arrival arrivals[MOST_KEPT];
    struct stream_result *streams; /* (kept event, panel) */

    size_t seen_count;
    uint64_t seen[SEEN_SLOTS];
};

static bool is_new(struct hash_sink *sink, uint64_t checksum)
{
    size_t slot = checksum % SEEN_SLOTS;
    for (; sink->seen[slot]; slot = (slot + 1) % SEEN_SLOTS)
        if (sink->seen[slot] == checksum)
            return false;
    if (sink->seen_count < SEEN_SLOTS / 2) {
        sink->seen[slot] = checksum;
        sink->seen_count++;
    }
    return true;
}

static enum status write_kept(struct hash_sink *sink, struct error *error)
{
    for (size_t i = 0; i < sink->kept; i++) {
        struct encoded_event event = {&sink->arrivals[i], sink->streams + i * sink->run.constants->panels,
                                      sink->store};
        TRY(event_write(&sink->run, &event, &sink->distinct, error));
    }
    sink->kept = sink->stored = 0;
    return output_flush(&sink->distinct, error);
}

static enum status keep(struct hash_sink *sink, const struct encoded_event *event, struct error *error)
{
    uint32_t panels = sink->run.constants->panels;
    if (sink->kept == MOST_KEPT || sink->stored + event_bytes(&sink->run, event) > sink->store_bytes)
        TRY(write_kept(sink, error));
    for (uint32_t panel = 0; panel < panels; panel++) {
        const struct stream_result *stream = &event->streams[panel];
        TRY(device_copy(sink->device, sink->queue, sink->store + sink->stored, event->output + stream->offset,
                        stream->digest.bytes, error));
        sink->streams[sink->kept * panels + panel] = (struct stream_result){sink->stored, stream->digest};
        sink->stored += stream->digest.bytes;
    }
    sink->arrivals[sink->kept++] = *event->arrival;
    return sink->device->ops->finish(sink->queue, error);
}

static enum status record_event(void *state, struct run_writer *writer, const struct encoded_event *event,
                                struct error *error)
{
    struct hash_sink *sink = state;
    struct stream_digest digests[DETECTOR_MAX_PANELS];
    for (uint32_t panel = 0; panel < sink->run.constants->panels; panel++)
        digests[panel] = event->streams[panel].digest;
    uint64_t checksum = checksum_event(digests, sink->run.constants->panels);
    if (is_new(sink, checksum))
        TRY(keep(sink, event, error));

    struct xtc2_datagram_header header = datagram_header(event->arrival);
    xtc2_build_begin(&sink->builder, &header);
    datagram_add_checksum(&sink->builder, checksum, event_bytes(&sink->run, event));
    TRY(xtc2_build_end(&sink->builder, error));
    return output_copy(&writer->data, sink->builder.bytes, sink->builder.size, error);
}

static enum status configure(void *state, const struct arrival *arrival, struct error *error)
{
    struct hash_sink *sink = state;
    struct xtc2_datagram_header header = datagram_header(arrival);
    xtc2_build_begin(&sink->builder, &header);
    TRY(datagram_add_configure(&sink->builder, &sink->run, error));
    TRY(xtc2_build_end(&sink->builder, error));
    return output_copy(&sink->distinct, sink->builder.bytes, sink->builder.size, error);
}

static enum status open_sink(const struct sink_setup *setup, void **state, struct error *error)
{
    struct hash_sink *sink = *state = calloc(1, sizeof *sink);
    if (!sink)
        return FAIL_NO_MEMORY(error);
    sink->run = setup->writer->run;
    sink->device = setup->device;
    sink->streams = calloc((size_t)MOST_KEPT * sink->run.constants->panels, sizeof *sink->streams);
    if (!sink->streams)
        return FAIL_NO_MEMORY(error);
    sink->store_bytes =
        max_u64(setup->most_event_bytes, clamp_u64(setup->expected_distinct * setup->most_event_bytes,
                                                   LEAST_STORE_BYTES, MOST_STORE_BYTES));
    TRY(device_acquire(sink->device, RESOURCE_HOST_MEMORY, sink->store_bytes, &sink->store, error));
    TRY(device_acquire(sink->device, RESOURCE_QUEUE, 0, &sink->queue, error));
    return output_open(&sink->distinct, setup->writer->folder, XTC2_DISTINCT_FILE, error);
}

static enum status finish(void *state, struct error *error)
{
    struct hash_sink *sink = state;
    TRY(write_kept(sink, error));
    return output_finish(&sink->distinct, error);
}

static void close_sink(void *state)
{
    struct hash_sink *sink = state;
    output_close(&sink->distinct);
    xtc2_build_free(&sink->builder);
    free(sink->streams);
    free(sink);
}

const struct sink sink_hash = {
    .open = open_sink, .configure = configure, .event = record_event, .finish = finish, .close = close_sink};
