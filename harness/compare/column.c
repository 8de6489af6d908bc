#include "harness/compare/column.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/npy.h"
#include "emulator/replay/hdf5_newer.h"
#include "emulator/replay/replay.h"

/* The names of EPICS variables have colons, so what does not begin with a file is a dataset of the original.
 */
static enum status find_place(const char *place, const char *own, struct event_column *column,
                              struct error *error)
{
    const char *dataset = replay_split_place(place, column->path);
    const bool names_file = (path_exists(column->path) && !path_is_folder(column->path)) ||
                            path_has_suffix(column->path, "npy|h5|hdf5|cxi|nxs");
    if (!names_file) {
        dataset = place;
        TRY(text_format(column->path, PATH_MAX, error, "%s", own));
    }
    if (names_file ? !*dataset && hdf5_is_file(column->path) : !hdf5_is_file(own))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not FILE:DATASET, FILE.npy or a dataset of %s", place,
                    own);
    return text_format(column->dataset, PATH_MAX, error, "%s", dataset);
}

static enum status make_room(struct event_column *column, struct number_type type, const struct shape *shape,
                             void **numbers, struct error *error)
{
    if (!shape->rank || !shape->dims[0] || shape_elements(shape, 1) != 1 || !number_type_known(type))
        return FAIL(error, STATUS_BAD_INPUT, "is %s %s, and not one number for each event",
                    number_type_text(type).text, shape_text(shape).text);
    column->count = shape->dims[0];
    return (*numbers = calloc(column->count, sizeof(double))) ? STATUS_OK : FAIL_NO_MEMORY(error);
}

/* Whole numbers of 64 bits do not fit a double, so `exactly` reads them as uint64. Floats are always doubles.
 */
static enum status read_dataset(hid_t file, struct event_column *column, bool exactly, void **numbers,
                                struct error *error)
{
    struct dataset dataset;
    TRY(dataset_open(file, column->dataset, &dataset, error));
    const struct number_type type = dataset_type(dataset.id);
    TRY(hdf5_locate(dataset.id, make_room(column, type, &dataset.shape, numbers, error), error));
    return dataset_read(&dataset, NULL, 0,
                        exactly && type.kind != 'f' ? H5T_NATIVE_UINT64 : H5T_NATIVE_DOUBLE, *numbers, error);
}

static enum status read_array(FILE *file, struct event_column *column, bool exactly, void **numbers,
                              struct error *error)
{
    struct npy_array array;
    TRY(npy_read_header(file, &array, error));
    TRY(make_room(column, array.type, &array.shape, numbers, error));
    TRY(npy_read(file, &array, 0, column->count, *numbers, error));
    /* The numbers are widened in place, from the last one down. */
    uint8_t *bytes = *numbers;
    for (size_t i = column->count; array.type.bytes < sizeof(double) || !exactly ? i-- : 0;) {
        double value;
        numbers_widen(array.type, bytes + i * array.type.bytes, 1, &value);
        if (exactly && array.type.kind != 'f')
            store_u64(bytes + i * sizeof value, (uint64_t)fmax(value, 0));
        else
            store_f64(bytes + i * sizeof value, value);
    }
    return STATUS_OK;
}

static enum status load(struct event_column *column, bool exactly, void **numbers, struct error *error)
{
    if (column->dataset[0]) {
        hid_t file;
        TRY(hdf5_open_any_version(column->path, &file, error));
        enum status status = read_dataset(file, column, exactly, numbers, error);
        hdf5_close(file);
        return status;
    }
    FILE *file;
    uint64_t bytes;
    TRY(file_open(column->path, &file, &bytes, error));
    enum status status = read_array(file, column, exactly, numbers, error);
    fclose(file);
    if (status)
        error_prefix(error, "%s", column->path);
    return status;
}

enum status column_load_values(const char *place, const char *own, struct event_column *column,
                               struct error *error)
{
    TRY(find_place(place, own, column, error));
    return load(column, false, (void **)&column->values, error);
}

