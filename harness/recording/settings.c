#include "harness/recording/settings.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/base/util.h"

/* JSON has only UTF-8, and a plug-in's settings are any bytes. */
static json_t *text_or_hash(const char *text)
{
    json_t *json = json_string(text);
    return json ? json : json_sprintf("(bytes with XXH3 %016" PRIx64 ")", XXH3_64bits(text, strlen(text)));
}

struct settings {
    enum codec codec;
    float error_bound;
    struct photon_settings photon;
    const char *codec_settings, *stage, *stage_settings;
    enum sink_kind sink;
    struct selection selection;
};

static json_t *to_json(const struct settings *settings)
{
    const struct selection *selection = &settings->selection;
    const struct trigger_settings *trigger = &selection->trigger;
    return json_pack(
        "{ss sf sf sf so so so ss ss sI sf sf si si so}", "codec", codec_names[settings->codec],
        "error_bound", settings->error_bound, "photon_energy", settings->photon.kev, "extra_beam_time",
        settings->photon.extra_beam_time, "codec_settings", text_or_hash(settings->codec_settings), "stage",
        text_or_hash(settings->stage), "stage_settings", text_or_hash(settings->stage_settings), "sink",
        sink_rows[settings->sink].name, "trigger", trigger_names[trigger->kind], "threshold",
        (json_int_t)trigger->threshold, "peak_snr", trigger->peaks.snr, "peak_noise_floor",
        trigger->peaks.noise_floor, "roi_radius", (int)selection->roi_radius, "bin", (int)selection->bin,
        "weights", json_sprintf("%016" PRIx64, XXH3_64bits(trigger->weights, trigger->weights_bytes)));
}

json_t *settings_asked(const struct reduce_settings *reduce, const struct trigger_settings *trigger,
                       enum sink_kind sink)
{
    return to_json(&(struct settings){
        .codec = reduce->codec,
        .error_bound = (float)reduce->error_bound,
        .photon = reduce->photon,
        .codec_settings = reduce->codec_settings,
        .stage = stage_names[reduce->stage],
        .stage_settings = reduce->stage_settings,
        .sink = sink_rows[sink].keeps_bytes ? SINK_FILE : sink,
        .selection = {*trigger, (uint32_t)reduce->roi_radius, (uint32_t)reduce->bin},
    });
}

json_t *settings_stated(const struct recording *recording)
{
    const struct codec_facts *codec = codec_facts(recording->codec);
    const struct recorded_plug_ins *plug_ins = &recording->plug_ins;
    json_t *json = to_json(&(struct settings){
        .codec = recording->codec,
        .error_bound = recording->error_bound,
        .photon = recording->photon,
        .codec_settings = plug_ins->codec_settings,
        .stage = recording_has_stage(recording) ? plug_ins->stage : stage_names[0],
        .stage_settings = plug_ins->stage_settings,
        .sink = recording->sink,
        .selection = recording->selection,
    });
    const struct {
        const char *key;
        bool matters;
    } uses[] = {
        {"error_bound", recording->error_bound > 0},
        {"photon_energy", codec->counts_photons},
        {"extra_beam_time", codec->counts_photons},
        {"codec_settings", codec->plug_in},
        {"stage_settings", recording_has_stage(recording)},
        {"threshold", recording_has_trigger(recording)},
        {"peak_snr", recording_lists_peaks(recording)},
        {"peak_noise_floor", recording_lists_peaks(recording)},
        {"roi_radius", codec->keeps_boxes},
        {"bin", codec->keeps_boxes},
        {"weights", recording->selection.trigger.kind == TRIGGER_CNN},
    };
    for (size_t i = 0; i < COUNT_OF(uses); i++)
        if (!uses[i].matters)
            json_object_del(json, uses[i].key);
    return json;
}

static enum status compare_texts(const char *key, const char *found, const char *wanted, const char *place,
                                 struct error *error)
{
    if (!strcmp(found, wanted))
        return STATUS_OK;
    if (!strcmp(key, "weights"))
        return FAIL(error, STATUS_WRONG_DATA, "%sweights is another file", place);
    if (strstr(key, "_settings"))
        return FAIL(error, STATUS_WRONG_DATA, "the files' %.*s-settings are '%s', not '%s'",
                    (int)strcspn(key, "_"), key, found, wanted);
    if (!strcmp(key, "trigger"))
        return FAIL(error, STATUS_WRONG_DATA, "%strigger is %s, not %s", place, found, wanted);
    return FAIL(error, STATUS_WRONG_DATA, "the files use %s %s, not %s", key, found, wanted);
}

enum status settings_compare(json_t *stated, const json_t *wanted, const char *place, struct error *error)
{
    if (!stated)
        return FAIL_NO_MEMORY(error);
    for (void *at = json_object_iter(stated); at; at = json_object_iter_next(stated, at)) {
        const char *key = json_object_iter_key(at);
        const json_t *found = json_object_iter_value(at), *asked = json_object_get(wanted, key);
        if (!asked)
            continue;
        if (json_is_string(found) ? !json_is_string(asked) : !json_is_number(asked))
            return FAIL(error, STATUS_BAD_INPUT, "the golden file's setting '%s' has the wrong type", key);
        if (json_is_string(found))
            TRY(compare_texts(key, json_string_value(found), json_string_value(asked), place, error));
        else if (json_is_integer(found) ? json_number_value(found) != json_number_value(asked)
                                        : (float)json_number_value(found) != (float)json_number_value(asked))
            return FAIL(error, STATUS_WRONG_DATA, "%s%s is %.10g, not %.10g", place, key,
                        json_number_value(found), json_number_value(asked));
    }
    return STATUS_OK;
}
