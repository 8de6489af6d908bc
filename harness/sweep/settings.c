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
    memset(one.lists, 0, sizeof one.lists);
    one.reduce.codec = setting->codec;
    one.reduce.codec_is_named = true;
    if (setting->error_bound > 0) {
        one.reduce.error_bound = setting->error_bound;
        one.reduce.bound_is_named = true;
    }
    if (setting->extra_beam_time > 0)
        one.reduce.photon.extra_beam_time = setting->extra_beam_time;
    return one;
}

struct setting setting_of(enum codec codec, double amount)
{
    const struct codec_facts *facts = codec_facts(codec);
    struct setting setting = {.codec = codec,
                              .error_bound = facts->bounded ? amount : 0,
                              .extra_beam_time = facts->counts_photons ? amount : 0};
    if (facts->bounded || facts->counts_photons)
        snprintf(setting.name, sizeof setting.name, "%s-%.9g", codec_names[codec], amount);
    else
        snprintf(setting.name, sizeof setting.name, "%s", codec_names[codec]);
    return setting;
}

static struct setting as_asked(enum codec codec, const struct reduce_settings *reduce)
{
    return setting_of(codec, codec_facts(codec)->counts_photons ? reduce->photon.extra_beam_time
                                                                : reduce->error_bound);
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
            const struct setting setting = as_asked(one.reduce.codec, &one.reduce);
            bound++;
            TRY(add_once(list, &setting, error));
        } else if (bound) {
            codec++;
            bound = 0;
        } else {
            return STATUS_OK;
        }
    }
}

void settings_list_codecs(const struct scenario *scenario, bool has_photon_energy, struct setting_list *list)
{
    list->count = 0;
    /* It mostly wins, and so spares the events that other codecs would take to be decided. */
    if (has_photon_energy)
        list->items[list->count++] = as_asked(COUNTING_CODEC, &scenario->reduce);
    for (enum codec codec = 0; codec_names[codec]; codec++) {
        const struct codec_facts *facts = codec_facts(codec);
        const bool compresses = facts->bounded || facts->predicts_words || facts->plug_in;
        if (compresses && (!scenario->reduce.stage || facts->follows_stage))
            list->items[list->count++] = as_asked(codec, &scenario->reduce);
    }
}
