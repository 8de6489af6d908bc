/* The hash sink's files, stream by stream. A golden frame is compared once with the stored event that has its
 * checksum; after that, the frame's events need only carry that checksum. Where streams vary by event, only
 * the sink's sample can be compared. */
#include <stdlib.h>

#include "common/base/checksum.h"
#include "common/base/files.h"
#include "common/base/util.h"
#include "common/reduction/sample.h"
#include "common/xtc2/reader.h"
#include "harness/verify/verifier.h"

struct fingerprint {
    uint64_t checksum, bytes; /* of the streams; of the whole datagram */
};

struct stored_event {
    struct fingerprint print; /* recomputed */
    uint64_t timestamp, offset;
    bool met; /* the run has its event */
};

struct frame_state {
    bool seen;
    bool wrong; /* known only once the pixels are flushed */
    struct fingerprint print;
    uint64_t event; /* that was compared */
};

struct sample_state {
    uint64_t written;
    bool stretch_has_one;
};

struct checksum_check {
    size_t stream;
    char name[32];
    struct xtc2_reader *reader;
    uint64_t unread;  /* offset of the first event that is not yet among `stored`; 0 when no more come */
    uint64_t read_to; /* where the last of them ends */
    struct stored_event *stored; /* by rising timestamp */
    size_t stored_count, stored_capacity;

    struct event_part part; /* of the datagram that the reader holds */
    uint64_t part_offset;   /* or 0 */

    /* For ordinary and for prescaled events. */
    struct sample_state samples[2];
    struct frame_state frames[][2];
};

static bool same_print(struct fingerprint a, struct fingerprint b)
{
    return a.checksum == b.checksum && a.bytes == b.bytes;
}

enum status stored_read_next(struct verifier *verifier, size_t stream, struct xtc2_reader *reader,
                             const struct xtc2_datagram **datagram, struct event_part *part)
{
    TRY(xtc2_reader_next(reader, datagram, verifier->error));
    if (!*datagram)
        return STATUS_OK;
    struct xtc2_event event = {.first = *datagram, .stream_count = stream + 1};
    event.parts[stream] = *datagram;
    return event_read_part(&verifier->recording, &event, stream, part, verifier->error);
}

/* *datagram is NULL at the end of the file. */
static enum status read_at(struct verifier *verifier, struct checksum_check *check, uint64_t offset,
                           const struct xtc2_datagram **datagram)
{
    check->part_offset = 0;
    xtc2_reader_seek(check->reader, offset);
    TRY(stored_read_next(verifier, check->stream, check->reader, datagram, &check->part));
    check->part_offset = *datagram ? offset : 0;
    return STATUS_OK;
}

static size_t digest_streams(const struct panel_stream *streams, size_t count, struct stream_digest *digests)
{
    size_t present = 0;
    for (size_t i = 0; i < count; i++)
        if (streams[i].bytes)
            digests[present++] = checksum_stream(streams[i].bytes, streams[i].size);
    return present;
}

static uint64_t checksum_of(const struct event_part *part, uint32_t panels)
{
    struct stream_digest digests[2 * DETECTOR_MAX_PANELS + 1];
    size_t count = digest_streams(part->reduced, panels, digests);
    count += digest_streams(part->raw, panels, digests + count);
    count += digest_streams(&part->peak_data, 1, digests + count);
    return checksum_event(digests, count);
}

static uint64_t latest_time(const struct checksum_check *check)
{
    return check->stored_count ? check->stored[check->stored_count - 1].timestamp : 0;
}

static enum status store_next(struct verifier *verifier, struct checksum_check *check)
{
    const struct xtc2_datagram *datagram;
    uint64_t offset = check->unread;
    check->unread = 0;
    TRY(read_at(verifier, check, offset, &datagram));
    if (!datagram)
        return STATUS_OK;
    /* A time-out leaves the pixels good, and the run's own copy of the event answers for it. */
    if (datagram->transition != TRANSITION_L1_ACCEPT || datagram->damage & ~DAMAGE_OF_TIME_OUT ||
        datagram->header.timestamp <= latest_time(check))
        return XTC2_FAIL_AT(verifier->error, datagram, datagram->bytes,
                            "not an undamaged L1Accept that is later than the one before");
    if (check->stored_count == check->stored_capacity) {
        check->stored_capacity = 2 * check->stored_capacity + 1;
        struct stored_event *larger = reallocarray(check->stored, check->stored_capacity, sizeof *larger);
        if (!larger)
            return FAIL_NO_MEMORY(verifier->error);
        check->stored = larger;
    }
    check->stored[check->stored_count++] = (struct stored_event){
        .print = {checksum_of(&check->part, verifier->recording.panels), datagram->size},
        .timestamp = datagram->header.timestamp,
        .offset = offset,
    };
    check->unread = check->read_to = offset + datagram->size;
    return STATUS_OK;
}

