#include "emulator/replay/hdf5_search.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"

enum {
    SMALLEST_SIDE = 8,     /* of an image; anything narrower is a table */
    MOST_KEPT = 64,        /* candidates that are told apart from their hard links */
    MOST_LINKED_FILES = 2, /* one within another */
};

/* Only the best that a file has are candidates. */
enum merit {
    MERIT_NONE,
    MERIT_IMAGE,
    MERIT_RAW_IMAGE,
    MERIT_STACK,
    MERIT_RAW_STACK,
};

struct search {
    const struct replay_request *request;
    const char *group; /* ends with '/' */
    unsigned depth;    /* of links to groups of other files */
    enum merit best;
    size_t count;
    H5L_info_t links[MOST_KEPT];
    char first[PATH_MAX], listing[600], others[600];
};

uint64_t hdf5_series_number(const char *name)
{
    const char *last = basename(name), *digits = last + strlen(SERIES_NAME);
    bool member = !strncmp(last, SERIES_NAME, strlen(SERIES_NAME)) && strlen(digits) == SERIES_DIGITS &&
                  strspn(digits, "0123456789") == SERIES_DIGITS;
    return member ? strtoull(digits, NULL, 10) : 0;
}

/* What lies beside the frames in CXI, NXmx, smalldata_tools, SwissFEL, golden files and stand-ins. */
static bool is_accessory(const char *path)
{
    static const char *const patterns[] = {"*mask*([!/])",  "*/detectorSpecific/*",
                                           "*/flatfield*",  "/UserDataCfg/*",
                                           "/Sums/*",       "/.restated/*",
                                           "*sparse*",      "/constants/*",
                                           "/geometry/*",   "/truth/*",
                                           "*/data_offset", "*/data_scaling_factor"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (!fnmatch(patterns[i], path, FNM_EXTMATCH))
            return true;
    return false;
}

static enum merit merit_of(const struct replay_request *request, struct number_type type,
                           const struct shape *shape)
{
    if (shape->rank < 2 || shape->rank > 4 || !type.kind)
        return MERIT_NONE;
    uint64_t rows = shape->dims[shape->rank - 2], cols = shape->dims[shape->rank - 1];
    enum units units = request->input.units;
    bool raw = number_type_is_word(type) && holds_whole_panels(request->detector, rows, cols);
    if (raw && (units == UNITS_RAW || (units == UNITS_AUTO && !request->input.may_be_reduced)))
        return shape->rank > 2 ? MERIT_RAW_STACK : MERIT_RAW_IMAGE;
    if (!raw && min_u64(rows, cols) < SMALLEST_SIDE)
        return MERIT_NONE;
    /* Whoever says keV means the calibrated frames beside the raw ones. */
    return shape->rank > 2 && !(raw && units == UNITS_KEV) ? MERIT_STACK : MERIT_IMAGE;
}

static bool is_known_object(const struct search *search, const H5L_info_t *link)
{
    for (size_t i = 0; !search->depth && link->type == H5L_TYPE_HARD && i < min_u64(search->count, MOST_KEPT);
         i++)
        if (search->links[i].type == H5L_TYPE_HARD &&
            !memcmp((const void *)&search->links[i].u, (const void *)&link->u, sizeof link->u))
            return true;
    return false;
}

static void consider(struct search *search, const char *path, const H5L_info_t *link, enum merit merit,
                     const char *description)
{
    if (merit > search->best) {
        search->best = merit;
        search->count = 0;
        search->listing[0] = '\0';
    }
    if (merit == MERIT_NONE)
        text_append(search->others, sizeof search->others, "%s%s is %s", search->others[0] ? ", " : "", path,
                    description);
    if (merit == MERIT_NONE || merit < search->best || is_known_object(search, link))
        return;
    if (search->count < MOST_KEPT)
        search->links[search->count] = *link;
    if (!search->count++)
        snprintf(search->first, sizeof search->first, "%s", path);
    text_append(search->listing, sizeof search->listing, "%s%s is %s", search->count > 1 ? ", " : "", path,
                description);
}

/* Its first member stands for a series, unless the group has the whole of it as `data`. */
static bool is_later_member(hid_t group, const char *name)
{
    char other[PATH_MAX];
    uint64_t number = hdf5_series_number(name);
    int folder = (int)(basename(name) - name);
    if (!number)
        return false;
    snprintf(other, sizeof other, "%.*sdata", folder, name);
    if (hdf5_exists(group, other))
        return true;
    snprintf(other, sizeof other, "%.*s" SERIES_NAME "%0*d", folder, name, SERIES_DIGITS, 1);
    return number > 1 && hdf5_exists(group, other);
}

static herr_t visit(hid_t group, const char *name, const H5L_info_t *link, void *context);

/* HDF5's own walk stays within one file. */
static void visit_linked_group(struct search *search, hid_t group, const char *path)
{
    char prefix[PATH_MAX + 1];
    const char *outer = search->group;
    if (search->depth == MOST_LINKED_FILES)
        return;
    snprintf(prefix, sizeof prefix, "%s/", path);
    search->group = prefix;
    search->depth++;
    H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, visit, search);
    search->depth--;
    search->group = outer;
}

