#include "golden/table.h"

#include <stdlib.h>
#include <string.h>

#include "golden/golden_format.h"

struct buffered_column {
    struct dataset dataset;
    hid_t type;
    size_t offset, size;
    uint8_t values[GOLDEN_BLOCK_ROWS * sizeof(uint64_t)];
};

struct table {
    size_t rows, column_count;
    struct buffered_column columns[];
};

enum status table_create(hid_t file, const struct column *columns, struct table **created,
                         struct error *error)
{
    size_t count = 0;
    while (columns[count].name)
        count++;
    struct table *table = *created = calloc(1, sizeof *table + count * sizeof *table->columns);
    if (!table)
        return FAIL_NO_MEMORY(error);
    table->column_count = count;
    for (size_t i = 0; i < count; i++) {
        struct buffered_column *column = &table->columns[i];
        column->type = columns[i].type;
        column->offset = columns[i].offset;
        column->size = H5Tget_size(column->type);
        TRY(dataset_create(file, columns[i].name, column->type, SHAPE(0), SHAPE(GOLDEN_BLOCK_ROWS),
                           &column->dataset, error));
    }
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
