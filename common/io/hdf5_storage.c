#include "common/io/hdf5_storage.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/outputs.h"

enum {
    MOST_DEPTH = 4, /* of soft links to soft links */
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

static enum status note_linked_file(hid_t file, hid_t dataset, struct error *error)
{
    char named[PATH_MAX] = "", reached[PATH_MAX] = "";
    H5Fget_name(file, named, sizeof named);
    H5Fget_name(dataset, reached, sizeof reached);
    return strcmp(named, reached) ? input_note_indirect(reached, error) : STATUS_OK;
}

enum status storage_open(hid_t file, const char *name, hid_t settings, struct dataset *dataset,
                         struct error *error)
{
    *dataset = (struct dataset){.id = H5Dopen2(file, name, settings)};
    if (dataset->id < 0)
        hdf5_failure(STATUS_BAD_INPUT, "open it as a dataset", error);
    if (dataset->id >= 0) {
        hid_t space = H5Dget_space(dataset->id);
        int rank = H5Sget_simple_extent_dims(space, dataset->shape.dims, NULL);
        H5Sclose(space);
        dataset->shape.rank = rank < 0 ? 0 : rank;
        if (rank >= 0)
            return note_linked_file(file, dataset->id, error);
        error_format(error, "cannot read its shape");
    }
    /* A link to an object in a newer form looks broken, though it is not. */
    const bool is_newer = strstr(error->message, "library newer");
    error_prefix(error, "%s", name);
    if (!is_newer && !explain_link(file, name, 0, error) && !hdf5_exists(file, name))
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

enum status storage_check_filter(hid_t creation, unsigned index, struct error *error)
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
