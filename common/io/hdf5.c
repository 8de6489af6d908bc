#include "common/io/hdf5.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/hdf5_storage.h"
#include "common/io/hdf5_survey.h"

#define MOST_CACHE_BYTES (512 * MIB)

bool shapes_equal(const struct shape *a, const struct shape *b)
{
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(hsize_t));
}

uint64_t shape_elements(const struct shape *shape, int axis)
{
    uint64_t product = 1;
    for (; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(product, shape->dims[axis], &product))
            product = UINT64_MAX;
    return product;
}

bool shape_parse(const char *text, struct shape *shape)
{
    shape->rank = 0;
    if (*text++ != '(')
        return false;
    for (char *end; shape->rank < H5S_MAX_RANK; text = end + (*end == ',')) {
        text += strspn(text, " ");
        if (!isdigit((unsigned char)*text))
            break;
        shape->dims[shape->rank++] = strtoull(text, &end, 10);
        /* Python 2 wrote an L after long integers. */
        end += strspn(end, "L ");
    }
    return shape->rank && *text == ')';
}

struct short_text shape_text(const struct shape *shape)
{
    struct short_text out = {"("};
    size_t used = 1;
    for (int i = 0; i < shape->rank && used < sizeof out.text - 32; i++)
        used += (size_t)sprintf(out.text + used, "%s%llu", i ? ", " : "", (unsigned long long)shape->dims[i]);
    out.text[used] = ')';
    return out;
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *entry, void *cause)
{
    if (depth == 0)
        error_format(cause, "%s", entry->desc);
    return 0;
}

enum status hdf5_failure(enum status status, const char *action, struct error *error)
{
    struct error cause = {"unknown cause"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
    /* HDF5 buries the system's message among addresses and time stamps. */
    static const char marker[] = "error message = '";
    const char *system = strstr(cause.message, marker);
    const char *text = system ? system + strlen(marker) : cause.message;
    bool newer = strstr(text, "bad version") || strstr(text, "wrong version");
    bool locked = strstr(cause.message, "unable to lock") != NULL;
    return FAIL(error, status, "cannot %s: %.*s%s", action, (int)strcspn(text, system ? "'" : "\n"), text,
                newer    ? "; it may need a library newer than " H5_PACKAGE_STRING
                : locked ? "; another program may have it open for writing"
                         : "");
}

enum status hdf5_locate(hid_t object, enum status status, struct error *error)
{
    if (!status)
        return status;
    char name[PATH_MAX];
    if (H5Iget_name(object, name, sizeof name) > 1)
        error_prefix(error, "%s", name);
    if (H5Fget_name(object, name, sizeof name) > 0)
        error_prefix(error, "%s", name);
    return status;
}

static enum status object_failure(hid_t object, enum status status, const char *action, struct error *error)
{
    return hdf5_locate(object, hdf5_failure(status, action, error), error);
}

/* Left alone, the cache fills with chunk indices as a file gets longer, at many times its nominal size. */
static void limit_metadata_cache(hid_t access)
{
    H5AC_cache_config_t cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    H5Pget_mdc_config(access, &cache);
    cache.set_initial_size = true;
    cache.initial_size = cache.min_size = cache.max_size = 128 * KIB;
    H5Pset_mdc_config(access, &cache);
}

void hdf5_start(void)
{
    /* The library's exit handler crashes on a file that a full disk kept from closing. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    storage_find_filters();
}

static enum status open_or_create(const char *path, bool create, hid_t *file, struct error *error)
{
    *file = 0;
    if (!create)
        TRY(path_refuse_pipe(path, error));
    hdf5_start();
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    /* HDF5 cannot follow another file's link into one that is open with the strong degree. */
    H5Pset_fclose_degree(access, create ? H5F_CLOSE_STRONG : H5F_CLOSE_WEAK);
    limit_metadata_cache(access);
    /* Chunks then take their place in the file as they are written, so that its size can be trusted. */
    if (create)
        H5Pset_cache(access, 0, 0, 0, 0);
    *file =
        create ? H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access) : H5Fopen(path, H5F_ACC_RDONLY, access);
    /* A file that this process is still writing, as bench does its pool, opens only with the same degree. */
    if (*file < 0 && !create && H5Pset_fclose_degree(access, H5F_CLOSE_STRONG) >= 0)
        *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    enum status status = STATUS_OK;
    if (*file < 0) {
        *file = 0;
        status = create ? hdf5_failure(STATUS_HOST, "create it", error)
                        : hdf5_failure(STATUS_BAD_INPUT, "open it as HDF5", error);
        error_prefix(error, "%s", path);
    }
    /* A writer in SWMR mode keeps its file readable, also if it never closes it. */
    if (status && !create && strstr(error->message, "already open for write") &&
        H5Pset_fclose_degree(access, H5F_CLOSE_WEAK) >= 0) {
        const hid_t shared = H5Fopen(path, H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access);
        *file = shared < 0 ? 0 : shared;
        status = *file ? STATUS_OK : status;
    }
    /* A child that inherited the descriptor would keep the file locked after we have closed it. */
    int *descriptor;
    if (*file && create && H5Pget_driver(access) == H5FD_SEC2 &&
        H5Fget_vfd_handle(*file, access, (void **)&descriptor) >= 0)
        fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
    H5Pclose(access);
    return status;
}

