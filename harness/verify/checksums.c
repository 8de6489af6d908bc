/* The hash sink's files. A golden frame is compared once with the stored event that has its checksum; after
 * that, the frame's events need only carry that checksum. */
#include <stdlib.h>

#include "common/checksum.h"
#include "common/files.h"
#include "common/util.h"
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
    enum {
        FRAME_UNSEEN,
        FRAME_VERIFIED,
        FRAME_WRONG
    } outcome;
    struct fingerprint print;
    uint64_t event; /* that settled the outcome */
};

struct checksum_check {
    struct xtc2_reader *reader;
    struct stored_event *stored; /* by rising timestamp */
    size_t stored_count, stored_capacity;
    struct frame_state frames[];
};

static bool same_print(struct fingerprint a, struct fingerprint b)
{
    return a.checksum == b.checksum && a.bytes == b.bytes;
}

static enum status streams_of(struct verifier *verifier, const struct xtc2_datagram *datagram,
                              struct panel_stream *streams)
{
    struct xtc2_event event = {.first = datagram, .stream_count = 1, .parts = {datagram}};
    return recording_find_streams(&verifier->recording, &event, streams, verifier->error);
}

static enum status store(struct verifier *verifier, const struct xtc2_datagram *datagram)
{
    struct checksum_check *check = verifier->checksums;
    uint64_t previous = check->stored_count ? check->stored[check->stored_count - 1].timestamp : 0;
    if (datagram->transition != TRANSITION_L1_ACCEPT || datagram->damage ||
        datagram->header.timestamp <= previous)
        return XTC2_FAIL_AT(verifier->error, datagram, datagram->bytes,
                            "not an undamaged L1Accept that is later than the one before");
    struct panel_stream streams[DETECTOR_MAX_PANELS];
    struct stream_digest digests[DETECTOR_MAX_PANELS];
    TRY(streams_of(verifier, datagram, streams));
    for (uint32_t panel = 0; panel < verifier->recording.panels; panel++)
        digests[panel] = checksum_stream(streams[panel].bytes, streams[panel].size);
    if (check->stored_count == check->stored_capacity) {
        check->stored_capacity = 2 * check->stored_capacity + 1;
        struct stored_event *larger = reallocarray(check->stored, check->stored_capacity, sizeof *larger);
        if (!larger)
            return FAIL_NO_MEMORY(verifier->error);
        check->stored = larger;
    }
    check->stored[check->stored_count++] = (struct stored_event){
        .print = {checksum_event(digests, verifier->recording.panels), datagram->size},
        .timestamp = datagram->header.timestamp,
        .offset = datagram->offset,
    };
    return STATUS_OK;
}

static enum status index_stored_events(struct verifier *verifier)
{
    struct checksum_check *check = verifier->checksums;
    struct error *error = verifier->error;
    char path[PATH_MAX];
    TRY(path_join(path, verifier->request->xtc_folder, XTC2_DISTINCT_FILE, error));
    if (!path_exists(path))
        return FAIL(error, STATUS_WRONG_DATA, "the events are checksums, but %s is missing",
                    XTC2_DISTINCT_FILE);
    TRY(xtc2_reader_open(path, &check->reader, error));
    const struct xtc2_datagram *datagram;
    TRY(xtc2_reader_next(check->reader, &datagram, error));
    if (datagram->size != verifier->configure_size ||
        memcmp(datagram->bytes, verifier->configure, datagram->size) != 0)
        return XTC2_FAIL_AT(error, datagram, datagram->bytes, "not the run's Configure");
    for (;;) {
        TRY(xtc2_reader_next(check->reader, &datagram, error));
        if (!datagram)
            return STATUS_OK;
        TRY(store(verifier, datagram));
    }
}

