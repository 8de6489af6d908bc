/* The table of options, and the reading and writing of their values as text. */
#pragma once

#include "common/cli/options.h"

enum {
    CHOICES_MAX = 32
};

/* An entry without a name ends it. */
extern const struct option_entry option_table[];

/* The table must have an option of this name. */
const struct option_entry *option_named(const char *name);

/* These are the options that a command accepts, as it describes them: its own, and then the table's group by
 * group. An entry without a name ends them. */
struct accepted_options {
    struct option_entry entries[OPTIONS_MAX];
    const char *names[OPTIONS_MAX];
};

void command_accepts(const struct command *command, struct accepted_options *accepted);

/* Lists the names that a choice can have, with NULL at the end. */
void option_choices(const struct option_entry *entry, const char *names[CHOICES_MAX]);

/* Parses `text` into the option, which may be a list, and marks it as given. */
enum status option_set(struct options *options, const struct option_entry *entry, const char *text,
                       struct error *error);

/* Adds the items of `text` to an option that is a list. */
enum status option_list_append(struct options *options, const struct option_entry *entry, const char *text,
                               struct error *error);

/* Parses one value into the struct at `values`, to which the entry's offsets refer. */
enum status option_parse(void *values, const struct option_entry *entry, const char *text,
                         struct error *error);

/* Gives the text that would set a scenario's key to its present value, which is empty where it has none. */
void option_get(const struct scenario *scenario, const struct option_entry *entry, char text[PATH_MAX]);

/* Does the same, but makes a path absolute, so that the text means the same in any folder. */
enum status option_get_anywhere(const struct scenario *scenario, const struct option_entry *entry,
                                char text[PATH_MAX], struct error *error);

/* Puts the option back to its default, and marks it as not given. */
void option_clear(struct options *options, const struct option_entry *entry);

bool option_names_file(const struct option_entry *entry, const char *text);

enum status options_load_scenario(struct options *options, const char *path, struct error *error);
