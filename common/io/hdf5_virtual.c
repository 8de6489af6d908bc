/* Surveys a virtual dataset through its sources. HDF5 finds and reads those by itself, but has no call that
 * says which file it took, or that it found none. */
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/hdf5_storage.h"
#include "common/io/hdf5_survey.h"
#include "common/io/outputs.h"

/* A selection takes, on each axis, `count` blocks that begin `stride` apart. */
struct selection {
    bool is_regular; /* the rest holds only then */
    int rank, unlimited_axis;
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
};

/* A mapping gives a part of the virtual dataset. In its names, %b counts the blocks of an unlimited
 * selection, each of which has a source of its own. */
struct mapping {
    const struct dataset *whole;
    struct survey *survey;
    unsigned depth;
    char file[PATH_MAX], dataset[PATH_MAX];
    hid_t from, to;
};

static struct selection selection_of(hid_t space, const struct shape *shape)
{
    struct selection taken = {.rank = shape->rank, .unlimited_axis = -1};
    const bool is_all = H5Sget_select_type(space) == H5S_SEL_ALL;
    taken.is_regular =
        shape->rank &&
        (is_all ||
         (H5Sget_select_type(space) == H5S_SEL_HYPERSLABS &&
          H5Sget_simple_extent_ndims(space) == shape->rank && H5Sis_regular_hyperslab(space) > 0 &&
          H5Sget_regular_hyperslab(space, taken.start, taken.stride, taken.count, taken.block) >= 0));
    for (int i = 0; taken.is_regular && i < shape->rank; i++) {
        const uint64_t room = shape->dims[i] - min_u64(taken.start[i], shape->dims[i]);
        if (taken.count[i] == H5S_UNLIMITED || taken.block[i] == H5S_UNLIMITED)
            taken.unlimited_axis = i;
        if (is_all || taken.block[i] == H5S_UNLIMITED) {
            taken.count[i] = room > 0;
            taken.stride[i] = taken.block[i] = room;
        }
        taken.block[i] = max_u64(taken.block[i], 1);
        taken.stride[i] = max_u64(taken.stride[i], 1);
        if (taken.count[i] == H5S_UNLIMITED)
            taken.count[i] = divide_up(room, taken.stride[i]);
    }
    return taken;
}

static uint64_t length_of(const struct selection *taken, int axis)
{
    return taken->count[axis] * taken->block[axis];
}

static uint64_t nth_index(const struct selection *taken, int axis, uint64_t n)
{
    return taken->start[axis] + n / taken->block[axis] * taken->stride[axis] + n % taken->block[axis];
}

static uint64_t row_elements(const struct selection *taken)
{
    uint64_t product = 1;
    for (int i = 1; i < taken->rank; i++)
        product *= length_of(taken, i);
    return product;
}

/* False if the pattern has no %b. */
static bool expand_name(const char *pattern, uint64_t block, char name[PATH_MAX])
{
    bool counts = false;
    size_t used = 0;
    for (; *pattern && used < PATH_MAX - 32; pattern++) {
        if (*pattern == '%' && pattern[1] && *++pattern == 'b') {
            used += (size_t)sprintf(name + used, "%" PRIu64, block);
            counts = true;
        } else {
            name[used++] = *pattern;
        }
    }
    name[used] = '\0';
    return counts;
}

static bool is_in(const char *folder, const char *name, char path[PATH_MAX])
{
    return *folder && !path_join(path, folder, name, &(struct error){""}) && path_exists(path);
}

/* The places and their order are HDF5's. It has expanded ${ORIGIN} in the dataset's own prefix. */
static bool find_source(const struct mapping *mapping, const char *name, char path[PATH_MAX])
{
    char home[PATH_MAX] = "", real_home[PATH_MAX] = "", prefixes[PATH_MAX], own_prefix[PATH_MAX] = "";
    H5Fget_name(mapping->whole->id, home, sizeof home);
    snprintf(path, PATH_MAX, "%s", strcmp(name, ".") ? name : home);
    if (!strcmp(name, ".") || (*name == '/' && path_exists(name)))
        return true;
    if (*name == '/')
        name = strrchr(name, '/') + 1;
    const char *given = getenv("HDF5_VDS_PREFIX");
    snprintf(prefixes, sizeof prefixes, "%s", given ? given : "");
    for (char *rest, *prefix = strtok_r(prefixes, ":", &rest); prefix; prefix = strtok_r(NULL, ":", &rest))
        if (is_in(prefix, name, path))
            return true;
    hid_t access = H5Dget_access_plist(mapping->whole->id);
    H5Pget_virtual_prefix(access, own_prefix, sizeof own_prefix);
    H5Pclose(access);
    const bool has_real_home = realpath(home, real_home);
    return is_in(own_prefix, name, path) || is_in(dirname(home), name, path) || is_in(".", name, path) ||
           (has_real_home && is_in(dirname(real_home), name, path));
}

