/* A command, and the options that its command line gave it. An option is declared once: in option_table.c if
 * it is a scenario's key or several commands share it, and otherwise in its command's file. */
#pragma once

#include "common/cli/scenario.h"
#include "common/io/outputs.h"

enum {
    OPTIONS_MAX = 128,
};

/* The scenario's keys come in groups, which a command takes whole and --help prints under headings. */
enum option_group {
    OPTIONS_BY_NAME = 0, /* no key: a command takes it by name */
    OPTIONS_DETECTOR = 1 << 0,
    OPTIONS_FRAMES = 1 << 1,
    OPTIONS_EVENTS = 1 << 2,
    OPTIONS_LINK = 1 << 3,
    OPTIONS_PACKETS = 1 << 4,
    OPTIONS_SELECTION = 1 << 5,
    OPTIONS_CODEC = 1 << 6,
    OPTIONS_LIMITS = 1 << 7,
    OPTIONS_PIPELINE = 1 << 8,
    OPTIONS_BACKEND = 1 << 9,
    OPTIONS_THREADS = 1 << 10,
    OPTIONS_SOURCE = OPTIONS_FRAMES | OPTIONS_EVENTS,
    OPTIONS_SCENARIO = 2 * OPTIONS_THREADS - 1, /* all */
};

enum option_kind {
    OPTION_OF_TABLE, /* in a command's list: the table's entry of this name has the rest */
    OPTION_TEXT,
    OPTION_PATH,     /* in a scenario, relative to that file */
    OPTION_DETECTOR, /* a built-in name, or a path */
    OPTION_CHOICE,
    OPTION_CARD, /* a choice, or paths */
    OPTION_COUNT,
    OPTION_REAL,
    OPTION_ENERGY, /* in keV, or with its unit */
    OPTION_SHARE,  /* as 0.1 or 10% */
    OPTION_TIME,
    OPTION_RATE,
    OPTION_FLAG,
    OPTION_COMMON_MODE,
    OPTION_FAULTS, /* each value adds to the earlier ones */
};

struct option_entry {
    const char *name; /* the flag without its dashes, and the scenario's key */
    enum option_group group;
    enum option_kind kind;
    size_t offset;        /* of the value */
    size_t named_offset;  /* of a bool that is set when the user gives the value; or 0 */
    const char *fallback; /* the default; NULL where it is chosen later, or there is none */
    const char *value_name, *help;
    double low, high;
    const void *choices; /* see CHOICES() */
    size_t choice_stride;
    bool explains_default; /* `help` does, since the fallback holds only sometimes */
    bool takes_all;        /* a count does, and is then UINT64_MAX */
    bool of_scene;         /* a replay has no use for it */
    enum option_list list;

    /* A command's list sets these. */
    bool is_own;       /* the offset is into options.own */
    bool has_own_help; /* which also says what the default is */
    bool required;
    bool unused; /* it is accepted, so that one command line suits several commands, but not offered */
};

/* Takes an array of names, or of rows that begin with their name, which a NULL name ends. */
#define CHOICES(array) .choices = (array), .choice_stride = sizeof *(array)

/* These make the items of a command's list. */
/* clang-format off */
#define TAKES(flag) {.name = (flag)}
#define TAKES_AS(flag, value, text) {.name = (flag), .value_name = (value), .help = (text)}
#define NEEDS(flag, value, text) {.name = (flag), .value_name = (value), .help = (text), .required = true}
#define IGNORES(flag) {.name = (flag), .unused = true}
#define OWN(flag, type, member, its_kind, ...) \
    {.name = (flag), .offset = offsetof(type, member), .kind = OPTION_##its_kind, .is_own = true, __VA_ARGS__}
#define COMMAND_OPTIONS(...) (const struct option_entry[]){__VA_ARGS__, TAKES(NULL)}
/* clang-format on */

struct options {
    struct scenario scenario; /* comes first, so that a key has one offset in both */

    char out[PATH_MAX], json[PATH_MAX], golden[PATH_MAX], from[PATH_MAX];
    char shape[PATH_MAX], prometheus[PATH_MAX], plug_in[PATH_MAX];
    bool force, no_report;
    void *own; /* the values of the command's own options */

    /* These are the words of the command line that are no options. NULL ends them. */
    const char **arguments;
    unsigned argument_count;
    char *const *program; /* the words after "--" */

    const char *typed_as_energy; /* an option in the frames' unit that was given with eV or keV; or NULL */
    bool takes_lists;
    const char *given[OPTIONS_MAX]; /* names; ask options_given() */
};

struct command {
    const char *name;
    const char *usage; /* what follows the name */
    const char *summary;
    const char *example;
    unsigned groups;         /* that it uses */
    unsigned ignored_groups; /* that it accepts too; `options` names those of their keys that it uses */
    const struct option_entry *options;
    size_t own_bytes; /* of the struct that its OWN() options fill */
    unsigned least_arguments, most_arguments;
    bool takes_scenario; /* as its argument, and --plug-in with it, which is no key: no file loads code */
    bool takes_lists;    /* of codecs and bounds */
    bool takes_program;  /* after "--" */
    bool takes_words;    /* after "--", for a program of its own choice; there may be none */
    const struct command *const *parts; /* ended by NULL; the first word picks one, named "NAME WORD" */
    bool calls_plug_ins;                /* anywhere, so that all of it runs under plug_in_guard() */
    const char *foreign_option;         /* Given this one, it calls other foreign code, and is guarded too. */
    enum status (*run)(const struct options *options, struct error *error);
    void (*on_refusal)(const struct options *options, enum status status); /* is called in place of run() */
};

void options_set_defaults(struct options *options);

/* Tells whether the user set this option, by flag or in a scenario. `name` has no dashes in front. */
bool options_given(const struct options *options, const char *name);

/* Gives the name of the first option of `groups` that the user set, or NULL. */
const char *options_first_given(const struct options *options, unsigned groups);

/* Gives --force, and the files that the command reads. They point into `options`. */
struct output_guard options_guard(const struct options *options);

/* Claims a file that the command writes; see output_claim(). */
enum status options_claim(const struct options *options, const char *path, const struct output_kind *kind,
                          struct output **output, struct error *error);

/* Parses the words after the command's name, runs it or prints its help, and logs a failure's message unless
 * that is empty. Returns the exit status. */
int command_main(const struct command *command, int argc, char **argv);
