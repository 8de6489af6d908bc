#include "reports/metrics/limits.h"

#include <float.h>
#include <libgen.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/yaml_section.h"
#include "reports/metrics/family.h"

static const char *const built_in[] = {"general", "dark",     "sfx",     "saxs",
                                       "speckle", "droplets", "imaging", NULL};

/* A relative path starts at `folder`, if there is one. */
static enum status place(const char *folder, const char *name, char path[PATH_MAX], struct error *error)
{
    return folder && name[0] != '/' ? path_join(path, folder, name, error)
                                    : text_format(path, PATH_MAX, error, "%s", name);
}

static enum status locate(const char *folder, const char *name, char path[PATH_MAX], struct error *error)
{
    size_t index;
    char installed[64];
    if (strpbrk(name, "./"))
        return place(folder, name, path, error);
    TRY(name_find(name, built_in, "set of limits", &index, error));
    snprintf(installed, sizeof installed, "share/beamrig/limits/%s.yaml", built_in[index]);
    return path_installed(path, installed, error);
}

static enum status read_range(const struct section *section, struct limit *limit)
{
    *limit = (struct limit){.low = -INFINITY, .high = INFINITY};
    TRY(section_real(section, "min", -DBL_MAX, DBL_MAX, &limit->low));
    TRY(section_real(section, "max", -DBL_MAX, DBL_MAX, &limit->high));
    limit->set = isfinite(limit->low) || isfinite(limit->high);
    return limit->low > limit->high ? SECTION_FAIL(section, "min", "is above max") : STATUS_OK;
}

static enum status parse_limit(const struct metric *metric, const char *text, struct limit *limit,
                               struct error *error)
{
    double number;
    *limit = (struct limit){.set = !names_equal(text, "off"),
                            .is_bound = names_equal(text, "bound"),
                            .low = -INFINITY,
                            .high = INFINITY};
    if (limit->is_bound && strcmp(metric->name, "max_error") != 0)
        return FAIL(error, STATUS_BAD_INPUT, "only max_error can be held to the bound");
    if (!limit->set || limit->is_bound)
        return STATUS_OK;
    if (metric->sense == LIMITS_BOTH)
        return FAIL(error, STATUS_BAD_INPUT, "it can be too high or too low; write {min: ..., max: ...}");
    if (strchr(text, '%'))
        return FAIL(error, STATUS_BAD_INPUT, "write '%s' as a fraction: 1%% is 0.01", text);
    TRY(parse_real(text, metric->sense == LIMITS_SIZE ? 0 : -DBL_MAX, DBL_MAX, &number, error));
    limit->low = metric->sense == LIMITS_SIZE ? -number : metric->sense == LIMITS_BELOW ? number : -INFINITY;
    limit->high = metric->sense == LIMITS_BELOW ? INFINITY : number;
    return STATUS_OK;
}

static enum status read_limit(struct yaml_file *file, const yaml_node_t *node, const struct metric *metric,
                              struct limit *limit, struct error *error)
{
    static const char *const keys[] = {"min", "max", "optional", "if-planned", "if-shown", NULL};
    const char *text;
    struct section range;
    if (node->type == YAML_SEQUENCE_NODE)
        return yaml_file_locate(file, node, metric->name,
                                FAIL(error, STATUS_BAD_INPUT, "write a range as {min: ..., max: ...}"),
                                error);
    if (node->type != YAML_MAPPING_NODE) {
        TRY(yaml_file_text(file, node, metric->name, &text, error));
        return yaml_file_locate(file, node, metric->name, parse_limit(metric, text, limit, error), error);
    }
    TRY(section_open(&range, file, node, keys, 0, error));
    TRY(read_range(&range, limit));
    TRY(section_flag(&range, "optional", &limit->optional));
    TRY(section_flag(&range, "if-planned", &limit->if_planned));
    TRY(section_flag(&range, "if-shown", &limit->if_shown));
    return limit->set ? STATUS_OK : SECTION_FAIL(&range, metric->name, "give min, max or both");
}

static enum status read_limits(const struct section *root, struct limits *limits)
{
    const char *names[METRICS_MAX + 1] = {NULL};
    yaml_node_t *values[METRICS_MAX];
    for (size_t i = 0; catalogue_metric(i); i++)
        names[i] = catalogue_metric(i)->name;
    TRY(yaml_file_mapping(root->file, section_value(root, "limits"), names, values, root->error));
    for (size_t i = 0; names[i]; i++)
        if (values[i])
            TRY(read_limit(root->file, values[i], catalogue_metric(i), &limits->of_metric[i], root->error));
    return STATUS_OK;
}

static bool is_taken(const struct limits *limits, const char *name)
{
    for (size_t i = 0; catalogue_metric(i); i++)
        if (names_equal(name, catalogue_metric(i)->name))
            return true;
    for (uint32_t i = 0; i < limits->site_count; i++)
        if (names_equal(name, limits->site[i].name))
            return true;
    return false;
}

