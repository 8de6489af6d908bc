#include "harness/recording/recorded_event.h"

#include <inttypes.h>

#include "common/base/util.h"
#include "common/xtc2/check_record.h"

/* Readers would disagree on which of two to take. */
static enum status check_single(const struct xtc2_datagram *datagram, const struct xtc2_block *first,
                                struct error *error)
{
    const struct xtc2_block *second = xtc2_find_next_block(datagram, first);
    if (second)
        return XTC2_FAIL_AT(error, datagram, second->start, "'%s' is there twice",
                            first->names->record.algorithm);
    return STATUS_OK;
}

static enum status read_decision(const struct xtc2_datagram *datagram, struct recorded_decision *decision,
                                 struct error *error)
{
    const struct xtc2_block *block = xtc2_find_block(datagram, XTC2_TRIGGER_DETECTOR, "decision");
    struct xtc2_value keep, score;
    if (!block || !xtc2_find_value(block, "keep", XTC2_U32, 0, &keep) ||
        !xtc2_find_value(block, "score", XTC2_U64, 0, &score))
        return XTC2_FAIL_AT(error, datagram, datagram->bytes, "no decision with u32 'keep' and u64 'score'");
    if (load_u32(keep.data) > 1)
        return XTC2_FAIL_AT(error, datagram, block->start, "keep is %u, not 0 or 1", load_u32(keep.data));
    *decision = (struct recorded_decision){.score = load_u64(score.data), .keep = load_u32(keep.data)};
    return check_single(datagram, block, error);
}

enum status event_read_decision(const struct recording *recording, const struct xtc2_event *event,
                                struct recorded_decision *decision, struct error *error)
{
    *decision = (struct recorded_decision){.keep = true};
    for (size_t i = 0; i < event->stream_count; i++)
        decision->prescaled |= event->parts[i] && event->parts[i]->header.env & TIMING_KEEP_RAW;
    if (!recording_has_trigger(recording))
        return STATUS_OK;
    struct recorded_decision first, other;
    TRY(read_decision(event->first, &first, error));
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (!part || part == event->first)
            continue;
        TRY(read_decision(part, &other, error));
        if (other.keep != first.keep || other.score != first.score)
            return XTC2_FAIL_AT(error, part, part->bytes,
                                "the streams disagree: keep %d and score %" PRIu64
                                " here, keep %d and score %" PRIu64 " in %s",
                                other.keep, other.score, first.keep, first.score, event->first->file);
    }
    decision->keep = first.keep;
    decision->score = first.score;
    return STATUS_OK;
}

static const struct xtc2_block *find_peaks(const struct xtc2_datagram *datagram)
{
    return xtc2_find_block(datagram, XTC2_TRIGGER_DETECTOR, "peaks");
}

const struct xtc2_block *event_find_checksum(const struct xtc2_datagram *datagram)
{
    return xtc2_find_block(datagram, XTC2_EXPERIMENT, XTC2_CHECKSUM_ALGORITHM);
}

enum status event_check_vetoed(const struct recording *recording, const struct xtc2_event *event,
                               struct error *error)
{
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        struct check_record checked;
        if (part && check_record_read(part, &checked) && checked.panels_compared)
            return XTC2_FAIL_AT(error, part, part->bytes,
                                "it is vetoed, but its pixels reached the check sink");
        for (size_t b = 0; part && b < part->block_count; b++) {
            const struct xtc2_block *block = &part->blocks[b];
            const struct xtc2_names_record *record = &block->names->record;
            if (!strcmp(record->detector_name, recording->detector) || block == find_peaks(part) ||
                block == event_find_checksum(part))
                return XTC2_FAIL_AT(error, part, block->start, "it is vetoed, but holds '%s'",
                                    record->algorithm);
        }
    }
    return STATUS_OK;
}

enum status event_check_transition(const struct recording *recording, const struct xtc2_event *event,
                                   struct error *error)
{
    bool has_run_info = false;
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (!part)
            continue;
        has_run_info |= xtc2_find_block(part, "runinfo", "runinfo") != NULL;
        if (xtc2_find_block(part, recording->detector, recording->algorithm) ||
            xtc2_find_block(part, recording->detector, codec_names[PRESCALE_CODEC]))
            return XTC2_FAIL_AT(error, part, part->bytes, "%s holds pixels",
                                transition_name(event->transition));
    }
    if (event->transition == TRANSITION_BEGIN_RUN && !has_run_info)
        return XTC2_FAIL_AT(error, event->first, event->first->bytes, "BeginRun has no 'runinfo'");
    return STATUS_OK;
}

