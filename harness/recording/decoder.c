#include "harness/recording/decoder.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/xtc2/check_record.h"
#include "harness/recording/slac_recording.h"
#include "harness/recording/turns.h"

/* The event builder's: it had no decision in time, and the pixels are good. */
#define HARMLESS_DAMAGE (DAMAGE_DROPPED_CONTRIBUTION | DAMAGE_TIMED_OUT)

static enum status check_agreement(const struct recording *recording, const struct unstated *unstated,
                                   struct error *error)
{
    if (unstated->rows && (unstated->rows != recording->rows || unstated->cols != recording->cols))
        return FAIL(error, STATUS_BAD_INPUT, "the files state panels of %u x %u, not %u x %u",
                    recording->rows, recording->cols, unstated->rows, unstated->cols);
    if (unstated->error_bound > 0 && recording->error_bound > 0 &&
        unstated->error_bound != recording->error_bound)
        return FAIL(error, STATUS_BAD_INPUT, "the files state an error bound of %g, not %g",
                    recording->error_bound, unstated->error_bound);
    return STATUS_OK;
}

/* Without its last stream, a run would pass for that of a smaller detector. */
static enum status check_last_panel(const struct recording *recording, const struct xtc2_datagram *configure,
                                    struct error *error)
{
    const struct xtc2_block *block = xtc2_find_block(configure, XTC2_EXPERIMENT, XTC2_WHOLE_ALGORITHM);
    struct xtc2_value all;
    if (block && xtc2_find_value(block, "panels", XTC2_U32, 0, &all) &&
        load_u32(all.data) > recording->panels)
        return XTC2_FAIL_AT(error, configure, block->start, "no stream declares panel %u of %u",
                            recording->panels, load_u32(all.data));
    return STATUS_OK;
}

enum status decoder_configure(struct decoder *decoder, const struct xtc2_event *configure,
                              const struct unstated *unstated, unsigned threads, struct error *error)
{
    if (configure->transition != TRANSITION_CONFIGURE)
        return XTC2_FAIL_AT(error, configure->first, configure->first->bytes,
                            "the run does not begin with Configure");
    TRY(recording_describe(&decoder->recording, configure, unstated, error));
    TRY(check_last_panel(&decoder->recording, configure->first, error));
    TRY(check_agreement(&decoder->recording, unstated, error));
    if (recording_lists_peaks(&decoder->recording) &&
        !(decoder->peaks = calloc(decoder->recording.panels, PEAKS_MAX * sizeof *decoder->peaks)))
        return FAIL_NO_MEMORY(error);
    return workers_create(decoder->recording.panels > 1 ? threads : 1, &decoder->workers, error);
}

enum status decoder_open(struct decoder *decoder, const char *folder, struct unstated unstated,
                         unsigned threads, struct error *error)
{
    const struct xtc2_event *configure;
    unstated.folder = folder;
    TRY(xtc2_run_open_member(folder, unstated.member, &decoder->run, error));
    TRY(xtc2_run_next(decoder->run, &configure, error));
    return configure ? decoder_configure(decoder, configure, &unstated, threads, error)
                     : FAIL(error, STATUS_WRONG_DATA, "the run holds no events");
}

static enum status add_peaks(struct decoder *decoder, const struct event_part *part, struct error *error)
{
    const struct recording *recording = &decoder->recording;
    size_t total = decoder->peak_count + part->peak_count;
    if (total > (size_t)recording->panels * PEAKS_MAX)
        return FAIL(error, STATUS_WRONG_DATA, "it lists more than %d peaks a panel", PEAKS_MAX);
    for (size_t i = 0; i < part->peak_count; i++) {
        struct listed_peak listed = event_part_peak(part, i);
        if (listed.panel >= recording->panels || listed.peak.row >= recording->rows ||
            listed.peak.col >= recording->cols)
            return FAIL(error, STATUS_WRONG_DATA,
                        "the peak at panel %u, row %u, column %u is off the detector", listed.panel,
                        listed.peak.row, listed.peak.col);
        decoder->peaks[decoder->peak_count++] = listed;
    }
    return STATUS_OK;
}