bool hdf5_is_file(const char *path)
{
    hdf5_start();
    return !path_refuse_pipe(path, &(struct error){""}) && H5Fis_hdf5(path) > 0;
}

enum status hdf5_open(const char *path, hid_t *file, struct error *error)
{
    *file = 0;
    if (access(path, R_OK))
        return FAIL(error, STATUS_BAD_INPUT, "%s: %s", path, strerror(errno));
    return open_or_create(path, false, file, error);
}

enum status hdf5_create(const char *path, hid_t *file, struct error *error)
{
    return open_or_create(path, true, file, error);
}

enum status hdf5_flush(hid_t file, struct error *error)
{
    return H5Fflush(file, H5F_SCOPE_LOCAL) < 0 ? object_failure(file, STATUS_HOST, "write", error)
                                               : STATUS_OK;
}

void hdf5_close(hid_t file)
{
    unsigned intent = 0;
    if (file <= 0)
        return;
    H5Fget_intent(file, &intent);
    for (hid_t object = 0;
         !(intent & H5F_ACC_RDWR) &&
         H5Fget_obj_ids(file, H5F_OBJ_DATASET | H5F_OBJ_GROUP | H5F_OBJ_LOCAL, 1, &object) > 0 &&
         H5Oclose(object) >= 0;) {
    }
    H5Fclose(file);
}

bool hdf5_exists(hid_t file, const char *name)
{
    return H5Lexists(file, name, H5P_DEFAULT) > 0;
}

bool hdf5_same_object(hid_t file, const char *first, const char *second)
{
    H5O_info_t a, b;
#if H5_VERSION_GE(1, 12, 0)
    return H5Oget_info_by_name(file, first, &a, H5O_INFO_BASIC, H5P_DEFAULT) >= 0 &&
           H5Oget_info_by_name(file, second, &b, H5O_INFO_BASIC, H5P_DEFAULT) >= 0 && a.fileno == b.fileno &&
           !memcmp(&a.token, &b.token, sizeof a.token);
#else
    return H5Oget_info_by_name2(file, first, &a, H5O_INFO_BASIC, H5P_DEFAULT) >= 0 &&
           H5Oget_info_by_name2(file, second, &b, H5O_INFO_BASIC, H5P_DEFAULT) >= 0 && a.fileno == b.fileno &&
           a.addr == b.addr;
#endif
}

struct number_type dataset_type(hid_t dataset)
{
    hid_t stored = H5Dget_type(dataset);
    H5T_class_t class = H5Tget_class(stored);
    struct number_type type = {class == H5T_FLOAT ? 'f' : '\0', (unsigned)H5Tget_size(stored)};
    /* h5py stores booleans as an enumeration. */
    if (class == H5T_INTEGER || class == H5T_ENUM)
        type.kind = H5Tget_sign(stored) == H5T_SGN_NONE ? 'u' : 'i';
    H5Tclose(stored);
    return type;
}

hid_t hdf5_native_type(struct number_type type)
{
    const hid_t natural[] = {H5T_NATIVE_UINT8, H5T_NATIVE_UINT16, H5T_NATIVE_UINT32, H5T_NATIVE_UINT64};
    const hid_t whole[] = {H5T_NATIVE_INT8, H5T_NATIVE_INT16, H5T_NATIVE_INT32, H5T_NATIVE_INT64};
    if (type.kind == 'f')
        return type.bytes == 8 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT;
    return (type.kind == 'u' ? natural : whole)[__builtin_ctz(type.bytes)];
}