static enum status find_streams(const struct recording *recording, const struct xtc2_datagram *datagram,
                                size_t stream, enum codec codec, struct panel_stream *streams,
                                struct error *error)
{
    bool raw = codec_facts(codec)->keeps_tiles;
    const char *name = raw ? codec_names[codec] : recording->algorithm;
    for (size_t i = 0; i < datagram->block_count; i++) {
        const struct xtc2_block *block = &datagram->blocks[i];
        const struct xtc2_names_record *record = &block->names->record;
        if (strcmp(record->detector_name, recording->detector) != 0 || strcmp(record->algorithm, name) != 0)
            continue;
        uint32_t panel = recording_panel_of(recording, record->segment);
        struct xtc2_value array;
        if (panel >= recording->panels ||
            recording->stream_of_panel[panel] != recording_first_turn(recording, stream))
            return XTC2_FAIL_AT(error, datagram, block->start, "Configure does not describe panel %u",
                                record->segment);
        if (streams[panel].bytes)
            return XTC2_FAIL_AT(error, datagram, block->start, "panel %u is there twice", panel);
        bool words = raw && recording->layouts[panel].tiling.packing == PACKING_WORDS;
        const char *field = recording->raw_field ? recording->raw_field : name;
        if (!xtc2_find_value(block, field, words ? XTC2_U16 : XTC2_U8, raw ? -1 : 1, &array))
            return XTC2_FAIL_AT(error, datagram, block->start, "panel %u has no %s array '%s'", panel,
                                words ? "u16" : "u8", field);
        const uint32_t *wanted = recording->raw_shape, *found = array.shape;
        if (raw && wanted[0] && memcmp(found, wanted, sizeof array.shape) != 0)
            return XTC2_FAIL_AT(error, datagram, block->start,
                                "panel %u has raw words of shape (%u, %u, %u, %u), not (%u, %u, %u, %u)",
                                panel, found[0], found[1], found[2], found[3], wanted[0], wanted[1],
                                wanted[2], wanted[3]);
        streams[panel] = (struct panel_stream){array.data, array.bytes};
    }
    return STATUS_OK;
}

static enum status read_peaks(const struct xtc2_datagram *datagram, struct event_part *part,
                              struct error *error)
{
    static const char *const names[COUNT_OF(part->peak_columns)] = {"panel", "row", "col", "intensity",
                                                                    "snr"};
    const struct xtc2_block *block = find_peaks(datagram);
    if (!block)
        return XTC2_FAIL_AT(error, datagram, datagram->bytes, "the peak list is missing");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct xtc2_value column;
        if (!xtc2_find_value(block, names[i], i < 3 ? XTC2_U32 : XTC2_F32, 1, &column) ||
            (i && column.elements != part->peak_count))
            return XTC2_FAIL_AT(error, datagram, block->start,
                                "the peaks' '%s' is missing, or has the wrong type or length", names[i]);
        part->peak_columns[i] = column.data;
        part->peak_count = column.elements;
    }
    part->peak_data = (struct panel_stream){block->data, block->data_bytes};
    return check_single(datagram, block, error);
}

enum status event_read_part(const struct recording *recording, const struct xtc2_event *event, size_t stream,
                            struct event_part *part, struct error *error)
{
    const struct xtc2_datagram *datagram = event->parts[stream], *place = datagram ? datagram : event->first;
    *part = (struct event_part){.timestamp = place->header.timestamp};
    if (datagram)
        TRY(find_streams(recording, datagram, stream, recording->codec, part->reduced, error));
    if (datagram && !codec_facts(recording->codec)->keeps_tiles && !recording->from_slac)
        TRY(find_streams(recording, datagram, stream, PRESCALE_CODEC, part->raw, error));
    for (uint32_t panel = 0; panel < recording->panels; panel++)
        part->has_raw |= part->raw[panel].bytes != NULL;
    for (uint32_t panel = 0; panel < recording->panels; panel++) {
        if (recording->stream_of_panel[panel] != recording_first_turn(recording, stream))
            continue;
        if (!part->reduced[panel].bytes)
            return XTC2_FAIL_AT(error, place, place->bytes, "panel %u is missing", panel);
        if (part->has_raw && !part->raw[panel].bytes)
            return XTC2_FAIL_AT(error, place, place->bytes, "the raw words of panel %u are missing", panel);
    }
    return datagram && recording_lists_peaks(recording) ? read_peaks(datagram, part, error) : STATUS_OK;
}

enum status event_find_raw(const struct recording *recording, const struct xtc2_event *event,
                           struct panel_stream *raw, struct error *error)
{
    memset(raw, 0, recording->panels * sizeof *raw);
    for (size_t stream = 0; stream < event->stream_count; stream++)
        if (event->parts[stream])
            TRY(find_streams(recording, event->parts[stream], stream, PRESCALE_CODEC, raw, error));
    return STATUS_OK;
}

struct listed_peak event_part_peak(const struct event_part *part, size_t index)
{
    const uint8_t *const *columns = part->peak_columns;
    size_t at = index * sizeof(uint32_t);
    return (struct listed_peak){load_u32(columns[0] + at),
                                {load_u32(columns[1] + at), load_u32(columns[2] + at),
                                 load_f32(columns[3] + at), load_f32(columns[4] + at)}};
}

enum status event_decode_raw(const struct recording *recording, uint32_t panel,
                             const struct panel_stream *raw, uint16_t *words, struct error *error)
{
    struct panel_layout layout = recording->layouts[panel];
    layout.codec = PRESCALE_CODEC;
    return decode_stream(&layout, raw->bytes, raw->size, words, error);
}
