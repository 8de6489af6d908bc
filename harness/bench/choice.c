#include "harness/bench/choice.h"

#include <string.h>

#include "common/base/text.h"
#include "common/reduction/plug_in.h"

const char *const path_names[] = {"resident", "pcie", "cpu", NULL};

static enum trigger_kind trigger_of(size_t work)
{
    return work == WORK_PEAKS ? TRIGGER_PEAKS : work == WORK_CNN ? TRIGGER_CNN : TRIGGER_NONE;
}

const char *work_name(size_t work)
{
    if (work >= WORK_BATCHER)
        return work == WORK_BATCHER ? "batcher" : "common-mode";
    return work < CODECS_MAX ? codec_names[work] : trigger_names[trigger_of(work)];
}

void work_apply(size_t work, struct scenario *scenario)
{
    scenario->trigger.kind = trigger_of(work);
    if (scenario->trigger.kind == TRIGGER_NONE)
        scenario->trigger.threshold = 0;
    if (scenario->trigger.kind != TRIGGER_CNN)
        scenario->trigger.weights[0] = '\0';
    if (work < CODECS_MAX)
        scenario->reduce.codec = (enum codec)work;
}

/* The item is a case's whole name, or what comes before its slash. */
static bool add_named(const char *item, struct choice *choice)
{
    bool found = false;
    for (size_t i = 0; named_cases[i].name; i++) {
        const char *name = named_cases[i].name;
        const size_t group = strcspn(name, "/");
        const bool is_meant =
            names_equal(item, name) || (strlen(item) == group && !strncasecmp(item, name, group));
        choice->named[i] |= is_meant;
        found |= is_meant;
    }
    return found;
}

/* An item of --cases is a path, a work, or both. */
static enum status add_item(char *item, bool has_gpu, struct choice *choice, struct error *error)
{
    const char *work_names[WORKS + 1] = {NULL};
    size_t works[WORKS], count = 0;
    for (size_t i = 0; i < WORKS; i++) {
        works[count] = i;
        work_names[count] = work_name(i);
        count += work_name(i) != NULL;
    }
    size_t path = PATHS, work = WORKS;
    for (enum link_kind link = 0; link < LINK_COUNT; link++) {
        if (link_has_packets(link) && names_equal(item, link_rows[link].name)) {
            choice->named_links[link] = true;
            return STATUS_OK;
        }
    }
    char *slash = strchr(item, '/');
    if (slash) {
        *slash = '\0';
        TRY(name_find(item, path_names, "link", &path, error));
        TRY(name_find(slash + 1, work_names, "codec or trigger", &work, error));
    } else if (name_find(item, path_names, "link", &path, error)) {
        TRY(name_find(item, work_names, "link, codec or trigger", &work, error));
    }
    if (path < PATH_CPU && !has_gpu)
        return FAIL(error, STATUS_HOST, "%s needs a GPU", item);
    for (size_t i = 0; i < PATHS; i++)
        for (size_t j = 0; j < WORKS; j++)
            choice->cases[i][j] |= (path == PATHS || path == i) && (work == WORKS || works[work] == j);
    return STATUS_OK;
}

/* Without --cases, --link, --codec and --trigger narrow the choice. The CPU's cases are slow, so beside a GPU
 * only two are run. --per-call takes one case. */
static bool is_usual(const struct scenario *scenario, bool has_gpu, bool per_call, enum path path,
                     size_t work)
{
    if (link_has_packets(scenario->link.kind))
        return false;
    const bool over_pcie = scenario->link.is_named && !link_rows[scenario->link.kind].resident;
    if ((scenario->link.is_named || per_call) && has_gpu && path != (over_pcie ? PATH_PCIE : PATH_RESIDENT))
        return false;
    if (scenario->trigger.kind != TRIGGER_NONE)
        return trigger_of(work) == scenario->trigger.kind;
    if (per_call || scenario->reduce.codec_is_named || reduce_uses_plug_ins(&scenario->reduce))
        return work == scenario->reduce.codec;
    const char *name = work_name(work);
    return path != PATH_CPU || !has_gpu || (name && (!strcmp(name, "pack") || !strcmp(name, "sz3")));
}

enum status choice_make(const struct scenario *scenario, const struct bench_request *asked, bool has_gpu,
                        struct choice *choice, struct error *error)
{
    char list[PATH_MAX], *rest;
    *choice = (struct choice){.per_call = asked->per_call};
    memcpy(list, asked->cases, sizeof list);
    for (char *item = strtok_r(list, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        enum status status = add_named(item, choice) ? STATUS_OK : add_item(item, has_gpu, choice, error);
        if (status) {
            error_prefix(error, "--cases");
            return status;
        }
    }
    bool narrowed = asked->cases[0] || asked->find_rate || asked->per_call ||
                    scenario->trigger.kind != TRIGGER_NONE || scenario->reduce.codec_is_named ||
                    scenario->link.is_named;
    for (enum link_kind link = 0; link < LINK_COUNT; link++) {
        choice->named_links[link] |=
            link_has_packets(link) && !asked->cases[0] && scenario->link.kind == link;
        choice->packet_links[link] = choice->named_links[link] || (link_has_packets(link) && !narrowed);
        choice->any_link |= choice->packet_links[link];
    }
    /* Without a GPU these take minutes, so there they are run only by name. */
    const bool runs_all = has_gpu && !narrowed && !scenario->source.replay.path[0] &&
                          !scenario->detector.is_named && !reduce_uses_plug_ins(&scenario->reduce);
    for (size_t i = 0; named_cases[i].name; i++)
        choice->any_named |= choice->named[i] |= runs_all;
    for (enum path path = 0; path < PATHS; path++) {
        for (size_t work = 0; work < WORKS; work++) {
            bool *chosen = &choice->cases[path][work];
            *chosen = asked->cases[0] ? *chosen : is_usual(scenario, has_gpu, asked->per_call, path, work);
            *chosen &= path == PATH_CPU ? scenario->device.backend != BACKEND_CUDA : has_gpu;
            *chosen &= work_name(work) != NULL;
            choice->any_case |= *chosen;
        }
    }
    return choice->any_case || ((choice->any_link || choice->any_named) && !asked->per_call)
               ? STATUS_OK
               : FAIL(error, STATUS_BAD_INPUT, "the options leave no case to run");
}
