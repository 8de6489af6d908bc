#include <string.h>

#include "common/base/version.h"
#include "common/cli/help.h"

/* `text` as roff prints it, then `markup` as it is. */
static void put(const char *text, const char *markup)
{
    fputs("\\&", stdout);
    for (; *text; text++) {
        const char *escaped = *text == '-' ? "\\-" : *text == '\\' ? "\\e" : *text == '\'' ? "\\(aq" : NULL;
        if (escaped)
            fputs(escaped, stdout);
        else
            putchar(*text);
        if (*text == '|')
            fputs("\\:", stdout);
    }
    fputs(markup, stdout);
}

static void put_flag(const struct option_entry *entry, const char *markup)
{
    fputs("\\fB\\-\\-", stdout);
    put(entry->name, "\\fR");
    fputs(markup, stdout);
}

static void put_option(const struct option_entry *entry, bool takes_lists)
{
    struct option_line line = option_line_of(entry, takes_lists);
    puts(".TP");
    put_flag(entry, " \\fI");
    put(line.value, "\\fR\n");
    put(line.help, "\n");
}

/* Notes in `shared` the options that it leaves to the common list. */
static void put_command(const struct command *command, bool shared[OPTIONS_MAX])
{
    fputs(".SS \"", stdout);
    put(command->name, " ");
    put(command->usage, "\"\n");
    put(command->summary, ".\n.PP\nExample: \\fB");
    put(command->example, "\\fR\n");
    struct option_entry offered[OPTIONS_MAX];
    command_offers(command, offered);
    for (const struct option_entry *entry = offered; entry->name; entry++)
        if (entry->is_own || entry->has_own_help)
            put_option(entry, command->takes_lists);
    const char *before = ".PP\nTakes ";
    for (const struct option_entry *entry = offered; entry->name; entry++) {
        if (entry->is_own || entry->has_own_help)
            continue;
        shared[option_named(entry->name) - option_table] = true;
        fputs(before, stdout);
        put_flag(entry, "");
        before = ",\n";
    }
    if (before[0] == ',')
        puts(".");
}

void program_print_man_page(const struct program *program)
{
    bool shared[OPTIONS_MAX] = {false};
    printf(".TH %s 1 \"\" \"beamrig %s\"\n.nh\n.ad l\n.SH NAME\n%s \\- ", program->name, beamrig_version,
           program->name);
    put(program->summary, "\n.SH SYNOPSIS\n\\fB");
    put(program->name, "\\fR ");
    put(program->commands[1] ? "COMMAND [options]" : program->commands[0]->usage, "\n.br\n\\fB");
    put(program->name, "\\fR ");
    put("--help | --version | --man-page | --bash-completion", "\n.SH COMMANDS\n");
    for (const struct command *const *command = program->commands; *command; command++) {
        if (!(*command)->parts)
            put_command(*command, shared);
        for (const struct command *const *part = (*command)->parts; part && *part; part++)
            put_command(*part, shared);
    }
    puts(".SH OPTIONS\nA scenario's keys are the options' names without the dashes in front. Flags override "
         "them.");
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        if (shared[entry - option_table])
            put_option(entry, false);
    printf(".SH EXIT STATUS\n%s.\n.SH SEE ALSO\nThe manual, in share/doc/beamrig of the installation.\n",
           exit_statuses);
}
