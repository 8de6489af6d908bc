/* `beamrig report`: the page of an earlier run or sweep, for instance one on a node without Python. */
#include <stdio.h>

#include "harness/commands/commands.h"
#include "harness/run/report.h"

static enum status run(const struct options *options, struct error *error)
{
    TRY(report_write(options->arguments[0], error));
    printf("%s/report.html\n", options->arguments[0]);
    return STATUS_OK;
}

const struct command command_report = {
    .name = "report",
    .usage = "DIR",
    .summary = "Draw the report.html of a run or a sweep again",
    .example = "beamrig report build/demo",
    .least_arguments = 1,
    .most_arguments = 1,
    .run = run,
};
