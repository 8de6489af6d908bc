/* `beamrig scenario`: how the pytest plug-in, or a script, reads a scenario exactly as `run` does. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "common/cli/option_table.h"
#include "harness/commands/commands.h"

static enum status add_given(const struct options *options, json_t *given, struct error *error)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        char text[PATH_MAX];
        if (!options_given(options, entry->name))
            continue;
        if (entry->group)
            option_get(&options->scenario, entry, text);
        else
            memcpy(text, options->plug_in, sizeof text); /* the one option that is no key */
        if (json_object_set_new(given, entry->name, json_string(text)))
            return FAIL(error, STATUS_BAD_INPUT, "%s: '%s' is not UTF-8", entry->name, text);
    }
    return STATUS_OK;
}

static enum status run(const struct options *options, struct error *error)
{
    json_t *given = json_object();
    enum status status = add_given(options, given, error);
    if (!status && !json_dumpf(given, stdout, JSON_INDENT(2)))
        putchar('\n');
    json_decref(given);
    return status;
}

const struct command command_scenario = {
    .name = "scenario",
    .usage = "[SCENARIO.yaml] [options]",
    .summary = "Check a scenario's keys and values, and print them as JSON",
    .example = "beamrig scenario first/scenario.yaml --codec lc",
    .groups = OPTIONS_SCENARIO,
    .most_arguments = 1,
    .takes_scenario = true,
    .run = run,
};