/* Refuses a source that HDF5 cannot read through the mapping. One that only has too few rows it can, unless
 * the mapping takes all of it, whatever its shape. */
static enum status check_extent(const struct mapping *mapping, const struct dataset *source,
                                const struct selection *from, const struct selection *to, struct error *error)
{
    const struct shape *shape = &source->shape;
    const uint64_t needed =
        to->is_regular ? length_of(to, 0) * row_elements(to) : (uint64_t)H5Sget_select_npoints(mapping->to);
    const bool may_lack_rows =
        from->is_regular && to->is_regular && H5Sget_select_type(mapping->from) != H5S_SEL_ALL;
    bool covers = may_lack_rows || shape_elements(shape, 0) >= needed;
    for (int i = 1; may_lack_rows && i < shape->rank; i++)
        covers &= length_of(from, i) && nth_index(from, i, length_of(from, i) - 1) < shape->dims[i];
    return covers ? STATUS_OK
                  : FAIL(error, STATUS_BAD_INPUT, "has shape %s, less than the virtual dataset takes from it",
                         shape_text(shape).text);
}

/* A mapping pairs the elements of its two selections in their order. */
static enum status mark_lacking_rows(const struct mapping *mapping, const struct dataset *source,
                                     const struct survey *own, const struct selection *from,
                                     const struct selection *to, struct error *error)
{
    if (own->unwritten)
        *error = own->cause;
    else
        error_format(error, "has shape %s, less than the virtual dataset takes from it",
                     shape_text(&source->shape).text);
    if (!from->is_regular || !to->is_regular || !row_elements(from) || !row_elements(to))
        return own->unwritten ? STATUS_BAD_INPUT : STATUS_OK;
    const uint64_t given = row_elements(from), needed = row_elements(to), rows = length_of(to, 0);
    if (!rows || (!own->unwritten && nth_index(from, 0, (rows * needed - 1) / given) < source->shape.dims[0]))
        return STATUS_OK;
    if (rows > SURVEY_MOST_ROWS)
        return STATUS_BAD_INPUT;
    struct error cause = *error;
    hdf5_locate(source->id, STATUS_BAD_INPUT, &cause);
    error_prefix(&cause, "its source");
    for (uint64_t n = 0; n < rows; n++) {
        bool lacks = false;
        for (uint64_t k = n * needed / given; !lacks && k <= ((n + 1) * needed - 1) / given; k++)
            lacks = nth_index(from, 0, k) >= source->shape.dims[0] ||
                    row_bit(own->unwritten, nth_index(from, 0, k));
        const uint64_t row = nth_index(to, 0, n);
        const enum status status =
            lacks ? survey_mark(mapping->survey, mapping->whole, row, row + 1, &cause) : STATUS_OK;
        if (status)
            return status == STATUS_HOST ? FAIL_NO_MEMORY(error) : status;
    }
    return STATUS_OK;
}

static enum status take_facts(const struct mapping *mapping, const struct survey *own,
                              const struct selection *to, struct error *error)
{
    struct survey *survey = mapping->survey;
    /* Where sources differ, a marker of one is a reading of another. The wider type then has to serve. */
    if (own->source_type.bytes > survey->source_type.bytes)
        survey->source_type = own->source_type;
    else if (own->source_type.bytes == survey->source_type.bytes &&
             own->source_type.kind != survey->source_type.kind)
        survey->source_type = dataset_type(mapping->whole->id);
    survey->rows_share_storage |= own->rows_share_storage;
    survey->cache_bytes = max_u64(survey->cache_bytes, own->cache_bytes);
    survey->cache_chunks = max_u64(survey->cache_chunks, own->cache_chunks);
    const uint64_t rows = mapping->whole->shape.dims[0];
    if (!to->is_regular || rows > SURVEY_MOST_ROWS || to->start[0] >= rows)
        return STATUS_OK;
    if (!survey->part_starts && !(survey->part_starts = calloc(divide_up(rows, 8), 1)))
        return FAIL_NO_MEMORY(error);
    survey->part_starts[to->start[0] / 8] |= (uint8_t)(1u << to->start[0] % 8);
    return STATUS_OK;
}

