#include "harness/daq/programs.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/link/datadev.h"
#include "harness/daq/description.h"

enum {
    QUOTED_LINES = 3,
    QUOTED_BYTES = 480,
    SEARCHED_BYTES = 16384,
    CARD_PATH_SIZE = 24,
};

/* A list of texts that it owns, which NULL ends. */
struct words {
    size_t count;
    char **items;
};

struct launch {
    const struct description *description;
    const char *values[PLACEHOLDERS];
    const json_t *detector_words, *codec_words;
    const char *cards, *work;
    const struct keeper *keeper;
    struct words command, environment;
};

static enum status add_word(struct words *words, char *word, struct error *error)
{
    char **items = word ? reallocarray((void *)words->items, words->count + 2, sizeof *items) : NULL;
    if (!items) {
        free(word);
        return FAIL_NO_MEMORY(error);
    }
    words->items = items;
    items[words->count++] = word;
    items[words->count] = NULL;
    return STATUS_OK;
}

static void free_words(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free((void *)words->items);
    *words = (struct words){0};
}

static enum status add_argument(struct launch *launch, const json_t *word, struct error *error)
{
    char *filled;
    enum status status = description_fill(json_string_value(word), launch->values, &filled, error);
    if (status)
        free(filled);
    return status ? status : add_word(&launch->command, filled, error);
}

static enum status make_command(struct launch *launch, const struct described_program *described,
                                struct error *error)
{
    TRY(add_word(&launch->command, strdup(described->path), error));
    for (size_t i = 1; i < json_array_size(described->words); i++) {
        const json_t *word = json_array_get(described->words, i);
        const bool of_detector = !strcmp(json_string_value(word), WORDS_OF_DETECTOR);
        if (!of_detector && strcmp(json_string_value(word), WORDS_OF_CODEC) != 0) {
            TRY(add_argument(launch, word, error));
            continue;
        }
        const json_t *list = of_detector ? launch->detector_words : launch->codec_words;
        for (size_t j = 0; j < json_array_size(list); j++)
            TRY(add_argument(launch, json_array_get(list, j), error));
    }
    return STATUS_OK;
}

static enum status add_variable(struct launch *launch, const char *name, const char *value,
                                struct error *error)
{
    char *setting;
    return add_word(&launch->environment, asprintf(&setting, "%s=%s", name, value) < 0 ? NULL : setting,
                    error);
}

static enum status make_environment(struct launch *launch, struct error *error)
{
    json_t *variables = launch->description->environment;
    for (void *at = json_object_iter(variables); at; at = json_object_iter_next(variables, at)) {
        char *value;
        enum status status =
            description_fill(json_string_value(json_object_iter_value(at)), launch->values, &value, error);
        status = status ? status : add_variable(launch, json_object_iter_key(at), value, error);
        free(value);
        TRY(status);
    }
    TRY(add_word(&launch->environment, strdup(launch->keeper->mark), error));
    return add_variable(launch, SERVED_CARDS_VARIABLE, launch->cards, error);
}

static enum status name_program(struct started_program *program, const struct launch *launch,
                                const char *pattern, struct error *error)
{
    char *name;
    enum status status = description_fill(pattern, launch->values, &name, error);
    status = status ? status : text_format(program->name, sizeof program->name, error, "%s", name);
    free(name);
    return status ? status
                  : text_format(program->log_path, PATH_MAX, error, "%s/%s.log", launch->work, program->name);
}

static enum status start_program(struct started_program *program, struct launch *launch,
                                 const struct described_program *described, struct error *error)
{
    enum status status = name_program(program, launch, described->name, error);
    status = status ? status : make_command(launch, described, error);
    status = status ? status : make_environment(launch, error);
    program->path = described->path;
    program->process = (struct process){.name = program->name,
                                        .log_path = program->log_path,
                                        .preload = "lib/beamrig-pipeline.so",
                                        .folder = launch->work,
                                        .environment = launch->environment.items,
                                        .lock_limit = launch->keeper->lock_limit,
                                        .leads_group = true};
    status =
        status ? status : process_start(&program->process, (const char *const *)launch->command.items, error);
    free_words(&launch->command);
    free_words(&launch->environment);
    return status;
}

