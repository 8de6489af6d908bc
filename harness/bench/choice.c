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
    return work < CODEC_COUNT ? codec_names[work] : trigger_names[trigger_of(work)];
}

void work_apply(size_t work, struct options *options)
{
    options->trigger = trigger_of(work);
    if (options->trigger == TRIGGER_NONE)
        options->threshold = 0;
    if (options->trigger != TRIGGER_CNN)
        options->weights[0] = '\0';
    if (work < CODEC_COUNT)
        options->codec = (enum codec)work;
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
    for (enum link_kind link = LINK_UDP; link <= LINK_DPDK; link++) {
        if (names_equal(item, link_names[link])) {
            choice->packet_links[link - LINK_UDP] = true;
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
 * only two are run. */
static bool is_usual(const struct options *options, bool has_gpu, enum path path, size_t work)
{
    if (link_has_packets(options->link))
        return false;
    if (options_given(options, "link") && has_gpu &&
        path != (options->link == LINK_PCIE ? PATH_PCIE : PATH_RESIDENT))
        return false;
    if (options->trigger != TRIGGER_NONE)
        return trigger_of(work) == options->trigger;
    if (options_given(options, "codec") || options_use_plug_ins(options))
        return work == options->codec;
    return path != PATH_CPU || !has_gpu || work == CODEC_PACK || work == CODEC_SZ3;
}

enum status choice_make(const struct options *options, bool has_gpu, struct choice *choice,
                        struct error *error)
{
    char list[PATH_MAX], *rest;
    memset(choice, 0, sizeof *choice);
    memcpy(list, options->cases, sizeof list);
    for (char *item = strtok_r(list, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        enum status status = add_item(item, has_gpu, choice, error);
        if (status) {
            error_prefix(error, "--cases");
            return status;
        }
    }
    bool narrowed = options->cases[0] || options->find_rate || options->trigger != TRIGGER_NONE ||
                    options_given(options, "codec") || options_given(options, "link");
    for (enum link_kind link = LINK_UDP; link <= LINK_DPDK; link++) {
        choice->packet_links[link - LINK_UDP] |= !narrowed || (!options->cases[0] && options->link == link);
        choice->any_link |= choice->packet_links[link - LINK_UDP];
    }
    for (enum path path = 0; path < PATHS; path++) {
        for (size_t work = 0; work < WORKS; work++) {
            bool *chosen = &choice->cases[path][work];
            *chosen = options->cases[0] ? *chosen : is_usual(options, has_gpu, path, work);
            *chosen &= path == PATH_CPU ? options->backend != BACKEND_CUDA : has_gpu;
            *chosen &= work_name(work) != NULL;
            choice->any_case |= *chosen;
        }
    }
    return choice->any_case || choice->any_link
               ? STATUS_OK
               : FAIL(error, STATUS_BAD_INPUT, "the options leave no case to run");
}