static enum status take_part(struct decoder *decoder, const struct xtc2_event *event, size_t stream,
                             struct error *error)
{
    const struct recording *recording = &decoder->recording;
    if (event->parts[stream] && event_find_checksum(event->parts[stream]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds checksums in place of frames; repeat the run with --sink file",
                    event->parts[stream]->file);
    if (event->parts[stream] && check_record_read(event->parts[stream], &(struct check_record){0}))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds a check's findings in place of frames; repeat the run with --sink file",
                    event->parts[stream]->file);
    struct event_part part;
    TRY(event_read_part(recording, event, stream, &part, error));
    for (uint32_t panel = 0; panel < recording->panels; panel++) {
        if (!part.reduced[panel].bytes)
            continue;
        decoder->reduced[panel] = part.reduced[panel];
        decoder->raw[panel] =
            codec_facts(recording->codec)->keeps_tiles ? part.reduced[panel] : part.raw[panel];
        if (decoder->has_raw && !decoder->raw[panel].bytes)
            return FAIL(error, STATUS_WRONG_DATA, "is prescaled, but has no raw words of panel %u", panel);
    }
    return add_peaks(decoder, &part, error);
}

/* SLAC's pipeline leaves out what it vetoes, or keeps only the header where the event is prescaled. */
static bool vetoed_by_slac(const struct recording *recording, const struct xtc2_event *event)
{
    bool vetoed = recording->from_slac;
    for (size_t i = 0; vetoed && i < event->stream_count; i++)
        vetoed =
            !event->parts[i] || !xtc2_find_block(event->parts[i], recording->detector, recording->algorithm);
    return vetoed;
}

static enum status take_slac_raw(struct decoder *decoder, const struct xtc2_event *event, struct error *error)
{
    TRY(event_find_raw(&decoder->recording, event, decoder->raw, error));
    decoder->has_raw = true;
    for (uint32_t panel = 0; panel < decoder->recording.panels; panel++)
        decoder->has_raw &= decoder->raw[panel].bytes != NULL;
    return STATUS_OK;
}

static bool lacks_stream(const struct recording *recording, const struct xtc2_event *event, bool or_empty)
{
    for (uint32_t panel = 0; panel < recording->panels; panel++) {
        const struct xtc2_datagram *part =
            event->parts[turns_holder(recording, event, recording->stream_of_panel[panel])];
        if (!part || (or_empty && !xtc2_find_block(part, recording->detector, recording->algorithm)))
            return true;
    }
    return false;
}

static enum status take(struct decoder *decoder, const struct xtc2_event *event, struct error *error)
{
    const struct recording *recording = &decoder->recording;
    TRY(turns_check_event(recording, event, error));
    for (size_t i = 0; i < event->stream_count; i++)
        decoder->damage |= event->parts[i] ? event->parts[i]->damage : 0;
    enum status decided = event_read_decision(recording, event, &decoder->decision, error);
    decoder->has_score = !decided && recording_has_trigger(recording);
    if (decided && !decoder->damage)
        return decided;
    if (decoder->damage & ~HARMLESS_DAMAGE)
        return STATUS_OK;
    if (decision_is_veto(&decoder->decision) || (!decoder->damage && vetoed_by_slac(recording, event))) {
        decoder->decision.keep = false;
        decoder->fate = EVENT_VETOED;
        return event_check_vetoed(recording, event, error);
    }
    if (lacks_stream(recording, event, decoder->damage))
        return STATUS_OK;
    decoder->has_raw = decoder->decision.prescaled && !recording->from_slac;
    for (size_t stream = 0; stream < event->stream_count; stream++)
        if (turns_holder(recording, event, stream) == stream)
            TRY(take_part(decoder, event, stream, error));
    if (recording->from_slac && decoder->decision.prescaled)
        TRY(take_slac_raw(decoder, event, error));
    decoder->only_sampled = !decoder->decision.keep || slac_event_is_unwanted(event);
    decoder->fate = EVENT_WRITTEN;
    return STATUS_OK;
}

