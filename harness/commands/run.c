#include "harness/run/run.h"
#include "common/base/log.h"
#include "harness/commands/commands.h"
#include "harness/run/report.h"

static enum status perform(struct run *run, struct error *error)
{
    enum status outcome;
    struct error notice;
    TRY(run_settle(run, error));
    TRY(run_perform(run, &outcome, error));
    if (run->result.verdict.files_read && !run->options.no_report && report_write(run->options.out, &notice))
        log_line("no report.html: %s", notice.message);
    result_print(&run->result, stdout);
    return outcome;
}

static enum status run_run(const struct options *options, struct error *error)
{
    struct run run;
    run_init(&run, options);
    enum status status = perform(&run, error);
    run_free(&run);
    return status;
}

const struct command command_run = {
    .name = "run",
    .usage = "[SCENARIO.yaml] --out DIR [options]",
    .summary = "Send frames through the card model and drp-gpu, and judge what was recorded",
    .example = "beamrig run --detector jungfrau --codec lc --error-bound 1 --events 50 --out first",
    .groups = OPTIONS_SCENARIO,
    .options = COMMAND_OPTIONS(NEEDS("out", "DIR", "the run's folder"), TAKES("force"), TAKES("no-report"),
                               TAKES("prometheus")),
    .most_arguments = 1,
    .takes_scenario = true,
    .run = run_run,
};
