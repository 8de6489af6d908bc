/* An input is an XTC2 file. */
#include "common/xtc2/parser.h"
#include "harness/recording/recorded_event.h"
#include "harness/xtc/inspect.h"
#include "tests/fuzz/targets.h"

enum {
    MOST_PIXELS = 1 << 16, /* that are decoded, for speed */
    INSPECTED_SHARE = 8,   /* one input in so many is printed too, which is slow */
};

static void decode_part(const struct recording *recording, const struct event_part *part, struct error *error)
{
    for (size_t i = 0; i < part->peak_count; i++)
        event_part_peak(part, i);
    if (recording_pixels(recording) > MOST_PIXELS)
        return;
    void *pixels =
        exact_memory(recording_pixels(recording) * (codec_facts(recording->codec)->holds_words ? 2 : 4));
    for (uint32_t panel = 0; panel < recording->panels; panel++) {
        const struct panel_stream *stream = &part->reduced[panel];
        accepted(decode_stream(&recording->layouts[panel], stream->bytes, stream->size, pixels, error),
                 error);
        if (part->has_raw)
            accepted(event_decode_raw(recording, panel, &part->raw[panel], pixels, error), error);
    }
    free(pixels);
}

/* What `verify` and `export` do with a datagram. Returns whether they would go on. */
static bool interpret(struct recording *recording, const struct xtc2_datagram *datagram, struct error *error)
{
    const struct xtc2_event event = {
        datagram->header.timestamp, datagram->transition, datagram, 1, {datagram}};
    const struct unstated unstated = {.rows = 3, .cols = 5, .error_bound = 3}; /* for SLAC's files */
    struct recorded_decision decision;
    struct event_part part;
    if (!recording->layouts)
        return accepted(recording_describe(recording, &event, &unstated, error), error);
    if (event.transition != TRANSITION_L1_ACCEPT)
        accepted(event_check_transition(recording, &event, error), error);
    else if (accepted(event_read_decision(recording, &event, &decision, error), error) &&
             decision_is_veto(&decision))
        accepted(event_check_vetoed(recording, &event, error), error);
    else if (accepted(event_read_part(recording, &event, 0, &part, error), error))
        decode_part(recording, &part, error);
    return true;
}

static void check_blocks(const struct xtc2_datagram *datagram)
{
    for (size_t i = 0; i < datagram->block_count; i++) {
        struct xtc2_cursor cursor = {.block = &datagram->blocks[i]};
        for (struct xtc2_value value; xtc2_next_value(&cursor, &value);)
            REQUIRE(value.data > datagram->bytes &&
                    value.data + value.bytes <= datagram->bytes + datagram->size);
        REQUIRE(cursor.field == cursor.block->names->field_count);
    }
}

/* Each in memory of its own, since the reader's window would hide a read past a datagram's end. */
static void parse_datagrams(struct input input, struct error *error)
{
    struct xtc2_parser parser = {0};
    struct recording recording = {0};
    bool parsed = true, understood = true;
    for (uint64_t at = 0, size; parsed && input.size - at >= sizeof(struct xtc2_datagram_header);
         at += size) {
        size = offsetof(struct xtc2_datagram_header, root) +
               load_u32(input.bytes + at + offsetof(struct xtc2_datagram_header, root.extent));
        if (size < sizeof(struct xtc2_datagram_header) || size > input.size - at)
            break;
        uint8_t *bytes = memcpy(exact_memory(size), input.bytes + at, size);
        struct xtc2_datagram datagram = {"input", at, size, bytes};
        if ((parsed = accepted(xtc2_parse(&parser, &datagram, error), error))) {
            check_blocks(&datagram);
            understood = understood && interpret(&recording, &datagram, error);
        }
        free(bytes);
    }
    recording_free(&recording);
    xtc2_parser_free(&parser);
}

static void inspect(struct input input, struct error *error)
{
    struct xtc2_reader *reader;
    REQUIRE(!xtc2_reader_open(input_path(input), &reader, error));
    accepted(xtc_stat(reader, "", error), error);
    xtc2_reader_seek(reader, 0);
    accepted(xtc_dump(reader, "", error), error);
    xtc2_reader_close(reader);
}

void fuzz_xtc2(struct input input)
{
    struct error error = {""};
    parse_datagrams(input, &error);
    /* By the first byte, which only a timestamp holds. */
    if (!input.size || *input.bytes % INSPECTED_SHARE == 0)
        inspect(input, &error);
}

size_t mutate_xtc2(uint8_t *data, size_t size, unsigned seed)
{
    const size_t window = sizeof(struct xtc2_container);
    for (int tries = 0; size > window && tries < 1000; tries++) {
        uint8_t *start = data + (size_t)rand_r(&seed) % (size - window + 1);
        if (load_u32(start + window / 3)) {
            LLVMFuzzerMutate(start, window, window);
            return size;
        }
    }
    return 0;
}
