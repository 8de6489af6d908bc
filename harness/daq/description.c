#include "harness/daq/description.h"

#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/yaml_section.h"

#define BUILT_IN_FOLDER "share/beamrig/pipelines"

enum {
    MOST_WORDS = 256,
    MOST_BUILT_INS = 64,
};

static const char *const placeholder_names[PLACEHOLDERS + 1] = {
    [PLACE_CONTROL] = "control",     [PLACE_CARD] = "card",         [PLACE_CARDS] = "cards",
    [PLACE_PANEL] = "panel",         [PLACE_NAME] = "name",         [PLACE_HERE] = "here",
    [PLACE_STAND_INS] = "stand-ins", [PLACE_SCENARIO] = "scenario",
};

/* Braces after a dollar sign, or round anything but a plain name, belong to a shell. */
static size_t placeholder_length(const char *word, const char *at)
{
    size_t length = *at == '{' ? strspn(at + 1, "abcdefghijklmnopqrstuvwxyz-_") : 0;
    return length && at[length + 1] == '}' && (at == word || at[-1] != '$') ? length : 0;
}

static enum status print_filled(const char *word, const char *const *values, FILE *to, struct error *error)
{
    for (const char *at = word; *at; at++) {
        char name[DESCRIPTION_TEXT_SIZE];
        size_t index, length = placeholder_length(word, at);
        if (!length) {
            fputc(*at, to);
            continue;
        }
        snprintf(name, sizeof name, "%.*s", (int)length, at + 1);
        TRY(name_find(name, placeholder_names, "placeholder", &index, error));
        fputs(values[index] ? values[index] : "", to);
        at += length + 1;
    }
    return STATUS_OK;
}

enum status description_fill(const char *word, const char *const values[PLACEHOLDERS], char **filled,
                             struct error *error)
{
    size_t size;
    *filled = NULL;
    FILE *stream = open_memstream(filled, &size);
    if (!stream)
        return FAIL_NO_MEMORY(error);
    enum status status = print_filled(word, values, stream, error);
    return fclose(stream) ? FAIL_NO_MEMORY(error) : status;
}

static enum status check_word(const char *word, struct error *error)
{
    char *filled;
    enum status status = description_fill(word, (const char *[PLACEHOLDERS]){0}, &filled, error);
    free(filled);
    return status;
}

static enum status read_word(const struct section *top, const yaml_node_t *node, const char *key,
                             json_t **value)
{
    const char *text;
    TRY(yaml_file_text(top->file, node, key, &text, top->error));
    if (strcmp(key, "command") != 0 ||
        (strcmp(text, WORDS_OF_DETECTOR) != 0 && strcmp(text, WORDS_OF_CODEC) != 0))
        TRY(yaml_file_locate(top->file, node, key, check_word(text, top->error), top->error));
    *value = json_string_nocheck(text);
    return STATUS_OK;
}

#define NODE_FAIL(top, node, key, ...)                                                                       \
    (error_format((top)->error, __VA_ARGS__),                                                                \
     yaml_file_locate((top)->file, node, key, STATUS_BAD_INPUT, (top)->error), STATUS_BAD_INPUT)

static enum status read_words(const struct section *top, const yaml_node_t *node, const char *key,
                              json_t **words)
{
    if (node->type != YAML_SEQUENCE_NODE ||
        node->data.sequence.items.top - node->data.sequence.items.start > MOST_WORDS)
        return NODE_FAIL(top, node, key, "expected a list of up to %d words, as in [drp, -v]", MOST_WORDS);
    *words = json_array();
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++) {
        const yaml_node_t *inner = yaml_document_get_node(&top->file->document, *item);
        json_t *word;
        if (inner->type == YAML_MAPPING_NODE)
            return NODE_FAIL(top, inner, key, "a word that has braces or a colon needs quotes");
        TRY(read_word(top, inner, key, &word));
        if (json_array_append_new(*words, word))
            return FAIL_NO_MEMORY(top->error);
    }
    return STATUS_OK;
}

static enum status read_codec_words(const struct section *top, const yaml_node_t *node, const char *key,
                                    json_t **words)
{
    size_t index;
    TRY(yaml_file_locate(top->file, node, "codecs", name_find(key, codec_names, "codec", &index, top->error),
                         top->error));
    return read_words(top, node, key, words);
}

