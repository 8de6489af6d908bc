#include <libgen.h>
#include <string.h>

#include "common/base/files.h"
#include "harness/commands/commands.h"
#include "harness/run/run.h"
#include "pipeline/monitor/prometheus_file.h"

static enum status run_run(const struct options *options, struct error *error)
{
    struct plan plan = {0};
    struct run run;
    run_init(
        &run, &plan,
        (struct run_place){options->out, options_guard(options), options->arguments[0], options->prometheus});
    if (options->scenario.pipeline[0] && options->prometheus[0])
        return FAIL(error, STATUS_BAD_INPUT, "--prometheus has drp-gpu's counters, so not with --pipeline");
    /* The counters may be meant for the run's own folder, which is then needed first. */
    char counters[PATH_MAX];
    if (!path_exists(dirname(memcpy(counters, options->prometheus, sizeof counters))))
        TRY(folder_create(options->out, error));
    TRY(prometheus_claim(options->prometheus, error));
    enum status status = plan_run(&options->scenario, &plan, error);
    status = status ? status : run_perform(&run, error);
    if (!status) {
        run_present(&run, options->no_report);
        status = verdict_status(&run.result.verdict, NULL);
    }
    prometheus_conclude(options->prometheus, status);
    run_free(&run);
    plan_free(&plan);
    return status;
}

static void on_refusal(const struct options *options, enum status status)
{
    prometheus_refuse(options->prometheus, status);
}

const struct command command_run = {
    .name = "run",
    .usage = "[SCENARIO.yaml] --out DIR [options]",
    .summary =
        "Send frames through the card model and drp-gpu or another pipeline, and judge what was recorded",
    .example = "beamrig run --detector jungfrau --codec lc --error-bound 1 --events 50 --out first",
    .groups = OPTIONS_SCENARIO,
    .options = COMMAND_OPTIONS(NEEDS("out", "DIR", "the run's folder"), TAKES("force"), TAKES("no-report"),
                               TAKES("prometheus"), TAKES("pipeline"), TAKES_CRYSTFEL),
    .most_arguments = 1,
    .takes_scenario = true,
    .run = run_run,
    .on_refusal = on_refusal,
};
