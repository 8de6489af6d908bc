#include "common/io/hdf5_storage.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"

enum {
    MOST_DEPTH = 4, /* of soft links to soft links, and of virtual datasets made of virtual ones */
    MOST_CHUNK_MIB = 512,
    BITSHUFFLE = 32008,
    BITSHUFFLE_ZSTD = 3,
};

void storage_find_filters(void)
{
    static bool done;
    char path[PATH_MAX];
    struct error unused;
    unsigned count = 0;
    if (done)
        return;
    done = true;
    if (!path_installed(path, "lib/hdf5-plugins", &unused))
        (getenv("HDF5_PLUGIN_PATH") ? H5PLappend : H5PLprepend)(path);
    /* HDF5_PLUGIN_PATH would otherwise hide the system's. */
    H5PLappend(H5_DEFAULT_PLUGINDIR);
    /* HDF5 stops searching at the first folder that does not exist. */
    H5PLsize(&count);
    while (count--)
        if (H5PLget(count, path, sizeof path) > 0 && !path_exists(path))
            H5PLremove(count);
}

/* False if no link on the way to `name` is broken. */
// NOLINTNEXTLINE(misc-no-recursion): to MOST_DEPTH
static bool explain_link(hid_t file, const char *name, unsigned depth, struct error *error)
{
    char part[PATH_MAX], value[2 * PATH_MAX] = "";
    const char *target_file, *target;
    for (const char *end = name; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(end - name), name);
        H5L_info_t link;
        if (H5Oexists_by_name(file, part, H5P_DEFAULT) > 0)
            continue;
        if (H5Lget_info(file, part, &link, H5P_DEFAULT) < 0 || link.type == H5L_TYPE_HARD ||
            link.u.val_size >= sizeof value || H5Lget_val(file, part, value, sizeof value, H5P_DEFAULT) < 0)
            return false;
        if (link.type == H5L_TYPE_EXTERNAL &&
            H5Lunpack_elink_val(value, link.u.val_size, NULL, &target_file, &target) >= 0)
            error_format(error, "%s: cannot open it: it links to %s in %s, which is missing or unreadable",
                         part, target, target_file);
        else if (depth == MOST_DEPTH || !explain_link(file, value, depth + 1, error))
            error_format(error, "%s: cannot open it: it links to %s, which is missing", part, value);
        return true;
    }
    return false;
}

enum status storage_open(hid_t file, const char *name, hid_t settings, struct dataset *dataset,
                         struct error *error)
{
    hid_t access = H5Pcopy(settings);
    /* A virtual dataset that grows with its sources then ends where the shortest of them does. */
    H5Pset_virtual_view(access, H5D_VDS_FIRST_MISSING);
    *dataset = (struct dataset){.id = H5Dopen2(file, name, access)};
    if (dataset->id < 0)
        hdf5_failure(STATUS_BAD_INPUT, "open it as a dataset", error);
    H5Pclose(access);
    if (dataset->id >= 0) {
        hid_t space = H5Dget_space(dataset->id);
        int rank = H5Sget_simple_extent_dims(space, dataset->shape.dims, NULL);
        H5Sclose(space);
        dataset->shape.rank = rank < 0 ? 0 : rank;
        if (rank >= 0)
            return STATUS_OK;
        error_format(error, "cannot read its shape");
    }
    error_prefix(error, "%s", name);
    if (!explain_link(file, name, 0, error) && !hdf5_exists(file, name))
        error_format(error, "no dataset %s", name);
    return hdf5_locate(file, STATUS_BAD_INPUT, error);
}

