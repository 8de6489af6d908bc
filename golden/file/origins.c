#include "golden/file/origins.h"

#include <stdio.h>

struct named_columns {
    size_t count;
    struct column columns[SHOT_MOST_VALUES + 3];
    char names[SHOT_MOST_VALUES + 2][SHOT_NAME_SIZE + 64];
};

static void add_column(struct named_columns *list, const char *group, const char *folder,
                       struct column column)
{
    char *name = list->names[list->count];
    snprintf(name, sizeof *list->names, "%s/%s%s", group, folder, column.name);
    column.name = name;
    list->columns[list->count++] = column;
}

static void list_columns(const char *group, const struct origin_columns *columns, struct named_columns *list)
{
    *list = (struct named_columns){0};
    add_column(list, group, "",
               (struct column){"event", H5T_NATIVE_UINT64, offsetof(struct frame_origin, event)});
    if (columns->has_timestamps)
        add_column(list, group, "",
                   (struct column){"timestamp", H5T_NATIVE_UINT64, offsetof(struct frame_origin, timestamp)});
    for (size_t i = 0; i < columns->shot_names.count; i++)
        add_column(list, group, "shot/",
                   (struct column){columns->shot_names.names[i], H5T_NATIVE_DOUBLE,
                                   offsetof(struct frame_origin, shot) + i * sizeof(double)});
}

enum status origins_create(hid_t file, const char *group, const struct origin_columns *columns,
                           struct table **table, struct error *error)
{
    struct named_columns list;
    list_columns(group, columns, &list);
    return table_create(file, list.columns, table, error);
}

enum status origins_open(hid_t file, struct origin_columns *columns, struct table **table,
                         struct error *error)
{
    struct named_columns list;
    struct shot_names *shot = &columns->shot_names;
    uint64_t rows;
    *table = NULL;
    if (!hdf5_exists(file, GOLDEN_ORIGINS "/event"))
        return STATUS_OK;
    *columns = (struct origin_columns){.has_timestamps = hdf5_exists(file, GOLDEN_ORIGINS "/timestamp")};
    while (shot->count < SHOT_MOST_VALUES &&
           H5Lget_name_by_idx(file, GOLDEN_ORIGINS "/shot", H5_INDEX_NAME, H5_ITER_INC, shot->count,
                              shot->names[shot->count], SHOT_NAME_SIZE, H5P_DEFAULT) > 0)
        shot->count++;
    list_columns(GOLDEN_ORIGINS, columns, &list);
    return table_open(file, list.columns, table, &rows, error);
}
