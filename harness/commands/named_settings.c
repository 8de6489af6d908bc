#include "harness/commands/named_settings.h"

#include "harness/recording/settings.h"

static bool is_given(const struct options *options, const char *key)
{
    char name[32];
    snprintf(name, sizeof name, "%s", key);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    return options_given(options, name);
}

enum status named_settings(const struct options *options, const char *const *also, json_t **named,
                           struct error *error)
{
    const struct scenario *scenario = &options->scenario;
    struct reduce_settings reduce = scenario->reduce;
    reduce.photon.kev = scenario->source.beam.photon_kev;
    struct trigger_settings trigger;
    enum status status = trigger_settings_load(&scenario->trigger, &trigger, error);
    json_t *all = status ? NULL : settings_asked(&reduce, &trigger, scenario->sink);
    trigger_settings_free(&trigger);
    *named = json_object();
    bool whole = all && *named;
    for (void *at = json_object_iter(all); at; at = json_object_iter_next(all, at))
        if (is_given(options, json_object_iter_key(at)))
            whole &= !json_object_set(*named, json_object_iter_key(at), json_object_iter_value(at));
    for (; *also; also++)
        whole &= !json_object_set(*named, *also, json_object_get(all, *also));
    json_decref(all);
    return status || whole ? status : FAIL_NO_MEMORY(error);
}

/* --plug-in makes its first codec and stage the defaults, which names them too. */
enum status named_settings_for_golden(const struct options *options, json_t **named, struct error *error)
{
    const char *implied[3] = {NULL}, **next = implied;
    if (codec_facts(options->scenario.reduce.codec)->plug_in)
        *next++ = "codec";
    if (options->scenario.reduce.stage)
        *next = "stage";
    return named_settings(options, implied, named, error);
}
