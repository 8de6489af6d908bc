#include "common/cli/help.h"

#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/version.h"

enum {
    HELP_COLUMN = 28
};

const char exit_statuses[] =
    "0 pass, 1 wrong data, 2 bad usage or input, 3 too slow, 4 unfit host or I/O failure";

struct option_line option_line_of(const struct command *command, const struct option_entry *entry)
{
    const struct command_option *own = command ? command_option_of(command, entry) : NULL;
    const char *value_name = own && own->value_name ? own->value_name : entry->value_name;
    struct option_line line = {"", ""};
    text_append(line.value, sizeof line.value, "%s", value_name ? value_name : "");
    for (size_t i = 0; entry->choices && entry->choices[i]; i++)
        text_append(line.value, sizeof line.value, "%s%s", i ? "|" : "", entry->choices[i]);
    if (command && command->takes_lists && entry->list)
        text_append(line.value, sizeof line.value, ",...");
    bool has_own_help = own && own->help;
    text_append(line.help, sizeof line.help, "%s", has_own_help ? own->help : entry->help);
    if (entry->fallback && !has_own_help)
        text_append(line.help, sizeof line.help, " (default %s)", entry->fallback);
    return line;
}

void command_print_help(const struct command *command)
{
    bool subcommand = strncmp(command->example, command->name, strlen(command->name)) != 0;
    printf("Usage: %s%s %s\n\n%s.\n\n", subcommand ? "beamrig " : "", command->name, command->usage,
           command->summary);
    bool any = false;
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        if (!command_takes(command, entry))
            continue;
        struct option_line line = option_line_of(command, entry);
        int width = printf("  --%s %s", entry->name, line.value);
        bool fits = width < HELP_COLUMN;
        printf("%s%*s%s\n", fits ? "" : "\n", HELP_COLUMN - (fits ? width : 0), "", line.help);
        any = true;
    }
    printf("%sExample: %s\n", any ? "\n" : "", command->example);
}

static const char *if_installed(const char *file, const char *text)
{
    char path[PATH_MAX];
    struct error unused;
    return !path_installed(path, file, &unused) && path_exists(path) ? text : "";
}

/* The cufile sink loads NVIDIA's library when it runs, so every build has it. */
static void print_version(const struct program *program)
{
    printf("%s %s (%s), back ends: cpu%s%s%s cufile\n", program->name, beamrig_version, beamrig_commit,
           BEAMRIG_CUDA ? " cuda" : "", if_installed("lib/beamrig-mpi.so", " mpi"),
           if_installed("lib/beamrig-dpdk.so", " dpdk"));
}

bool program_describe(const struct program *program, const char *flag)
{
    if (!strcmp(flag, "--version"))
        print_version(program);
    else if (!strcmp(flag, "--man-page"))
        program_print_man_page(program);
    else if (!strcmp(flag, "--bash-completion"))
        program_print_bash_completion(program);
    else
        return false;
    return true;
}