/* SLAC's triggers take whole numbers and texts. */
static enum status read_trigger_value(const struct section *top, const yaml_node_t *node, const char *key,
                                      json_t **value)
{
    const char *text;
    char *end;
    TRY(yaml_file_text(top->file, node, key, &text, top->error));
    long long number = strtoll(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
    bool is_number = end > text && !*end && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    *value = is_number ? json_integer(number) : json_string_nocheck(text);
    return STATUS_OK;
}

typedef enum status value_reader(const struct section *top, const yaml_node_t *node, const char *key,
                                 json_t **value);

/* Reads a mapping whose keys the user chooses. */
static enum status read_mapping(const struct section *top, const char *key, value_reader *read_value,
                                json_t **mapping)
{
    const yaml_node_t *node = section_value(top, key);
    if (!(*mapping = json_object()))
        return FAIL_NO_MEMORY(top->error);
    if (!node)
        return STATUS_OK;
    if (node->type != YAML_MAPPING_NODE)
        return SECTION_FAIL(top, key, "expected names with their values");
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
         pair++) {
        const yaml_node_t *name_node = yaml_document_get_node(&top->file->document, pair->key);
        const char *name;
        json_t *value = NULL;
        TRY(yaml_file_text(top->file, name_node, key, &name, top->error));
        if (!name[0] || strchr(name, '=') || json_object_get(*mapping, name))
            return NODE_FAIL(top, name_node, key, "'%s' is no name, or is there twice", name);
        enum status status =
            read_value(top, yaml_document_get_node(&top->file->document, pair->value), name, &value);
        if (json_object_set_new_nocheck(*mapping, name, value) && !status)
            status = FAIL_NO_MEMORY(top->error);
        TRY(status);
    }
    return STATUS_OK;
}

static enum status read_program(const struct section *top, const yaml_node_t *node,
                                struct described_program *program)
{
    static const char *const keys[] = {"name", "command", "each-panel", NULL};
    struct section section;
    TRY(section_open(&section, top->file, node, keys, 2, top->error));
    TRY(section_text(&section, "name", program->name, sizeof program->name));
    TRY(section_flag(&section, "each-panel", &program->each_panel));
    TRY(yaml_file_locate(top->file, node, "name", check_word(program->name, top->error), top->error));
    if (!program->name[0] || strchr(program->name, '/'))
        return SECTION_FAIL(&section, "name", "it names the program's log, so it must suit a file");
    if (program->each_panel && !strstr(program->name, "{panel}"))
        return SECTION_FAIL(&section, "name", "with each-panel, it needs {panel} to tell the copies apart");
    TRY(read_words(top, section_value(&section, "command"), "command", &program->words));
    return json_array_size(program->words) ? STATUS_OK : SECTION_FAIL(&section, "command", "it is empty");
}

static enum status read_programs(const struct section *top, struct description *description)
{
    const yaml_node_t *nodes[DESCRIPTION_MOST_PROGRAMS];
    TRY(section_list(top, "programs", COUNT_OF(nodes), nodes, &description->program_count));
    for (uint32_t i = 0; i < description->program_count; i++) {
        TRY(read_program(top, nodes[i], &description->programs[i]));
        for (uint32_t earlier = 0; earlier < i; earlier++)
            if (!strcmp(description->programs[earlier].name, description->programs[i].name))
                return NODE_FAIL(top, nodes[i], "name", "two programs are called %s",
                                 description->programs[i].name);
    }
    return STATUS_OK;
}

/* After the first three, these follow the order of XTC2's damage bits. */
static const unsigned first_outcomes[] = {0, SIGN_MISSING, SIGN_ERROR_BIT};
static const char *const outcome_names[] = {"intact",      "lost",       "flagged",   "Truncated",
                                            "OutOfOrder",  "OutOfSynch", "Corrupted", "DroppedContribution",
                                            "MissingData", "TimedOut",   NULL};

