/* The library's decoding of recorded runs. */
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/xtc2/parser.h"
#include "harness/library/call.h"
#include "harness/recording/decoder.h"

enum {
    MOST_THREADS = 1024
};

_Static_assert(sizeof(struct beamrig_peak) == sizeof(struct listed_peak) &&
                   offsetof(struct beamrig_peak, snr) == offsetof(struct listed_peak, peak.snr),
               "the caller gets ours");

/* A stream whose datagrams the caller brings. */
struct given_stream {
    char name[32];
    struct xtc2_parser parser;
    struct xtc2_datagram datagram;
};

struct beamrig_run {
    struct decoder decoder;
    char *folder;
    bool broken; /* the folder's reader has failed */
    uint32_t stream_count;
    struct given_stream *streams;
};

enum beamrig_status beamrig_load_plug_in(const char *path)
{
    struct error error;
    enum status status = path ? plug_in_load(path, &error) : FAIL(&error, STATUS_BAD_INPUT, "it is NULL");
    if (status)
        error_prefix(&error, "plug-in %s", path ? path : "path");
    return call_end(status, &error);
}

static enum status parse_given(struct given_stream *stream, const struct beamrig_datagram *given,
                               enum transition wanted, struct error *error)
{
    struct xtc2_datagram_header header;
    if (given->bytes < sizeof header)
        return FAIL(error, STATUS_BAD_INPUT, "%s: %zu bytes are no datagram", stream->name, given->bytes);
    memcpy(&header, given->data, sizeof header);
    uint64_t size = offsetof(struct xtc2_datagram_header, root) + (uint64_t)header.root.extent;
    if (size < sizeof header || size > min_u64(given->bytes, XTC2_MAX_DATAGRAM))
        return FAIL(error, STATUS_WRONG_DATA, "%s: a datagram of %zu bytes has an extent of %u", stream->name,
                    given->bytes, header.root.extent);
    if (xtc2_transition_of(header.env) != wanted)
        return FAIL(error, STATUS_BAD_INPUT, "%s: the datagram is no %s", stream->name,
                    transition_name(wanted));
    stream->datagram = (struct xtc2_datagram){.file = stream->name, .size = size, .bytes = given->data};
    return xtc2_parse(&stream->parser, &stream->datagram, error);
}

static enum status build_event(struct beamrig_run *run, const struct beamrig_datagram *datagrams,
                               enum transition wanted, struct xtc2_event *event, struct error *error)
{
    *event = (struct xtc2_event){.transition = wanted, .stream_count = run->stream_count};
    for (uint32_t i = 0; datagrams && i < run->stream_count; i++) {
        if (!datagrams[i].data)
            continue;
        TRY(parse_given(&run->streams[i], &datagrams[i], wanted, error));
        event->parts[i] = &run->streams[i].datagram;
        event->first = event->first ? event->first : event->parts[i];
        event->timestamp = event->first->header.timestamp;
        if (event->parts[i]->header.timestamp != event->timestamp)
            return FAIL(error, STATUS_BAD_INPUT, "stream %u has another timestamp than %s", i,
                        event->first->file);
    }
    return event->first ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "no stream has a datagram");
}

static enum status open_given(struct beamrig_run *run, const struct beamrig_run_settings *settings,
                              const struct unstated *unstated, struct error *error)
{
    struct xtc2_event configure;
    if (settings->streams < 1 || settings->streams > XTC2_MAX_STREAMS)
        return FAIL(error, STATUS_BAD_INPUT, "streams is %u, outside 1 to %d", settings->streams,
                    XTC2_MAX_STREAMS);
    if (!(run->streams = calloc(settings->streams, sizeof *run->streams)))
        return FAIL_NO_MEMORY(error);
    run->stream_count = settings->streams;
    for (uint32_t i = 0; i < run->stream_count; i++)
        snprintf(run->streams[i].name, sizeof run->streams[i].name, "stream %u", i);
    TRY(build_event(run, settings->configure, TRANSITION_CONFIGURE, &configure, error));
    return decoder_configure(&run->decoder, &configure, unstated, settings->threads, error);
}