/* Only a whole run's events have numbers. */
static enum status name_event(const struct decoder *decoder, enum status status, struct error *error)
{
    if (status == STATUS_WRONG_DATA && decoder->run)
        error_prefix(error, "event %" PRIu64, decoder->events - 1);
    else if (status == STATUS_WRONG_DATA)
        error_prefix(error, "event at time " XTC2_TIME_FORMAT, XTC2_TIME(decoder->timestamp));
    return status;
}

enum status decoder_take(struct decoder *decoder, const struct xtc2_event *event, struct error *error)
{
    decoder->events++;
    decoder->timestamp = event->timestamp;
    decoder->fate = EVENT_LOST;
    decoder->damage = 0;
    decoder->has_raw = false;
    decoder->peak_count = 0;
    return name_event(decoder, take(decoder, event, error), error);
}

enum status decoder_next(struct decoder *decoder, bool *found, struct error *error)
{
    const struct xtc2_event *event;
    *found = false;
    decoder->fate = EVENT_LOST;
    do {
        TRY(xtc2_run_next(decoder->run, &event, error));
        if (!event)
            return decoder->events ? STATUS_OK : FAIL(error, STATUS_WRONG_DATA, "the run holds no events");
        if (event->transition == TRANSITION_CONFIGURE)
            return XTC2_FAIL_AT(error, event->first, event->first->bytes, "a second Configure");
        decoder->ended |=
            event->transition == TRANSITION_END_RUN && !lacks_stream(&decoder->recording, event, false);
    } while (event->transition != TRANSITION_L1_ACCEPT);
    *found = true;
    return decoder_take(decoder, event, error);
}

struct job {
    const struct decoder *decoder;
    bool raw;
    uint8_t *pixels;

    /* The failure of the lowest panel. */
    pthread_mutex_t lock;
    size_t failed_panel;
    enum status status;
    struct error *error;
};

static void decode_panel(void *context, size_t panel, unsigned worker)
{
    (void)worker;
    struct job *job = context;
    const struct recording *recording = &job->decoder->recording;
    const struct panel_stream *reduced = &job->decoder->reduced[panel];
    size_t width = job->raw || codec_facts(recording->codec)->holds_words ? sizeof(uint16_t) : sizeof(float);
    void *pixels = job->pixels + panel * recording_pixels(recording) * width;
    struct error cause;
    enum status status =
        job->raw ? event_decode_raw(recording, (uint32_t)panel, &job->decoder->raw[panel], pixels, &cause)
                 : decode_stream(&recording->layouts[panel], reduced->bytes, reduced->size, pixels, &cause);
    if (!status)
        return;
    pthread_mutex_lock(&job->lock);
    if (!job->status || panel < job->failed_panel) {
        job->failed_panel = panel;
        job->status = FAIL(job->error, status, "panel %zu: %s", panel, cause.message);
    }
    pthread_mutex_unlock(&job->lock);
}

static enum status decode(const struct decoder *decoder, bool raw, void *pixels, struct error *error)
{
    struct job job = {decoder, raw, pixels, PTHREAD_MUTEX_INITIALIZER, .error = error};
    workers_run(decoder->workers, decoder->recording.panels, decode_panel, &job);
    return name_event(decoder, job.status, error);
}

enum status decoder_frame(const struct decoder *decoder, void *pixels, struct error *error)
{
    return decode(decoder, false, pixels, error);
}

enum status decoder_raw(const struct decoder *decoder, uint16_t *words, struct error *error)
{
    return decode(decoder, true, words, error);
}

void decoder_close(struct decoder *decoder)
{
    free(decoder->peaks);
    recording_free(&decoder->recording);
    workers_destroy(decoder->workers);
    xtc2_run_close(decoder->run);
}
