#include "harness/verify/verify.h"
#include "common/base/files.h"
#include "common/io/json_file.h"
#include "harness/commands/commands.h"
#include "harness/commands/named_settings.h"
#include "harness/daq/description.h"
#include "harness/recording/slac_recording.h"
#include "harness/run/folder.h"
#include "harness/run/written.h"

struct verify_own {
    uint64_t configuration;
};

struct stored_run {
    json_t *result;
    bool has_these_files;
    struct run_figures figures;
};

/* A run's figures tell what a busy host did from wrong data. They count only for the very files that the run
 * wrote, which its result.json knows by their hashes. */
static enum status adopt_figures(struct verify_request *request, const char *output,
                                 struct stored_run *stored, struct error *error)
{
    char out[PATH_MAX];
    struct run_folder folder;
    char(*paths)[PATH_MAX] = folder.paths;
    int ranks;
    TRY(path_join(out, request->xtc_folder, "..", error));
    TRY(run_folder_name(&folder, out, error));
    const bool is_drp_gpus = path_exists(paths[RUN_PIPELINE_JSON]);
    if (!(is_drp_gpus || path_exists(paths[RUN_PIPELINE_WORK])) ||
        json_file_load(paths[RUN_RESULT], &stored->result, &(struct error){""}))
        return STATUS_OK;
    TRY(output_spares(paths[RUN_RESULT], output, error));
    json_t *files = written_files(request->xtc_folder, !is_drp_gpus, request->workers);
    const bool same = stored->has_these_files = json_equal(files, json_object_get(stored->result, "files"));
    json_decref(files);
    printf("figures    %s %s\n", same ? "of the run, from" : "none: these are not the files of",
           paths[same ? RUN_LOGS : RUN_RESULT]);
    if (!same || !is_drp_gpus)
        return STATUS_OK;
    request->figures = &stored->figures;
    if (json_take(stored->result, paths[RUN_RESULT], error, "{s{si ss} s{ss}}", "rate", "ranks", &ranks,
                  "link", &request->link, "provenance", "source", &request->capture) ||
        figures_load(paths[RUN_EMULATOR_JSON], paths[RUN_PIPELINE_JSON], (uint32_t)ranks, &stored->figures,
                     error))
        return STATUS_BAD_INPUT;
    return STATUS_OK;
}

/* The files do not show that their run ended behind its triggers. */
static void adopt_lateness(const struct stored_run *stored, struct verdict *verdict)
{
    const json_t *failures = json_object_get(stored->result, "failures");
    for (size_t i = 0; i < json_array_size(failures) && !verdict->failure_counts[FAILURE_SLOW]; i++) {
        const json_t *failure = json_array_get(failures, i);
        if (!strcmp(json_text_at(failure, "class"), "slow"))
            verdict_add_failure(verdict, FAILURE_SLOW, "%s", json_text_at(failure, "message"));
    }
}

static enum status verify(const struct options *options, json_t *settings, const struct description *pipeline,
                          struct error *error)
{
    struct unstated unstated;
    TRY(unstated_from_settings(&options->scenario.detector, options->shape, &options->scenario.reduce,
                               &unstated, error));
    struct verify_request request = {
        .xtc_folder = options->arguments[0],
        .golden_path = options->golden,
        .moved = &options->scenario.source.replay,
        .settings = settings,
        .pipeline = pipeline,
        .configuration = ((const struct verify_own *)options->own)->configuration,
        .error_bound = unstated.error_bound,
        .device = options->scenario.device,
        .rows = unstated.rows,
        .cols = unstated.cols,
    };
    struct output *json;
    TRY(options_claim(options, options->json, &output_verdict, &json, error));
    struct limits limits;
    if (options->scenario.limits[0]) {
        TRY(verify_load_limits(options->scenario.limits, &limits, error));
        request.limits = &limits;
        request.gated = true;
    }
    TRY(workers_create((unsigned)options->scenario.threads, &request.workers, error));
    struct verdict verdict = {0};
    struct stored_run stored = {0};
    enum status status = adopt_figures(&request, options->json, &stored, error);
    status = status ? status : verify_run(&request, &verdict, error);
    if (!status && stored.has_these_files)
        adopt_lateness(&stored, &verdict);
    if (!status)
        verdict_print(&verdict, stdout);
    if (!status)
        status = output_keep_json(json, verdict_to_json(&verdict), error);
    status = status ? status : verdict_status(&verdict, NULL);
    json_decref(stored.result);
    figures_free(&stored.figures);
    verdict_free(&verdict);
    workers_destroy(request.workers);
    return status;
}

static enum status run_verify(const struct options *options, struct error *error)
{
    static const char *const with_trigger[] = {
        "threshold", "peak_snr", "peak_noise_floor", "roi_radius", "bin", "weights", NULL};
    static const char *const nothing[] = {NULL};
    const char *setting = options_first_given(options, OPTIONS_SELECTION);
    if (setting && !options_given(options, "trigger"))
        return FAIL(error, STATUS_BAD_INPUT, "--%s needs --trigger, as the settings are checked together",
                    setting);
    json_t *settings;
    enum status status = named_settings(options, setting ? with_trigger : nothing, &settings, error);
    struct description *pipeline = NULL;
    if (!status && options->scenario.pipeline[0])
        status = description_load(options->scenario.pipeline, &pipeline, error);
    if (!status)
        status = verify(options, settings, pipeline, error);
    description_free(pipeline);
    json_decref(settings);
    return status;
}

const struct command command_verify = {
    .name = "verify",
    .usage = "XTC_DIR --golden FILE.h5 [options]",
    .summary = "Judge XTC2 files against golden data and the settings that it names, or those given here",
    .example = "beamrig verify out/xtc --golden out/golden.h5 --json verdict.json",
    .groups = OPTIONS_CODEC | OPTIONS_SELECTION | OPTIONS_LIMITS | OPTIONS_BACKEND | OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(
        NEEDS("golden", "FILE.h5", "what the detector sent"),
        TAKES_AS("codec", NULL, "that the files must use (default: the golden data's, else any)"),
        TAKES_AS("error-bound", "KEV", "to judge by (default: the golden data's, else the files' own)"),
        TAKES_AS("photon-energy", "KEV",
                 "that photon's files must state (default: the golden data's, else any)"),
        TAKES_AS("extra-beam-time", "SHARE",
                 "that photon's files must state (default: the golden data's, else any)"),
        TAKES_AS("stage", NULL, "that the files must have had (default: the golden data's, else any)"),
        TAKES("stage-settings"),
        TAKES_AS("sink", NULL, "that must have written them (default: the golden data's, else any)"),
        TAKES_AS("detector", NULL, "gives the panels' shape for SLAC's files (default: the golden data's)"),
        TAKES_AS("pipeline", NULL, "that wrote the files, whose description says how each fault must show"),
        OWN("configuration", struct verify_own, configuration, COUNT, .value_name = "N", .low = 1,
            .high = 1e9,
            .help = "of a steered emulator: judge only what it sent from its Nth Configure to the next"),
        TAKES_AS("replay", NULL, "where the replayed file lies now, if the golden data reads frames from it"),
        TAKES_AS("geometry", NULL, "where that replay's geometry lies now"), TAKES("shape"), TAKES("plug-in"),
        TAKES_PLUG_IN_TIMEOUT, TAKES("json"), TAKES("force")),
    .own_bytes = sizeof(struct verify_own),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_verify,
};