// NOLINTBEGIN(misc-no-recursion): a source may be virtual too, to SURVEY_MOST_DEPTH
static enum status survey_source_dataset(const struct mapping *mapping, const struct dataset *source,
                                         const struct selection *to, struct error *error)
{
    const struct selection from = selection_of(mapping->from, &source->shape);
    struct survey own = {0};
    enum status status = check_extent(mapping, source, &from, to, error);
    status = status ? status : survey_at_depth(source, mapping->depth + 1, &own, error);
    status = status ? status : survey_check_gaps(source, &own, error);
    status = status ? status : mark_lacking_rows(mapping, source, &own, &from, to, error);
    status = status ? status : take_facts(mapping, &own, to, error);
    survey_free(&own);
    return status;
}

static enum status survey_source(const struct mapping *mapping, uint64_t block, const struct selection *to,
                                 struct error *error)
{
    char name[PATH_MAX], path[PATH_MAX];
    expand_name(mapping->file, block, name);
    if (!find_source(mapping, name, path))
        return FAIL(error, STATUS_BAD_INPUT, "is virtual, and its source file %s is missing", name);
    TRY(path_refuse_pipe(path, error));
    TRY(input_note_indirect(path, error));
    /* As HDF5 opens it, since a file cannot be open in two ways. */
    hid_t file =
        strcmp(name, ".") ? H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT) : H5Iget_file_id(mapping->whole->id);
    if (file < 0) {
        hdf5_failure(STATUS_BAD_INPUT, "open it as HDF5", error);
        error_prefix(error, "its source %s", path);
        return STATUS_BAD_INPUT;
    }
    struct dataset source;
    expand_name(mapping->dataset, block, name);
    enum status status = storage_open(file, name, H5P_DATASET_ACCESS_DEFAULT, &source, error);
    if (!status)
        status = hdf5_locate(source.id, survey_source_dataset(mapping, &source, to, error), error);
    H5Dclose(source.id);
    H5Fclose(file);
    if (status)
        error_prefix(error, "its source");
    return status;
}

/* Surveys every source of one mapping, and adds the elements that they give to *mapped. */
static enum status survey_mapping(const struct mapping *mapping, uint64_t *mapped, struct error *error)
{
    const struct shape *shape = &mapping->whole->shape;
    struct selection to = selection_of(mapping->to, shape);
    char name[PATH_MAX], path[PATH_MAX];
    const int axis = to.unlimited_axis;
    if (H5Sget_select_type(mapping->to) == H5S_SEL_NONE)
        return STATUS_OK;
    if (!to.is_regular) {
        *mapped += (uint64_t)H5Sget_select_npoints(mapping->to);
    } else if (length_of(&to, 0)) {
        /* The last block of an unlimited selection may reach beyond the dataset. */
        const uint64_t end = nth_index(&to, 0, length_of(&to, 0) - 1) + 1;
        *mapped += (length_of(&to, 0) - (end - min_u64(end, shape->dims[0]))) * row_elements(&to);
    }
    const bool many_files = expand_name(mapping->file, 0, name);
    if (axis < 0 || !(many_files || expand_name(mapping->dataset, 0, name)))
        return survey_source(mapping, 0, &to, error);
    /* HDF5 ends the dataset at a missing file, even where later ones exist. */
    expand_name(mapping->file, to.count[axis] + 1, name);
    const uint64_t blocks = max_u64(1, to.count[axis] + (many_files && find_source(mapping, name, path)));
    to.count[axis] = 1;
    for (uint64_t block = 0; block < blocks; block++, to.start[axis] += to.stride[axis])
        TRY(survey_source(mapping, block, &to, error));
    return STATUS_OK;
}

/* Adds what a selection gives to each row's count of elements, and to the elements that have a source. */
static bool add_selection(struct selection to, const struct shape *shape, uint32_t *counts, uint8_t *sourced)
{
    for (uint64_t n = 0; n < length_of(&to, 0) && nth_index(&to, 0, n) < shape->dims[0]; n++)
        counts[nth_index(&to, 0, n)] += (uint32_t)row_elements(&to);
    if (row_elements(&to) == shape_elements(shape, 1)) {
        memset(sourced, 1, row_elements(&to));
        return true;
    }
    hid_t row = H5Screate_simple(shape->rank - 1, shape->dims + 1, NULL);
    const bool fits = H5Sselect_hyperslab(row, H5S_SELECT_SET, to.start + 1, to.stride + 1, to.count + 1,
                                          to.block + 1) >= 0 &&
                      H5Sselect_valid(row) > 0 &&
                      H5Dfill(&(uint8_t){1}, H5T_NATIVE_UINT8, sourced, H5T_NATIVE_UINT8, row) >= 0;
    H5Sclose(row);
    return fits;
}

