/* The check sink's files. Its library has compared each event with a frame of its own making, and this holds
 * those findings to the golden data: that it was the event's frame, that it was drawn right, and that no
 * panel was left out. The events that the sink has stored are decoded and compared here once more. */
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/cli/scenario.h"
#include "common/io/json_file.h"
#include "common/xtc2/check_record.h"
#include "harness/verify/verifier.h"

enum {
    HASHED_FRAMES = 64,
    MOST_WALKED_FRAMES = 256,
};

struct checked {
    uint64_t hashed_below;          /* Later frames would take too long to draw here. */
    uint64_t hashes[HASHED_FRAMES]; /* of the golden frames that check_hashes_frame() picks */
    bool is_hashed[HASHED_FRAMES];
    struct checked_stream {
        struct xtc2_reader *stored;
        bool has_begun;             /* Its first written event has come. */
        struct check_record record; /* of the present event */
    } streams[XTC2_MAX_STREAMS];
};

/* A frame of speckle is reached only by a walk through all before it. */
static bool is_speckle(const struct golden_recipe *recipe)
{
    json_t *options = recipe ? json_loads(recipe->options, 0, NULL) : NULL;
    const bool found = !strcmp(json_text_at(options, "scene"), scene_names[SCENE_SPECKLE]);
    json_decref(options);
    return found;
}

enum status checked_create(struct verifier *verifier)
{
    if (!sink_rows[verifier->recording.sink].checks)
        return STATUS_OK;
    verifier->verdict->was_checked_in_passing = true;
    verifier->checked = calloc(1, sizeof *verifier->checked);
    if (!verifier->checked)
        return FAIL_NO_MEMORY(verifier->error);
    verifier->checked->hashed_below = is_speckle(verifier->info.recipe)
                                          ? max_u64(verifier->info.hashed_frames, MOST_WALKED_FRAMES)
                                          : UINT64_MAX;
    return STATUS_OK;
}

void checked_destroy(struct checked *checked)
{
    for (size_t i = 0; checked && i < XTC2_MAX_STREAMS; i++)
        xtc2_reader_close(checked->streams[i].stored);
    free(checked);
}

static enum status check_hash(struct verifier *verifier, uint64_t frame, uint64_t hash)
{
    struct checked *checked = verifier->checked;
    const size_t place = (size_t)__builtin_popcountll(frame);
    if (!checked->is_hashed[place])
        TRY(golden_read_hash(verifier->golden, frame, &checked->hashes[place], verifier->error));
    checked->is_hashed[place] = true;
    if (hash == checked->hashes[place])
        return STATUS_OK;
    return FAIL(verifier->error, STATUS_WRONG_DATA,
                "the check sink's frame %" PRIu64 " has hash %016" PRIx64 ", and the golden one %016" PRIx64
                "; did drp-gpu have the emulator's scenario?",
                frame, hash, checked->hashes[place]);
}

enum status checked_read(struct verifier *verifier, const struct xtc2_event *event,
                         const struct sent_event *sent, uint64_t *score)
{
    struct error *error = verifier->error;
    uint64_t hash = 0;
    *score = 0;
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i], *place = part ? part : event->first;
        struct check_record *record = &verifier->checked->streams[i].record;
        if (!part || !check_record_read(part, record))
            return XTC2_FAIL_AT(error, place, place->bytes, "the check's record is missing");
        verifier->checked->streams[i].has_begun |= record->is_stored != 0;
        if (record->frame == CHECK_NO_FRAME)
            return FAIL(error, STATUS_WRONG_DATA,
                        "was not compared, as its timing header names no frame that was due");
        if (record->frame != sent->frame)
            return FAIL(error, STATUS_WRONG_DATA,
                        "was compared with frame %" PRIu64 ", and carries frame %" PRIu64, record->frame,
                        sent->frame);
        verifier->file_bytes += record->bytes - part->size;
        hash += record->frame_hash;
        *score += record->score;
    }
    const bool is_due = check_hashes_frame(sent->frame) && sent->frame < verifier->checked->hashed_below;
    return is_due ? check_hash(verifier, sent->frame, hash) : STATUS_OK;
}

/* Sets *wrong where a failure has named what is wrong with it. */
static enum status compare_stored(struct verifier *verifier, size_t stream, const struct xtc2_datagram *own,
                                  const struct sent_event *sent, bool *wrong)
{
    struct checked_stream *state = &verifier->checked->streams[stream];
    const struct xtc2_datagram *datagram;
    struct event_part part;
    if (!state->stored)
        TRY(stored_open(verifier, stream, &state->stored));
    /* An event that failed before it came this far has left its copy unread. */
    do
        TRY(stored_read_next(verifier, stream, state->stored, &datagram, &part));
    while (datagram && datagram->header.timestamp < own->header.timestamp);
    if (!datagram || datagram->header.timestamp != own->header.timestamp ||
        datagram->size != state->record.bytes)
        return FAIL(verifier->error, STATUS_WRONG_DATA,
                    "is not the next of the events that the sink has stored");
    enum status status = contents_check_part(verifier, &part, sent, wrong);
    pixels_flush(verifier);
    return status;
}

