#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/files.h"
#include "common/hdf5.h"
#include "common/log.h"
#include "common/text.h"
#include "common/util.h"
#include "common/workers.h"
#include "harness/commands.h"
#include "harness/recording.h"

enum {
    TIMESTAMPS_PER_CHUNK = 1024
};

struct exporter {
    struct xtc2_run *run;
    struct workers *workers;
    struct recording recording;
    hid_t file, type;
    struct dataset frames, timestamps;
    uint64_t events;

    /* Of the event in hand. */
    uint8_t *pixels;
    size_t panel_bytes;
    struct panel_stream streams[DETECTOR_MAX_PANELS];
    enum status statuses[DETECTOR_MAX_PANELS];
    struct error errors[DETECTOR_MAX_PANELS];
};

static enum status configure(struct exporter *exporter, const struct xtc2_event *event, struct error *error)
{
    struct recording *recording = &exporter->recording;
    if (event->transition != TRANSITION_CONFIGURE)
        return XTC2_FAIL_AT(error, event->first, event->first->bytes,
                            "the run does not begin with Configure");
    TRY(recording_describe(recording, event, error));
    exporter->type = codec_holds_words(recording->codec) ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT;
    exporter->panel_bytes = recording_pixels(recording) * H5Tget_size(exporter->type);
    if (!(exporter->pixels = calloc(recording->panels, exporter->panel_bytes)))
        return FAIL_NO_MEMORY(error);
    TRY(dataset_create(exporter->file, "/entry/data/data", exporter->type,
                       SHAPE(0, recording->panels, recording->rows, recording->cols),
                       SHAPE(1, 1, recording->rows, recording->cols), &exporter->frames, error));
    return dataset_create(exporter->file, "/entry/data/timestamp", H5T_NATIVE_UINT64, SHAPE(0),
                          SHAPE(TIMESTAMPS_PER_CHUNK), &exporter->timestamps, error);
}

static void decode_panel(void *context, size_t panel, unsigned worker)
{
    (void)worker;
    struct exporter *exporter = context;
    const struct panel_stream *stream = &exporter->streams[panel];
    exporter->statuses[panel] =
        decode_stream(&exporter->recording.layouts[panel], stream->bytes, stream->size,
                      exporter->pixels + panel * exporter->panel_bytes, &exporter->errors[panel]);
}

static enum status decode_event(struct exporter *exporter, const struct xtc2_event *event,
                                struct error *error)
{
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (part && part->damage)
            return XTC2_FAIL_AT(error, part, part->bytes, "it has damage 0x%x", part->damage);
    }
    TRY(recording_find_streams(&exporter->recording, event, exporter->streams, error));
    workers_run(exporter->workers, exporter->recording.panels, decode_panel, exporter);
    for (uint32_t panel = 0; panel < exporter->recording.panels; panel++)
        if (exporter->statuses[panel])
            return FAIL(error, exporter->statuses[panel], "panel %u: %s", panel,
                        exporter->errors[panel].message);
    return STATUS_OK;
}

static enum status add_event(struct exporter *exporter, const struct xtc2_event *event, struct error *error)
{
    if (recording_find_checksum(event))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds checksums in place of frames; repeat the run with --sink file",
                    event->first->file);
    enum status status = decode_event(exporter, event, error);
    if (status) {
        error_prefix(error, "event %" PRIu64, exporter->events);
        return status;
    }
    exporter->events++;
    TRY(dataset_append(&exporter->frames, 1, exporter->type, exporter->pixels, error));
    return dataset_append(&exporter->timestamps, 1, H5T_NATIVE_UINT64, &event->timestamp, error);
}

static enum status write_events(struct exporter *exporter, struct error *error)
{
    bool ended = false;
    for (;;) {
        const struct xtc2_event *event;
        TRY(xtc2_run_next(exporter->run, &event, error));
        if (!event)
            break;
        if (!exporter->pixels)
            TRY(configure(exporter, event, error));
        else if (event->transition == TRANSITION_CONFIGURE)
            return XTC2_FAIL_AT(error, event->first, event->first->bytes, "a second Configure");
        else if (event->transition == TRANSITION_L1_ACCEPT)
            TRY(add_event(exporter, event, error));
        ended |= event->transition == TRANSITION_END_RUN;
    }
    if (!exporter->events)
        return FAIL(error, STATUS_WRONG_DATA, "the run holds no events");
    if (!ended)
        log_line("the run has no EndRun, so later events may be missing");
    return hdf5_flush(exporter->file, error);
}

/* The file gets its name only when it is whole, so a failure also leaves an earlier one as it was. */
static enum status write_file(struct exporter *exporter, const char *path, struct error *error)
{
    char partial[PATH_MAX];
    TRY(text_format(partial, sizeof partial, error, "%s.%d.partial", path, getpid()));
    TRY(hdf5_create(partial, &exporter->file, error));
    enum status status = write_events(exporter, error);
    hdf5_close(exporter->file);
    if (!status && rename(partial, path))
        status = FAIL(error, STATUS_HOST, "cannot write %s: %s", path, strerror(errno));
    if (status)
        unlink(partial);
    return status;
}

static enum status export_run(struct exporter *exporter, const struct options *options, struct error *error)
{
    const struct recording *recording = &exporter->recording;
    TRY(path_check_writable(options->out, options->force, error));
    TRY(xtc2_run_open(options->arguments[0], &exporter->run, error));
    TRY(workers_create((unsigned)options->threads, &exporter->workers, error));
    TRY(write_file(exporter, options->out, error));
    printf("%s: /entry/data/data is (%" PRIu64 ", %u, %u, %u), decoded from %s\n", options->out,
           exporter->events, recording->panels, recording->rows, recording->cols,
           codec_names[recording->codec]);
    return STATUS_OK;
}

static enum status run_export(const struct options *options, struct error *error)
{
    struct exporter *exporter = calloc(1, sizeof *exporter);
    if (!exporter)
        return FAIL_NO_MEMORY(error);
    enum status status = export_run(exporter, options, error);
    free(exporter->pixels);
    recording_free(&exporter->recording);
    workers_destroy(exporter->workers);
    xtc2_run_close(exporter->run);
    free(exporter);
    return status;
}

const struct command command_export = {
    .name = "export",
    .usage = "XTC_DIR --out FILE.h5 [options]",
    .summary = "Decode a run's frames into HDF5",
    .example = "beamrig export out/xtc --out frames.h5",
    .groups = OPTIONS_OUT | OPTIONS_THREADS | OPTIONS_FORCE,
    .required = OPTIONS_OUT,
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_export,
};
