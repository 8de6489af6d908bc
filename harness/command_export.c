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
#include "golden/table.h"
#include "harness/commands.h"
#include "harness/outputs.h"
#include "harness/recorded_event.h"

enum {
    TIMESTAMPS_PER_CHUNK = 1024
};

/* A group of frames and their timestamps. */
struct stack {
    hid_t type;
    struct dataset frames, timestamps;
};

struct decision_row {
    uint64_t timestamp;
    struct decision decision;
};

struct peak_row {
    uint64_t event;
    struct listed_peak listed;
};

struct exporter {
    struct xtc2_run *run;
    struct workers *workers;
    struct recording recording;
    hid_t file;
    struct stack written, prescaled;
    struct table *decisions, *peaks; /* NULL where the run has none */
    uint64_t events;

    /* Of the event in hand. */
    void *pixels;
    size_t panel_bytes;
    bool decoding_raw;
    struct panel_stream reduced[DETECTOR_MAX_PANELS], raw[DETECTOR_MAX_PANELS];
    enum status statuses[DETECTOR_MAX_PANELS];
    struct error errors[DETECTOR_MAX_PANELS];
};

static enum status create_stack(const struct exporter *exporter, const char *frames, const char *timestamps,
                                hid_t type, struct stack *stack, struct error *error)
{
    const struct recording *recording = &exporter->recording;
    stack->type = type;
    TRY(dataset_create(exporter->file, frames, type,
                       SHAPE(0, recording->panels, recording->rows, recording->cols),
                       SHAPE(1, 1, recording->rows, recording->cols), &stack->frames, error));
    return dataset_create(exporter->file, timestamps, H5T_NATIVE_UINT64, SHAPE(0),
                          SHAPE(TIMESTAMPS_PER_CHUNK), &stack->timestamps, error);
}

static uint64_t stack_length(const struct stack *stack)
{
    return stack->frames.shape.dims[0];
}

static enum status create_tables(struct exporter *exporter, struct error *error)
{
    const struct column decisions[] = {
        {"/entry/trigger/timestamp", H5T_NATIVE_UINT64, offsetof(struct decision_row, timestamp)},
        {"/entry/trigger/keep", H5T_NATIVE_UINT8, offsetof(struct decision_row, decision.keep)},
        {"/entry/trigger/score", H5T_NATIVE_UINT64, offsetof(struct decision_row, decision.score)},
        {0},
    };
    const struct column peaks[] = {
        {"/entry/peaks/event", H5T_NATIVE_UINT64, offsetof(struct peak_row, event)},
        {"/entry/peaks/panel", H5T_NATIVE_UINT32, offsetof(struct peak_row, listed.panel)},
        {"/entry/peaks/row", H5T_NATIVE_UINT32, offsetof(struct peak_row, listed.peak.row)},
        {"/entry/peaks/col", H5T_NATIVE_UINT32, offsetof(struct peak_row, listed.peak.col)},
        {"/entry/peaks/intensity", H5T_NATIVE_FLOAT, offsetof(struct peak_row, listed.peak.intensity)},
        {"/entry/peaks/snr", H5T_NATIVE_FLOAT, offsetof(struct peak_row, listed.peak.snr)},
        {0},
    };
    if (recording_has_trigger(&exporter->recording))
        TRY(table_create(exporter->file, decisions, &exporter->decisions, error));
    if (recording_lists_peaks(&exporter->recording))
        TRY(table_create(exporter->file, peaks, &exporter->peaks, error));
    return STATUS_OK;
}

static enum status configure(struct exporter *exporter, const struct xtc2_event *event, struct error *error)
{
    struct recording *recording = &exporter->recording;
    if (event->transition != TRANSITION_CONFIGURE)
        return XTC2_FAIL_AT(error, event->first, event->first->bytes,
                            "the run does not begin with Configure");
    TRY(recording_describe(recording, event, error));
    if (!(exporter->pixels = calloc(recording->panels, recording_pixels(recording) * sizeof(float))))
        return FAIL_NO_MEMORY(error);
    TRY(create_stack(exporter, "/entry/data/data", "/entry/data/timestamp",
                     codec_holds_words(recording->codec) ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT,
                     &exporter->written, error));
    return create_tables(exporter, error);
}

static void decode_panel(void *context, size_t panel, unsigned worker)
{
    (void)worker;
    struct exporter *exporter = context;
    const struct recording *recording = &exporter->recording;
    const struct panel_stream *reduced = &exporter->reduced[panel];
    void *pixels = (uint8_t *)exporter->pixels + panel * exporter->panel_bytes;
    struct error *error = &exporter->errors[panel];
    exporter->statuses[panel] =
        exporter->decoding_raw
            ? event_decode_raw(recording, (uint32_t)panel, &exporter->raw[panel], pixels, error)
            : decode_stream(&recording->layouts[panel], reduced->bytes, reduced->size, pixels, error);
}

static enum status add_frame(struct exporter *exporter, struct stack *stack, uint64_t timestamp,
                             struct error *error)
{
    exporter->decoding_raw = stack == &exporter->prescaled;
    exporter->panel_bytes = recording_pixels(&exporter->recording) * H5Tget_size(stack->type);
    workers_run(exporter->workers, exporter->recording.panels, decode_panel, exporter);
    for (uint32_t panel = 0; panel < exporter->recording.panels; panel++)
        if (exporter->statuses[panel])
            return FAIL(error, exporter->statuses[panel], "panel %u: %s", panel,
                        exporter->errors[panel].message);
    TRY(dataset_append(&stack->frames, 1, stack->type, exporter->pixels, error));
    return dataset_append(&stack->timestamps, 1, H5T_NATIVE_UINT64, &timestamp, error);
}

