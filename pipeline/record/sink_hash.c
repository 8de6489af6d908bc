/* Records each event's checksum, and keeps the first event with each checksum for the verifier to decode,
 * or a sample where all checksums differ. Those wait in memory, since they all come at the start of a run,
 * faster than a file takes them. */
#include <stdlib.h>

#include "common/base/util.h"
#include "common/reduction/sample.h"
#include "pipeline/record/sink.h"

#define LEAST_STORE_BYTES (32 * MIB)
#define MOST_STORE_BYTES (5 * GIB / 4)

enum {
    SEEN_SLOTS = 1 << 18, /* with half in use, further events are kept every time */
    MOST_KEPT = 1024,
    USUAL_SAMPLE = 256,
};

struct hash_sink {
    const struct pipeline_run *run;
    struct device_queue *queue;
    struct output_file distinct;
    struct xtc2_builder builder;

    uint8_t *store;
    uint64_t store_bytes, stored;
    size_t kept;
    struct arrival arrivals[MOST_KEPT];
    struct encoded_event events[MOST_KEPT];
    struct stream_result *streams; /* (kept event, set, panel) */

    uint8_t *one_stream;
    uint32_t outputs_checked;
    uint64_t written[2]; /* ordinary and prescaled events, which are sampled apart */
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

static bool streams_vary(const struct reduce_settings *reduce)
{
    return codec_facts(reduce->codec)->varies_by_event || reduce->stage;
}

static bool is_sampled(struct hash_sink *sink, const struct arrival *arrival)
{
    uint64_t number = sink->written[arrival_is_prescaled(arrival)]++;
    return number == sample_pick(sample_stretch_of(number), sink->run->seed);
}

static enum status write_kept(struct hash_sink *sink, struct error *error)
{
    for (size_t i = 0; i < sink->kept; i++)
        TRY(event_write(sink->run, &sink->events[i], &sink->distinct, error));
    sink->kept = sink->stored = 0;
    return output_flush(&sink->distinct, error);
}

static enum status keep(struct hash_sink *sink, const struct encoded_event *event, struct error *error)
{
    if (sink->kept == MOST_KEPT || sink->stored + event_bytes(event) > sink->store_bytes)
        TRY(write_kept(sink, error));
    struct encoded_event *copy = &sink->events[sink->kept];
    sink->arrivals[sink->kept] = *event->arrival;
    *copy = *event;
    copy->arrival = &sink->arrivals[sink->kept];
    copy->head = memcpy(sink->store + sink->stored, event->head, event->head_bytes);
    sink->stored += event->head_bytes;
    for (size_t set = 0; set < SETS; set++)
        if (event->sets[set].streams)
            TRY(stream_set_fetch(sink->run, sink->queue, &copy->sets[set],
                                 sink->streams + (sink->kept * SETS + set) * sink->run->constants->panels,
                                 sink->store, &sink->stored, error));
    sink->kept++;
    return sink->run->device->ops->finish(sink->queue, error);
}

static uint64_t checksum_of(const struct pipeline_run *run, const struct encoded_event *event)
{
    struct stream_digest digests[SETS * DETECTOR_MAX_PANELS + 1];
    size_t count = 0;
    for (size_t set = 0; set < SETS; set++)
        for (uint32_t panel = 0; event->sets[set].streams && panel < run->constants->panels; panel++)
            digests[count++] = event->sets[set].streams[panel].digest;
    if (run_lists_peaks(run))
        digests[count++] =
            checksum_stream(event->head + event->head_bytes - event->peak_bytes, event->peak_bytes);
    return checksum_event(digests, count);
}

/* A GPU sums a stream as it stores it, so a right checksum does not show that the bytes have arrived. */
static enum status check_output(struct hash_sink *sink, const struct encoded_event *event,
                                struct error *error)
{
    const uint32_t panel = sink->outputs_checked++ % sink->run->constants->panels;
    for (const struct stream_set *set = event->sets; set < event->sets + SETS && set->streams; set++) {
        const struct stream_result *stream = &set->streams[panel];
        TRY(device_copy(sink->run->device, sink->queue, sink->one_stream, set->output + stream->offset,
                        stream->digest.bytes, error));
        TRY(sink->run->device->ops->finish(sink->queue, error));
        TRY(stream_check_copy(event, sink->run->first_panel + panel, &stream->digest, sink->one_stream,
                              error));
    }
    return STATUS_OK;
}

static enum status record_event(void *state, struct run_writer *writer, const struct encoded_event *event,
                                struct error *error)
{
    struct hash_sink *sink = state;
    uint64_t checksum = checksum_of(sink->run, event);
    bool sampled = is_sampled(sink, event->arrival);
    if (streams_vary(sink->run->reduce) ? sampled : is_new(sink, checksum))
        TRY(keep(sink, event, error));
    else if (sampled)
        TRY(check_output(sink, event, error));
    datagram_begin_event(&sink->builder, sink->run, event->arrival);
    datagram_add_checksum(&sink->builder, checksum, event_bytes(event));
    TRY(xtc2_build_end(&sink->builder, error));
    return output_copy(&writer->data, sink->builder.bytes, sink->builder.size, error);
}

static enum status configure(void *state, const struct arrival *arrival, struct error *error)
{
    struct hash_sink *sink = state;
    TRY(datagram_make_configure(&sink->builder, sink->run, arrival, error));
    return output_copy(&sink->distinct, sink->builder.bytes, sink->builder.size, error);
}

static enum status open_sink(struct run_writer *writer, uint64_t most_event_bytes, void **state,
                             struct error *error)
{
    const struct pipeline_run *run = writer->run;
    const struct fibre_shape *shape = run->fibre->shape;
    struct hash_sink *sink = *state = calloc(1, sizeof *sink);
    if (!sink)
        return FAIL_NO_MEMORY(error);
    sink->run = run;
    sink->streams = calloc((size_t)MOST_KEPT * SETS * run->constants->panels, sizeof *sink->streams);
    if (!sink->streams)
        return FAIL_NO_MEMORY(error);

    /* A lockstep run only waits while the store is written out, but a paced one would have dead time. A
     * sample is spread over the whole run, so those waits would lower any rate. */
    uint64_t expected = streams_vary(run->reduce) ? USUAL_SAMPLE : shape->paced ? shape->slots : 0;
    uint64_t pool_bytes = expected * most_event_bytes;
    sink->store_bytes = max_u64(most_event_bytes, clamp_u64(pool_bytes, LEAST_STORE_BYTES, MOST_STORE_BYTES));
    TRY(device_acquire(run->device, RESOURCE_HOST_MEMORY, sink->store_bytes, &sink->store, error));
    TRY(device_acquire(run->device, RESOURCE_HOST_MEMORY, most_event_bytes / run->constants->panels,
                       &sink->one_stream, error));
    TRY(device_acquire(run->device, RESOURCE_QUEUE, 0, &sink->queue, error));
    char name[32];
    xtc2_distinct_name(run->ranks->rank, name, sizeof name);
    return output_open(&sink->distinct, run->folder, name, error);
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
