#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "common/text.h"
#include "common/util.h"
#include "common/version.h"
#include "emulator/replay/replay.h"
#include "harness/commands.h"

static const struct command *const commands[] = {
    &command_run,  &command_sweep,    &command_emulate,   &command_golden, &command_verify,   &command_export,
    &command_xtc,  &command_detector, &command_constants, &command_codec,  &command_report,   &command_bench,
    &command_card, &command_scenario, &command_rerun,     &command_diff,   &command_baseline,
};

static const struct command *chosen;

/* Before anything saves the options or hands them on. */
static enum status run_with_detector(const struct options *given, struct error *error)
{
    struct options options = *given;
    replay_choose_detector(&options);
    return chosen->run(&options, error);
}

static void print_help(FILE *to)
{
    fputs("beamrig tests GPU data reduction for LCLS-II detectors.\n\n"
          "Usage: beamrig COMMAND [options]\n\n",
          to);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(to, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs(
        "\n'beamrig COMMAND --help' lists a command's options.\n"
        "Exit status: 0 pass, 1 wrong data, 2 bad usage or input, 3 too slow, 4 unfit host or I/O failure.\n",
        to);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return STATUS_BAD_INPUT;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
        print_help(stdout);
        return STATUS_OK;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("beamrig %s (%s), back ends: cpu%s\n", beamrig_version, beamrig_commit,
               BEAMRIG_CUDA ? " cuda" : "");
        return STATUS_OK;
    }

    const char *names[COUNT_OF(commands) + 1] = {NULL};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        names[i] = commands[i]->name;
    size_t index;
    struct error error;
    if (name_find(argv[1], names, "command", &index, &error)) {
        log_line("%s", error.message);
        return STATUS_BAD_INPUT;
    }
    struct command command = *(chosen = commands[index]);
    command.run = run_with_detector;
    return command_main(&command, argc - 2, argv + 2);
}
