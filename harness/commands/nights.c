/* `beamrig nights`, `diff` and `baseline`. They judge figures by the same code as a night, which is Python.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "harness/commands/commands.h"
#include "harness/run/report.h"

/* This holds the options of all these commands. Python has their defaults. */
struct own {
    char nights[PATH_MAX], baseline[PATH_MAX], on_red[PATH_MAX], nodes[PATH_MAX], node[PATH_MAX];
    char cron[PATH_MAX], mail[PATH_MAX], partition[PATH_MAX], sbatch[PATH_MAX];
    uint64_t stale_after, keep, last;
    bool wait, anew, dry_run;
};

enum {
    OWN_MAX = 12,
    WORD_BYTES = PATH_MAX + 32,
};

/* Not PYTHONPATH with -m, which would let a folder called beamrig in the current one come first. */
static const char start[] = "import sys; sys.path[0] = sys.argv[1]; from beamrig.night.commands import main; "
                            "sys.exit(main(*sys.argv[2:]))";

static void spell_option(const struct options *options, const struct option_entry *entry,
                         char word[WORD_BYTES])
{
    const char *value = entry->is_own ? (const char *)options->own + entry->offset : options->out;
    if (entry->kind == OPTION_COUNT)
        snprintf(word, WORD_BYTES, "%s=%" PRIu64, entry->name, *(const uint64_t *)value);
    else
        snprintf(word, WORD_BYTES, "%s=%s", entry->name, entry->kind == OPTION_FLAG ? "" : value);
}

static bool is_set(const struct options *options, const struct option_entry *entry)
{
    return entry->kind == OPTION_FLAG ? ((const bool *)options->own)[entry->offset]
                                      : options_given(options, entry->name);
}

static enum status become_python(const struct command *command, const struct options *options,
                                 struct error *error)
{
    char python[PATH_MAX], packages[PATH_MAX], spelled[OWN_MAX][WORD_BYTES];
    TRY(find_python(python, error));
    TRY(path_installed(packages, "share/beamrig/python", error));
    const char *const *rest = options->program ? (const char *const *)options->program : options->arguments;
    size_t rest_count = 0;
    while (rest[rest_count])
        rest_count++;
    const char *const first[] = {python, "-c", start, packages, command->name};
    const char **words = (const char **)calloc(COUNT_OF(first) + OWN_MAX + rest_count + 2, sizeof *words);
    if (!words)
        return FAIL_NO_MEMORY(error);
    memcpy((void *)words, (const void *)first, sizeof first);
    const char **next = words + COUNT_OF(first);
    for (size_t i = 0; command->options && command->options[i].name && i < OWN_MAX; i++) {
        if (is_set(options, &command->options[i])) {
            spell_option(options, &command->options[i], spelled[i]);
            *next++ = spelled[i];
        }
    }
    *next++ = "--";
    memcpy((void *)next, (const void *)rest, rest_count * sizeof *rest);
    execvp(python, (char *const *)words);
    error_format(error, "%s needs Python, and %s does not start: %s", command->name, python, strerror(errno));
    free((void *)words);
    return STATUS_HOST;
}

/* Defines the function that runs a command, which has to know which one it is. */
#define IN_PYTHON(command)                                                                                   \
    static enum status command##_in_python(const struct options *options, struct error *error)               \
    {                                                                                                        \
        return become_python(&(command), options, error);                                                    \
    }

static const struct command run, submit, list, page, prune;
IN_PYTHON(command_diff)
IN_PYTHON(command_baseline)
IN_PYTHON(run)
IN_PYTHON(submit)
IN_PYTHON(list)
IN_PYTHON(page)
IN_PYTHON(prune)

#define WORDS(flag, member, value, text)                                                                     \
    OWN(flag, struct own, member, TEXT, .value_name = (value), .help = (text))
#define NUMBER(flag, member, value, text)                                                                    \
    OWN(flag, struct own, member, COUNT, .value_name = (value), .help = (text), .low = 1, .high = 1e6)
#define SWITCH(flag, member, text) OWN(flag, struct own, member, FLAG, .help = (text))

#define NIGHTS WORDS("nights", nights, "DIR", "the folder of nights (default: beamrig-nights)")
#define STALE_AFTER                                                                                          \
    NUMBER("stale-after", stale_after, "HOURS",                                                              \
           "the age of a stale night, which the folder keeps (at first 26)")