static enum status parse_signs(const char *text, unsigned *signs, struct error *error)
{
    char copy[DESCRIPTION_TEXT_SIZE], *rest;
    size_t index, count = 0;
    bool stands_alone = false;
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    for (char *name = strtok_r(copy, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest), count++) {
        if (names_equal(name, "abort"))
            return FAIL(error, STATUS_BAD_INPUT, "write {abort: WORDS}, with words that the log then holds");
        TRY(name_find(name, outcome_names, "outcome", &index, error));
        stands_alone |= index < 2;
        *signs |= index < COUNT_OF(first_outcomes) ? first_outcomes[index]
                                                   : 1u << (index - COUNT_OF(first_outcomes));
    }
    return count == 1 || (count && !stands_alone)
               ? STATUS_OK
               : FAIL(error, STATUS_BAD_INPUT,
                      "expected intact, lost, flagged, damage bits or {abort: WORDS}");
}

static enum status read_outcome(const struct section *top, const yaml_node_t *node, enum fault_kind kind,
                                struct description *description)
{
    static const char *const keys[] = {"abort", NULL};
    const char *name = fault_rows[kind].name, *text;
    unsigned *signs = &description->signs[kind];
    struct section section;
    if (fault_changes_pixels(kind))
        return NODE_FAIL(top, node, name, "this fault tests the verifier, so no pipeline may pass it");
    if (node->type != YAML_MAPPING_NODE) {
        *signs &= SIGN_DEAD_TIME; /* which the emulator causes */
        TRY(yaml_file_text(top->file, node, name, &text, top->error));
        return yaml_file_locate(top->file, node, name, parse_signs(text, signs, top->error), top->error);
    }
    *signs = SIGN_ABORT;
    TRY(section_open(&section, top->file, node, keys, 1, top->error));
    TRY(section_text(&section, "abort", description->abort_words[kind], DESCRIPTION_TEXT_SIZE));
    return description->abort_words[kind][0] ? STATUS_OK
                                             : SECTION_FAIL(&section, "abort", "expected words of the log");
}

/* A fault that is not listed must leave the same files as with drp-gpu. */
static enum status read_faults(const struct section *top, struct description *description)
{
    const char *keys[FAULT_KINDS + 1] = {0};
    yaml_node_t *nodes[FAULT_KINDS] = {0};
    for (size_t kind = 0; kind < FAULT_KINDS; kind++) {
        keys[kind] = fault_rows[kind].name;
        description->signs[kind] = fault_rows[kind].signs;
    }
    if (section_value(top, "faults"))
        TRY(yaml_file_mapping(top->file, section_value(top, "faults"), keys, nodes, top->error));
    for (size_t kind = 0; kind < FAULT_KINDS; kind++)
        if (nodes[kind])
            TRY(read_outcome(top, nodes[kind], (enum fault_kind)kind, description));
    return STATUS_OK;
}

static enum status read_control(const struct section *top, struct description *description)
{
    static const char *const names[] = {[CONTROL_NONE] = "none", [CONTROL_LCLS2] = "lcls2", NULL};
    static const char *const of_lcls2[] = {"instrument", "trigger"};
    char name[DESCRIPTION_TEXT_SIZE];
    size_t index;
    TRY(section_text(top, "control", name, sizeof name));
    if (name_find(name, names, "control", &index, top->error)) {
        section_locate(top, "control");
        return STATUS_BAD_INPUT;
    }
    description->control = (enum control_kind)index;
    for (size_t i = 0; i < COUNT_OF(of_lcls2); i++)
        if (!section_value(top, of_lcls2[i]) == (description->control == CONTROL_LCLS2))
            return SECTION_FAIL(top, of_lcls2[i], "control lcls2 needs this key, and no other takes it");
    TRY(section_text(top, "instrument", description->instrument, sizeof description->instrument));
    return read_mapping(top, "trigger", read_trigger_value, &description->trigger);
}

static enum status read_card(const struct section *top, struct exec_card *card)
{
    char name[DESCRIPTION_TEXT_SIZE];
    size_t index;
    *card = USUAL_CARD;
    if (!section_value(top, "driver"))
        return STATUS_OK;
    TRY(section_text(top, "driver", name, sizeof name));
    if (name_find(name, driver_names, "driver", &index, top->error)) {
        section_locate(top, "driver");
        return STATUS_BAD_INPUT;
    }
    card->driver = (enum driver_kind)index;
    return STATUS_OK;
}