static enum status start_all(struct programs *programs, struct launch launch, uint32_t panels,
                             struct error *error)
{
    const struct description *description = launch.description;
    char card[CARD_PATH_SIZE], panel_text[12], cards[DETECTOR_MAX_PANELS * CARD_PATH_SIZE] = "";
    for (uint32_t panel = 0; panel < panels; panel++)
        text_append(cards, sizeof cards, "%s/dev/datadev_%u", panel ? "," : "", panel);
    launch.values[PLACE_CARDS] = cards;
    launch.values[PLACE_CARD] = card;
    launch.values[PLACE_PANEL] = panel_text;
    if (!(programs->items = calloc((size_t)description->program_count * panels + 1, sizeof *programs->items)))
        return FAIL_NO_MEMORY(error);
    for (uint32_t i = 0; i < description->program_count; i++)
        for (uint32_t panel = 0; panel < (description->programs[i].each_panel ? panels : 1); panel++) {
            snprintf(card, sizeof card, "/dev/datadev_%u", panel);
            snprintf(panel_text, sizeof panel_text, "%u", panel);
            TRY(start_program(&programs->items[programs->count], &launch, &description->programs[i], error));
            programs->count++;
        }
    return STATUS_OK;
}

/* The run's own scenario leaves out what follows from the source, since that would outlive a change of the
 * source. A pipeline sees only the cards, and so gets a copy that has it. */
static enum status save_scenario(const struct plan *plan, const struct run_folder *folder,
                                 char path[PATH_MAX], struct error *error)
{
    const char *constants = folder->paths[RUN_PIPELINE_CONSTANTS];
    const char *copy = folder->paths[RUN_PIPELINE_SCENARIO];
    struct scenario told = plan->scenario;
    told.source.beam.photon_kev = plan->extent.photon_kev;
    if (path_exists(constants))
        TRY(text_format(told.detector.constants, sizeof told.detector.constants, error, "%s", constants));
    TRY(scenario_save(&told, copy, error));
    return realpath(copy, path) ? STATUS_OK : FAIL(error, STATUS_HOST, "%s: %s", copy, strerror(errno));
}

enum status programs_start(struct programs *programs, const struct plan *plan,
                           const struct run_folder *folder, const char *cards, const char *control,
                           struct error *error)
{
    const struct description *description = plan->pipeline;
    char stand_ins[PATH_MAX], scenario[PATH_MAX], files[PATH_MAX];
    struct launch launch = {
        .description = description,
        .values = {[PLACE_CONTROL] = control,
                   [PLACE_NAME] = plan->detector.xtc2.name,
                   [PLACE_HERE] = description->here,
                   [PLACE_STAND_INS] = stand_ins,
                   [PLACE_SCENARIO] = scenario},
        .codec_words = json_object_get(description->codecs, codec_names[plan->scenario.reduce.codec]),
        .cards = cards,
        .keeper = &programs->keeper,
        .work = folder->paths[RUN_PIPELINE_WORK],
    };
    TRY(description_fit_detector(description, &plan->detector, &launch.detector_words, error));
    TRY(path_installed(stand_ins, "share/beamrig/daq/stand_ins", error));
    TRY(save_scenario(plan, folder, scenario, error));
    TRY(path_join(files, launch.work, description->files, error));
    TRY(folder_create(files, error));
    return start_all(programs, launch, plan->schedule.panels, error);
}

void programs_poll(struct programs *programs)
{
    for (struct started_program *program = programs->items; program < programs->items + programs->count;
         program++)
        if (program->process.id && !process_poll(&program->process))
            program->place_of_end = ++programs->ended;
}