/* The bits of positive doubles are in their order, so they serve as timestamps too. */
enum status column_load_timestamps(const char *place, const char *own, struct event_column *column,
                                   struct error *error)
{
    TRY(find_place(place, own, column, error));
    return load(column, true, (void **)&column->timestamps, error);
}

/* A dataset of one element is the time of the whole file. Any other that does not fit is noted. */
static bool has_length(hid_t file, struct event_column *column, uint64_t count)
{
    struct dataset dataset;
    if (!hdf5_exists(file, column->dataset) ||
        dataset_open(file, column->dataset, &dataset, &(struct error){""}))
        return false;
    const struct shape *shape = &dataset.shape;
    if (shape->rank && shape->dims[0] == count && shape_elements(shape, 1) == 1 &&
        dataset_type(dataset.id).kind)
        return true;
    if (shape_elements(shape, 0) != 1 && !*column->misfit.message)
        error_format(&column->misfit,
                     "%s: %s has the shape %s, and is not one number for each of the %" PRIu64 " events",
                     column->path, column->dataset, shape_text(shape).text, count);
    return false;
}

enum status column_find_timestamps(const char *path, const char *dataset, uint64_t count,
                                   struct event_column *column, struct error *error)
{
    /* These are the places of our exports, of SwissFEL, of psana's small data and of golden.h5. */
    static const char *const names[] = {"timestamp", "pulse_id", "/timestamp", "/events/timestamp"};
    hid_t file;
    if (!hdf5_is_file(path))
        return STATUS_OK;
    TRY(text_format(column->path, PATH_MAX, error, "%s", path));
    TRY(hdf5_open_any_version(path, &file, error));
    enum status status = STATUS_OK;
    for (size_t i = 0; i < COUNT_OF(names) && !status && !column->timestamps; i++) {
        int group = names[i][0] == '/' ? 0 : (int)(basename(dataset) - dataset);
        snprintf(column->dataset, PATH_MAX, "%.*s%s", group, dataset, names[i]);
        if (has_length(file, column, count))
            status = read_dataset(file, column, true, (void **)&column->timestamps, error);
    }
    hdf5_close(file);
    return status;
}

enum status column_refuse_misfit(const struct event_column *column, const char *remedy, struct error *error)
{
    if (column->timestamps || !*column->misfit.message)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s; %s", column->misfit.message, remedy);
}

static int compare_times(const void *first, const void *second)
{
    const struct timed_row *a = first, *b = second;
    return (a->timestamp > b->timestamp) - (a->timestamp < b->timestamp);
}

enum status column_sort(const struct event_column *column, struct timed_row **rows, struct error *error)
{
    struct timed_row *sorted = malloc(column->count * sizeof *sorted);
    if (!sorted)
        return FAIL_NO_MEMORY(error);
    for (uint64_t row = 0; row < column->count; row++)
        sorted[row] = (struct timed_row){column->timestamps[row], row};
    qsort(sorted, column->count, sizeof *sorted, compare_times);
    for (uint64_t i = 1; i < column->count; i++) {
        if (sorted[i].timestamp != sorted[i - 1].timestamp)
            continue;
        error_format(error, "%s: %s: events %" PRIu64 " and %" PRIu64 " have the same timestamp, %" PRIu64,
                     column->path, column->dataset, min_u64(sorted[i - 1].row, sorted[i].row),
                     max_u64(sorted[i - 1].row, sorted[i].row), sorted[i].timestamp);
        free(sorted);
        return STATUS_BAD_INPUT;
    }
    *rows = sorted;
    return STATUS_OK;
}

const struct timed_row *timed_rows_find(const struct timed_row *rows, uint64_t count, uint64_t timestamp)
{
    return bsearch(&(struct timed_row){.timestamp = timestamp}, rows, count, sizeof *rows, compare_times);
}