static enum status read_places(const struct section *top, struct description *description)
{
    char text[PATH_MAX] = "";
    const char *files = description->files;
    TRY(section_text(top, "files", description->files, sizeof description->files));
    if (!files[0] || files[0] == '/' || !fnmatch("?(*/)..?(/*)", files, FNM_EXTMATCH))
        return SECTION_FAIL(top, "files", "expected a folder below the one in which the programs run");
    TRY(section_text(top, "default-detector", text, sizeof text));
    if (strpbrk(text, "./") && text[0] != '/')
        return path_join(description->detector, description->here, text, top->error);
    memcpy(description->detector, text, sizeof text);
    return STATUS_OK;
}

static enum status read_description(struct yaml_file *file, struct description *description,
                                    struct error *error)
{
    static const char *const keys[] = {"name",      "control", "programs",    "files",
                                       "detectors", "codecs",  "environment", "default-detector",
                                       "trigger",   "faults",  "instrument",  "error-bound",
                                       "driver",    NULL};
    struct section top;
    TRY(section_open(&top, file, file->root, keys, 4, error));
    TRY(section_text(&top, "name", description->name, sizeof description->name));
    if (!description->name[0])
        return SECTION_FAIL(&top, "name", "it is empty");
    TRY(section_real(&top, "error-bound", 1e-30, 1e30, &description->error_bound));
    TRY(read_control(&top, description));
    TRY(read_card(&top, &description->card));
    TRY(read_places(&top, description));
    TRY(read_programs(&top, description));
    TRY(read_mapping(&top, "environment", read_word, &description->environment));
    TRY(read_mapping(&top, "detectors", read_words, &description->detectors));
    TRY(read_mapping(&top, "codecs", read_codec_words, &description->codecs));
    return read_faults(&top, description);
}

static int is_description(const struct dirent *entry)
{
    return !fnmatch("*.yaml", entry->d_name, FNM_PERIOD);
}

static enum status find_built_in(const char *name, char path[PATH_MAX], struct error *error)
{
    char folder[PATH_MAX];
    const char *names[MOST_BUILT_INS + 1] = {0};
    struct dirent **entries;
    size_t index;
    TRY(path_installed(folder, BUILT_IN_FOLDER, error));
    int count = scandir(folder, &entries, is_description, alphasort);
    if (count < 0)
        return FAIL(error, STATUS_HOST, "cannot list the built-in pipelines in %s: %s", folder,
                    strerror(errno));
    for (int i = 0; i < count && i < MOST_BUILT_INS; i++) {
        *strrchr(entries[i]->d_name, '.') = '\0';
        names[i] = entries[i]->d_name;
    }
    enum status status = name_find(name, names, "pipeline", &index, error);
    status = status ? status : text_format(path, PATH_MAX, error, "%s/%s.yaml", folder, names[index]);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return status;
}

enum status description_load(const char *name_or_path, struct description **loaded, struct error *error)
{
    char copy[PATH_MAX];
    struct yaml_file file;
    struct description *description = *loaded = calloc(1, sizeof *description);
    if (!description)
        return FAIL_NO_MEMORY(error);
    TRY(strpbrk(name_or_path, "./") ? text_format(description->path, PATH_MAX, error, "%s", name_or_path)
                                    : find_built_in(name_or_path, description->path, error));
    TRY(yaml_file_open(&file, description->path, error));
    enum status status = realpath(dirname(memcpy(copy, description->path, sizeof copy)), description->here)
                             ? read_description(&file, description, error)
                             : FAIL(error, STATUS_BAD_INPUT, "%s: %s", description->path, strerror(errno));
    yaml_file_close(&file);
    return status;
}

void description_free(struct description *description)
{
    if (!description)
        return;
    for (size_t i = 0; i < DESCRIPTION_MOST_PROGRAMS; i++)
        json_decref(description->programs[i].words);
    json_decref(description->trigger);
    json_decref(description->environment);
    json_decref(description->detectors);
    json_decref(description->codecs);
    free(description);
}