static enum status create(struct verifier *verifier)
{
    verifier->checksums =
        calloc(1, sizeof(struct checksum_check) + verifier->info.frames * sizeof(struct frame_state));
    if (!verifier->checksums)
        return FAIL_NO_MEMORY(verifier->error);
    return verifier_absorb(verifier, "checksum", NO_EVENT, index_stored_events(verifier));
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

static enum status compare_stored(struct verifier *verifier, const struct stored_event *stored,
                                  uint64_t index, uint64_t frame)
{
    const struct xtc2_datagram *datagram;
    struct panel_stream streams[DETECTOR_MAX_PANELS];
    xtc2_reader_seek(verifier->checksums->reader, stored->offset);
    TRY(xtc2_reader_next(verifier->checksums->reader, &datagram, verifier->error));
    TRY(streams_of(verifier, datagram, streams));
    TRY(pixels_queue(verifier, streams, index, frame));
    pixels_flush(verifier);
    return STATUS_OK;
}

#define PRINT_FORMAT "checksum %016" PRIx64 " and %" PRIu64 " bytes"

/* For an event that is stored itself (`own`), or that claims something new of its frame. */
static enum status judge_by_pixels(struct verifier *verifier, const struct stored_event *own,
                                   struct fingerprint print, uint64_t index, uint64_t frame)
{
    struct frame_state *state = &verifier->checksums->frames[frame];
    const struct stored_event *stored = own ? own : find_by_print(verifier->checksums, print);
    pixels_flush(verifier);
    uint64_t failures_before = verifier->verdict->failure_count;
    if (stored)
        TRY(compare_stored(verifier, stored, index, frame));
    else
        verifier_fail(verifier, "checksum", index, "no event in %s has its " PRINT_FORMAT, XTC2_DISTINCT_FILE,
                      print.checksum, print.bytes);
    if (stored && !same_print(stored->print, print))
        verifier_fail(verifier, "checksum", index, "has " PRINT_FORMAT ", but its copy in %s " PRINT_FORMAT,
                      print.checksum, print.bytes, XTC2_DISTINCT_FILE, stored->print.checksum,
                      stored->print.bytes);
    bool right = verifier->verdict->failure_count == failures_before;
    if (state->outcome != FRAME_VERIFIED)
        *state = (struct frame_state){right ? FRAME_VERIFIED : FRAME_WRONG, print, index};
    return STATUS_OK;
}

static enum status judge(struct verifier *verifier, uint64_t timestamp, struct fingerprint print,
                         uint64_t index, uint64_t frame)
{
    const struct frame_state *state = &verifier->checksums->frames[frame];
    struct stored_event *own = find_by_time(verifier->checksums, timestamp);
    if (own)
        own->met = true;
    bool settled = state->outcome == FRAME_VERIFIED ||
                   (state->outcome == FRAME_WRONG && same_print(state->print, print));
    if (own || !settled)
        TRY(judge_by_pixels(verifier, own, print, index, frame));
    else
        verifier->verdict->events_checksummed++;
    if (state->outcome == FRAME_VERIFIED && !same_print(state->print, print))
        verifier_fail(verifier, "checksum", index,
                      "has " PRINT_FORMAT ", but event %" PRIu64 " of the same frame " PRINT_FORMAT,
                      print.checksum, print.bytes, state->event, state->print.checksum, state->print.bytes);
    if (state->outcome == FRAME_WRONG && state->event != index)
        verifier_fail(verifier, "checksum", index, "repeats the wrong event %" PRIu64, state->event);
    return STATUS_OK;
}

enum status checksums_check(struct verifier *verifier, const struct xtc2_event *event,
                            const struct xtc2_block *block, uint64_t index, uint64_t frame)
{
    if (!verifier->checksums)
        TRY(create(verifier));
    struct xtc2_value checksum, bytes;
    if (!xtc2_find_value(block, "checksum", XTC2_U64, 0, &checksum) ||
        !xtc2_find_value(block, "bytes", XTC2_U64, 0, &bytes)) {
        verifier_fail(verifier, "checksum", index, "lacks the u64 fields 'checksum' and 'bytes'");
        return STATUS_OK;
    }
    struct fingerprint print = {load_u64(checksum.data), load_u64(bytes.data)};
    verifier->file_bytes += print.bytes - event->first->size;
    return judge(verifier, event->timestamp, print, index, frame);
}

void checksums_check_end(struct verifier *verifier)
{
    const struct checksum_check *check = verifier->checksums;
    for (size_t i = 0; check && i < check->stored_count; i++)
        if (!check->stored[i].met)
            verifier_fail(verifier, "checksum", NO_EVENT,
                          "%s, byte %" PRIu64 ": the run has no event at time " XTC2_TIME_FORMAT,
                          XTC2_DISTINCT_FILE, check->stored[i].offset, XTC2_TIME(check->stored[i].timestamp));
}

void checksums_destroy(struct checksum_check *check)
{
    if (!check)
        return;
    xtc2_reader_close(check->reader);
    free(check->stored);
    free(check);
}
