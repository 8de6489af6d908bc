/* Scenario files: the options of a run as a YAML mapping. */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/cli/option_table.h"
#include "common/io/yaml_file.h"

bool option_names_file(const struct option_entry *entry, const char *text)
{
    return entry->kind == OPTION_PATH || (entry->kind == OPTION_DETECTOR && strpbrk(text, "./"));
}

enum status scenario_choose_codec(struct scenario *scenario, double photon_kev, struct error *error)
{
    struct reduce_settings *reduce = &scenario->reduce;
    if (reduce->extra_time_is_named && !reduce->codec_is_named && codec_facts(reduce->codec)->plug_in)
        return FAIL(error, STATUS_BAD_INPUT,
                    "codec %s does not limit the extra beam time: choose --codec photon",
                    codec_names[reduce->codec]);
    /* A dark run is taken for its noise, which counting would drop, and a test pattern has no photons. */
    const enum scene_kind scene = scenario->source.scene.kind;
    const bool has_photons = scenario->source.replay.path[0] || (scene != SCENE_DARK && scene != SCENE_RAMP);
    reduce_choose_codec(reduce, has_photons && photon_kev > 0, scenario->detector.common_mode.passes != 0);
    return STATUS_OK;
}

static bool is_relative_path(const struct option_entry *entry, const char *text)
{
    return option_names_file(entry, text) && text[0] != '/' && !place_is_psanas(text);
}

static enum status load_list(struct options *options, struct yaml_file *file,
                             const struct option_entry *entry, const yaml_node_t *list, struct error *error)
{
    const yaml_node_item_t *item = list->data.sequence.items.start, *end = list->data.sequence.items.top;
    if (item == end)
        return yaml_file_locate(file, list, entry->name, FAIL(error, STATUS_BAD_INPUT, "the list is empty"),
                                error);
    for (; item < end; item++) {
        const yaml_node_t *node = yaml_document_get_node(&file->document, *item);
        const char *text;
        TRY(yaml_file_text(file, node, entry->name, &text, error));
        bool first = item == list->data.sequence.items.start;
        enum status status = first || entry->kind == OPTION_FAULTS
                                 ? option_set(options, entry, text, error)
                                 : option_list_append(options, entry, text, error);
        TRY(yaml_file_locate(file, node, entry->name, status, error));
    }
    return STATUS_OK;
}

static enum status load_keys(struct options *options, struct yaml_file *file, const char *folder,
                             struct error *error)
{
    struct accepted_options keys;
    yaml_node_t *values[OPTIONS_MAX];
    const char *const *names = keys.names;
    command_accepts(&(struct command){.groups = OPTIONS_SCENARIO}, &keys);
    TRY(yaml_file_mapping(file, file->root, names, values, error));
    for (size_t i = 0; names[i]; i++) {
        const struct option_entry *entry = &keys.entries[i];
        const char *text;
        char path[PATH_MAX];
        bool faults = entry->kind == OPTION_FAULTS;
        /* Faults among the flags are set already, and replace the scenario's. */
        if (!values[i] || (faults && options->scenario.faults.count))
            continue;
        if ((faults || (options->takes_lists && entry->list)) && values[i]->type == YAML_SEQUENCE_NODE) {
            TRY(load_list(options, file, entry, values[i], error));
            continue;
        }
        TRY(yaml_file_text(file, values[i], names[i], &text, error));
        if (is_relative_path(entry, text)) {
            TRY(path_join(path, folder, text, error));
            text = path;
        }
        TRY(yaml_file_locate(file, values[i], names[i], option_set(options, entry, text, error), error));
    }
    return STATUS_OK;
}

enum status options_load_scenario(struct options *options, const char *path, struct error *error)
{
    char copy[PATH_MAX];
    struct yaml_file file;
    TRY(text_format(copy, sizeof copy, error, "%s", path));
    TRY(yaml_file_open(&file, path, error));
    /* Else a scenario that was lost in saving would pass with the defaults. */
    enum status status = file.root ? load_keys(options, &file, dirname(copy), error)
                                   : FAIL(error, STATUS_BAD_INPUT, "%s: the scenario is empty", path);
    yaml_file_close(&file);
    return status;
}

enum status option_get_anywhere(const struct scenario *scenario, const struct option_entry *entry,
                                char text[PATH_MAX], struct error *error)
{
    char here[PATH_MAX], relative[PATH_MAX];
    option_get(scenario, entry, text);
    if (!text[0] || !is_relative_path(entry, text))
        return STATUS_OK;
    if (!getcwd(here, sizeof here))
        return FAIL(error, STATUS_HOST, "cannot name the current folder: %s", strerror(errno));
    memcpy(relative, text, sizeof relative);
    return path_join(text, here, relative, error);
}

enum status scenario_load(const char *path, struct scenario *scenario, struct error *error)
{
    struct options *options = malloc(sizeof *options);
    if (!options)
        return FAIL_NO_MEMORY(error);
    options_set_defaults(options);
    enum status status = options_load_scenario(options, path, error);
    *scenario = options->scenario;
    free(options);
    return status;
}

static enum status add_keys(yaml_document_t *document, const struct scenario *scenario, bool only_named,
                            struct error *error)
{
    int mapping = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        char text[PATH_MAX];
        if (!entry->group || (scenario->source.replay.path[0] && entry->of_scene))
            continue;
        if (only_named && entry->group == OPTIONS_CODEC && entry->named_offset &&
            !*((const bool *)scenario + entry->named_offset))
            continue;
        /* A run refuses a bound beside that codec, while a sweep may list both. */
        if (!only_named && !strcmp(entry->name, "error-bound") &&
            codec_facts(scenario->reduce.codec)->counts_photons)
            continue;
        TRY(option_get_anywhere(scenario, entry, text, error));
        if (!text[0])
            continue;
        int key =
            yaml_document_add_scalar(document, NULL, (yaml_char_t *)entry->name, -1, YAML_ANY_SCALAR_STYLE);
        int value = yaml_document_add_scalar(document, NULL, (yaml_char_t *)text, -1, YAML_ANY_SCALAR_STYLE);
        if (!mapping || !key || !value || !yaml_document_append_mapping_pair(document, mapping, key, value))
            return FAIL(error, STATUS_BAD_INPUT, "--%s: '%s' is not UTF-8", entry->name, text);
    }
    return STATUS_OK;
}

static enum status save(const struct scenario *scenario, bool only_named, const char *path,
                        struct error *error)
{
    yaml_document_t document;
    yaml_emitter_t emitter;
    if (!yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1))
        return FAIL_NO_MEMORY(error);
    enum status status = add_keys(&document, scenario, only_named, error);
    if (!status && !yaml_emitter_initialize(&emitter))
        status = FAIL_NO_MEMORY(error);
    if (status) {
        yaml_document_delete(&document);
        return status;
    }

    unsigned char text[16 * PATH_MAX];
    size_t size = 0;
    yaml_emitter_set_output_string(&emitter, text, sizeof text, &size);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);
    bool whole = yaml_emitter_dump(&emitter, &document) && yaml_emitter_close(&emitter);
    yaml_emitter_delete(&emitter);
    return whole ? file_write(path, text, size, error) : FAIL(error, STATUS_HOST, "cannot write %s", path);
}

enum status scenario_save(const struct scenario *scenario, const char *path, struct error *error)
{
    return save(scenario, false, path, error);
}

enum status scenario_save_sweep(const struct scenario *scenario, const char *path, struct error *error)
{
    return save(scenario, true, path, error);
}