static void note_libraries(const struct started_program *program, json_t *libraries)
{
    char real[PATH_MAX], path[32], line[PATH_MAX + 128];
    const char *prefix = realpath(program->path, real) ? dirname(dirname(real)) : "/";
    const bool is_systems = !strcmp(prefix, "/") || !strcmp(prefix, "/usr");
    snprintf(path, sizeof path, "/proc/%d/maps", (int)program->process.id);
    FILE *maps = is_systems ? NULL : fopen(path, "re");
    if (!maps)
        return;
    while (fgets(line, sizeof line, maps)) {
        line[strcspn(line, "\n")] = '\0';
        const char *file = strchr(line, '/');
        if (file && !strncmp(file, prefix, strlen(prefix)) && !fnmatch("/*.so*", file + strlen(prefix), 0))
            json_object_set_new_nocheck(libraries, file, json_null());
    }
    fclose(maps);
}

void programs_note_libraries(struct programs *programs)
{
    programs->libraries = json_object();
    for (size_t i = 0; i < programs->count; i++)
        note_libraries(&programs->items[i], programs->libraries);
}

void programs_kill(struct programs *programs)
{
    /* One that saw another die would fill its log with complaints. */
    for (size_t i = 0; i < programs->count; i++)
        if (programs->items[i].process.id)
            kill(programs->items[i].process.id, SIGKILL);
    for (size_t i = 0; i < programs->count; i++)
        process_kill(&programs->items[i].process);
    keeper_finish(&programs->keeper);
}

void programs_free(struct programs *programs)
{
    json_decref(programs->libraries);
    free(programs->items);
}

/* The programs run among their logs, and may have put anything in the place of one. */
static FILE *open_log(const struct started_program *program)
{
    FILE *log;
    return file_open(program->log_path, &log, &(uint64_t){0}, &(struct error){""}) ? NULL : log;
}

/* The frames of a backtrace, which end in an address as "[0x7f0a]", would push out the cause before them. */
static size_t read_end(const struct started_program *program, char text[SEARCHED_BYTES])
{
    FILE *log = open_log(program);
    if (!log)
        return 0;
    fseek(log, 1 - SEARCHED_BYTES, SEEK_END); /* A shorter log stays at its start. */
    size_t length = 0;
    for (char *line;
         length + 1 < SEARCHED_BYTES && (line = fgets(text + length, (int)(SEARCHED_BYTES - length), log));)
        length += fnmatch("*\\[0x*]\n", line, 0) ? strlen(line) : 0;
    fclose(log);
    return length;
}

void program_quote(const struct started_program *program, struct error *error)
{
    char text[SEARCHED_BYTES];
    size_t end = read_end(program, text), lines = 0;
    while (end && isspace((unsigned char)text[end - 1]))
        end--;
    size_t start = end;
    while (start && end - start < QUOTED_BYTES &&
           (text[start - 1] != '\n' || text[start] == '\n' || ++lines < QUOTED_LINES))
        start--;
    text_append(error->message, sizeof error->message, end ? "; %s last said: " : "; %s said nothing",
                program->name);
    for (size_t i = start; i < end; i++)
        if (text[i] != '\n')
            text_append(error->message, sizeof error->message, "%c",
                        isprint((unsigned char)text[i]) ? text[i] : '?');
        else if (text[i + 1] != '\n')
            text_append(error->message, sizeof error->message, " | ");
}

bool programs_have_said(const struct programs *programs, const char *words)
{
    char *line = NULL;
    size_t size = 0;
    bool found = false;
    for (size_t i = 0; !found && i < programs->count; i++) {
        FILE *log = open_log(&programs->items[i]);
        while (log && !found && getline(&line, &size, log) >= 0)
            found = strstr(line, words);
        if (log)
            fclose(log);
    }
    free(line);
    return found;
}
