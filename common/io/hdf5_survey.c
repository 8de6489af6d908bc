#include "common/io/hdf5_survey.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "common/io/hdf5_storage.h"
#include "common/io/outputs.h"

static uint64_t row_count(const struct dataset *dataset)
{
    return dataset->shape.rank ? dataset->shape.dims[0] : 1;
}

enum status survey_mark(struct survey *survey, const struct dataset *dataset, uint64_t first, uint64_t end,
                        struct error *error)
{
    const uint64_t rows = row_count(dataset);
    if (first >= min_u64(end, rows))
        return STATUS_OK;
    if (rows > SURVEY_MOST_ROWS)
        return STATUS_BAD_INPUT;
    if (!survey->unwritten) {
        survey->cause = *error;
        if (!(survey->unwritten = calloc(divide_up(rows, 8), 1)))
            return FAIL_NO_MEMORY(error);
    }
    for (uint64_t row = first; row < min_u64(end, rows); row++)
        survey->unwritten[row / 8] |= (uint8_t)(1u << row % 8);
    return STATUS_OK;
}

/* Counts the written chunks that begin at row `first`, up to the first that is missing. */
static uint64_t count_written(const struct dataset *dataset, const struct shape *chunk,
                              const struct shape *grid, uint64_t first)
{
    uint64_t count = 0;
    for (hsize_t corner[H5S_MAX_RANK] = {first}, bytes; count < shape_elements(grid, 1); count++) {
        uint64_t rest = count;
        for (int i = grid->rank - 1; i > 0 && grid->dims[i]; rest /= grid->dims[i--])
            corner[i] = rest % grid->dims[i] * chunk->dims[i];
        if (H5Dget_chunk_storage_size(dataset->id, corner, &bytes) < 0 || !bytes)
            break;
    }
    return count;
}

static enum status survey_chunks(const struct dataset *dataset, hid_t space, hid_t creation,
                                 struct survey *survey, struct error *error)
{
    struct shape chunk = {0}, grid = {0};
    hsize_t stored = 0;
    grid.rank = chunk.rank = H5Pget_chunk(creation, H5S_MAX_RANK, chunk.dims);
    if (chunk.rank != dataset->shape.rank || !shape_elements(&chunk, 0))
        return FAIL(error, STATUS_BAD_INPUT, "the shape of its chunks is damaged");
    for (int i = 0; i < chunk.rank; i++)
        grid.dims[i] = divide_up(dataset->shape.dims[i], chunk.dims[i]);
    survey->rows_share_storage |= chunk.dims[0] > 1;
    /* Unfiltered chunks go straight into the caller's memory, however many rows they hold. */
    if (chunk.dims[0] > 1 && H5Pget_nfilters(creation) > 0) {
        survey->cache_chunks = shape_elements(&grid, 1);
        survey->cache_bytes = shape_elements(&chunk, 0) * dataset_type(dataset->id).bytes;
    }
    if (H5Dget_num_chunks(dataset->id, space, &stored) < 0)
        return hdf5_failure(STATUS_BAD_INPUT, "read", error);
    for (int i = 0; i < H5Pget_nfilters(creation); i++)
        TRY(storage_check_filter(creation, (unsigned)i, error));
    if (stored >= shape_elements(&grid, 0))
        return STATUS_OK;
    error_format(error, "only %" PRIu64 " of its %" PRIu64 " chunks were ever written", (uint64_t)stored,
                 shape_elements(&grid, 0));
    if (row_count(dataset) > SURVEY_MOST_ROWS)
        return STATUS_BAD_INPUT;
    for (uint64_t row = 0; row < row_count(dataset); row += chunk.dims[0]) {
        const uint64_t written = stored ? count_written(dataset, &chunk, &grid, row) : 0;
        stored -= min_u64(stored, written);
        if (written < shape_elements(&grid, 1))
            TRY(survey_mark(survey, dataset, row, row + chunk.dims[0], error));
    }
    return STATUS_OK;
}

