/* What an event must hold: the twins' decision, and then either nothing, or its pixels, raw words and peaks.
 */
#include "common/base/util.h"
#include "harness/recording/turns.h"
#include "harness/verify/verifier.h"

static enum status score_frame(struct verifier *verifier, uint64_t frame, uint64_t *score)
{
    TRY(twins_prepare(verifier, frame));
    const struct twin_panel *twins = twins_of(verifier, frame);
    *score = 0;
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        *score += twins[panel].score;
    return STATUS_OK;
}

static void compare_decision(struct verifier *verifier, const struct sent_event *sent, uint64_t score,
                             const struct recorded_decision *found)
{
    uint32_t threshold = verifier->recording.selection.trigger.threshold;
    verifier->verdict->decisions_compared++;
    bool keep = score >= threshold;
    if (found->keep == keep && found->score == score)
        return;
    const char *fault = found->keep ? "wrongly kept" : "wrongly dropped";
    verifier_fail(verifier, "decision", sent->index,
                  "%s: expected score %" PRIu64 ", found %" PRIu64 " (threshold %u)",
                  found->keep == keep ? "wrong score" : fault, score, found->score, threshold);
}

static void count_against_truth(struct trigger_outcome *trigger, bool hit, bool keep)
{
    trigger->hits += hit;
    trigger->hits_lost += hit && !keep;
    trigger->blanks += !hit;
    trigger->blanks_kept += !hit && keep;
}

static bool same_peak(const struct listed_peak *a, const struct listed_peak *b)
{
    return a->panel == b->panel && a->peak.row == b->peak.row && a->peak.col == b->peak.col &&
           bits_of_float(a->peak.intensity) == bits_of_float(b->peak.intensity) &&
           bits_of_float(a->peak.snr) == bits_of_float(b->peak.snr);
}

#define PEAK_FORMAT "panel %u, row %u, column %u, %.9g keV, snr %.9g"
#define PEAK(listed)                                                                                         \
    (listed).panel, (listed).peak.row, (listed).peak.col, (listed).peak.intensity, (listed).peak.snr

static enum status compare_peaks(const struct verifier *verifier, const struct event_part *part,
                                 const struct twin_panel *twins)
{
    size_t at = 0;
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        for (uint32_t i = 0; part->reduced[panel].bytes && i < twins[panel].peak_count; i++, at++) {
            struct listed_peak expected = {panel, twins[panel].peaks[i]};
            if (at == part->peak_count)
                return FAIL(verifier->error, STATUS_WRONG_DATA, "the peak list ends before " PEAK_FORMAT,
                            PEAK(expected));
            struct listed_peak found = event_part_peak(part, at);
            if (!same_peak(&expected, &found))
                return FAIL(verifier->error, STATUS_WRONG_DATA,
                            "expected the peak at " PEAK_FORMAT "; found " PEAK_FORMAT, PEAK(expected),
                            PEAK(found));
        }
    if (at == part->peak_count)
        return STATUS_OK;
    struct listed_peak surplus = event_part_peak(part, at);
    return FAIL(verifier->error, STATUS_WRONG_DATA, "the peak list goes on with " PEAK_FORMAT, PEAK(surplus));
}

static enum status check_raw_presence(const struct verifier *verifier, const struct event_part *part,
                                      bool prescaled)
{
    if (part->has_raw && !prescaled)
        return FAIL(verifier->error, STATUS_WRONG_DATA, "is not prescaled, but holds raw words");
    if (part->has_raw || !prescaled || codec_facts(verifier->recording.codec)->keeps_tiles ||
        verifier->recording.from_slac)
        return STATUS_OK;
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        if (part->reduced[panel].bytes)
            return FAIL(verifier->error, STATUS_WRONG_DATA, "is prescaled, but has no raw words of panel %u",
                        panel);
    return STATUS_OK;
}

/* Dither that repeats from event to event keeps the bound, and brings the bias back. */
static enum status check_origins(const struct verifier *verifier, const struct event_part *part)
{
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++) {
        const struct panel_stream *stream = &part->reduced[panel];
        struct stream_claims claims;
        struct error reported_by_pixels;
        if (!stream->bytes || decode_claims(verifier->recording.codec, stream->bytes, stream->size, &claims,
                                            &reported_by_pixels))
            continue;
        if (claims.has_origin && (claims.timestamp != part->timestamp || claims.panel != panel))
            return FAIL(verifier->error, STATUS_WRONG_DATA,
                        "panel %u has the dither of panel %u at time " XTC2_TIME_FORMAT ", not its own",
                        panel, claims.panel, XTC2_TIME(claims.timestamp));
    }
    return STATUS_OK;
}

enum status contents_check_part(struct verifier *verifier, const struct event_part *part,
                                const struct sent_event *sent, bool *wrong)
{
    if (recording_lists_peaks(&verifier->recording))
        TRY(twins_prepare(verifier, sent->frame));
    TRY(repeats_queue(verifier, part, sent, wrong));
    const struct codec_facts *facts = codec_facts(verifier->recording.codec);
    enum status status =
        facts->varies_by_event && !facts->plug_in ? check_origins(verifier, part) : STATUS_OK;
    *wrong |= status != STATUS_OK;
    TRY(verifier_absorb(verifier, "stream", sent->index, status));
    status = check_raw_presence(verifier, part, sent->prescaled);
    *wrong |= status != STATUS_OK;
    TRY(verifier_absorb(verifier, "prescale", sent->index, status));
    if (!part->peak_data.bytes)
        return STATUS_OK;
    status = compare_peaks(verifier, part, twins_of(verifier, sent->frame));
    *wrong |= status != STATUS_OK;
    return verifier_absorb(verifier, "peaks", sent->index, status);
}

