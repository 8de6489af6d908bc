/* The programs describe themselves from the tables of commands and options. */
#pragma once

#include <stdio.h>

#include "common/cli/option_table.h"

struct program {
    const char *name, *summary;
    const struct command *const *commands; /* ended by NULL; a lone one may be the program itself */
};

extern const char exit_statuses[];

/* Prints what `flag` asks for, if that is --version, --man-page or --bash-completion. */
bool program_describe(const struct program *program, const char *flag);

void command_print_help(const struct command *command);

/* Lists the options that a command uses, in the order of its help. An entry without a name ends them. */
void command_offers(const struct command *command, struct option_entry offered[OPTIONS_MAX]);

struct option_line {
    char value[512], help[512];
};

struct option_line option_line_of(const struct option_entry *entry, bool takes_lists);

void program_print_man_page(const struct program *program);
void program_print_bash_completion(const struct program *program);