/* A list is read in order, so two chunks serve. HDF5's own cache would fill with 1 MiB of each long one. */
static bool choose_list_cache(const struct dataset *dataset, size_t *slots, size_t *bytes)
{
    hsize_t length = 0;
    hid_t creation = H5Dget_create_plist(dataset->id);
    const bool is_chunked = H5Pget_layout(creation) == H5D_CHUNKED && H5Pget_chunk(creation, 1, &length) == 1;
    H5Pclose(creation);
    *slots = 3;
    *bytes = 2 * length * dataset_type(dataset->id).bytes;
    return is_chunked && *bytes < MIB;
}

/* The chunk cache for reading a stack of images one by one. False where HDF5's own serves. */
static bool choose_cache(const struct dataset *dataset, const struct survey *survey, size_t *slots,
                         size_t *bytes)
{
    *slots = *bytes = 0;
    if (dataset->shape.rank < 3)
        return dataset->shape.rank == 1 && choose_list_cache(dataset, slots, bytes);
    /* Filtered chunks that span frames would otherwise be decompressed again for each. */
    if (survey->cache_bytes) {
        const uint64_t chunks = clamp_u64(MOST_CACHE_BYTES / survey->cache_bytes, 1, survey->cache_chunks);
        *bytes = chunks * survey->cache_bytes;
        *slots = min_u64(8 * chunks, MIB) + 1;
        return true;
    }
    /* Unfiltered chunks of whole images go straight into the caller's memory; a cache would add a copy. */
    struct shape chunk;
    const int image = dataset->shape.rank - 2;
    hid_t creation = H5Dget_create_plist(dataset->id);
    const bool is_direct = H5Pget_layout(creation) == H5D_CHUNKED && !H5Pget_nfilters(creation) &&
                           H5Pget_chunk(creation, H5S_MAX_RANK, chunk.dims) > 0 &&
                           !memcmp(chunk.dims + image, dataset->shape.dims + image, 2 * sizeof *chunk.dims);
    H5Pclose(creation);
    return is_direct;
}

double dataset_fill_value(const struct dataset *dataset)
{
    double fill = 0;
    hid_t creation = H5Dget_create_plist(dataset->id);
    H5Pget_fill_value(creation, H5T_NATIVE_DOUBLE, &fill);
    H5Pclose(creation);
    return fill;
}

bool dataset_is_virtual(const struct dataset *dataset)
{
    hid_t creation = H5Dget_create_plist(dataset->id);
    bool is_virtual = H5Pget_layout(creation) == H5D_VIRTUAL;
    H5Pclose(creation);
    return is_virtual;
}

enum status dataset_reopen(hid_t file, const char *name, const struct survey *survey, struct dataset *dataset,
                           struct error *error)
{
    size_t slots, bytes;
    const bool cached = choose_cache(dataset, survey, &slots, &bytes);
    if (!cached && !dataset_is_virtual(dataset))
        return STATUS_OK;
    hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
    if (cached)
        H5Pset_chunk_cache(access, slots, bytes, H5D_CHUNK_CACHE_W0_DEFAULT);
    /* The survey holds for the length that the dataset had then. */
    const struct shape shape = dataset->shape;
    H5Dclose(dataset->id);
    enum status status = storage_open(file, name, access, dataset, error);
    dataset->shape = shape;
    H5Pclose(access);
    return status;
}

enum status dataset_open_surveyed(hid_t file, const char *name, struct dataset *dataset,
                                  struct survey *survey, struct error *error)
{
    TRY(storage_open(file, name, H5P_DATASET_ACCESS_DEFAULT, dataset, error));
    TRY(hdf5_locate(dataset->id, survey_dataset(dataset, survey, error), error));
    return dataset_reopen(file, name, survey, dataset, error);
}

enum status dataset_open(hid_t file, const char *name, struct dataset *dataset, struct error *error)
{
    struct survey survey = {0};
    enum status status = dataset_open_surveyed(file, name, dataset, &survey, error);
    /* As in psana's small data, where a part lacks a value: NaN then says so. */
    const bool is_marked = !status && survey.lacks_sources_only &&
                           number_is_marker(dataset_type(dataset->id), dataset_fill_value(dataset));
    if (!status && survey.unwritten && !is_marked)
        status = hdf5_locate(dataset->id, FAIL(error, STATUS_BAD_INPUT, "%s", survey.cause.message), error);
    if (!status)
        status = hdf5_locate(dataset->id, survey_check_gaps(dataset, &survey, error), error);
    survey_free(&survey);
    return status;
}