/* Keeping in step with the run reads each stored event only once. */
static enum status store_until(struct verifier *verifier, struct checksum_check *check, uint64_t timestamp)
{
    while (check->unread && latest_time(check) < timestamp)
        TRY(verifier_absorb(verifier, "checksum", NO_EVENT, store_next(verifier, check)));
    return STATUS_OK;
}

enum status stored_open(struct verifier *verifier, size_t stream, struct xtc2_reader **reader)
{
    const struct stream_check *own = &verifier->streams[stream];
    struct error *error = verifier->error;
    char name[32], path[PATH_MAX];
    xtc2_distinct_name((unsigned)stream, name, sizeof name);
    TRY(path_join(path, verifier->request->xtc_folder, name, error));
    if (!path_exists(path))
        return FAIL(error, STATUS_WRONG_DATA, "the events are %s, but %s is missing",
                    verifier->checked ? "a check's findings" : "checksums", name);
    TRY(xtc2_reader_open(path, reader, error));
    const struct xtc2_datagram *datagram;
    TRY(xtc2_reader_next(*reader, &datagram, error));
    if (datagram->size != own->configure_size || memcmp(datagram->bytes, own->configure, datagram->size) != 0)
        return XTC2_FAIL_AT(error, datagram, datagram->bytes, "not the run's Configure");
    return STATUS_OK;
}

static enum status open_stored_events(struct verifier *verifier, struct checksum_check *check)
{
    TRY(stored_open(verifier, check->stream, &check->reader));
    check->unread = check->read_to = verifier->streams[check->stream].configure_size;
    return STATUS_OK;
}

static enum status create(struct verifier *verifier, size_t stream)
{
    struct checksum_check *check = verifier->streams[stream].checksums =
        calloc(1, sizeof *check + verifier->info.frames * sizeof *check->frames);
    if (!check)
        return FAIL_NO_MEMORY(verifier->error);
    check->stream = stream;
    xtc2_distinct_name((unsigned)stream, check->name, sizeof check->name);
    return verifier_absorb(verifier, "checksum", NO_EVENT, open_stored_events(verifier, check));
}

static int compare_time(const void *timestamp, const void *entry)
{
    uint64_t a = *(const uint64_t *)timestamp, b = ((const struct stored_event *)entry)->timestamp;
    return (a > b) - (a < b);
}

static struct stored_event *find_by_time(struct checksum_check *check, uint64_t timestamp)
{
    if (!check->stored_count)
        return NULL;
    return bsearch(&timestamp, check->stored, check->stored_count, sizeof *check->stored, compare_time);
}

static const struct stored_event *find_by_print(const struct checksum_check *check, struct fingerprint print)
{
    for (size_t i = 0; i < check->stored_count; i++)
        if (same_print(check->stored[i].print, print))
            return &check->stored[i];
    return NULL;
}

#define PRINT_FORMAT "checksum %016" PRIx64 " and %" PRIu64 " bytes"

static enum status compare_stored(struct verifier *verifier, struct checksum_check *check,
                                  const struct stored_event *stored, struct fingerprint print,
                                  const struct sent_event *sent, bool *wrong)
{
    const struct xtc2_datagram *datagram;
    *wrong = !stored || !same_print(stored->print, print);
    if (!stored) {
        verifier_fail(verifier, "checksum", sent->index,
                      "%s, byte %" PRIu64 ": no event before here has its " PRINT_FORMAT, check->name,
                      check->read_to, print.checksum, print.bytes);
        return STATUS_OK;
    }
    if (check->part_offset != stored->offset)
        TRY(read_at(verifier, check, stored->offset, &datagram));
    TRY(contents_check_part(verifier, &check->part, sent, wrong));
    if (!same_print(stored->print, print))
        verifier_fail(verifier, "checksum", sent->index,
                      "has " PRINT_FORMAT ", but its copy in %s " PRINT_FORMAT, print.checksum, print.bytes,
                      check->name, stored->print.checksum, stored->print.bytes);
    return STATUS_OK;
}

