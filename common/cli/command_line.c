/* Turns a command's words into its options, and runs it. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/cli/help.h"
#include "common/detector/detector.h"
#include "common/link/datadev.h"
#include "common/reduction/plug_in.h"

#define STACK_BYTES (4 * MIB)

/* Pairs that say the same thing in two ways. A flag replaces the scenario's other half. */
static const char *const alternatives[][2] = {
    {"scene", "replay"}, {"scene", "frames-from"}, {"events", "duration"}};

/* Settings that mean something else to each trigger, so that a scenario's do not outlive its trigger. */
static const char *const of_the_trigger[] = {"threshold", "weights"};

struct flags {
    struct accepted_options accepted;
    const char *values[OPTIONS_MAX]; /* as typed, for each of those; NULL where it has no flag */
    char energies[OPTIONS_MAX][64];  /* those that came as two words */
};

struct flag {
    const struct option_entry *entry;
    const char *value;
};

static const char *flag_value(const struct flags *flags, const char *name)
{
    for (size_t i = 0; flags->accepted.names[i]; i++)
        if (!strcmp(flags->accepted.names[i], name))
            return flags->values[i];
    return NULL;
}

/* A quoted list of another program's flags, as for --eal, is none. */
static bool is_flag(const char *word)
{
    return !strncmp(word, "--", 2) && word[strcspn(word, " =")] != ' ';
}

/* Reads the flag at argv[*at], and its value from after '=' or from the next word. */
static enum status read_flag(const struct accepted_options *accepted, int argc, char **argv, int *at,
                             struct flag *flag, struct error *error)
{

    const char *word = argv[*at] + strspn(argv[*at], "-");
    const char *equals = strchrnul(word, '=');
    char name[128];
    size_t index;
    snprintf(name, sizeof name, "%.*s", (int)(equals - word), word);
    TRY(name_find(name, accepted->names, "option", &index, error));
    flag->entry = &accepted->entries[index];
    if (*equals)
        flag->value = equals + 1;
    else if (flag->entry->kind == OPTION_FLAG)
        flag->value = "true";
    else if (*at + 1 < argc && !is_flag(argv[*at + 1]))
        flag->value = argv[++*at];
    else
        return FAIL(error, STATUS_BAD_INPUT, "--%s needs a value", flag->entry->name);
    return STATUS_OK;
}

static enum status set_flag(struct options *options, const struct option_entry *entry, const char *value,
                            struct error *error)
{
    if (!option_set(options, entry, value, error))
        return STATUS_OK;
    error_prefix(error, "--%s", entry->name);
    return STATUS_BAD_INPUT;
}

/* Takes the argument or the flag at argv[*at], and leaves *at on the last word that belongs to it. */
static enum status take_word(const struct command *command, int argc, char **argv, int *at,
                             struct options *options, struct flags *flags, struct error *error)
{
    if (argv[*at][0] != '-') {
        if (options->argument_count == command->most_arguments)
            return FAIL(error, STATUS_BAD_INPUT, "unexpected '%s'; usage: %s %s", argv[*at], command->name,
                        command->usage);
        options->arguments[options->argument_count++] = argv[*at];
        return STATUS_OK;
    }
    struct flag flag;
    TRY(read_flag(&flags->accepted, argc, argv, at, &flag, error));
    if (flag.entry->kind == OPTION_FAULTS)
        return set_flag(options, flag.entry, flag.value, error);
    const ptrdiff_t index = flag.entry - flags->accepted.entries;
    const char **value = &flags->values[index];
    if (flag.entry->kind == OPTION_ENERGY && !*value && *at + 1 < argc &&
        (names_equal(argv[*at + 1], "eV") || names_equal(argv[*at + 1], "keV"))) {
        TRY(text_format(flags->energies[index], sizeof *flags->energies, error, "%s %s", flag.value,
                        argv[++*at]));
        flag.value = flags->energies[index];
    }
    if (*value && strcmp(*value, flag.value) != 0)
        return FAIL(error, STATUS_BAD_INPUT, "--%s is given twice, as '%s' and '%s'", flag.entry->name,
                    *value, flag.value);
    *value = flag.value;
    return STATUS_OK;
}

