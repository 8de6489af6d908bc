#include <inttypes.h>

#include "pipeline/record/sink.h"

uint64_t event_bytes(const struct encoded_event *event)
{
    uint64_t bytes = event->head_bytes;
    for (size_t set = 0; set < SETS; set++)
        for (uint32_t panel = event->first_panel; event->sets[set].streams && panel < event->end_panel;
             panel++)
            bytes += sizeof(struct xtc2_array_head) + event->sets[set].streams[panel].digest.bytes;
    return bytes;
}

enum status stream_set_fetch(const struct pipeline_run *run, struct device_queue *queue,
                             struct stream_set *set, struct stream_result *copies, uint8_t *store,
                             uint64_t *used, struct error *error)
{
    for (uint32_t panel = 0; panel < run->constants->panels; panel++) {
        const struct stream_result *stream = &set->streams[panel];
        TRY(device_copy(run->device, queue, store + *used, set->output + stream->offset, stream->digest.bytes,
                        error));
        copies[panel] = (struct stream_result){*used, stream->digest};
        *used += stream->digest.bytes;
    }
    *set = (struct stream_set){copies, store};
    return STATUS_OK;
}

enum status stream_check_copy(const struct encoded_event *event, uint32_t panel,
                              const struct stream_digest *digest, const uint8_t *copy, struct error *error)
{
    if (checksum_stream(copy, digest->bytes).sum == digest->sum)
        return STATUS_OK;
    return FAIL(error, STATUS_WRONG_DATA,
                "pulse %" PRIu64 ", panel %u: the output does not hold the stream that was encoded",
                timing_pulse_id(&event->arrival->timing), panel);
}

enum status event_write(const struct pipeline_run *run, const struct encoded_event *event,
                        struct output_file *file, struct error *error)
{
    struct xtc2_datagram_header header = datagram_header(event->arrival);
    header.root.extent += (uint32_t)(event_bytes(event) - sizeof header);
    TRY(output_copy(file, &header, sizeof header, error));
    TRY(output_copy(file, event->head + sizeof header, event->head_bytes - sizeof header, error));
    for (size_t set = 0; set < SETS; set++) {
        enum codec codec = set == SET_RAW ? PRESCALE_CODEC : run->reduce->codec;
        for (uint32_t panel = event->first_panel; event->sets[set].streams && panel < event->end_panel;
             panel++) {
            const struct stream_result *stream = &event->sets[set].streams[panel];
            struct xtc2_array_head head =
                datagram_stream_head(run, codec, panel, (uint32_t)stream->digest.bytes);
            TRY(output_copy(file, &head, sizeof head, error));
            TRY(output_borrow(file, event->sets[set].output + stream->offset, stream->digest.bytes, error));
        }
    }
    output_end_datagram(file);
    return STATUS_OK;
}

enum status sink_write_event(void *state, struct run_writer *writer, const struct encoded_event *event,
                             struct error *error)
{
    (void)state;
    return event_write(writer->run, event, &writer->data, error);
}

static enum status end_batch(void *state, struct run_writer *writer, struct error *error)
{
    (void)state;
    return run_writer_flush(writer, error);
}

const struct sink sink_file = {.reads_streams = true, .event = sink_write_event, .end_batch = end_batch};