static enum status judge(struct verifier *verifier, struct checksum_check *check, struct stored_event *own,
                         struct fingerprint print, const struct sent_event *sent, enum check_depth *depth)
{
    struct frame_state *state = &check->frames[sent->frame][sent->prescaled];
    if (state->seen)
        pixels_flush(verifier);
    bool verified = state->seen && !state->wrong, same = state->seen && same_print(state->print, print);
    *depth = CHECKED_BY_CHECKSUM;
    if (own || (!verified && !same)) {
        const struct stored_event *stored = own ? own : find_by_print(check, print);
        *depth = stored ? CHECKED_BY_PIXELS : NOT_CHECKED;
        if (!verified)
            *state = (struct frame_state){.seen = true, .print = print, .event = sent->index};
        TRY(compare_stored(verifier, check, stored, print, sent,
                           verified ? &verifier->wrong_unheeded : &state->wrong));
    } else if (!verified) {
        verifier_fail(verifier, "checksum", sent->index, "repeats the wrong event %" PRIu64, state->event);
    }
    if (verified && !same)
        verifier_fail(verifier, "checksum", sent->index,
                      "has " PRINT_FORMAT ", but event %" PRIu64 " of the same frame " PRINT_FORMAT,
                      print.checksum, print.bytes, state->event, state->print.checksum, state->print.bytes);
    return STATUS_OK;
}

static enum status judge_sampled(struct verifier *verifier, struct checksum_check *check,
                                 const struct stored_event *own, struct fingerprint print,
                                 const struct sent_event *sent, enum check_depth *depth)
{
    struct sample_state *state = &check->samples[sent->prescaled];
    struct stretch stretch = sample_stretch_of(state->written++);
    state->stretch_has_one |= own != NULL;
    if (state->written == stretch.first + stretch.length) {
        if (!state->stretch_has_one)
            verifier_fail(verifier, "checksum", sent->index,
                          "ends a stretch of %" PRIu64
                          " events, none of which is in the sample before %s, byte %" PRIu64,
                          stretch.length, check->name, check->read_to);
        state->stretch_has_one = false;
    }
    *depth = own ? CHECKED_BY_PIXELS : CHECKED_BY_HEADER;
    bool *wrong = &verifier->wrong_unheeded;
    return own ? compare_stored(verifier, check, own, print, sent, wrong) : STATUS_OK;
}

enum status checksums_check(struct verifier *verifier, size_t stream, const struct xtc2_datagram *datagram,
                            const struct sent_event *sent, enum check_depth *depth)
{
    if (!verifier->streams[stream].checksums)
        TRY(create(verifier, stream));
    struct checksum_check *check = verifier->streams[stream].checksums;
    const struct xtc2_block *block = event_find_checksum(datagram);
    struct xtc2_value checksum, bytes;
    if (!xtc2_find_value(block, "checksum", XTC2_U64, 0, &checksum) ||
        !xtc2_find_value(block, "bytes", XTC2_U64, 0, &bytes)) {
        verifier_fail(verifier, "checksum", sent->index, "lacks the u64 fields 'checksum' and 'bytes'");
        return STATUS_OK;
    }
    struct fingerprint print = {load_u64(checksum.data), load_u64(bytes.data)};
    verifier->file_bytes += print.bytes - datagram->size;
    TRY(store_until(verifier, check, datagram->header.timestamp));
    struct stored_event *own = find_by_time(check, datagram->header.timestamp);
    if (own)
        own->met = true;
    if (codec_facts(verifier->recording.codec)->varies_by_event || verifier->stage)
        return judge_sampled(verifier, check, own, print, sent, depth);
    return judge(verifier, check, own, print, sent, depth);
}

enum status checksums_check_end(struct verifier *verifier, struct checksum_check *check)
{
    if (!check)
        return STATUS_OK;
    TRY(store_until(verifier, check, UINT64_MAX));
    for (size_t i = 0; i < check->stored_count; i++)
        if (!check->stored[i].met)
            verifier_fail(verifier, "checksum", NO_EVENT,
                          "%s, byte %" PRIu64 ": the run has no event at time " XTC2_TIME_FORMAT, check->name,
                          check->stored[i].offset, XTC2_TIME(check->stored[i].timestamp));
    return STATUS_OK;
}

void checksums_destroy(struct checksum_check *check)
{
    if (!check)
        return;
    xtc2_reader_close(check->reader);
    free(check->stored);
    free(check);
}