/* Reports the first refusal, but reads on, because the --prometheus file must tell of it wherever that flag
 * stands. */
static enum status split_words(const struct command *command, int argc, char **argv, struct options *options,
                               struct flags *flags, struct error *error)
{
    enum status first = STATUS_OK;
    struct error later;
    for (int at = 0; at < argc; at++) {
        const enum status status =
            take_word(command, argc, argv, &at, options, flags, first ? &later : error);
        first = first ? first : status;
    }
    const char *counters = flag_value(flags, "prometheus");
    const enum status status =
        counters ? set_flag(options, option_named("prometheus"), counters, first ? &later : error)
                 : STATUS_OK;
    if (first || status)
        return first ? first : status;
    if (options->argument_count < command->least_arguments)
        return FAIL(error, STATUS_BAD_INPUT, "too few arguments; usage: %s %s", command->name,
                    command->usage);
    return STATUS_OK;
}

static enum status choose_between(struct options *options, const char *const pair[2],
                                  const struct flags *flags, struct error *error)
{
    if (!options_given(options, pair[0]) || !options_given(options, pair[1]))
        return STATUS_OK;
    bool first_is_flag = flag_value(flags, pair[0]);
    if (first_is_flag == (flag_value(flags, pair[1]) != NULL))
        return FAIL(error, STATUS_BAD_INPUT, "give either %s or %s, not both", pair[0], pair[1]);
    option_clear(options, option_named(pair[first_is_flag]));
    return STATUS_OK;
}

/* Called before the flags are set. */
static void forget_replaced_trigger(struct options *options, const struct flags *flags)
{
    const char *trigger = flag_value(flags, "trigger");
    if (!trigger || names_equal(trigger, trigger_names[options->scenario.trigger.kind]))
        return;
    for (size_t i = 0; i < COUNT_OF(of_the_trigger); i++)
        option_clear(options, option_named(of_the_trigger[i]));
}

static enum status settle_scene_settings(struct options *options, const struct flags *flags,
                                         struct error *error)
{
    for (const struct option_entry *entry = option_table;
         entry->name && options->scenario.source.replay.path[0]; entry++) {
        if (!entry->of_scene || !options_given(options, entry->name))
            continue;
        if (flag_value(flags, entry->name) ||
            !(flag_value(flags, "replay") || flag_value(flags, "frames-from")))
            return FAIL(error, STATUS_BAD_INPUT, "%s is for a scene, and does nothing to a replay",
                        entry->name);
        option_clear(options, entry);
    }
    return STATUS_OK;
}

/* Before any option is read, since plug-ins add choices. What the flag names is what the user wants tested.
 */
static enum status load_plug_ins(const struct command *command, const struct flags *flags,
                                 struct options *options, struct error *error)
{
    const char *list = flag_value(flags, "plug-in");
    for (const char *const *name = flags->accepted.names; *name; name++)
        if (!strcmp(*name, "plug-in"))
            TRY(plug_ins_load(list, error));
    if (list && codec_facts(FIRST_PLUG_IN_CODEC)->plug_in)
        options->scenario.reduce.codec = FIRST_PLUG_IN_CODEC;
    if (list && stage_plug_ins[1] && (command->groups | command->ignored_groups) & OPTIONS_PIPELINE)
        options->scenario.reduce.stage = 1;
    return STATUS_OK;
}

static enum status check_plug_in_use(const struct options *options, const struct flags *flags,
                                     struct error *error)
{
    /* Else the scenario of an earlier run would pass without the plug-in. */
    if (flag_value(flags, "plug-in") && options_given(options, "codec") &&
        !reduce_uses_plug_ins(&options->scenario.reduce) && !flag_value(flags, "codec") &&
        !flag_value(flags, "stage"))
        return FAIL(error, STATUS_BAD_INPUT,
                    "the scenario uses none of the plug-ins; give --codec or --stage");
    if (options->scenario.reduce.codec_settings[0] && !codec_facts(FIRST_PLUG_IN_CODEC)->plug_in)
        return FAIL(error, STATUS_BAD_INPUT, "codec-settings is for a plug-in's codec, and none is loaded");
    if (options->scenario.reduce.stage_settings[0] && !stage_plug_ins[1])
        return FAIL(error, STATUS_BAD_INPUT, "stage-settings is for a plug-in's stage, and none is loaded");
    return STATUS_OK;
}