static herr_t visit(hid_t group, const char *name, const H5L_info_t *link, void *context)
{
    struct search *search = context;
    char path[PATH_MAX], description[600];
    snprintf(path, sizeof path, "%s%s", search->group, name);
    /* In the whole file, what a soft link names is visited too. */
    if ((link->type == H5L_TYPE_SOFT && (!search->group[1] || search->depth)) || is_later_member(group, name))
        return 0;
    struct dataset dataset = {.id = H5Dopen2(group, name, H5P_DEFAULT)};
    if (dataset.id < 0) {
        hid_t other = H5Oopen(group, name, H5P_DEFAULT);
        if (other >= 0 && link->type == H5L_TYPE_EXTERNAL && H5Iget_type(other) == H5I_GROUP)
            visit_linked_group(search, other, path);
        /* It may well be the frames, so nothing lesser is taken in its place. */
        if (other < 0)
            consider(search, path, link, is_accessory(path) ? MERIT_NONE : MERIT_STACK,
                     link->type == H5L_TYPE_HARD ? "unreadable" : "a link to something missing");
        else
            H5Oclose(other);
        return 0;
    }
    hid_t space = H5Dget_space(dataset.id);
    dataset.shape.rank = H5Sget_simple_extent_dims(space, dataset.shape.dims, NULL);
    H5Sclose(space);
    struct number_type type = dataset_type(dataset.id);
    H5Dclose(dataset.id);
    if (dataset.shape.rank < 2)
        return 0;
    snprintf(description, sizeof description, "%s %s", number_type_text(type).text,
             shape_text(&dataset.shape).text);
    consider(search, path, link,
             is_accessory(path) ? MERIT_NONE : merit_of(search->request, type, &dataset.shape), description);
    return 0;
}

static enum status search_group(hid_t group, struct search *search, struct error *error)
{
    if (H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, visit, search) < 0)
        return FAIL(error, STATUS_BAD_INPUT, "its groups are damaged");
    if (search->count > 1)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%zu datasets hold frames; name one, as FILE:DATASET: %s. If they belong "
                    "together, " READ_IN_PYTHON,
                    search->count, search->listing);
    if (!search->count)
        return FAIL(error, STATUS_BAD_INPUT, "found no frames%s%s; or " READ_IN_PYTHON,
                    search->others[0] ? "; name them, as FILE:DATASET, if they are among: " : "",
                    search->others);
    return STATUS_OK;
}

enum status hdf5_find_frames(hid_t file, const struct replay_request *request, char name[PATH_MAX],
                             bool *series, struct error *error)
{
    const char *part = request->part + strspn(request->part, "/");
    *series = false;
    hid_t group = H5Gopen2(file, *part ? part : "/", H5P_DEFAULT);
    if (group < 0)
        return text_format(name, PATH_MAX, error, "%s", request->part);
    char prefix[PATH_MAX];
    snprintf(prefix, sizeof prefix, "/%s%s", part, *part && part[strlen(part) - 1] != '/' ? "/" : "");
    struct search search = {.request = request, .group = prefix};
    enum status status = hdf5_locate(group, search_group(group, &search, error), error);
    H5Gclose(group);
    *series = hdf5_series_number(search.first);
    snprintf(name, PATH_MAX, "%s", search.first);
    if (*series)
        *strrchr(name, '/') = '\0';
    return status;
}