/* HDF5 reads zeros beyond the end of such a file. */
static enum status survey_raw_file(const struct dataset *dataset, hid_t creation, unsigned index,
                                   uint64_t *before, struct survey *survey, struct error *error)
{
    char name[PATH_MAX] = "", prefix[PATH_MAX] = "", path[PATH_MAX];
    const uint64_t row_bytes = shape_elements(&dataset->shape, 1) * dataset_type(dataset->id).bytes;
#if H5_VERSION_GE(2, 0, 0)
    HDoff_t offset = 0;
#else
    off_t offset = 0;
#endif
    hsize_t size = 0;
    struct stat info;
    H5Pget_external(creation, index, sizeof name - 1, name, &offset, &size);
    size = min_u64(size, row_bytes * row_count(dataset) - *before);
    hid_t access = H5Dget_access_plist(dataset->id);
    H5Pget_efile_prefix(access, prefix, sizeof prefix);
    H5Pclose(access);
    TRY(*prefix && *name != '/' ? path_join(path, prefix, name, error)
                                : text_format(path, sizeof path, error, "%s", name));
    if (!size)
        return STATUS_OK;
    TRY(path_refuse_pipe(path, error));
    TRY(input_note_indirect(path, error));
    if (stat(path, &info))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "is stored in the raw file %s, which is missing; HDF5 looks for it in the working folder, "
            "or in HDF5_EXTFILE_PREFIX",
            path);
    const uint64_t present = info.st_size > offset ? (uint64_t)(info.st_size - offset) : 0, first = *before;
    *before += size;
    if (present >= size || !row_bytes)
        return STATUS_OK;
    error_format(error, "is stored in the raw file %s, which ends %" PRIu64 " bytes early", path,
                 (uint64_t)size - present);
    return survey_mark(survey, dataset, (first + present) / row_bytes, divide_up(*before, row_bytes), error);
}

// NOLINTBEGIN(misc-no-recursion): a source may be virtual too, to SURVEY_MOST_DEPTH
static enum status survey_layout(const struct dataset *dataset, hid_t space, hid_t creation, unsigned depth,
                                 struct survey *survey, struct error *error)
{
    if (!dataset_type(dataset->id).kind)
        return FAIL(error, STATUS_BAD_INPUT, "does not hold numbers");
    if (H5Pget_layout(creation) == H5D_VIRTUAL)
        return survey_virtual(dataset, creation, depth, survey, error);
    survey->source_type = dataset_type(dataset->id);
    if (!shape_elements(&dataset->shape, 0))
        return STATUS_OK;
    if (H5Pget_layout(creation) == H5D_CHUNKED)
        return survey_chunks(dataset, space, creation, survey, error);
    survey->rows_share_storage = true;
    uint64_t before = 0;
    for (int i = 0; i < H5Pget_external_count(creation); i++)
        TRY(survey_raw_file(dataset, creation, (unsigned)i, &before, survey, error));
    if (before || H5Dget_storage_size(dataset->id))
        return STATUS_OK;
    error_format(error, "was never written");
    return survey_mark(survey, dataset, 0, UINT64_MAX, error);
}

enum status survey_at_depth(const struct dataset *dataset, unsigned depth, struct survey *survey,
                            struct error *error)
{
    hid_t space = H5Dget_space(dataset->id), creation = H5Dget_create_plist(dataset->id);
    enum status status = survey_layout(dataset, space, creation, depth, survey, error);
    H5Pclose(creation);
    H5Sclose(space);
    return status;
}
// NOLINTEND(misc-no-recursion)

enum status survey_dataset(const struct dataset *dataset, struct survey *survey, struct error *error)
{
    TRY(survey_at_depth(dataset, 0, survey, error));
    if (!survey->unwritten)
        return STATUS_OK;
    for (uint64_t row = 0; row < row_count(dataset); row++)
        if (!row_bit(survey->unwritten, row))
            return STATUS_OK;
    *error = survey->cause;
    return STATUS_BAD_INPUT;
}

enum status survey_check_gaps(const struct dataset *dataset, const struct survey *survey, struct error *error)
{
    if (!survey->sourced || number_is_marker(dataset_type(dataset->id), dataset_fill_value(dataset)))
        return STATUS_OK;
    return FAIL(
        error, STATUS_BAD_INPUT,
        "is virtual, some of its elements have no source, and its fill value does not mark them as gaps");
}

void survey_free(struct survey *survey)
{
    free(survey->unwritten);
    free(survey->part_starts);
    free(survey->sourced);
    *survey = (struct survey){0};
}