/* The plug-in writes its version into each dataset that is made with it. */
static bool bitshuffle_predates_zstd(void)
{
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), creation = H5Pcreate(H5P_DATASET_CREATE);
    hid_t space = H5Screate_simple(1, &(hsize_t){8}, NULL);
    H5Pset_fapl_core(access, KIB, false);
    H5Pset_fclose_degree(access, H5F_CLOSE_STRONG);
    H5Pset_chunk(creation, 1, &(hsize_t){8});
    H5Pset_filter(creation, BITSHUFFLE, 0, 0, NULL);
    hid_t file = H5Fcreate("/bitshuffle probe", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hid_t made = H5Dget_create_plist(
        H5Dcreate2(file, "probe", H5T_NATIVE_UINT16, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    unsigned version[2] = {0};
    H5Pget_filter2(made, 0, NULL, &(size_t){COUNT_OF(version)}, version, 0, NULL, NULL);
    H5Pclose(made);
    H5Fclose(file);
    H5Sclose(space);
    H5Pclose(creation);
    H5Pclose(access);
    return version[0] == 0 && version[1] >= 1 && version[1] <= 3;
}

static enum status check_filter(hid_t creation, unsigned index, struct error *error)
{
    static const struct {
        H5Z_filter_t id;
        const char *name, *package;
    } known[] = {
        {307, "bzip2", "hdf5-filter-plugin"},
        {32000, "LZF", "hdf5-plugin-lzf"},
        {32001, "Blosc", "hdf5-filter-plugin-blosc-serial"},
        {32004, "LZ4", "hdf5-filter-plugin"},
        {BITSHUFFLE, "bitshuffle", "bitshuffle"},
        {32013, "ZFP", "hdf5-filter-plugin-zfp-serial"},
    };
    char name[64] = "";
    unsigned values[5] = {0};
    H5Z_filter_t filter =
        H5Pget_filter2(creation, index, NULL, &(size_t){COUNT_OF(values)}, values, sizeof name, name, NULL);
    if (H5Zfilter_avail(filter) > 0) {
        /* An older plug-in takes such chunks for uncompressed ones, without a word. */
        if (filter == BITSHUFFLE && values[4] == BITSHUFFLE_ZSTD && bitshuffle_predates_zstd())
            return FAIL(error, STATUS_BAD_INPUT,
                        "needs HDF5 filter %d (bitshuffle) in version 0.4 or later, for zstd; " FILTER_ADVICE,
                        filter);
        return STATUS_OK;
    }
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].id == filter)
            return FAIL(error, STATUS_BAD_INPUT,
                        "needs HDF5 filter %d (%s); install the Debian package %s, or " FILTER_ADVICE, filter,
                        known[i].name, known[i].package);
    return FAIL(error, STATUS_BAD_INPUT, "needs HDF5 filter %d (%s); " FILTER_ADVICE, filter,
                *name ? name : "unnamed");
}

static enum status check_chunks(const struct dataset *dataset, hid_t space, hid_t creation,
                                struct error *error)
{
    struct shape chunk, grid;
    hsize_t stored = 0;
    grid.rank = chunk.rank = H5Pget_chunk(creation, H5S_MAX_RANK, chunk.dims);
    if (!shape_elements(&chunk, 0) ||
        shape_elements(&chunk, 0) > MOST_CHUNK_MIB * MIB / dataset_type(dataset->id).bytes)
        return FAIL(error, STATUS_BAD_INPUT, "has chunks of %s; the limit is %d MiB", shape_text(&chunk).text,
                    MOST_CHUNK_MIB);
    for (int i = 0; i < chunk.rank; i++)
        grid.dims[i] = divide_up(dataset->shape.dims[i], chunk.dims[i]);
    if (H5Dget_num_chunks(dataset->id, space, &stored) < 0)
        return hdf5_failure(STATUS_BAD_INPUT, "read", error);
    if (stored < shape_elements(&grid, 0))
        return FAIL(error, STATUS_BAD_INPUT, "only %" PRIu64 " of its %" PRIu64 " chunks were ever written",
                    (uint64_t)stored, shape_elements(&grid, 0));
    for (int i = 0; i < H5Pget_nfilters(creation); i++)
        TRY(check_filter(creation, (unsigned)i, error));
    return STATUS_OK;
}

