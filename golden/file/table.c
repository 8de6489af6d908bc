#include "golden/file/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "golden/file/format.h"

struct buffered_column {
    struct dataset dataset;
    hid_t type;
    size_t offset, size;
    uint8_t values[GOLDEN_BLOCK_ROWS * sizeof(uint64_t)];
};

struct table {
    uint64_t first, length; /* in reading: of the buffered rows, and of the datasets */
    size_t rows, column_count;
    struct buffered_column columns[];
};

static struct table *allocate(const struct column *columns)
{
    size_t count = 0;
    while (columns[count].name)
        count++;
    return calloc(1, sizeof(struct table) + count * sizeof(struct buffered_column));
}

static struct dataset *add_column(struct table *table, const struct column *described)
{
    struct buffered_column *column = &table->columns[table->column_count++];
    column->type = described->type;
    column->offset = described->offset;
    column->size = H5Tget_size(column->type);
    return &column->dataset;
}

enum status table_create(hid_t file, const struct column *columns, struct table **created,
                         struct error *error)
{
    struct table *table = *created = allocate(columns);
    if (!table)
        return FAIL_NO_MEMORY(error);
    for (const struct column *column = columns; column->name; column++)
        TRY(dataset_create(file, column->name, column->type, SHAPE(0), SHAPE(GOLDEN_BLOCK_ROWS),
                           add_column(table, column), error));
    return STATUS_OK;
}

enum status table_add(struct table *table, const void *row, struct error *error)
{
    for (size_t i = 0; i < table->column_count; i++) {
        struct buffered_column *column = &table->columns[i];
        memcpy(column->values + table->rows * column->size, (const uint8_t *)row + column->offset,
               column->size);
    }
    return ++table->rows == GOLDEN_BLOCK_ROWS ? table_flush(table, error) : STATUS_OK;
}

enum status table_flush(struct table *table, struct error *error)
{
    size_t rows = table->rows;
    table->rows = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        struct buffered_column *column = &table->columns[i];
        TRY(dataset_append(&column->dataset, rows, column->type, column->values, error));
    }
    return STATUS_OK;
}

enum status table_clear(struct table *table, struct error *error)
{
    table->rows = 0;
    for (size_t i = 0; i < table->column_count; i++)
        TRY(dataset_resize(&table->columns[i].dataset, 0, error));
    return STATUS_OK;
}

enum status table_open(hid_t file, const struct column *columns, struct table **opened, uint64_t *rows,
                       struct error *error)
{
    struct table *table = *opened = allocate(columns);
    if (!table)
        return FAIL_NO_MEMORY(error);
    for (const struct column *column = columns; column->name; column++) {
        if (!hdf5_exists(file, column->name))
            continue;
        struct dataset *dataset = add_column(table, column);
        TRY(dataset_open(file, column->name, dataset, error));
        table->length = table->columns[0].dataset.shape.dims[0];
        if (!shapes_equal(&dataset->shape, SHAPE(table->length)))
            return REFUSE(dataset->id, error, "has shape %s, but its table has %s",
                          shape_text(&dataset->shape).text, shape_text(SHAPE(table->length)).text);
    }
    *rows = table->length;
    return STATUS_OK;
}

static enum status buffer_rows(struct table *table, uint64_t index, struct error *error)
{
    table->first = index - index % GOLDEN_BLOCK_ROWS;
    table->rows = 0;
    size_t rows = min_u64(GOLDEN_BLOCK_ROWS, table->length - table->first);
    for (size_t i = 0; i < table->column_count; i++) {
        struct buffered_column *column = &table->columns[i];
        TRY(dataset_read(&column->dataset, SHAPE(table->first), rows, column->type, column->values, error));
    }
    table->rows = rows;
    return STATUS_OK;
}

enum status table_read(struct table *table, uint64_t index, void *row, struct error *error)
{
    if (table->column_count && index >= table->length)
        return REFUSE(table->columns[0].dataset.id, error, "has no row %" PRIu64, index);
    if (index < table->first || index >= table->first + table->rows)
        TRY(buffer_rows(table, index, error));
    for (size_t i = 0; i < table->column_count; i++) {
        const struct buffered_column *column = &table->columns[i];
        memcpy((uint8_t *)row + column->offset, column->values + (index - table->first) * column->size,
               column->size);
    }
    return STATUS_OK;
}