static enum status check_stream(struct verifier *verifier, const struct xtc2_event *event, size_t stream,
                                const struct sent_event *sent, enum check_depth *depth)
{
    const struct xtc2_datagram *datagram = event->parts[stream];
    if (verifier->checked)
        return checked_check_written(verifier, stream, datagram, sent, depth);
    if (datagram && event_find_checksum(datagram))
        return checksums_check(verifier, stream, datagram, sent, depth);
    struct event_part part;
    enum status status = event_read_part(&verifier->recording, event, stream, &part, verifier->error);
    *depth = status ? NOT_CHECKED : CHECKED_BY_PIXELS;
    return status ? verifier_absorb(verifier, "panels", sent->index, status)
                  : contents_check_part(verifier, &part, sent, &verifier->wrong_unheeded);
}

static void count_checked(struct verdict *verdict, enum check_depth depth)
{
    verdict->events_decoded += depth == CHECKED_BY_PIXELS;
    verdict->events_checksummed += depth == CHECKED_BY_CHECKSUM;
    verdict->events_unsampled += depth == CHECKED_BY_HEADER;
}

static enum status check_written(struct verifier *verifier, const struct xtc2_event *event,
                                 const struct sent_event *sent)
{
    enum check_depth least = CHECKED_BY_PIXELS;
    stage_note_written(verifier, sent->frame, event->timestamp);
    for (size_t stream = 0; stream < event->stream_count; stream++) {
        if (turns_holder(&verifier->recording, event, stream) != stream)
            continue;
        enum check_depth depth = NOT_CHECKED;
        TRY(check_stream(verifier, event, stream, sent, &depth));
        least = depth < least ? depth : least;
    }
    count_checked(verifier->verdict, least);
    return STATUS_OK;
}

/* A rank that gave up waiting kept its part, while another may have had a veto in time. So each stream is
 * judged alone. */
static enum status check_undecided(struct verifier *verifier, const struct xtc2_event *event,
                                   const struct sent_event *sent)
{
    enum check_depth least = CHECKED_BY_PIXELS;
    count_against_truth(&verifier->verdict->trigger, sent->hit, true);
    stage_note_written(verifier, sent->frame, event->timestamp);
    for (size_t stream = 0; stream < event->stream_count; stream++) {
        if (turns_holder(&verifier->recording, event, stream) != stream)
            continue;
        struct xtc2_event alone = {.timestamp = event->timestamp, .stream_count = 1};
        struct recorded_decision decision = {.keep = true};
        enum check_depth depth = NOT_CHECKED;
        alone.first = alone.parts[0] = event->parts[stream];
        if (alone.first && !alone.first->damage)
            TRY(verifier_absorb(
                verifier, "decision", sent->index,
                event_read_decision(&verifier->recording, &alone, &decision, verifier->error)));
        if (decision_is_veto(&decision)) {
            TRY(verifier_absorb(verifier, "veto", sent->index,
                                event_check_vetoed(&verifier->recording, &alone, verifier->error)));
            continue;
        }
        TRY(check_stream(verifier, event, stream, sent, &depth));
        least = depth < least ? depth : least;
    }
    count_checked(verifier->verdict, least);
    return STATUS_OK;
}

enum status contents_check(struct verifier *verifier, const struct xtc2_event *event,
                           const struct sent_event *sent, bool damaged)
{
    const struct recording *recording = &verifier->recording;
    struct recorded_decision decision;
    unsigned planted = damaged ? faults_expect(verifier->verdict, sent->index) : 0;
    if (fault_takes_pixels(planted | verifier->delays.damage))
        return verifier_absorb(verifier, "damage", sent->index,
                               event_check_vetoed(recording, event, verifier->error));
    uint64_t score = 0;
    enum status status = verifier->checked ? checked_read(verifier, event, sent, &score) : STATUS_OK;
    if (status)
        return verifier_absorb(verifier, "check", sent->index, status);
    if (verifier->delays.damage)
        return check_undecided(verifier, event, sent);
    status = event_read_decision(recording, event, &decision, verifier->error);
    if (!status && planted && decision_is_veto(&decision))
        verifier_fail(verifier, "decision", sent->index,
                      "was vetoed, although the event builder did not answer");
    /* The event builder keeps a damaged event whatever its score. */
    if (!status && !damaged && recording_has_trigger(recording)) {
        if (!verifier->checked)
            TRY(score_frame(verifier, sent->frame, &score));
        compare_decision(verifier, sent, score, &decision);
    }
    TRY(verifier_absorb(verifier, "decision", sent->index, status));
    count_against_truth(&verifier->verdict->trigger, sent->hit, decision.keep);
    TRY(fidelity_begin_event(verifier, sent, &decision));
    if (!decision_is_veto(&decision)) {
        TRY(check_written(verifier, event, sent));
        return fidelity_end_event(verifier);
    }
    verifier->verdict->ledger.vetoed++;
    return verifier_absorb(verifier, "veto", sent->index,
                           event_check_vetoed(recording, event, verifier->error));
}
