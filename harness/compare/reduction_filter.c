/* This reduction writes each frame through HDF5 filters into a file in memory, and reads it back. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/io/hdf5_storage.h"
#include "common/reduction/plug_in_guard.h"
#include "harness/compare/comparison.h"

enum {
    MOST_VALUES = 32,
    LARGEST_ID = 65535,
    SZ3_FILTER = 32024,
};

/* The values are those that the package hdf5plugin gives by default. */
static const struct named_filter {
    const char *name;
    unsigned id;
    size_t count;
    unsigned values[9];
    unsigned high_at,
        low_at; /* the places of an absolute bound's halves, as a double; 0 where it takes none */
} named_filters[] = {
    {"deflate", H5Z_FILTER_DEFLATE, .count = 1, .values = {4}},
    {"shuffle", H5Z_FILTER_SHUFFLE, .count = 0},
    {"bitshuffle", 32008, .count = 2, .values = {0, 2}},
    {"blosc", 32001, .count = 7, .values = {0, 0, 0, 0, 5, 1, 1}},
    {"blosc2", 32026, .count = 7, .values = {0, 0, 0, 0, 5, 1, 0}},
    {"lz4", 32004, .count = 1},
    {"zstd", 32015, .count = 1, .values = {3}},
    {"sz", 32017, .count = 9, .high_at = 1, .low_at = 2},
    {"sz3", SZ3_FILTER, .count = 9, .high_at = 1, .low_at = 2},
    {"zfp", 32013, .count = 6, .values = {3}, .high_at = 3, .low_at = 2},
};

struct filter_trip {
    const char *name;
    bool needs_finite;
    hid_t creation, access;
    struct shape shape;
    struct number_type type;
    void *numbers;
    uint64_t frames, unfiltered;
};

static enum status find_named(const char *name, const struct named_filter **named, struct error *error)
{
    const char *names[COUNT_OF(named_filters) + 1] = {NULL};
    size_t index;
    for (size_t i = 0; i < COUNT_OF(named_filters); i++)
        names[i] = named_filters[i].name;
    TRY(name_find(name, names, "filter", &index, error));
    *named = &named_filters[index];
    return STATUS_OK;
}

/* `text` is a name or a number, and then any values of the filter's own. */
static enum status add_filter(struct comparison *comparison, char *text, struct error *error)
{
    static const char between[] = "(),: ";
    struct filter_trip *self = comparison->state;
    const struct named_filter *named = NULL;
    unsigned values[MOST_VALUES] = {0}, abilities = 0;
    size_t count = 0;
    uint64_t id = 0, value = 0;
    char *rest;
    const char *name = strtok_r(text, between, &rest);
    if (!name)
        return FAIL(error, STATUS_BAD_INPUT, "a filter's name or number is missing");
    TRY(isdigit((unsigned char)*name) ? parse_count(name, 1, LARGEST_ID, &id, error)
                                      : find_named(name, &named, error));
    for (const char *word; (word = strtok_r(NULL, between, &rest)); values[count++] = (unsigned)value) {
        if (count == MOST_VALUES)
            return FAIL(error, STATUS_BAD_INPUT, "a filter has at most %d values", MOST_VALUES);
        TRY(parse_count(word, 0, UINT32_MAX, &value, error));
    }
    if (named && named->high_at && count && count < named->count)
        return FAIL(error, STATUS_BAD_INPUT, "%s takes its bound from --error-bound, or else %zu values",
                    name, named->count);
    if (named && named->high_at && !count && !comparison->has_bound)
        return FAIL(error, STATUS_BAD_INPUT, "%s needs --error-bound", name);
    if (named && !count) {
        const uint64_t bound = load_u64(&comparison->error_bound);
        memcpy(values, named->values, sizeof named->values);
        count = named->count;
        if (named->high_at) {
            values[named->high_at] = (unsigned)(bound >> 32);
            values[named->low_at] = (unsigned)bound;
        }
    }
    const H5Z_filter_t filter = named ? (H5Z_filter_t)named->id : (H5Z_filter_t)id;
    if (H5Zfilter_avail(filter) <= 0 || H5Zget_filter_info(filter, &abilities) < 0 ||
        !(abilities & H5Z_FILTER_CONFIG_ENCODE_ENABLED))
        return FAIL(error, STATUS_BAD_INPUT, "HDF5 has no encoder of filter %s; " FILTER_ADVICE, name);
    self->needs_finite |= filter == SZ3_FILTER;
    /* As in h5py, a chunk that a filter cannot shrink is stored as it is. */
    return H5Pset_filter(self->creation, filter, H5Z_FLAG_OPTIONAL, count, values) < 0
               ? hdf5_failure(STATUS_BAD_INPUT, "use it", error)
               : STATUS_OK;
}