enum status dataset_create(hid_t file, const char *name, hid_t type, const struct shape *shape,
                           const struct shape *chunk, struct dataset *dataset, struct error *error)
{
    hid_t links = H5Pcreate(H5P_LINK_CREATE), creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    /* With no clock in it, the same run gives the same file. */
    H5Pset_obj_track_times(creation, false);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    struct shape largest = *shape;
    if (chunk) {
        H5Pset_chunk(creation, chunk->rank, chunk->dims);
        largest.dims[0] = H5S_UNLIMITED;
    }
    hid_t space = H5Screate_simple(shape->rank, shape->dims, largest.dims);
    *dataset = (struct dataset){H5Dcreate2(file, name, type, space, links, creation, H5P_DEFAULT), *shape};
    enum status status =
        dataset->id < 0 ? object_failure(file, STATUS_HOST, "add a dataset", error) : STATUS_OK;
    H5Sclose(space);
    H5Pclose(creation);
    H5Pclose(links);
    return status;
}

enum status dataset_save(hid_t file, const char *name, hid_t type, const struct shape *shape,
                         const void *values, struct error *error)
{
    if (!values)
        return STATUS_OK;
    struct dataset dataset;
    TRY(dataset_create(file, name, type, shape, NULL, &dataset, error));
    return dataset_write(&dataset, NULL, 0, type, values, error);
}

enum status dataset_resize(struct dataset *dataset, uint64_t length, struct error *error)
{
    dataset->shape.dims[0] = length;
    if (H5Dset_extent(dataset->id, dataset->shape.dims) < 0)
        return object_failure(dataset->id, STATUS_HOST, "resize", error);
    return STATUS_OK;
}

/* Reads where `to` is given, and otherwise writes. */
static enum status transfer(const struct dataset *dataset, const struct shape *start, uint64_t count,
                            hid_t type, void *to, const void *from, struct error *error)
{
    /* Each thread has its own setting. */
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    struct shape slab = dataset->shape;
    hsize_t corner[H5S_MAX_RANK] = {0};
    for (int i = 0; start && i < start->rank; i++) {
        corner[i] = start->dims[i];
        slab.dims[i] = i + 1 < start->rank ? 1 : count;
    }
    hid_t memory = H5Screate_simple(slab.rank, slab.dims, NULL), stored = H5Dget_space(dataset->id);
    if (start)
        H5Sselect_hyperslab(stored, H5S_SELECT_SET, corner, NULL, slab.dims, NULL);
    enum status status = STATUS_OK;
    if (to && H5Dread(dataset->id, type, memory, stored, H5P_DEFAULT, to) < 0)
        status = object_failure(dataset->id, STATUS_BAD_INPUT, "read", error);
    if (!to && H5Dwrite(dataset->id, type, memory, stored, H5P_DEFAULT, from) < 0)
        status = object_failure(dataset->id, STATUS_HOST, "write", error);
    H5Sclose(stored);
    H5Sclose(memory);
    return status;
}

enum status dataset_read(const struct dataset *dataset, const struct shape *start, uint64_t count, hid_t type,
                         void *values, struct error *error)
{
    return transfer(dataset, start, count, type, values, NULL, error);
}

enum status dataset_write(const struct dataset *dataset, const struct shape *start, uint64_t count,
                          hid_t type, const void *values, struct error *error)
{
    return transfer(dataset, start, count, type, NULL, values, error);
}

enum status dataset_append(struct dataset *dataset, uint64_t count, hid_t type, const void *values,
                           struct error *error)
{
    if (!count)
        return STATUS_OK;
    hsize_t first = dataset->shape.dims[0];
    TRY(dataset_resize(dataset, first + count, error));
    return dataset_write(dataset, SHAPE(first), count, type, values, error);
}

bool attribute_exists(hid_t object, const char *name)
{
    return H5Aexists(object, name) > 0;
}

enum status attribute_read(hid_t object, const char *name, hid_t type, size_t count, void *values,
                           struct error *error)
{
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    if (attribute < 0)
        return hdf5_locate(object, FAIL(error, STATUS_BAD_INPUT, "no attribute '%s'", name), error);
    hid_t space = H5Aget_space(attribute);
    bool read =
        H5Sget_simple_extent_npoints(space) == (hssize_t)count && H5Aread(attribute, type, values) >= 0;
    H5Sclose(space);
    H5Aclose(attribute);
    if (read)
        return STATUS_OK;
    error_format(error, "attribute '%s' must hold %zu number%s", name, count, count == 1 ? "" : "s");
    return hdf5_locate(object, STATUS_BAD_INPUT, error);
}