/* An irregular selection is a list of blocks, each given by two of its corners. */
static bool add_coverage(hid_t space, const struct shape *shape, uint32_t *counts, uint8_t *sourced)
{
    struct selection to = selection_of(space, shape);
    hsize_t corners[2 * H5S_MAX_RANK];
    if (to.is_regular)
        return add_selection(to, shape, counts, sourced);
    if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sget_simple_extent_ndims(space) != shape->rank)
        return H5Sget_select_type(space) == H5S_SEL_NONE;
    for (hssize_t block = 0, blocks = H5Sget_select_hyper_nblocks(space); block < blocks; block++) {
        if (H5Sget_select_hyper_blocklist(space, (hsize_t)block, 1, corners) < 0)
            return false;
        for (int i = 0; i < shape->rank; i++) {
            to.start[i] = corners[i];
            to.count[i] = 1;
            to.stride[i] = to.block[i] = corners[shape->rank + i] - corners[i] + 1;
        }
        if (!add_selection(to, shape, counts, sourced))
            return false;
    }
    return true;
}

/* Elements that have a source in no row are gaps, as between modules. A row that lacks others is unwritten.
 */
static enum status survey_coverage(const struct dataset *dataset, hid_t creation, size_t mappings,
                                   uint32_t *counts, struct survey *survey, struct error *error)
{
    const uint64_t elements = shape_elements(&dataset->shape, 1);
    for (size_t i = 0; i < mappings; i++) {
        hid_t space = H5Pget_virtual_vspace(creation, i);
        const bool added = add_coverage(space, &dataset->shape, counts, survey->sourced);
        H5Sclose(space);
        if (!added)
            return STATUS_BAD_INPUT;
    }
    uint64_t sourced = 0;
    for (uint64_t i = 0; i < elements; i++)
        sourced += survey->sourced[i];
    for (uint64_t row = 0; row < dataset->shape.dims[0]; row++)
        if (counts[row] < max_u64(sourced, 1))
            TRY(survey_mark(survey, dataset, row, row + 1, error));
    if (sourced == elements) {
        free(survey->sourced);
        survey->sourced = NULL;
    }
    return STATUS_OK;
}

enum status survey_virtual(const struct dataset *dataset, hid_t creation, unsigned depth,
                           struct survey *survey, struct error *error)
{
    const struct shape *shape = &dataset->shape;
    size_t count = 0;
    uint64_t mapped = 0;
    if (depth == SURVEY_MOST_DEPTH)
        return FAIL(error, STATUS_BAD_INPUT, "virtual datasets are nested more than %d deep",
                    SURVEY_MOST_DEPTH);
    H5Pget_virtual_count(creation, &count);
    for (size_t i = 0; i < count; i++) {
        struct mapping mapping = {.whole = dataset,
                                  .survey = survey,
                                  .depth = depth,
                                  .from = H5Pget_virtual_srcspace(creation, i),
                                  .to = H5Pget_virtual_vspace(creation, i)};
        H5Pget_virtual_filename(creation, i, mapping.file, PATH_MAX - 1);
        H5Pget_virtual_dsetname(creation, i, mapping.dataset, PATH_MAX - 1);
        enum status status = survey_mapping(&mapping, &mapped, error);
        H5Sclose(mapping.from);
        H5Sclose(mapping.to);
        TRY(status);
    }
    if (mapped >= shape_elements(shape, 0))
        return STATUS_OK;
    error_format(error, "is virtual, and only %" PRIu64 " of its %" PRIu64 " elements have a source", mapped,
                 shape_elements(shape, 0));
    if (!shape->rank || shape->dims[0] > SURVEY_MOST_ROWS ||
        shape_elements(shape, 1) > SURVEY_MOST_ROW_ELEMENTS)
        return STATUS_BAD_INPUT;
    survey->lacks_sources_only = !survey->unwritten;
    uint32_t *counts = calloc(shape->dims[0], sizeof *counts);
    survey->sourced = calloc(shape_elements(shape, 1), 1);
    enum status status = counts && survey->sourced
                             ? survey_coverage(dataset, creation, count, counts, survey, error)
                             : FAIL_NO_MEMORY(error);
    free(counts);
    return status;
}
// NOLINTEND(misc-no-recursion)
