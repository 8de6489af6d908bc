#include "harness/recording/turns.h"

#include <string.h>

static bool same_layout(const struct xtc2_block *one, const struct xtc2_block *other)
{
    return one->names->record.segment == other->names->record.segment &&
           one->data_bytes == other->data_bytes && !memcmp(one->data, other->data, one->data_bytes);
}

enum status turns_join(struct recording *recording, const struct xtc2_event *configure, size_t stream,
                       struct error *error)
{
    const struct xtc2_datagram *own = configure->parts[stream];
    const struct xtc2_block *layout = xtc2_find_block(own, recording->detector, XTC2_LAYOUT_ALGORITHM);
    const uint32_t panel = layout ? layout->names->record.segment : DETECTOR_MAX_PANELS;
    if (!xtc2_turn_of(own).count || panel >= DETECTOR_MAX_PANELS || !recording->layouts[panel].rows)
        return STATUS_OK;
    const size_t first_turn = recording->stream_of_panel[panel];
    const struct xtc2_datagram *first = configure->parts[first_turn];
    const struct xtc2_block *theirs = xtc2_find_block(first, recording->detector, XTC2_LAYOUT_ALGORITHM);
    while (layout && theirs && same_layout(layout, theirs)) {
        layout = xtc2_find_next_block(own, layout);
        theirs = xtc2_find_next_block(first, theirs);
    }
    if (layout || theirs || xtc2_turn_of(own).count != xtc2_turn_of(first).count)
        return XTC2_FAIL_AT(error, own, own->bytes,
                            "it takes turns with %s, but their Configures differ in panels or turns",
                            first->file);
    recording->after_first_turn[stream] = (uint8_t)(stream - first_turn);
    return STATUS_OK;
}

enum status turns_check_whole(const struct recording *recording, const struct xtc2_event *configure,
                              struct error *error)
{
    for (size_t first = 0; first < configure->stream_count; first++) {
        const struct xtc2_datagram *part = configure->parts[first];
        const uint32_t count = recording->after_first_turn[first] ? 0 : xtc2_turn_of(part).count;
        for (uint32_t turn = 0; turn < count; turn++) {
            size_t found = 0;
            for (size_t i = first; i < configure->stream_count; i++)
                found += recording_first_turn(recording, i) == first &&
                         xtc2_turn_of(configure->parts[i]).number == turn;
            if (found != 1)
                return XTC2_FAIL_AT(
                    error, part, part->bytes,
                    "it is one of %u streams that take turns at the events, and that of turn %u is %s", count,
                    turn, found ? "there twice" : "missing");
        }
    }
    return STATUS_OK;
}

static bool has_contents(const struct xtc2_datagram *part)
{
    return part && part->transition == TRANSITION_L1_ACCEPT &&
           part->block_count > (xtc2_find_block(part, XTC2_TRIGGER_DETECTOR, "decision") ? 1u : 0u);
}

size_t turns_holder(const struct recording *recording, const struct xtc2_event *event, size_t stream)
{
    const size_t first = recording_first_turn(recording, stream);
    size_t otherwise = first;
    for (size_t i = first; i < event->stream_count; i++) {
        if (recording_first_turn(recording, i) != first)
            continue;
        if (has_contents(event->parts[i]))
            return i;
        otherwise = event->parts[i] ? otherwise : i;
    }
    return otherwise;
}

enum status turns_check_event(const struct recording *recording, const struct xtc2_event *event,
                              struct error *error)
{
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (has_contents(part) && turns_holder(recording, event, i) != i)
            return XTC2_FAIL_AT(error, part, part->bytes, "the event is in %s too, which takes turns with it",
                                event->parts[turns_holder(recording, event, i)]->file);
    }
    return STATUS_OK;
}
