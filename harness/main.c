#include <stdio.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/cli/help.h"
#include "harness/commands/commands.h"

static const struct command *const commands[] = {
    &command_run,       &command_sweep,
    &command_emulate,   &command_control,
    &command_golden,    &command_verify,
    &command_compare,   &command_export,
    &command_xtc,       &command_detector,
    &command_constants, &command_codec,
    &command_report,    &command_bench,
    &command_card,      &command_doctor,
    &command_scenario,  &command_rerun,
    &command_diff,      &command_baseline,
    &command_nights,    NULL,
};

static const struct program program = {"beamrig", "tests GPU data reduction for LCLS-II detectors", commands};

static void print_help(FILE *to)
{
    fprintf(to, "beamrig %s.\n\nUsage: beamrig COMMAND [options]\n\n", program.summary);
    for (size_t i = 0; commands[i]; i++)
        fprintf(to, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(to,
            "\n'beamrig COMMAND --help' lists a command's options, and --version the back ends.\n"
            "Exit status: %s.\n\nExample: %s\n",
            exit_statuses, command_run.example);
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
    if (program_describe(&program, argv[1]))
        return STATUS_OK;

    const char *names[COUNT_OF(commands)] = {NULL};
    for (size_t i = 0; commands[i]; i++)
        names[i] = commands[i]->name;
    size_t index;
    struct error error;
    if (name_find(argv[1], names, "command", &index, &error)) {
        log_line("%s", error.message);
        return STATUS_BAD_INPUT;
    }
    return command_main(commands[index], argc - 2, argv + 2);
}