static enum status open_run(struct beamrig_run *run, const struct beamrig_run_settings *theirs,
                            struct error *error)
{
    struct beamrig_run_settings settings = {0};
    TRY(call_read_struct(&settings, sizeof settings, SIZE_THROUGH(struct beamrig_run_settings, error_bound),
                         theirs, "settings", error));
    const uint64_t pixels = (uint64_t)settings.rows * settings.cols;
    if (!settings.folder == !settings.configure)
        return FAIL(error, STATUS_BAD_INPUT, "give either a folder or Configure's datagrams");
    if ((settings.rows || settings.cols) && (pixels < 1 || pixels > DETECTOR_MAX_PIXELS))
        return FAIL(error, STATUS_BAD_INPUT, "a shape of %u x %u is outside 1 to %d pixels", settings.rows,
                    settings.cols, DETECTOR_MAX_PIXELS);
    if (!isfinite(settings.error_bound) || settings.error_bound < 0)
        return FAIL(error, STATUS_BAD_INPUT, "error_bound is %g", settings.error_bound);
    if (settings.threads > MOST_THREADS)
        return FAIL(error, STATUS_BAD_INPUT, "threads is %u, and at most %d", settings.threads, MOST_THREADS);
    const struct unstated unstated = {settings.rows, settings.cols, settings.error_bound,
                                      .shape_option = "its rows and columns", .bound_option = "error_bound"};
    if (settings.configure)
        return open_given(run, &settings, &unstated, error);
    if (!(run->folder = strdup(settings.folder)))
        return FAIL_NO_MEMORY(error);
    return decoder_open(&run->decoder, run->folder, unstated, settings.threads, error);
}

enum beamrig_status beamrig_run_open(const struct beamrig_run_settings *settings, struct beamrig_run **run)
{
    struct error error;
    if (!run)
        return call_end_with(BEAMRIG_BAD_INPUT, "run is NULL");
    *run = calloc(1, sizeof **run);
    enum status status = *run ? open_run(*run, settings, &error) : FAIL_NO_MEMORY(&error);
    if (status) {
        beamrig_run_close(*run);
        *run = NULL;
    }
    return call_end(status, &error);
}

static enum status check_call(const struct beamrig_run *run, const void *out, size_t first_size,
                              const char *name, struct error *error)
{
    return run ? call_check_struct(out, first_size, name, error)
               : FAIL(error, STATUS_BAD_INPUT, "run is NULL");
}

enum beamrig_status beamrig_run_get_info(struct beamrig_run *run, struct beamrig_run_info *info)
{
    struct error error;
    if (check_call(run, info, SIZE_THROUGH(struct beamrig_run_info, codec), "info", &error))
        return call_end(STATUS_BAD_INPUT, &error);
    const struct recording *recording = &run->decoder.recording;
    const struct beamrig_run_info ours = {
        .panels = recording->panels,
        .rows = recording->rows,
        .cols = recording->cols,
        .error_bound = recording->error_bound,
        .flags = (codec_facts(recording->codec)->holds_words ? BEAMRIG_RUN_HOLDS_WORDS : 0) |
                 (recording_lists_peaks(recording) ? BEAMRIG_RUN_LISTS_PEAKS : 0) |
                 (run->decoder.ended ? BEAMRIG_RUN_HAS_ENDED : 0),
        .detector = recording->detector,
        .codec = recording->algorithm,
    };
    call_write_struct(info, &ours, sizeof ours);
    return BEAMRIG_OK;
}

static enum status check_event_call(const struct beamrig_run *run, const struct beamrig_event *event,
                                    bool from_folder, struct error *error)
{
    TRY(check_call(run, event, SIZE_THROUGH(struct beamrig_event, peaks), "event", error));
    if (from_folder != !!run->folder)
        return FAIL(error, STATUS_BAD_INPUT, "this run takes beamrig_run_%s()",
                    run->folder ? "next" : "take");
    return run->broken ? FAIL(error, STATUS_BAD_INPUT, "nothing can be read after that failure") : STATUS_OK;
}