#define OF_A_NIGHT                                                                                           \
    NIGHTS, WORDS("baseline", baseline, "FILE", "hold the figures to each node's in FILE"),                  \
        WORDS("on-red", on_red, "COMMAND",                                                                   \
              "a shell's command to call for a red night; it reads the summary")

const struct command command_diff = {
    .name = "diff",
    .usage = "A B",
    .summary = "Say what changed between two runs, or two nights",
    .example = "beamrig diff first first/rerun",
    .least_arguments = 2,
    .most_arguments = 2,
    .run = command_diff_in_python,
};

const struct command command_baseline = {
    .name = "baseline",
    .usage = "NIGHT... --out FILE",
    .summary = "Make the figures of these nights, or of a folder of nights, their nodes' baselines in FILE",
    .example = "beamrig baseline beamrig-nights --last 3 --out baseline.json",
    .options = COMMAND_OPTIONS(NEEDS("out", "FILE", "the baselines, as JSON"),
                               NUMBER("last", last, "N", "take only each node's last N of these nights")),
    .own_bytes = sizeof(struct own),
    .least_arguments = 1,
    .most_arguments = UINT_MAX,
    .run = command_baseline_in_python,
};

static const struct command run = {
    .name = "nights run",
    .usage = "[options] [-- PYTEST'S WORDS]",
    .summary = "Run the nightly suite on this host",
    .example = "beamrig nights run --baseline baseline.json -- -m smoke site/",
    .options = COMMAND_OPTIONS(OF_A_NIGHT),
    .own_bytes = sizeof(struct own),
    .takes_words = true,
    .run = run_in_python,
};

static const struct command submit = {
    .name = "nights submit",
    .usage = "--nodes LIST [options] [-- PYTEST'S WORDS]",
    .summary = "Start a night on each of these nodes through Slurm, now or by scrontab",
    .example = "beamrig nights submit --nodes 'gpu[01-20]' --cron '0 2 * * *' --baseline baseline.json",
    .options = COMMAND_OPTIONS(
        OWN("nodes", struct own, nodes, TEXT, .value_name = "LIST",
            .help = "as Slurm writes them, such as gpu[01-20],spare", .required = true),
        WORDS("cron", cron, "WHEN", "have scrontab start them at a time such as '0 2 * * *'; off ends that"),
        SWITCH("wait", wait, "wait for the jobs, and exit 1 unless all these nodes are green"),
        WORDS("partition", partition, "NAME", "Slurm's partition"),
        WORDS("mail", mail, "ADDRESS", "have Slurm write there when a job fails, as a red night's does"),
        WORDS("sbatch", sbatch, "OPTIONS", "more options for Slurm, as in --sbatch='--time=60 --gres=none'"),
        OF_A_NIGHT, STALE_AFTER),
    .own_bytes = sizeof(struct own),
    .takes_words = true,
    .run = submit_in_python,
};

static const struct command list = {
    .name = "nights list",
    .usage = "[options]",
    .summary = "Show where each node stands, and exit 1 unless all are green",
    .example = "beamrig nights list --node gpu07",
    .options =
        COMMAND_OPTIONS(NIGHTS, WORDS("node", node, "NAME", "only this node, with each of its nights")),
    .own_bytes = sizeof(struct own),
    .run = list_in_python,
};

static const struct command page = {
    .name = "nights page",
    .usage = "[options]",
    .summary = "Draw the fleet's pages now, as each night does",
    .example = "beamrig nights page --stale-after 74",
    .options = COMMAND_OPTIONS(NIGHTS, STALE_AFTER, SWITCH("anew", anew, "read every night again")),
    .own_bytes = sizeof(struct own),
    .run = page_in_python,
};

static const struct command prune = {
    .name = "nights prune",
    .usage = "--keep N | --retire NODE [options]",
    .summary = "Delete old nights, but not those that the grid's tests lead to",
    .example = "beamrig nights prune --keep 400",
    .options = COMMAND_OPTIONS(NIGHTS, NUMBER("keep", keep, "N", "keep each node's last N nights"),
                               WORDS("retire", node, "NODE", "delete all nights of this node, and its row"),
                               SWITCH("dry-run", dry_run, "only name the nights that would go")),
    .own_bytes = sizeof(struct own),
    .run = prune_in_python,
};

const struct command command_nights = {
    .name = "nights",
    .summary = "Run the nightly suite here or on a fleet of nodes, and look after its results",
    .parts = (const struct command *const[]){&run, &submit, &list, &page, &prune, NULL},
};
