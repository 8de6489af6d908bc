/* Takes a run's events through every check, in file order. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/xtc2/reader.h"
#include "harness/verify/verifier.h"

void verifier_fail(struct verifier *verifier, const char *check, uint64_t event, const char *format, ...)
{
    pixels_flush(verifier);
    struct error text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.message, sizeof text.message, format, arguments);
    va_end(arguments);
    if (event != NO_EVENT)
        error_prefix(&text, "event %" PRIu64, event);
    verdict_record(verifier->verdict, check, event, text.message);
}

enum status verifier_absorb(struct verifier *verifier, const char *check, uint64_t event, enum status status)
{
    if (status != STATUS_WRONG_DATA)
        return status;
    verifier_fail(verifier, check, event, "%s", verifier->error->message);
    verifier->error->message[0] = '\0';
    return STATUS_OK;
}

static enum status prepare_pixels(struct verifier *verifier, const struct xtc2_event *configure)
{
    const struct verify_request *request = verifier->request;
    const struct golden_info *info = &verifier->info;
    struct recording *recording = &verifier->recording;
    struct verdict *verdict = verifier->verdict;
    TRY(recording_describe(recording, configure, verifier->error));
    verdict->codec = codec_names[recording->codec];
    verdict->unit = codec_holds_words(recording->codec) ? "raw word" : "keV";
    if (codec_is_lossy(recording->codec))
        verdict->error_bound = request->error_bound > 0 ? request->error_bound : recording->error_bound;
    if (request->codec != CODEC_COUNT && request->codec != recording->codec)
        verifier_fail(verifier, "configure", NO_EVENT, "the files use codec %s, not %s", verdict->codec,
                      codec_names[request->codec]);
    if (recording->panels != info->panels || recording->rows != info->rows || recording->cols != info->cols)
        return FAIL(verifier->error, STATUS_WRONG_DATA,
                    "the files' panels, rows and columns are (%u, %u, %u), the golden data's (%u, %u, %u)",
                    recording->panels, recording->rows, recording->cols, info->panels, info->rows,
                    info->cols);
    verifier->configure_size = configure->first->size;
    if (!(verifier->configure = malloc(verifier->configure_size)))
        return FAIL_NO_MEMORY(verifier->error);
    memcpy(verifier->configure, configure->first->bytes, verifier->configure_size);
    return pixels_create(verifier);
}

static enum status check_contents(struct verifier *verifier, const struct xtc2_event *event, uint64_t index,
                                  uint64_t frame)
{
    const struct xtc2_block *checksum = recording_find_checksum(event);
    if (checksum && event->stream_count == 1)
        return checksums_check(verifier, event, checksum, index, frame);
    struct panel_stream streams[DETECTOR_MAX_PANELS];
    enum status status = recording_find_streams(&verifier->recording, event, streams, verifier->error);
    return status ? verifier_absorb(verifier, "panels", index, status)
                  : pixels_queue(verifier, streams, index, frame);
}

static enum status check_event(struct verifier *verifier, const struct xtc2_event *event)
{
    uint64_t index = NO_EVENT, frame = 0;
    for (size_t i = 0; i < event->stream_count; i++)
        verifier->file_bytes += event->parts[i] ? event->parts[i]->size : 0;
    if (event->transition == TRANSITION_CONFIGURE && !verifier->begun)
        TRY(verifier_absorb(verifier, "configure", NO_EVENT, prepare_pixels(verifier, event)));
    if (event->transition == TRANSITION_L1_ACCEPT)
        TRY(ledger_enter(verifier, event, &index, &frame));
    if (event->transition == TRANSITION_DISABLE)
        TRY(ledger_reach(verifier, event->timestamp));
    headers_check(verifier, event, index);
    if (index != NO_EVENT && verifier->pixels)
        TRY(check_contents(verifier, event, index, frame));
    return smalldata_check(verifier, event, index);
}

/* Nothing after a cut or malformed datagram can be trusted, so reading stops there. */
static enum status check_files(struct verifier *verifier)
{
    for (;;) {
        const struct xtc2_event *event;
        enum status status = xtc2_run_next(verifier->run, &event, verifier->error);
        if (status)
            return verifier_absorb(verifier, "format", NO_EVENT, status);
        if (!event)
            break;
        TRY(check_event(verifier, event));
    }
    headers_check_end(verifier);
    checksums_check_end(verifier);
    return smalldata_check(verifier, NULL, NO_EVENT);
}

static enum status judge(struct verifier *verifier)
{
    const struct golden_info *info = &verifier->info;
    struct verdict *verdict = verifier->verdict;
    TRY(xtc2_run_open(verifier->request->xtc_folder, &verifier->run, verifier->error));
    TRY(golden_open(verifier->request->golden_path, &verifier->golden, &verifier->info, verifier->error));
    TRY(smalldata_open(verifier));
    TRY(check_files(verifier));
    TRY(ledger_close(verifier));
    TRY(pixels_finish(verifier));

    if (!verdict->events_decoded)
        verifier_fail(verifier, "empty", NO_EVENT, "no event was compared with the golden data");
    double raw_bytes =
        (double)verdict->ledger.written * info->panels * info->rows * info->cols * sizeof(uint16_t);
    verdict->ratio = verifier->file_bytes ? raw_bytes / (double)verifier->file_bytes : 0;
    return STATUS_OK;
}

enum status verify_run(const struct verify_request *request, struct verdict *verdict, struct error *error)
{
    *verdict = (struct verdict){0};
    struct verifier verifier = {.request = request, .verdict = verdict, .error = error};
    enum status status = judge(&verifier);
    for (size_t i = 0; i < XTC2_MAX_STREAMS; i++)
        xtc2_reader_close(verifier.smalldata[i]);
    checksums_destroy(verifier.checksums);
    pixels_destroy(verifier.pixels);
    free(verifier.configure);
    free(verifier.search.missing);
    recording_free(&verifier.recording);
    xtc2_run_close(verifier.run);
    if (verifier.golden)
        golden_reader_close(verifier.golden);
    return status;
}