static void report_unnamed(struct verifier *verifier, const struct check_record *record, uint64_t event)
{
    const uint32_t row = record->pixel / verifier->info.cols, column = record->pixel % verifier->info.cols;
    struct error text;
    if (record->pixel == CHECK_NO_PIXEL)
        error_format(&text, "its stream or its peaks are wrong");
    else
        error_format(&text, "row %u, column %u is wrong", row, column);
    error_prefix(&text, "event %" PRIu64 ", panel %u, the first of %u that the sink's check failed", event,
                 record->panel, record->panels_wrong);
    pixels_flush(verifier);
    json_t *failure =
        verdict_record(verifier->verdict, FAILURE_DATA, record->pixel == CHECK_NO_PIXEL ? "stream" : "pixels",
                       event, text.message);
    json_object_set_new(failure, "panel", json_integer(record->panel));
    if (record->pixel != CHECK_NO_PIXEL)
        json_object_update_new(failure, json_pack("{si si}", "row", (int)row, "column", (int)column));
}

static uint32_t panels_of(const struct recording *recording, size_t stream)
{
    uint32_t panels = 0;
    for (uint32_t panel = 0; panel < recording->panels; panel++)
        panels += recording->stream_of_panel[panel] == stream;
    return panels;
}

static void count_values(struct verifier *verifier, const struct check_record *record)
{
    struct verdict *verdict = verifier->verdict;
    verdict->max_error = fmax(verdict->max_error, record->max_error);
    if (record->is_stored || codec_facts(verifier->recording.codec)->holds_words)
        return;
    verdict->values_compared += record->panels_compared * recording_pixels(&verifier->recording);
    verdict->values_not_finite += record->not_finite;
}

enum status checked_check_written(struct verifier *verifier, size_t stream,
                                  const struct xtc2_datagram *datagram, const struct sent_event *sent,
                                  enum check_depth *depth)
{
    struct checked_stream *state = &verifier->checked->streams[stream];
    const struct check_record *record = &state->record;
    const uint32_t panels = panels_of(&verifier->recording, stream);
    const double bound = verifier->verdict->error_bound;
    bool is_named = false;
    if (!state->has_begun)
        verifier_fail(verifier, "check", sent->index,
                      "is the first with pixels, and the sink has not stored it");
    state->has_begun = true;
    if (record->is_stored)
        TRY(verifier_absorb(verifier, "check", sent->index,
                            compare_stored(verifier, stream, datagram, sent, &is_named)));
    if (record->panels_wrong && !is_named)
        report_unnamed(verifier, record, sent->index);
    else if (bound > 0 && record->max_error > bound &&
             !is_named) /* `verify --error-bound` may ask for less */
        verifier_fail(verifier, "pixels", sent->index, "has an error of %.9g keV, and the bound is %.7g",
                      record->max_error, bound);
    if (record->panels_compared != panels)
        verifier_fail(verifier, "panels", sent->index, "%u of its stream's %u panels were compared",
                      record->panels_compared, panels);
    else
        *depth = CHECKED_BY_PIXELS;
    count_values(verifier, record);
    return STATUS_OK;
}

enum status checked_take_metrics(struct verifier *verifier)
{
    const struct verify_request *request = verifier->request;
    struct verdict *verdict = verifier->verdict;
    if (!verifier->checked || !request->gated)
        return STATUS_OK;
    if (!request->measured)
        return FAIL(verifier->error, STATUS_BAD_INPUT,
                    "--limits needs the frames, and the check sink keeps none; give --limits to the run");
    verdict->metrics = json_incref(json_object_get(request->measured, "metrics"));
    verdict->fidelity = json_incref(json_object_get(request->measured, "fidelity"));
    if (!verdict->metrics || !verdict->fidelity)
        return FAIL(verifier->error, STATUS_HOST, "the check sink has measured no fidelity metrics");
    fidelity_apply_gates(verifier, 0);
    return STATUS_OK;
}

enum status verify_check_sink_allows(const struct scenario *scenario, bool has_ranks, struct error *error)
{
    if (scenario->source.replay.is_code)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--sink check makes each frame a second time, and the code of --frames-from need not give the "
            "same twice; use --sink file or hash");
    if (has_ranks && scenario->limits[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "--sink check cannot judge --limits with --ranks, as the gates need whole frames; use "
                    "--sink file");
    return STATUS_OK;
}