static void describe_event(const struct decoder *decoder, struct beamrig_event *event)
{
    const bool written = decoder->fate == EVENT_WRITTEN;
    const struct beamrig_event ours = {
        .flags = (written ? BEAMRIG_EVENT_HAS_FRAME : 0) | (decoder->has_raw ? BEAMRIG_EVENT_HAS_RAW : 0) |
                 (decoder->fate == EVENT_VETOED ? BEAMRIG_EVENT_VETOED : 0) |
                 (decoder->decision.prescaled ? BEAMRIG_EVENT_PRESCALED : 0) |
                 (decoder->has_score ? BEAMRIG_EVENT_HAS_SCORE : 0) |
                 (decoder->decision.keep ? BEAMRIG_EVENT_KEEP : 0),
        .timestamp = decoder->timestamp,
        .score = decoder->decision.score,
        .damage = decoder->damage,
        .peak_count = (uint32_t)decoder->peak_count,
        .peaks = (const struct beamrig_peak *)decoder->peaks,
    };
    call_write_struct(event, &ours, sizeof ours);
}

enum beamrig_status beamrig_run_next(struct beamrig_run *run, struct beamrig_event *event)
{
    struct error error;
    bool found;
    if (check_event_call(run, event, true, &error))
        return call_end(STATUS_BAD_INPUT, &error);
    enum status status = decoder_next(&run->decoder, &found, &error);
    run->broken = status && !found;
    if (!status && !found)
        return call_end_with(BEAMRIG_ENDED, "the run has no more events");
    if (!status)
        describe_event(&run->decoder, event);
    return call_end(status, &error);
}

enum beamrig_status beamrig_run_take(struct beamrig_run *run, const struct beamrig_datagram *datagrams,
                                     struct beamrig_event *event)
{
    struct error error;
    struct xtc2_event built;
    if (check_event_call(run, event, false, &error))
        return call_end(STATUS_BAD_INPUT, &error);
    run->decoder.fate = EVENT_LOST;
    enum status status = build_event(run, datagrams, TRANSITION_L1_ACCEPT, &built, &error);
    if (!status && !(status = decoder_take(&run->decoder, &built, &error)))
        describe_event(&run->decoder, event);
    return call_end(status, &error);
}

static enum status decode(const struct beamrig_run *run, bool raw, void *pixels, size_t bytes,
                          struct error *error)
{
    if (!run || !pixels)
        return FAIL(error, STATUS_BAD_INPUT, "%s is NULL", run ? "the array" : "run");
    const struct decoder *decoder = &run->decoder;
    const struct recording *recording = &decoder->recording;
    size_t width = raw || codec_facts(recording->codec)->holds_words ? sizeof(uint16_t) : sizeof(float);
    size_t needed = recording->panels * recording_pixels(recording) * width;
    if (decoder->fate != EVENT_WRITTEN || (raw && !decoder->has_raw))
        return FAIL(error, STATUS_BAD_INPUT, "no event with %s is in hand", raw ? "raw words" : "a frame");
    if (bytes != needed)
        return FAIL(error, STATUS_BAD_INPUT, "the array has %zu bytes, and needs %zu", bytes, needed);
    return raw ? decoder_raw(decoder, pixels, error) : decoder_frame(decoder, pixels, error);
}

enum beamrig_status beamrig_run_decode(struct beamrig_run *run, void *pixels, size_t bytes)
{
    struct error error;
    return call_end(decode(run, false, pixels, bytes, &error), &error);
}

enum beamrig_status beamrig_run_decode_raw(struct beamrig_run *run, uint16_t *words, size_t bytes)
{
    struct error error;
    return call_end(decode(run, true, words, bytes, &error), &error);
}

void beamrig_run_close(struct beamrig_run *run)
{
    if (!run)
        return;
    decoder_close(&run->decoder);
    for (uint32_t i = 0; i < run->stream_count; i++)
        xtc2_parser_free(&run->streams[i].parser);
    free(run->streams);
    free(run->folder);
    free(run);
}
