#include "emulator/replay/hdf5_newer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/io/hdf5_storage.h"

enum {
    LATEST_SUPERBLOCK = 3, /* and later: no other file has objects in their latest form */
    MOST_KEPT = 4,
};

/* A command opens its input several times, and Python takes long to start. */
static struct stand_in {
    struct stat of;
    bool is_deep;
    hid_t file;
} kept[MOST_KEPT];

/* Ends the walk with 1 at the first dataset that a stand-in would help: a virtual or compressed one, or
 * booleans that mark pixels or events. */
static herr_t find_newer(hid_t group, const char *name, const H5L_info_t *link, void *unused)
{
    (void)unused;
    struct error cause;
    if (link->type != H5L_TYPE_HARD)
        return 0;
    hid_t object = H5Oopen(group, name, H5P_DEFAULT);
    if (object >= 0)
        return H5Oclose(object) < 0 ? -1 : 0;
    hdf5_failure(STATUS_BAD_INPUT, "open it", &cause);
    return strstr(cause.message, "version") &&
           (strstr(cause.message, "selection") || strstr(cause.message, "VDS heap") ||
            strstr(cause.message, "layout") ||
            (strstr(cause.message, "datatype") &&
             (strstr(basename(name), "mask") || !strcmp(basename(name), "is_good_frame"))));
}

static bool needs_stand_in(hid_t file)
{
    H5F_info2_t info;
    return H5Fget_info2(file, &info) >= 0 && info.super.version >= LATEST_SUPERBLOCK &&
           H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, find_newer, NULL) > 0;
}

static enum status write_stand_in(const char *path, bool is_deep, const char *folder, hid_t *file,
                                  struct error *error)
{
    char python[PATH_MAX], script[PATH_MAX], out[PATH_MAX];
    TRY(find_python(python, error));
    TRY(path_installed(script, "share/beamrig/replay/older_hdf5.py", error));
    TRY(path_join(out, folder, basename(path), error));
    struct process process = {.name = python};
    const enum status status = process_start(
        &process, (const char *[]){python, script, path, out, is_deep ? "deep" : "", NULL}, error);
    if (!status)
        processes_wait(&process, 1, NULL);
    if (status || process_exit_code(&process))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: some of its datasets need a library newer than " H5_PACKAGE_STRING
                    ", and %s did not restate them; BEAMRIG_PYTHON names a Python with h5py",
                    path, python);
    if (!process_has_our_parent())
        log_line(
            "%s: h5py has restated those of its datasets that beamrig cannot read with " H5_PACKAGE_STRING,
            path);
    return hdf5_open(out, file, error);
}

/* The stand-in loses its name once it is open, so nothing is left behind. */
static enum status make_stand_in(const char *path, bool is_deep, hid_t *file, struct error *error)
{
    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX];
    TRY(path_join(folder, temporary && *temporary ? temporary : "/tmp", "beamrig-stand-in-XXXXXX", error));
    if (!mkdtemp(folder))
        return FAIL(error, STATUS_HOST, "cannot create %s: %s", folder, strerror(errno));
    const enum status status = write_stand_in(path, is_deep, folder, file, error);
    path_remove(folder, &(struct error){""});
    return status;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

static enum status open_stand_in(const char *path, bool is_deep, hid_t *file, struct error *error)
{
    struct stat info;
    struct stand_in *slot = kept;
    *file = 0;
    if (stat(path, &info))
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    while (slot < kept + MOST_KEPT && slot->file &&
           !(slot->is_deep == is_deep && is_same_file(&slot->of, &info)))
        slot++;
    if (slot == kept + MOST_KEPT)
        return make_stand_in(path, is_deep, file, error);
    slot->of = info;
    slot->is_deep = is_deep;
    if (!slot->file)
        TRY(make_stand_in(path, is_deep, &slot->file, error));
    *file = H5Freopen(slot->file);
    return *file > 0 ? STATUS_OK : hdf5_failure(STATUS_HOST, "open a file again", error);
}

enum status hdf5_open_any_version(const char *path, hid_t *file, struct error *error)
{
    TRY(hdf5_open(path, file, error));
    if (!needs_stand_in(*file))
        return STATUS_OK;
    hdf5_close(*file);
    return open_stand_in(path, false, file, error);
}

enum status hdf5_open_restated(const char *path, hid_t *file, struct error *error)
{
    return open_stand_in(path, true, file, error);
}

static herr_t find_image_elements(hid_t group, const char *name, const H5L_info_t *link, void *unused)
{
    (void)link;
    (void)unused;
    const hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT);
    if (dataset < 0)
        return 0;
    const hid_t type = H5Dget_type(dataset);
    const bool found = H5Tget_class(type) == H5T_ARRAY && H5Tget_array_ndims(type) >= 2;
    H5Tclose(type);
    H5Dclose(dataset);
    return found;
}

bool hdf5_has_image_elements(hid_t file)
{
    return H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, find_image_elements, NULL) > 0;
}
