/* What the programs say of themselves, all from the tables of commands and options. */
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

/* An option as a command has it; a NULL command gives the table's line. */
struct option_line {
    char value[512], help[512];
};

struct option_line option_line_of(const struct command *command, const struct option_entry *entry);

void program_print_man_page(const struct program *program);
void program_print_bash_completion(const struct program *program);