/* Notes where the stream's panels are, and writes its peaks. */
static enum status take_part(struct exporter *exporter, const struct xtc2_event *event, size_t stream,
                             struct error *error)
{
    const struct recording *recording = &exporter->recording;
    if (event->parts[stream] && event_find_checksum(event->parts[stream]))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds checksums in place of frames; repeat the run with --sink file",
                    event->parts[stream]->file);
    struct event_part part;
    TRY(event_read_part(recording, event, stream, &part, error));
    for (uint32_t panel = 0; panel < recording->panels; panel++)
        if (part.reduced[panel].bytes) {
            exporter->reduced[panel] = part.reduced[panel];
            exporter->raw[panel] = recording->codec == CODEC_RAW ? part.reduced[panel] : part.raw[panel];
        }
    for (size_t i = 0; i < part.peak_count; i++)
        TRY(table_add(exporter->peaks,
                      &(struct peak_row){stack_length(&exporter->written), event_part_peak(&part, i)},
                      error));
    return STATUS_OK;
}

static enum status add_prescaled(struct exporter *exporter, uint64_t timestamp, struct error *error)
{
    for (uint32_t panel = 0; panel < exporter->recording.panels; panel++)
        if (!exporter->raw[panel].bytes)
            return FAIL(error, STATUS_WRONG_DATA, "is prescaled, but has no raw words of panel %u", panel);
    if (!exporter->prescaled.type)
        TRY(create_stack(exporter, "/entry/prescaled/data", "/entry/prescaled/timestamp", H5T_NATIVE_UINT16,
                         &exporter->prescaled, error));
    return add_frame(exporter, &exporter->prescaled, timestamp, error);
}

static enum status export_event(struct exporter *exporter, const struct xtc2_event *event,
                                struct error *error)
{
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_datagram *part = event->parts[i];
        if (part && part->damage)
            return XTC2_FAIL_AT(error, part, part->bytes, "it has damage 0x%x", part->damage);
    }
    struct decision_row row = {.timestamp = event->timestamp};
    TRY(event_read_decision(&exporter->recording, event, &row.decision, error));
    if (exporter->decisions)
        TRY(table_add(exporter->decisions, &row, error));
    if (decision_is_veto(&row.decision))
        return event_check_vetoed(&exporter->recording, event, error);
    for (size_t stream = 0; stream < event->stream_count; stream++)
        TRY(take_part(exporter, event, stream, error));
    TRY(add_frame(exporter, &exporter->written, event->timestamp, error));
    return row.decision.prescaled ? add_prescaled(exporter, event->timestamp, error) : STATUS_OK;
}

static enum status add_event(struct exporter *exporter, const struct xtc2_event *event, struct error *error)
{
    enum status status = export_event(exporter, event, error);
    if (status == STATUS_WRONG_DATA)
        error_prefix(error, "event %" PRIu64, exporter->events);
    exporter->events++;
    return status;
}

static enum status write_events(struct exporter *exporter, struct error *error)
{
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
    }
    if (!exporter->events)
        return FAIL(error, STATUS_WRONG_DATA, "the run holds no events");
    struct error cut;
    if (xtc2_run_check_ends(exporter->run, &cut))
        log_line("%s, so later events may be missing", cut.message);
    if (exporter->decisions)
        TRY(table_flush(exporter->decisions, error));
    if (exporter->peaks)
        TRY(table_flush(exporter->peaks, error));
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
    TRY(output_check_file(options, options->out, error));
    TRY(xtc2_run_open(options->arguments[0], &exporter->run, error));
    TRY(workers_create((unsigned)options->threads, &exporter->workers, error));
    TRY(write_file(exporter, options->out, error));
    printf("%s: /entry/data/data is (%" PRIu64 ", %u, %u, %u), decoded from %s\n", options->out,
           stack_length(&exporter->written), recording->panels, recording->rows, recording->cols,
           codec_names[recording->codec]);
    if (exporter->decisions)
        printf("%" PRIu64 " of %" PRIu64 " events were vetoed; /entry/trigger has the decisions\n",
               exporter->events - stack_length(&exporter->written), exporter->events);
    return STATUS_OK;
}

static enum status run_export(const struct options *options, struct error *error)
{
    struct exporter *exporter = calloc(1, sizeof *exporter);
    if (!exporter)
        return FAIL_NO_MEMORY(error);
    enum status status = export_run(exporter, options, error);
    free(exporter->pixels);
    free(exporter->decisions);
    free(exporter->peaks);
    recording_free(&exporter->recording);
    workers_destroy(exporter->workers);
    xtc2_run_close(exporter->run);
    free(exporter);
    return status;
}

const struct command command_export = {
    .name = "export",
    .usage = "XTC_DIR --out FILE.h5 [options]",
    .summary = "Decode a run's frames, decisions and peaks into HDF5",
    .example = "beamrig export out/xtc --out frames.h5",
    .groups = OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(NEEDS("out", "FILE.h5", "the frames"), TAKES("plug-in"), TAKES("force")),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_export,
};
