#include "harness/verify/verify.h"
#include "common/io/json_file.h"
#include "harness/commands/commands.h"
#include "harness/recording/slac_recording.h"

static enum status verify(const struct options *options, const struct selection *selection,
                          struct error *error)
{
    struct unstated unstated;
    TRY(unstated_from_settings(&options->scenario.detector, options->shape, &options->scenario.reduce,
                               &unstated, error));
    struct verify_request request = {
        .xtc_folder = options->arguments[0],
        .golden_path = options->golden,
        .codec = options_given(options, "codec") ? options->scenario.reduce.codec : NO_CODEC,
        .error_bound = unstated.error_bound,
        .rows = unstated.rows,
        .cols = unstated.cols,
        .selection = selection,
        .codec_settings =
            options->scenario.reduce.codec_settings[0] ? options->scenario.reduce.codec_settings : NULL,
    };
    if (options->json[0])
        TRY(check_output(options, options->json, error));
    struct limits limits;
    if (options->scenario.limits[0]) {
        TRY(verify_load_limits(options->scenario.limits, &limits, error));
        request.limits = &limits;
        request.gated = true;
    }
    TRY(workers_create((unsigned)options->scenario.threads, &request.workers, error));
    struct verdict verdict;
    enum status status = verify_run(&request, &verdict, error);
    if (!status)
        verdict_print(&verdict, stdout);
    if (!status && options->json[0])
        status = json_file_save(verdict_to_json(&verdict), options->json, error);
    if (!status && verdict.failure_count)
        status = STATUS_WRONG_DATA;
    verdict_free(&verdict);
    workers_destroy(request.workers);
    return status;
}

static enum status run_verify(const struct options *options, struct error *error)
{
    const char *setting = options_first_given(options, OPTIONS_SELECTION);
    if (!setting)
        return verify(options, NULL, error);
    if (!options_given(options, "trigger"))
        return FAIL(error, STATUS_BAD_INPUT, "--%s needs --trigger, as the settings are checked together",
                    setting);
    struct trigger_settings trigger;
    enum status status = trigger_settings_load(&options->scenario.trigger, &trigger, error);
    const struct selection selection = selection_of(&trigger, &options->scenario.reduce);
    if (!status)
        status = verify(options, &selection, error);
    trigger_settings_free(&trigger);
    return status;
}

const struct command command_verify = {
    .name = "verify",
    .usage = "XTC_DIR --golden FILE.h5 [options]",
    .summary =
        "Judge XTC2 files against golden data, by the codec, bound and trigger that they state unless told",
    .example = "beamrig verify out/xtc --golden out/golden.h5 --json verdict.json",
    .groups = OPTIONS_CODEC | OPTIONS_SELECTION | OPTIONS_LIMITS | OPTIONS_THREADS,
    .options = COMMAND_OPTIONS(
        NEEDS("golden", "FILE.h5", "what the detector sent"),
        TAKES_AS("codec", NULL, "that the files must use (default: any)"),
        TAKES_AS("error-bound", "KEV", "to judge by (default: the files' own; SLAC's lc has none)"),
        TAKES_AS("detector", NULL, "gives the panels' shape for SLAC's files (default: the golden data's)"),
        TAKES("shape"), TAKES("plug-in"), TAKES("json"), TAKES("force")),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run_verify,
};