static enum status read_site_metric(const struct section *root, const yaml_node_t *node, const char *folder,
                                    struct limits *limits)
{
    static const char *const keys[] = {"file", "function", "name", "title", "unit", "min", "max", NULL};
    struct section section;
    struct site_metric site = {0};
    char file[PATH_MAX];
    TRY(section_open(&section, root->file, node, keys, 2, root->error));
    TRY(section_text(&section, "file", file, sizeof file));
    TRY(place(folder, file, site.file, root->error));
    TRY(section_text(&section, "function", site.function, sizeof site.function));
    memcpy(site.name, site.function, sizeof site.name);
    TRY(section_text(&section, "name", site.name, sizeof site.name));
    memcpy(site.title, site.name, sizeof site.title);
    TRY(section_text(&section, "title", site.title, sizeof site.title));
    TRY(section_text(&section, "unit", site.unit, sizeof site.unit));
    TRY(read_range(&section, &site.limit));
    if (!path_exists(site.file))
        return SECTION_FAIL(&section, "file", "%s does not exist", site.file);
    if (is_taken(limits, site.name))
        return SECTION_FAIL(&section, "name", "there is a metric '%s' already", site.name);
    if (limits->site_count == SITE_METRICS_MAX)
        return SECTION_FAIL(&section, "name", "more than %d site metrics", SITE_METRICS_MAX);
    limits->site[limits->site_count++] = site;
    return STATUS_OK;
}

static enum status read_settings(const struct section *root, const char *folder, struct limits *limits)
{
    const yaml_node_t *items[SITE_METRICS_MAX];
    uint32_t count = 0;
    double planned = (double)limits->planned_events;
    TRY(section_real(root, "planned-events", 1, 1e15, &planned));
    limits->planned_events = (uint64_t)planned;
    TRY(section_flag(root, "gates-only", &limits->gates_only));
    TRY(read_limits(root, limits));
    TRY(section_list(root, "site-metrics", SITE_METRICS_MAX, items, &count));
    for (uint32_t i = 0; i < count; i++)
        TRY(read_site_metric(root, items[i], folder, limits));
    return STATUS_OK;
}

/* A file, the one that it extends, and so on. */
struct chain {
    struct link {
        char path[PATH_MAX], folder[PATH_MAX];
        struct yaml_file file;
        struct section root;
    } links[LIMITS_FILES_MAX];
    size_t length;
};

static enum status open_chain(struct chain *chain, struct error *error)
{
    static const char *const keys[] = {"extends", "planned-events", "gates-only",
                                       "limits",  "site-metrics",   NULL};
    for (struct link *link = chain->links;; link++) {
        char parent[PATH_MAX] = "", copy[PATH_MAX];
        TRY(yaml_file_open(&link->file, link->path, error));
        chain->length++;
        memcpy(copy, link->path, sizeof copy);
        TRY(text_format(link->folder, sizeof link->folder, error, "%s", dirname(copy)));
        TRY(section_open(&link->root, &link->file, link->file.root, keys, 0, error));
        TRY(section_text(&link->root, "extends", parent, sizeof parent));
        if (!parent[0])
            return STATUS_OK;
        if (chain->length == LIMITS_FILES_MAX)
            return SECTION_FAIL(&link->root, "extends", "the files extend each other in a circle, or %d deep",
                                LIMITS_FILES_MAX);
        if (locate(link->folder, parent, link[1].path, error)) {
            section_locate(&link->root, "extends");
            return STATUS_BAD_INPUT;
        }
        if (!path_exists(link[1].path))
            return SECTION_FAIL(&link->root, "extends", "%s does not exist", link[1].path);
    }
}

static bool has_a_limit(const struct limits *limits)
{
    bool any = false;
    for (size_t i = 0; i < METRICS_MAX; i++)
        any |= limits->of_metric[i].set;
    for (uint32_t i = 0; i < limits->site_count; i++)
        any |= limits->site[i].limit.set;
    return any;
}

const struct limit *limits_of(const struct limits *limits, const char *name)
{
    size_t index = 0;
    while (strcmp(catalogue_metric(index)->name, name) != 0)
        index++;
    return &limits->of_metric[index];
}

enum status limits_load(const char *name_or_path, struct limits *limits, struct error *error)
{
    struct chain chain = {0};
    *limits = (struct limits){0};
    TRY(text_format(limits->name, sizeof limits->name, error, "%s", name_or_path));
    TRY(locate(NULL, name_or_path, chain.links->path, error));
    enum status status = open_chain(&chain, error);
    for (size_t i = chain.length; i-- > 0;) {
        if (!status)
            status = read_settings(&chain.links[i].root, chain.links[i].folder, limits);
        yaml_file_close(&chain.links[i].file);
        memcpy(limits->paths[i], chain.links[i].path, PATH_MAX);
    }
    limits->path_count = (uint32_t)chain.length;
    for (size_t i = 0; i < METRICS_MAX; i++)
        limits->of_metric[i].set &= !limits->of_metric[i].if_planned || limits->planned_events;
    if (!status && !has_a_limit(limits))
        return FAIL(error, STATUS_BAD_INPUT, "%s sets no limit, so nothing could fail it", limits->paths[0]);
    return status;
}