/* One source of a virtual dataset. In its names, %b counts the blocks of an unlimited selection. */
struct mapping {
    const struct dataset *whole;
    unsigned depth;
    char file[PATH_MAX], dataset[PATH_MAX];
    hid_t from, to;
    uint64_t elements; /* that one source gives; 0 if unlimited */
};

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

/* In the order in which HDF5 looks. */
static bool find_source(const struct mapping *mapping, const char *name, char path[PATH_MAX])
{
    char home[PATH_MAX] = "", prefixes[PATH_MAX];
    struct error unused;
    H5Fget_name(mapping->whole->id, home, sizeof home);
    snprintf(path, PATH_MAX, "%s", strcmp(name, ".") ? name : home);
    if (!strcmp(name, ".") || (*name == '/' && path_exists(name)))
        return true;
    if (*name == '/')
        name = strrchr(name, '/') + 1;
    const char *given = getenv("HDF5_VDS_PREFIX");
    snprintf(prefixes, sizeof prefixes, "%s", given ? given : "");
    for (char *rest, *prefix = strtok_r(prefixes, ":", &rest); prefix; prefix = strtok_r(NULL, ":", &rest))
        if (!path_join(path, prefix, name, &unused) && path_exists(path))
            return true;
    return (!path_join(path, dirname(home), name, &unused) && path_exists(path)) ||
           (!path_join(path, ".", name, &unused) && path_exists(path));
}

// NOLINTBEGIN(misc-no-recursion): a source may be virtual too, to MOST_DEPTH
static enum status check_stored(const struct dataset *dataset, unsigned depth, struct error *error);

static enum status check_source_dataset(const struct mapping *mapping, const struct dataset *source,
                                        struct error *error)
{
    hsize_t first[H5S_MAX_RANK], last[H5S_MAX_RANK];
    bool covers = shape_elements(&source->shape, 0) >= mapping->elements;
    if (mapping->elements && H5Sget_select_type(mapping->from) == H5S_SEL_HYPERSLABS &&
        H5Sget_simple_extent_ndims(mapping->from) == source->shape.rank &&
        H5Sget_select_bounds(mapping->from, first, last) >= 0)
        for (int i = 0; i < source->shape.rank; i++)
            covers &= last[i] < source->shape.dims[i];
    if (!covers)
        return FAIL(error, STATUS_BAD_INPUT, "has shape %s, less than the virtual dataset takes from it",
                    shape_text(&source->shape).text);
    return check_stored(source, mapping->depth + 1, error);
}

static enum status check_source(const struct mapping *mapping, uint64_t block, struct error *error)
{
    char name[PATH_MAX], path[PATH_MAX];
    expand_name(mapping->file, block, name);
    if (!find_source(mapping, name, path))
        return FAIL(error, STATUS_BAD_INPUT, "is virtual, and its source file %s is missing", name);
    TRY(path_refuse_pipe(path, error));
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
        status = hdf5_locate(source.id, check_source_dataset(mapping, &source, error), error);
    H5Dclose(source.id);
    H5Fclose(file);
    if (status)
        error_prefix(error, "its source");
    return status;
}

/* Checks every source of one mapping, and adds the elements that they give to *mapped. */
static enum status check_mapping(struct mapping *mapping, uint64_t *mapped, struct error *error)
{
    const struct shape *whole = &mapping->whole->shape;
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], size[H5S_MAX_RANK];
    char name[PATH_MAX], path[PATH_MAX];
    bool regular = H5Sget_select_type(mapping->to) == H5S_SEL_HYPERSLABS &&
                   H5Sis_regular_hyperslab(mapping->to) > 0 &&
                   H5Sget_regular_hyperslab(mapping->to, start, stride, count, size) >= 0;
    uint64_t blocks = 0, elements = 1;
    bool unlimited = false;
    for (int i = 0; regular && i < whole->rank; i++) {
        uint64_t room = whole->dims[i] - min_u64(start[i], whole->dims[i]);
        if (count[i] == H5S_UNLIMITED) {
            blocks = divide_up(room, stride[i]);
            elements *= room / stride[i] * size[i] + min_u64(room % stride[i], size[i]);
        } else {
            elements *= size[i] == H5S_UNLIMITED ? room : count[i] * size[i];
        }
        unlimited |= count[i] == H5S_UNLIMITED || size[i] == H5S_UNLIMITED;
    }
    mapping->elements = unlimited ? 0 : (uint64_t)H5Sget_select_npoints(mapping->to);
    *mapped += unlimited ? elements : mapping->elements;
    TRY(check_source(mapping, 0, error));
    bool many_files = expand_name(mapping->file, blocks + 1, name);
    /* HDF5 ends the dataset at a missing file, even where later ones exist. */
    blocks += many_files && find_source(mapping, name, path);
    for (uint64_t block = 1; block < blocks && (many_files || expand_name(mapping->dataset, 0, name));
         block++)
        TRY(check_source(mapping, block, error));
    return STATUS_OK;
}

