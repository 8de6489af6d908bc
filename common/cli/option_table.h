/* The table behind struct options, for the code that reads and writes command lines and scenarios. */
#pragma once

#include <stddef.h>

#include "common/cli/options.h"

enum option_kind {
    OPTION_TEXT,
    OPTION_PATH,     /* in a scenario, relative to that file */
    OPTION_DETECTOR, /* a built-in name, or a path */
    OPTION_CHOICE,
    OPTION_CARD, /* a choice, or paths */
    OPTION_COUNT,
    OPTION_REAL,
    OPTION_TIME,
    OPTION_RATE,
    OPTION_FLAG,
    OPTION_COMMON_MODE,
    OPTION_FAULTS, /* each value adds to the earlier ones */
};

struct option_entry {
    const char *name; /* the flag without its dashes, and the scenario key */
    enum option_group group;
    enum option_kind kind;
    size_t offset;
    const char *fallback; /* the default; NULL where it is chosen later, or there is none */
    const char *value_name;
    const char *help;
    double low, high;
    const char *const *choices;
    bool of_scene; /* a replay has no use for it */
    enum option_list list;
};

/* Ended by an entry without a name. */
extern const struct option_entry option_table[];

/* The command's own line for the option, or NULL. */
const struct command_option *command_option_of(const struct command *command,
                                               const struct option_entry *entry);

bool command_takes(const struct command *command, const struct option_entry *entry);

/* The names and entries that it takes, in the table's order; `names` ends with NULL. */
void options_of_command(const struct command *command, const char *names[OPTIONS_MAX],
                        const struct option_entry *entries[OPTIONS_MAX]);

/* Parses `text` into the option and marks it as given. */
enum status option_set(struct options *options, const struct option_entry *entry, const char *text,
                       struct error *error);

/* The two ways of option_set(): one value, and more of them for a list. */
enum status option_set_one(struct options *options, const struct option_entry *entry, const char *text,
                           struct error *error);
enum status option_list_append(struct options *options, const struct option_entry *entry, const char *text,
                               struct error *error);

bool option_names_file(const struct option_entry *entry, const char *text);

/* Back to its default, and not given. */
void option_clear(struct options *options, const struct option_entry *entry);

/* The text that option_set() would turn into the present value; empty where there is none. */
void option_get(const struct options *options, const struct option_entry *entry, char text[PATH_MAX]);

enum status options_load_scenario(struct options *options, const char *path, struct error *error);
