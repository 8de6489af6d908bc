#include "golden/file/faults.h"

#include <inttypes.h>
#include <stdlib.h>

#define NAME "faults"

enum {
    COLUMNS = 2,      /* event and kind */
    MOST_COLUMNS = 3, /* and the panel, only where some fault has one */
};

enum status golden_faults_write(hid_t file, const struct golden_faults *faults, struct error *error)
{
    const struct fault_list *list = &faults->list;
    struct dataset dataset;
    if (!list->count)
        return STATUS_OK;
    uint64_t columns = COLUMNS;
    for (size_t i = 0; i < list->count; i++)
        columns = list->items[i].panel ? MOST_COLUMNS : columns;
    TRY(dataset_create(file, NAME, H5T_NATIVE_UINT64, SHAPE(list->count, columns), NULL, &dataset, error));
    for (size_t i = 0; i < list->count; i++)
        TRY(dataset_write(
            &dataset, SHAPE(i), 1, H5T_NATIVE_UINT64,
            (uint64_t[MOST_COLUMNS]){list->items[i].event, list->items[i].kind, list->items[i].panel},
            error));
    return attribute_write(dataset.id, "stall_ns", H5T_NATIVE_UINT64, 1, &faults->stall_ns, error);
}

static enum status read_rows(const struct dataset *dataset, struct fault_list *list, struct error *error)
{
    for (; list->count < dataset->shape.dims[0]; list->count++) {
        uint64_t row[MOST_COLUMNS] = {0};
        TRY(dataset_read(dataset, SHAPE(list->count), 1, H5T_NATIVE_UINT64, row, error));
        if (row[1] >= FAULT_KINDS || row[2] > UINT8_MAX || (row[2] && !fault_rows[row[1]].panel_signs) ||
            (list->count && row[0] <= list->items[list->count - 1].event))
            return hdf5_locate(dataset->id,
                               FAIL(error, STATUS_BAD_INPUT,
                                    "row %zu has an unknown kind or panel, or is out of order", list->count),
                               error);
        list->items[list->count] = (struct fault){row[0], (enum fault_kind)row[1], (uint32_t)row[2]};
    }
    return STATUS_OK;
}

enum status golden_faults_read(hid_t file, struct golden_faults *faults, struct error *error)
{
    struct dataset dataset;
    *faults = (struct golden_faults){0};
    if (!hdf5_exists(file, NAME))
        return STATUS_OK;
    TRY(dataset_open(file, NAME, &dataset, error));
    const struct shape *shape = &dataset.shape;
    if (shape->rank != 2 || shape->dims[0] > FAULTS_MAX || shape->dims[1] < COLUMNS ||
        shape->dims[1] > MOST_COLUMNS)
        return hdf5_locate(dataset.id,
                           FAIL(error, STATUS_BAD_INPUT, "has shape %s, not up to %d rows of event and kind",
                                shape_text(shape).text, FAULTS_MAX),
                           error);
    if (!(faults->list.items = calloc(shape->dims[0] + 1, sizeof *faults->list.items)))
        return FAIL_NO_MEMORY(error);
    TRY(read_rows(&dataset, &faults->list, error));
    return attribute_read(dataset.id, "stall_ns", H5T_NATIVE_UINT64, 1, &faults->stall_ns, error);
}