static enum status open_filter(struct comparison *comparison, struct error *error)
{
    struct filter_trip *self = comparison->state;
    const struct frame_values *values = &comparison->values;
    char text[PATH_MAX], *rest = text;
    snprintf(text, sizeof text, "%s", comparison->request.settings->filter);
    text_append(comparison->name.text, sizeof comparison->name.text, "filter %s", text);
    self->name = comparison->request.settings->filter;
    comparison_take_bound(comparison);
    hdf5_start();
    self->type = values->of_original.raw ? NUMBER_FLOAT : comparison->original.contents.type;
    if (self->type.kind == 'f' && self->type.bytes < sizeof(float))
        return FAIL(error, STATUS_BAD_INPUT, "--filter: HDF5's filters do not know %s's float16",
                    comparison->original.place);
    self->shape = *SHAPE(values->panels, values->grid.rows, values->grid.cols);
    self->creation = H5Pcreate(H5P_DATASET_CREATE);
    self->access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_chunk(self->creation, self->shape.rank, SHAPE(1, values->grid.rows, values->grid.cols)->dims);
    H5Pset_fapl_core(self->access, MIB, false);
    H5Pset_fclose_degree(self->access, H5F_CLOSE_STRONG);
    /* A cache would hand back the frame as it was before the filter. */
    H5Pset_cache(self->access, 0, 0, 0, 0);
    for (char *filter; (filter = strsep(&rest, "+"));) {
        if (add_filter(comparison, filter, error)) {
            error_prefix(error, "--filter");
            return STATUS_BAD_INPUT;
        }
    }
    self->numbers = calloc(values_count(values), self->type.bytes);
    return self->numbers ? STATUS_OK : FAIL_NO_MEMORY(error);
}

/* The SZ3 filter of hdf5plugin 7.1 never returns from a frame with NaN. */
static enum status check_finite(const struct filter_trip *self, const uint8_t *numbers, struct error *error)
{
    const size_t count = self->needs_finite && self->type.kind == 'f' ? shape_elements(&self->shape, 0) : 0;
    for (size_t i = 0; i < count; i++, numbers += self->type.bytes)
        if (!isfinite(self->type.bytes == sizeof(float) ? load_f32(numbers) : load_f64(numbers)))
            return FAIL(error, STATUS_BAD_INPUT,
                        "it has a NaN or an infinity, on which this filter can hang; --codec sz3 takes them");
    return STATUS_OK;
}

static enum status write_and_read(struct filter_trip *self, hid_t file, const void *numbers, double *bytes,
                                  struct error *error)
{
    TRY(check_finite(self, numbers, error));
    const hid_t type = hdf5_native_type(self->type),
                space = H5Screate_simple(self->shape.rank, self->shape.dims, NULL);
    enum status status = STATUS_OK;
    plug_in_enter(CALL_ENCODE, self->name);
    hid_t dataset = H5Dcreate2(file, "frame", type, space, H5P_DEFAULT, self->creation, H5P_DEFAULT);
    if (dataset < 0 || H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, numbers) < 0 ||
        H5Dclose(dataset) < 0)
        status = hdf5_failure(STATUS_BAD_INPUT, "encode it", error);
    plug_in_leave(CALL_ENCODE);
    H5Sclose(space);
    TRY(status);
    plug_in_enter(CALL_DECODE, self->name);
    dataset = H5Dopen2(file, "frame", H5P_DEFAULT);
    if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, self->numbers) < 0)
        status = hdf5_failure(STATUS_BAD_INPUT, "decode it", error);
    plug_in_leave(CALL_DECODE);
    *bytes = (double)H5Dget_storage_size(dataset);
    return status;
}

static enum status apply_filter(struct comparison *comparison, const struct stored_frame *input,
                                struct stored_frame *reduced, bool *lost, struct error *error)
{
    struct filter_trip *self = comparison->state;
    const size_t size = values_count(&comparison->values) * self->type.bytes;
    *lost = false;
    if (!input)
        return STATUS_OK;
    *reduced = (struct stored_frame){.type = self->type, .numbers = self->numbers};
    hid_t file = H5Fcreate("/filtered frame", H5F_ACC_TRUNC, H5P_DEFAULT, self->access);
    enum status status = file < 0 ? hdf5_failure(STATUS_HOST, "make a file in memory", error)
                                  : write_and_read(self, file, input->numbers, &reduced->bytes, error);
    hdf5_close(file);
    if (status)
        error_prefix(error, "%s: event %" PRIu64, comparison->name.text, comparison->original.event.row);
    self->frames++;
    self->unfiltered += reduced->bytes == (double)size && !memcmp(self->numbers, input->numbers, size);
    return status;
}

static enum status finish_filter(struct comparison *comparison, struct error *error)
{
    const struct filter_trip *self = comparison->state;
    if (self->frames && self->unfiltered == self->frames)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s left every frame as it was, in size too; it may not take %s %s, or these values",
                    comparison->name.text, number_type_text(self->type).text, shape_text(&self->shape).text);
    if (self->unfiltered)
        comparison_note(comparison->cautions, "Frames that the filter left as they were: %" PRIu64 ".",
                        self->unfiltered);
    return STATUS_OK;
}

static void close_filter(void *state)
{
    struct filter_trip *self = state;
    if (self->creation) {
        H5Pclose(self->creation);
        H5Pclose(self->access);
    }
    free(self->numbers);
}

const struct reduction_ops reduction_by_filter = {.form = "filter",
                                                  .state_bytes = sizeof(struct filter_trip),
                                                  .open = open_filter,
                                                  .apply = apply_filter,
                                                  .finish = finish_filter,
                                                  .close = close_filter};
