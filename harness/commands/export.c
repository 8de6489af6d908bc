#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "golden/file/reader.h"
#include "harness/commands/commands.h"
#include "harness/export/export.h"
#include "harness/recording/slac_recording.h"

enum {
    LOST_EVENTS_NAMED = 10
};

struct lost_row {
    uint64_t event, timestamp;
    uint16_t damage;
};

struct job {
    struct exporter exporter;
    const struct export_format *format;
    uint64_t vetoed, lost;
    struct short_text first_lost;
    char lost_names[3][64];
    struct table *lost_table, *origins;
    bool is_cut;
    struct error cut; /* says where */
};

static enum status note_lost(struct job *job, struct error *error)
{
    const struct decoder *decoder = &job->exporter.decoder;
    const struct lost_row row = {decoder->events - 1, decoder->timestamp, decoder->damage};
    struct column columns[] = {
        {"event", H5T_NATIVE_UINT64, offsetof(struct lost_row, event)},
        {"timestamp", H5T_NATIVE_UINT64, offsetof(struct lost_row, timestamp)},
        {"damage", H5T_NATIVE_UINT16, offsetof(struct lost_row, damage)},
        {0},
    };
    for (size_t i = 0; !job->lost && columns[i].name; i++) {
        snprintf(job->lost_names[i], sizeof job->lost_names[i], "%s/left_out/%s", job->format->entry,
                 columns[i].name);
        columns[i].name = job->lost_names[i];
    }
    if (!job->lost)
        TRY(table_create(job->exporter.file, columns, &job->lost_table, error));
    if (job->lost++ < LOST_EVENTS_NAMED)
        text_append(job->first_lost.text, sizeof job->first_lost.text, "%s%" PRIu64,
                    job->lost > 1 ? ", " : "", row.event);
    return table_add(job->lost_table, &row, error);
}

/* Files look whole after an emulator that was stopped early, and without the last rank's. Only the golden
 * file knows. */
static bool lacks_some_of_plan(const struct exporter *exporter, struct error *cause)
{
    const struct export_request *request = exporter->request;
    char beside[PATH_MAX];
    struct golden_reader *golden;
    struct golden_info info;
    if (path_join(beside, request->folder, "../golden.h5", cause) ||
        golden_open(request->golden[0] ? request->golden : beside, &golden, &info, cause))
        return false;
    const struct recording *recording = &exporter->decoder.recording;
    const bool same_run =
        info.plan && exporter->decoder.events <= info.events && !strcmp(info.xtc2.name, recording->detector);
    const bool lacks = same_run && (golden_triggers_left(&info) || recording->panels < info.panels);
    if (lacks && recording->panels < info.panels)
        error_format(cause, "the files have %u of the %u panels that were sent", recording->panels,
                     info.panels);
    else if (lacks)
        error_format(cause,
                     "the emulator stopped after %" PRIu64 " of the %" PRIu64 " events that were asked for",
                     info.events, info.plan->triggers);
    golden_reader_close(golden);
    return lacks;
}

static enum status mark_whether_cut(struct job *job, struct error *error)
{
    const struct exporter *exporter = &job->exporter;
    job->is_cut =
        xtc2_run_check_ends(exporter->decoder.run, &job->cut) || lacks_some_of_plan(exporter, &job->cut);
    TRY(attribute_write(exporter->file, "complete", H5T_NATIVE_UINT8, 1, &(uint8_t){!job->is_cut}, error));
    return job->is_cut ? attribute_write_text(exporter->file, "cut_short", job->cut.message, error)
                       : STATUS_OK;
}

