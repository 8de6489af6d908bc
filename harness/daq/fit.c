/* These hold a scenario and this host to what a description needs, before anything is written or started. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/cli/option_table.h"
#include "harness/daq/description.h"

/* This key of `detectors` stands for every other detector whose frames are not batches. */
#define ANY_PLAIN_DETECTOR "plain"
/* Real run control waits no longer than this many seconds for any answer. */
#define USUAL_TIMEOUT 60

static struct short_text list_keys(json_t *mapping)
{
    struct short_text list = {""};
    for (void *at = json_object_iter(mapping); at; at = json_object_iter_next(mapping, at))
        text_append(list.text, sizeof list.text, "%s%s", list.text[0] ? ", " : "", json_object_iter_key(at));
    return list;
}

/* A saved scenario has every key, so it is the value that counts, and not whether the user gave it. */
static enum status refuse_drp_gpus_options(const struct description *description,
                                           const struct scenario *scenario, struct error *error)
{
    static const char *const names[] = {
        "link", "sink",  "ranks",   "trigger", "stage",   "teb-latency", "teb-jitter",   "teb-timeout",
        "hold", "batch", "buffers", "route",   "backend", "gpu",         "chunk-events", "streams"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct option_entry *entry = option_named(names[i]);
        char found[PATH_MAX], wanted[PATH_MAX];
        struct scenario usual = {0};
        if (entry->fallback)
            TRY(option_parse(&usual, entry, entry->fallback, error));
        option_get(&usual, entry, wanted);
        option_get(scenario, entry, found);
        if (strcmp(found, wanted) != 0)
            return FAIL(error, STATUS_BAD_INPUT, "--%s %s is for drp-gpu, and pipeline %s does not take it",
                        names[i], found, description->name);
    }
    return STATUS_OK;
}

static enum status fit_codec(const struct description *description, struct reduce_settings *reduce,
                             struct error *error)
{
    const char *first = json_object_iter_key(json_object_iter(description->codecs));
    size_t index;
    if (first && !reduce->codec_is_named) {
        TRY(name_find(first, codec_names, "codec", &index, error));
        reduce->codec = (enum codec)index;
        reduce->codec_is_named = true;
    }
    if (first && !json_object_get(description->codecs, codec_names[reduce->codec]))
        return FAIL(error, STATUS_BAD_INPUT, "pipeline %s does not take codec %s; it has %s",
                    description->name, codec_names[reduce->codec], list_keys(description->codecs).text);
    if (description->error_bound == 0 || !codec_facts(reduce->codec)->bounded)
        return STATUS_OK;
    if (reduce->bound_is_named && reduce->error_bound != description->error_bound)
        return FAIL(error, STATUS_BAD_INPUT, "pipeline %s does not take --error-bound %g; it has %g built in",
                    description->name, reduce->error_bound, description->error_bound);
    reduce->error_bound = description->error_bound;
    return STATUS_OK;
}

enum status description_fit_scenario(const struct description *description, struct scenario *scenario,
                                     struct error *error)
{
    TRY(refuse_drp_gpus_options(description, scenario, error));
    if (scenario->link.card.paths[0])
        return FAIL(error, STATUS_BAD_INPUT, "pipeline %s does not take a real card; it gets served ones",
                    description->name);
    if (scenario->timing.readout_group)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--pipeline runs on platform 0, which takes only --readout-group 0");
    TRY(fault_requests_check_way(&scenario->faults, BY_CARD_MODEL, error));
    for (size_t i = 0; i < scenario->faults.count; i++)
        if (scenario->faults.items[i].panel)
            return FAIL(error, STATUS_BAD_INPUT,
                        "pipeline %s takes no fault on one panel; its description has no outcome for that",
                        description->name);
    if (!scenario->link.peer_timeout_is_named)
        scenario->link.peer_timeout = USUAL_TIMEOUT;
    if (description->detector[0] && !scenario->detector.is_named) {
        TRY(text_format(scenario->detector.name, sizeof scenario->detector.name, error, "%s",
                        description->detector));
        scenario->detector.is_named = true;
    }
    return fit_codec(description, &scenario->reduce, error);
}

enum status description_fit_detector(const struct description *description, const struct detector *detector,
                                     const json_t **words, struct error *error)
{
    *words = json_object_get(description->detectors, detector->name);
    if (!*words && !detector->framing.line_bytes)
        *words = json_object_get(description->detectors, ANY_PLAIN_DETECTOR);
    if (*words || !json_object_size(description->detectors))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "pipeline %s does not take detector %s; it has %s",
                description->name, detector->name, list_keys(description->detectors).text);
}

enum status description_fit_faults(const struct description *description, const struct scenario *scenario,
                                   struct error *error)
{
    struct fault_list list;
    enum status status =
        faults_place(&scenario->faults, scenario->timing.events, scenario->source.scene.seed, &list, error);
    for (size_t i = 0; !status && i < list.count; i++)
        if (description->signs[list.items[i].kind] & SIGN_ABORT &&
            (i + 1 < list.count || scenario->timing.runs > 1))
            status = FAIL(error, STATUS_BAD_INPUT,
                          "--fault %s@%" PRIu64
                          " is to end pipeline %s, so it must be the last fault of a single run",
                          fault_rows[list.items[i].kind].name, list.items[i].event, description->name);
    free(list.items);
    return status;
}

/* The path is absolute, as the program runs in another folder. Links stay, since a program may go by them. */
static bool take_if_program(const char *folder, size_t length, const char *name, char path[PATH_MAX])
{
    char current[PATH_MAX] = "";
    if ((length ? folder : name)[0] != '/' && !getcwd(current, sizeof current))
        return false;
    return !text_format(path, PATH_MAX, &(struct error){""}, "%s%s%.*s%s%s", current, current[0] ? "/" : "",
                        (int)length, folder, length ? "/" : "", name) &&
           !access(path, X_OK) && !path_is_folder(path);
}

static bool find_program(const struct description *description, const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return take_if_program(description->here, name[0] == '/' ? 0 : strlen(description->here), name, path);
    for (const char *list = getenv("PATH"); list; list = strchr(list, ':'), list += list != NULL)
        if (take_if_program(list, strcspn(list, ":"), name, path))
            return true;
    return false;
}

enum status description_find_programs(struct description *description, struct error *error)
{
    const char *const values[PLACEHOLDERS] = {[PLACE_HERE] = description->here};
    for (uint32_t i = 0; i < description->program_count; i++) {
        struct described_program *program = &description->programs[i];
        char *name;
        enum status status =
            description_fill(json_string_value(json_array_get(program->words, 0)), values, &name, error);
        if (!status && !find_program(description, name, program->path))
            status = FAIL(error, STATUS_HOST, "pipeline %s needs the program %s, which is not %s",
                          description->name, name, strchr(name, '/') ? "there" : "on PATH");
        free(name);
        TRY(status);
    }
    return STATUS_OK;
}