/* A listed card that no panel takes would be passed over in silence, and its pixels lost. */
static enum status count_panels_by_cards(struct options *options, struct error *error)
{
    const uint32_t cards = datadev_count_listed(options->scenario.link.card.paths);
    uint64_t *panels = &options->scenario.detector.panels;
    if (cards > DETECTOR_MAX_PANELS)
        return FAIL(error, STATUS_BAD_INPUT, "%u cards are listed, and a detector has at most %d panels",
                    cards, DETECTOR_MAX_PANELS);
    if (*panels && *panels < cards)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%u cards are listed, and --panels is %u; list one for each panel", cards,
                    (unsigned)*panels);
    if (!*panels && cards > 1)
        *panels = cards;
    return STATUS_OK;
}

static enum status parse(const struct command *command, int argc, char **argv, struct options *options,
                         struct error *error)
{
    struct flags flags = {0};
    command_accepts(command, &flags.accepted);
    options->takes_lists = command->takes_lists;
    if (command->own_bytes && !(options->own = calloc(1, command->own_bytes)))
        return FAIL_NO_MEMORY(error);
    TRY(split_words(command, argc, argv, options, &flags, error));
    if (flag_value(&flags, "replay") && flag_value(&flags, "frames-from"))
        return FAIL(error, STATUS_BAD_INPUT, "give either replay or frames-from, not both");
    /* Plug-ins and the scenario may hang too, and the flag is the only limit known so far. */
    const char *timeout = flag_value(&flags, "peer-timeout");
    if (timeout) {
        TRY(set_flag(options, option_named("peer-timeout"), timeout, error));
        process_set_timeout(options->scenario.link.peer_timeout);
    }
    TRY(load_plug_ins(command, &flags, options, error));
    if (command->takes_scenario && options->argument_count)
        TRY(options_load_scenario(options, options->arguments[0], error));
    forget_replaced_trigger(options, &flags);
    for (const struct option_entry *entry = flags.accepted.entries; entry->name; entry++) {
        const char *value = flag_value(&flags, entry->name);
        if (value)
            TRY(set_flag(options, entry, value, error));
        else if (entry->required)
            return FAIL(error, STATUS_BAD_INPUT, "%s needs --%s %s", command->name, entry->name,
                        option_line_of(entry, false).value);
        else if (entry->is_own)
            option_clear(options, entry);
    }
    for (size_t i = 0; i < COUNT_OF(alternatives); i++)
        TRY(choose_between(options, alternatives[i], &flags, error));
    TRY(check_plug_in_use(options, &flags, error));
    TRY(count_panels_by_cards(options, error));
    /* Else the user would count on a bound that nothing keeps. But a --codec flag may replace a scenario's
     * codec, and its bound with it. */
    const enum codec codec = options->scenario.reduce.codec;
    const bool wants_bound = flag_value(&flags, "error-bound") ||
                             (options_given(options, "error-bound") && !flag_value(&flags, "codec"));
    if (wants_bound && codec_facts(codec)->counts_photons && !command->takes_lists)
        return FAIL(error, STATUS_BAD_INPUT,
                    "codec %s has no error bound: give it --extra-beam-time, or choose --codec pack",
                    codec_names[codec]);
    if (flag_value(&flags, "extra-beam-time") && !codec_facts(codec)->counts_photons &&
        !command->takes_lists && (options_given(options, "codec") || options_given(options, "error-bound")))
        return FAIL(error, STATUS_BAD_INPUT,
                    "codec %s does not limit the extra beam time: choose --codec photon", codec_names[codec]);
    return settle_scene_settings(options, &flags, error);
}

static const struct command *choose_part(const struct command *command, const char *word)
{
    for (const struct command *const *part = command->parts; word && part && *part; part++)
        if (names_equal(word, strchr((*part)->name, ' ') + 1))
            return *part;
    return command;
}