static enum status write_events(struct job *job, struct error *error)
{
    struct exporter *exporter = &job->exporter;
    struct decoder *decoder = &exporter->decoder;
    char origins[64];
    snprintf(origins, sizeof origins, "%s/source", job->format->entry);
    TRY(job->format->begin(exporter, error));
    TRY(provenance_create_table(&exporter->provenance, exporter->file, origins, &job->origins, error));
    for (;;) {
        bool found;
        TRY(decoder_next(decoder, &found, error));
        if (!found)
            break;
        if (decoder->fate == EVENT_WRITTEN) {
            TRY(gpu_decoder_frame(&exporter->on_gpu, &exporter->decoder, exporter->pixels, error));
            TRY(provenance_add(&exporter->provenance, decoder->timestamp, job->origins, error));
        }
        if (decoder->fate == EVENT_LOST)
            TRY(note_lost(job, error));
        TRY(job->format->add(exporter, error));
        exporter->written += decoder->fate == EVENT_WRITTEN;
        job->vetoed += decoder->fate == EVENT_VETOED;
    }
    if (job->lost == decoder->events)
        return FAIL(error, STATUS_WRONG_DATA, "all %" PRIu64 " events are damaged or incomplete", job->lost);
    if (job->lost)
        TRY(table_flush(job->lost_table, error));
    if (job->origins)
        TRY(table_flush(job->origins, error));
    if (job->format->end)
        TRY(job->format->end(exporter, error));
    TRY(mark_whether_cut(job, error));
    return hdf5_flush(exporter->file, error);
}

static enum status write_file(struct job *job, struct output *output, struct error *error)
{
    TRY(hdf5_create(output->draft, &job->exporter.file, error));
    enum status status = attribute_write_text(job->exporter.file, EXPORT_ATTRIBUTE, beamrig_version, error);
    status = status ? status : write_events(job, error);
    hdf5_close(job->exporter.file);
    return status ? status : output_keep(output, error);
}

/* Reading a run costs little beside decoding it, and tells how many frames it has. */
static enum status check_room(const struct export_request *request, struct unstated unstated, double *frames,
                              struct error *error)
{
    struct decoder decoder = {0};
    struct error reported_later;
    *frames = 0;
    bool found = !decoder_open(&decoder, request->folder, unstated, 1, &reported_later);
    const struct recording *recording = &decoder.recording;
    while (found && !decoder_next(&decoder, &found, &reported_later))
        *frames += found && decoder.fate == EVENT_WRITTEN;
    double pixels = *frames * recording->panels * (double)recording_pixels(recording);
    double bytes =
        pixels * (double)(codec_facts(recording->codec)->holds_words ? sizeof(uint16_t) : sizeof(float));
    decoder_close(&decoder);
    return output_check_room(request->out, "the frames", bytes, error);
}

static void report_left_out(const struct job *job)
{
    const struct decoder *decoder = &job->exporter.decoder;
    if (job->vetoed || recording_has_trigger(&decoder->recording))
        printf("%" PRIu64 " of %" PRIu64 " events were vetoed\n", job->vetoed, decoder->events);
    if (job->lost)
        log_line("%" PRIu64 " of %" PRIu64
                 " events are damaged or incomplete, and were left out: %s%s (see %s/left_out)",
                 job->lost, decoder->events, job->first_lost.text,
                 job->lost > LOST_EVENTS_NAMED ? ", ..." : "", job->format->entry);
    if (job->is_cut)
        log_line("%s, so the export is marked as cut short", job->cut.message);
}

static enum status check_geometry_options(const struct options *options, struct error *error)
{
    static const char *const needed[] = {"detector", "distance", "photon-energy", "beam-pixel"};
    const char *given = options_first_given(options, OPTIONS_FRAMES);
    for (size_t i = 0; given && i < COUNT_OF(needed); i++)
        if (!options_given(options, needed[i]))
            return FAIL(error, STATUS_BAD_INPUT, "a geometry from --%s also needs --%s", given, needed[i]);
    return STATUS_OK;
}

/* Chooses the back end for so many frames, and makes `pixels`. */
static enum status open_device(struct exporter *exporter, double frames, struct error *error)
{
    const struct recording *recording = &exporter->decoder.recording;
    struct device *device = &exporter->device;
    const size_t pixels = recording->panels * recording_pixels(recording);
    const struct device_wish wish = {exporter->request->device, frames * (double)pixels,
                                     exporter->decoder.workers, checker_hindrance(recording->layouts)};
    TRY(device_choose(device, &wish, &exporter->place, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, pixels * sizeof(float), &exporter->pixels, error));
    return gpu_decoder_open(&exporter->on_gpu, recording, device, error);
}