/* As between the modules of a detector. */
static bool fills_with_marker(const struct dataset *dataset, hid_t creation)
{
    double fill = 0;
    H5Pget_fill_value(creation, H5T_NATIVE_DOUBLE, &fill);
    return number_is_marker(dataset_type(dataset->id), fill);
}

static enum status check_virtual(const struct dataset *dataset, hid_t creation, unsigned depth,
                                 struct error *error)
{
    size_t count = 0;
    uint64_t mapped = 0, elements = shape_elements(&dataset->shape, 0);
    if (depth == MOST_DEPTH)
        return FAIL(error, STATUS_BAD_INPUT, "virtual datasets are nested more than %d deep", MOST_DEPTH);
    H5Pget_virtual_count(creation, &count);
    for (size_t i = 0; i < count; i++) {
        struct mapping mapping = {.whole = dataset,
                                  .depth = depth,
                                  .from = H5Pget_virtual_srcspace(creation, i),
                                  .to = H5Pget_virtual_vspace(creation, i)};
        H5Pget_virtual_filename(creation, i, mapping.file, PATH_MAX - 1);
        H5Pget_virtual_dsetname(creation, i, mapping.dataset, PATH_MAX - 1);
        enum status status = check_mapping(&mapping, &mapped, error);
        H5Sclose(mapping.from);
        H5Sclose(mapping.to);
        TRY(status);
    }
    if (mapped < elements && !fills_with_marker(dataset, creation))
        return FAIL(error, STATUS_BAD_INPUT,
                    "is virtual, only %" PRIu64 " of its %" PRIu64
                    " elements have a source, and its fill value does not mark the others as gaps",
                    mapped, elements);
    return STATUS_OK;
}

static enum status check_layout(const struct dataset *dataset, hid_t space, hid_t creation, unsigned depth,
                                struct error *error)
{
    if (!dataset_type(dataset->id).kind)
        return FAIL(error, STATUS_BAD_INPUT, "does not hold numbers");
    if (H5Pget_layout(creation) == H5D_VIRTUAL)
        return check_virtual(dataset, creation, depth, error);
    if (!shape_elements(&dataset->shape, 0))
        return STATUS_OK;
    if (H5Pget_external_count(creation) > 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "is stored in raw files outside this one, where missing parts read as zeros; use those");
    if (H5Pget_layout(creation) == H5D_CHUNKED)
        return check_chunks(dataset, space, creation, error);
    return H5Dget_storage_size(dataset->id) ? STATUS_OK : FAIL(error, STATUS_BAD_INPUT, "was never written");
}

static enum status check_stored(const struct dataset *dataset, unsigned depth, struct error *error)
{
    hid_t space = H5Dget_space(dataset->id), creation = H5Dget_create_plist(dataset->id);
    enum status status = check_layout(dataset, space, creation, depth, error);
    H5Pclose(creation);
    H5Sclose(space);
    return status;
}
// NOLINTEND(misc-no-recursion)

enum status storage_check(const struct dataset *dataset, struct error *error)
{
    return check_stored(dataset, 0, error);
}