static int list_parts(const struct command *command, const char *word)
{
    bool asked = word && (!strcmp(word, "--help") || !strcmp(word, "-h"));
    for (const struct command *const *part = command->parts; *part; part++)
        fprintf(asked ? stdout : stderr, "Usage: beamrig %s %s\n  %s.\n  Example: %s\n", (*part)->name,
                (*part)->usage, (*part)->summary, (*part)->example);
    return asked ? STATUS_OK : STATUS_BAD_INPUT;
}

/* Cuts the words at "--", and gives those after it. */
static char **split_program(int *argc, char **argv)
{
    for (int i = 0; i < *argc; i++) {
        if (!strcmp(argv[i], "--")) {
            *argc = i;
            return argv + i + 1;
        }
    }
    return argv + *argc;
}

struct invocation {
    const struct command *command;
    const struct options *options;
};

static enum status invoke(void *context, struct error *error)
{
    const struct invocation *invocation = context;
    return invocation->command->run(invocation->options, error);
}

static enum status run_command(const struct command *command, const struct options *options,
                               struct error *error)
{
    TRY(outputs_begin(error));
    process_set_timeout(options->scenario.link.peer_timeout);
    bool calls_foreign = command->foreign_option && options_given(options, command->foreign_option);
    if (!calls_foreign && (!command->calls_plug_ins || !plug_ins_are_loaded()))
        return command->run(options, error);
    return plug_in_guard((struct guarded_work){invoke, &(struct invocation){command, options}, true}, error);
}

static int parse_and_run(const struct command *command, int argc, char **argv)
{
    if (command->parts) {
        command = choose_part(command, argv[0]);
        if (command->parts)
            return list_parts(command, argv[0]);
        argc--, argv++;
    }
    char **program = command->takes_program || command->takes_words ? split_program(&argc, argv) : NULL;
    for (int i = 0; i < argc; i++) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h")) {
            command_print_help(command);
            return STATUS_OK;
        }
    }
    struct options options;
    struct error error = {""};
    process_open_report();
    options_set_defaults(&options);
    const char *arguments[argc + 2];
    options.arguments = memset((void *)arguments, 0, sizeof arguments);
    enum status status = command->takes_program && !*program
                             ? FAIL(&error, STATUS_BAD_INPUT, "no program after '--'; usage: %s %s",
                                    command->name, command->usage)
                             : parse(command, argc, argv, &options, &error);
    options.program = program;
    if (!status)
        status = run_command(command, &options, &error);
    else if (command->on_refusal)
        command->on_refusal(&options, status);
    if (!status && (fflush(stdout) || ferror(stdout)))
        status = FAIL(&error, STATUS_HOST, "cannot write to standard output: %s", strerror(errno));
    outputs_release_all();
    free(options.own);
    if (status && error.message[0])
        log_line("%s", error.message);
    process_report(status, &error);
    return status;
}

struct call {
    const struct command *command;
    int argc;
    char **argv;
    int status;
};

static void *make_call(void *argument)
{
    struct call *call = argument;
    call->status = parse_and_run(call->command, call->argc, call->argv);
    return NULL;
}

/* A batch job's `ulimit -s` may be too small for the paths that a command holds. It also sets the stack of
 * every thread, unless the program names a size. */
int command_main(const struct command *command, int argc, char **argv)
{
    struct call call = {command, argc, argv, STATUS_HOST};
    struct rlimit limit;
    pthread_attr_t roomy;
    pthread_t thread;
    if (getrlimit(RLIMIT_STACK, &limit) || limit.rlim_cur >= STACK_BYTES)
        return parse_and_run(command, argc, argv);
    pthread_attr_init(&roomy);
    pthread_attr_setstacksize(&roomy, STACK_BYTES);
    pthread_setattr_default_np(&roomy);
    pthread_attr_destroy(&roomy);
    if (pthread_create(&thread, NULL, make_call, &call) || pthread_join(thread, NULL))
        log_line("cannot start a thread with a stack of its own; raise ulimit -s");
    return call.status;
}