static enum status export_run(struct job *job, const struct options *options, const char *member,
                              struct error *error)
{
    struct exporter *exporter = &job->exporter;
    const struct recording *recording = &exporter->decoder.recording;
    const char *of_cxi = options_first_given(options, OPTIONS_SOURCE | OPTIONS_SELECTION);
    struct unstated unstated;
    if (of_cxi && job->format != &export_cxi)
        return FAIL(error, STATUS_BAD_INPUT, "--%s is for CXI, whose file name ends with .cxi", of_cxi);
    TRY(check_geometry_options(options, error));
    struct output *output;
    TRY(options_claim(options, options->out, &output_export, &output, error));
    TRY(unstated_from_settings(&options->scenario.detector, options->shape, &options->scenario.reduce,
                               &unstated, error));
    unstated.member = member;
    TRY(decoder_open(&exporter->decoder, exporter->request->folder, unstated,
                     (unsigned)options->scenario.threads, error));
    TRY(provenance_open(&exporter->provenance, options->golden, exporter->request->folder, recording, error));
    double frames;
    TRY(check_room(exporter->request, unstated, &frames, error));
    TRY(open_device(exporter, frames, error));
    TRY(write_file(job, output, error));
    TRY(job->format->report(exporter, error));
    printf("decoded %s\n", exporter->place.text);
    if (exporter->on_gpu.left_to_host)
        printf("%" PRIu64 " events have streams that only the CPU decodes\n", exporter->on_gpu.left_to_host);
    report_left_out(job);
    return STATUS_OK;
}

static enum status run_export(const struct options *options, struct error *error)
{
    const struct scenario *scenario = &options->scenario;
    char folder[PATH_MAX];
    const char *member = NULL;
    const bool is_file = path_exists(options->arguments[0]) && path_has_suffix(options->arguments[0], "xtc2");
    if (is_file)
        TRY(xtc2_split_member(options->arguments[0], folder, &member, error));
    const struct export_request request = {
        .folder = is_file ? folder : options->arguments[0],
        .out = options->out,
        .guard = options_guard(options),
        .golden = options->golden,
        .device = scenario->device,
        .detector = options_first_given(options, OPTIONS_FRAMES) ? scenario->detector.name : NULL,
        .beam = &scenario->source.beam,
        .peaks = {(float)scenario->trigger.peak_snr, (float)scenario->trigger.peak_noise_floor},
        .peak_option = options_first_given(options, OPTIONS_SELECTION),
    };
    struct job job = {.exporter.request = &request,
                      .format = path_has_suffix(options->out, "cxi") ? &export_cxi : &export_hdf5};
    if (!(job.exporter.state = calloc(1, job.format->state_size)))
        return FAIL_NO_MEMORY(error);
    enum status status = export_run(&job, options, member, error);
    job.format->release(job.exporter.state);
    free(job.exporter.state);
    gpu_decoder_close(&job.exporter.on_gpu);
    device_leave(&job.exporter.device);
    free(job.lost_table);
    free(job.origins);
    provenance_close(&job.exporter.provenance);
    decoder_close(&job.exporter.decoder);
    return status;
}

const struct command command_export = {
    .name = "export",
    .usage = "XTC_DIR --out FILE.h5|FILE.cxi [options]",
    .summary = "Decode a run's frames, decisions and peaks into HDF5, or into CXI for CrystFEL",
    .example = "beamrig export out/xtc --out frames.h5",
    .groups = OPTIONS_BACKEND | OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(
        NEEDS("out", "FILE", "HDF5; or CXI where it ends with .cxi, with a .geom beside it"),
        TAKES_AS("detector", NULL, "gives the panels' shape for SLAC's files, and the pitch for CXI"),
        TAKES("shape"), TAKES_AS("error-bound", NULL, "of SLAC's lc and sleek events, which do not state it"),
        TAKES_AS(
            "golden", NULL,
            "gives the mask, a replay's timestamps and CXI's geometry (default: the one beside XTC_DIR)"),
        TAKES_AS("distance", NULL, "from sample to detector, for CXI without golden data"),
        TAKES_AS("photon-energy", NULL, "for CXI without golden data"),
        TAKES_AS("beam-pixel", NULL,
                 "where the beam meets the plane of panel 0, for CXI without golden data"),
        TAKES("peak-snr"), TAKES("peak-noise-floor"),
        TAKES_AS("plug-in", NULL, "the shared object of the run's codec, where that is a site's own"),
        TAKES_PLUG_IN_TIMEOUT, TAKES("force")),
    .least_arguments = 1,
    .most_arguments = 1,
    .calls_plug_ins = true,
    .run = run_export,
};
