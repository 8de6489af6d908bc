#include "common/cli/help.h"

#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/base/version.h"

enum {
    HELP_COLUMN = 28
};

const char exit_statuses[] =
    "0 pass, 1 wrong data, 2 bad usage or input, 3 too slow, 4 unfit host or I/O failure";

static const struct {
    unsigned groups;
    const char *title;
} headings[] = {
    {OPTIONS_BY_NAME, "Options"},
    {OPTIONS_DETECTOR, "Detector"},
    {OPTIONS_FRAMES, "Frames"},
    {OPTIONS_EVENTS, "Events"},
    {OPTIONS_LINK, "Link and cards"},
    {OPTIONS_PACKETS, "Packets"},
    {OPTIONS_SELECTION, "Trigger and peaks"},
    {OPTIONS_CODEC | OPTIONS_LIMITS, "Reduction"},
    {OPTIONS_PIPELINE, "Pipeline"},
    {OPTIONS_BACKEND | OPTIONS_THREADS, "Host"},
};

static size_t heading_of(const struct option_entry *entry)
{
    size_t heading = COUNT_OF(headings) - 1;
    while (heading && !(entry->group & headings[heading].groups))
        heading--;
    return heading;
}

void command_offers(const struct command *command, struct option_entry offered[OPTIONS_MAX])
{
    struct accepted_options accepted;
    command_accepts(command, &accepted);
    for (const struct option_entry *entry = accepted.entries; entry->name; entry++)
        if (!entry->unused)
            *offered++ = *entry;
    offered->name = NULL;
}

struct option_line option_line_of(const struct option_entry *entry, bool takes_lists)
{
    struct option_line line = {"", ""};
    const char *choices[CHOICES_MAX];
    option_choices(entry, choices);
    text_append(line.value, sizeof line.value, "%s", entry->value_name ? entry->value_name : "");
    for (size_t i = 0; choices[i]; i++)
        text_append(line.value, sizeof line.value, "%s%s", i ? "|" : "", choices[i]);
    if (takes_lists && entry->list)
        text_append(line.value, sizeof line.value, ",...");
    text_append(line.help, sizeof line.help, "%s", entry->help);
    if (entry->fallback && !entry->has_own_help && !entry->explains_default)
        text_append(line.help, sizeof line.help, " (default %s)", entry->fallback);
    return line;
}

void command_print_help(const struct command *command)
{
    bool subcommand = strncmp(command->example, command->name, strlen(command->name)) != 0;
    printf("Usage: %s%s %s\n\n%s.\n", subcommand ? "beamrig " : "", command->name, command->usage,
           command->summary);
    struct option_entry offered[OPTIONS_MAX];
    command_offers(command, offered);
    for (const struct option_entry *entry = offered; entry->name; entry++) {
        if (entry == offered || heading_of(entry) != heading_of(entry - 1))
            printf("\n%s:\n", headings[heading_of(entry)].title);
        struct option_line line = option_line_of(entry, command->takes_lists);
        int width = printf("  --%s %s", entry->name, line.value);
        bool fits = width < HELP_COLUMN;
        printf("%s%*s%s\n", fits ? "" : "\n", HELP_COLUMN - (fits ? width : 0), "", line.help);
    }
    printf("\nExample: %s\n", command->example);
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
