#include "harness/sweep/settings.h"

#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

static bool take(struct scenario *scenario, size_t codec_item, size_t bound_item)
{
    return scenario_take_from_list(scenario, LIST_CODECS, codec_item) &&
           scenario_take_from_list(scenario, LIST_BOUNDS, bound_item);
}

struct scenario setting_scenario(const struct setting *setting, const struct scenario *lists)
{
    struct scenario one = *lists;
    take(&one, setting->codec_item, setting->bound_item);
    return one;
}

static enum status describe(const struct scenario *scenario, struct setting *setting, struct error *error)
{
    TRY(text_format(setting->codec, sizeof setting->codec, error, "%s", codec_names[scenario->reduce.codec]));
    if (!codec_facts(scenario->reduce.codec)->lossy)
        return text_format(setting->name, sizeof setting->name, error, "%s", setting->codec);
    setting->error_bound = scenario->reduce.error_bound;
    return text_format(setting->name, sizeof setting->name, error, "%s-%.9g", setting->codec,
                       setting->error_bound);
}

static enum status add_once(struct setting_list *list, const struct setting *setting, struct error *error)
{
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->items[i].name, setting->name))
            return STATUS_OK;
    if (list->count == SETTINGS_MAX)
        return FAIL(error, STATUS_BAD_INPUT, "--codec and --error-bound make more than %d settings",
                    SETTINGS_MAX);
    list->items[list->count++] = *setting;
    return STATUS_OK;
}

enum status settings_list(const struct scenario *scenario, struct setting_list *list, struct error *error)
{
    list->count = 0;
    for (size_t codec = 0, bound = 0;;) {
        struct scenario one = *scenario;
        if (take(&one, codec, bound)) {
            struct setting setting = {.codec_item = codec, .bound_item = bound++};
            TRY(describe(&one, &setting, error));
            TRY(add_once(list, &setting, error));
        } else if (bound) {
            codec++;
            bound = 0;
        } else {
            return STATUS_OK;
        }
    }
}
