/* `beamrig diff` and `beamrig baseline`. They judge figures by the same code as a night, which is Python. */
#include <errno.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "harness/commands/commands.h"
#include "harness/run/report.h"

/* Not PYTHONPATH with -m, which would let a folder called beamrig in the current one come first. */
static const char start[] = "import sys; sys.path[0] = sys.argv[1]; from beamrig.night.commands import main; "
                            "sys.exit(main(*sys.argv[2:]))";

static enum status become_python(const char *name, const struct options *options, struct error *error)
{
    char python[PATH_MAX], packages[PATH_MAX];
    TRY(find_python(python, error));
    TRY(path_installed(packages, "share/beamrig/python", error));
    const char *words[7 + COUNT_OF(options->arguments)] = {python, "-c", start, packages, name, options->out};
    memcpy(words + 6, options->arguments, options->argument_count * sizeof *words);
    execvp(python, (char *const *)words);
    return FAIL(error, STATUS_HOST, "%s needs Python, and %s does not start: %s", name, python,
                strerror(errno));
}

static enum status diff(const struct options *options, struct error *error)
{
    return become_python("diff", options, error);
}

static enum status baseline(const struct options *options, struct error *error)
{
    return become_python("baseline", options, error);
}

const struct command command_diff = {
    .name = "diff",
    .usage = "A B",
    .summary = "Say what changed between two runs, or two nights",
    .example = "beamrig diff first first/rerun",
    .least_arguments = 2,
    .most_arguments = 2,
    .run = diff,
};

const struct command command_baseline = {
    .name = "baseline",
    .usage = "NIGHT... --out FILE",
    .summary = "Make the figures of these nights their node's baseline in FILE",
    .example = "beamrig baseline beamrig-nights/latest --out baseline.json",
    .options = COMMAND_OPTIONS(NEEDS("out", "FILE", "the baselines, as JSON")),
    .least_arguments = 1,
    .most_arguments = ARGUMENTS_MAX,
    .run = baseline,
};