enum status attribute_write(hid_t object, const char *name, hid_t type, size_t count, const void *values,
                            struct error *error)
{
    if (attribute_exists(object, name))
        H5Adelete(object, name);
    hid_t space = H5Screate_simple(count != 1, &(hsize_t){count}, NULL);
    hid_t attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    enum status status = STATUS_OK;
    if (attribute < 0 || H5Awrite(attribute, type, values) < 0)
        status = object_failure(object, STATUS_HOST, "write an attribute", error);
    H5Aclose(attribute);
    H5Sclose(space);
    return status;
}

static hid_t text_type(void)
{
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

/* C and Fortran programs write strings of a fixed length, which HDF5 does not convert to the other kind. */
static bool read_fixed_text(hid_t object, const char *name, char *text, size_t size)
{
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), stored = H5Aget_type(attribute),
          type = H5Tcopy(stored);
    bool fixed = H5Tget_class(type) == H5T_STRING && !H5Tis_variable_str(type) && H5Tget_size(type) < size;
    H5Tclose(stored);
    H5Aclose(attribute);
    bool read = fixed && H5Tset_size(type, size) >= 0 && H5Tset_strpad(type, H5T_STR_NULLTERM) >= 0 &&
                !attribute_read(object, name, type, 1, text, &(struct error){""});
    H5Tclose(type);
    return read;
}

enum status attribute_read_text(hid_t object, const char *name, char *text, size_t size, struct error *error)
{
    hid_t type = text_type();
    char *stored = NULL;
    bool fits = !attribute_read(object, name, type, 1, (void *)&stored, error) && stored &&
                (size_t)snprintf(text, size, "%s", stored) < size;
    H5free_memory(stored);
    H5Tclose(type);
    if (fits || read_fixed_text(object, name, text, size))
        return STATUS_OK;
    error_format(error, "attribute '%s' must hold a text of under %zu bytes", name, size);
    return hdf5_locate(object, STATUS_BAD_INPUT, error);
}

/* `object` is an attribute or a dataset. */
static bool read_nth_text(hid_t object, bool is_attribute, size_t index, char *text, size_t size)
{
    enum {
        MOST_BYTES = 1 << 16
    };
    hid_t type = is_attribute ? H5Aget_type(object) : H5Dget_type(object);
    hid_t space = is_attribute ? H5Aget_space(object) : H5Dget_space(object);
    const size_t count = (size_t)H5Sget_simple_extent_npoints(space), each = H5Tget_size(type);
    const bool fits = H5Tget_class(type) == H5T_STRING && index < count && each && count <= MOST_BYTES / each;
    char *all = fits ? calloc(count, each) : NULL;
    const bool read = all && (is_attribute ? H5Aread(object, type, all)
                                           : H5Dread(object, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, all)) >= 0;
    if (read && H5Tis_variable_str(type) > 0) {
        char **texts = (char **)(void *)all;
        snprintf(text, size, "%s", texts[index] ? texts[index] : "");
        for (size_t i = 0; i < count; i++)
            H5free_memory(texts[i]);
    } else if (read) {
        snprintf(text, size, "%.*s", (int)each, all + index * each);
    }
    free(all);
    H5Sclose(space);
    H5Tclose(type);
    return read;
}

bool hdf5_find_text(hid_t file, const char *name, const char *attribute, size_t index, char *text,
                    size_t size)
{
    /* The owner stays open meanwhile, since a link may have led to another file. */
    hid_t owner = H5Oopen(file, name, H5P_DEFAULT);
    hid_t object = owner >= 0 && attribute ? H5Aopen(owner, attribute, H5P_DEFAULT) : owner;
    *text = '\0';
    const bool read = object >= 0 && (attribute || H5Iget_type(owner) == H5I_DATASET) &&
                      read_nth_text(object, attribute, index, text, size);
    if (attribute && object >= 0)
        H5Aclose(object);
    if (owner >= 0)
        H5Oclose(owner);
    /* Fortran fills its strings up with spaces. */
    for (size_t length = strlen(text); length && text[length - 1] == ' ';)
        text[--length] = '\0';
    return read;
}

enum status attribute_write_text(hid_t object, const char *name, const char *text, struct error *error)
{
    hid_t type = text_type();
    enum status status = attribute_write(object, name, type, 1, (const void *)&text, error);
    H5Tclose(type);
    return status;
}
