#include "golden/file/plan.h"

#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "golden/file/format.h"
#include "golden/file/truth_columns.h"

enum {
    TILE_NUMBERS = sizeof(struct tile) / sizeof(uint32_t),
    MOST_SETTINGS_BYTES = 64 * 1024,
};

#define TIMESTAMPS "/transitions/timestamp"
#define SERVICES "/transitions/service"

static struct column_list transition_columns(void)
{
    return (struct column_list){{
        {TIMESTAMPS, H5T_NATIVE_UINT64, offsetof(struct transition_row, timestamp)},
        {SERVICES, H5T_NATIVE_UINT8, offsetof(struct transition_row, transition)},
    }};
}

enum status golden_plan_write(hid_t file, const struct golden_plan *plan, struct error *error)
{
    const struct tiling *tiling = &plan->tiling;
    const uint32_t shape[] = {tiling->count, tiling->rows, tiling->cols};
    TRY(attribute_write(file, "triggers", H5T_NATIVE_UINT64, 1, &plan->triggers, error));
    TRY(attribute_write(file, "stalled", H5T_NATIVE_UINT64, 1, &plan->stalled, error));
    TRY(attribute_write(file, "seconds_late", H5T_NATIVE_DOUBLE, 1, &plan->seconds_late, error));
    TRY(attribute_write(file, "sent_transitions", H5T_NATIVE_UINT8, 1, &plan->sent_transitions, error));
    TRY(attribute_write(file, "chunk_events", H5T_NATIVE_UINT64, 1, &plan->chunk_events, error));
    if (plan->readout_group)
        TRY(attribute_write(file, "readout_group", H5T_NATIVE_UINT8, 1, &plan->readout_group, error));
    TRY(attribute_write(file, "run", H5T_NATIVE_UINT32, 1, &plan->run, error));
    TRY(attribute_write_text(file, "experiment", plan->experiment, error));
    TRY(attribute_write_text(file, "xtc2_type", plan->detector_type, error));
    TRY(attribute_write(file, "xtc2_version", H5T_NATIVE_UINT32, 1, &plan->raw_version, error));
    TRY(attribute_write(file, "tile_shape", H5T_NATIVE_UINT32, COUNT_OF(shape), shape, error));
    TRY(attribute_write(file, "tiles", H5T_NATIVE_UINT32, (size_t)TILE_NUMBERS * tiling->count, tiling->tiles,
                        error));
    TRY(attribute_write_text(file, "packing", packing_names[tiling->packing], error));
    char *settings = plan->settings ? json_dumps(plan->settings, 0) : strdup("{}");
    enum status status =
        settings ? attribute_write_text(file, "settings", settings, error) : FAIL_NO_MEMORY(error);
    free(settings);
    return status;
}

static enum status read_tiling(hid_t file, struct tiling *tiling, struct error *error)
{
    uint32_t shape[3];
    char name[DETECTOR_NAME_SIZE];
    size_t packing;
    TRY(attribute_read(file, "tile_shape", H5T_NATIVE_UINT32, COUNT_OF(shape), shape, error));
    if (shape[0] < 1 || shape[0] > DETECTOR_MAX_TILES)
        return REFUSE(file, error, "attribute 'tile_shape' gives %u tiles, not 1 to %d", shape[0],
                      DETECTOR_MAX_TILES);
    TRY(attribute_read_text(file, "packing", name, sizeof name, error));
    TRY(hdf5_locate(file, name_find(name, packing_names, "packing", &packing, error), error));
    *tiling = (struct tiling){shape[0], shape[1], shape[2], .packing = (enum packing)packing};
    return attribute_read(file, "tiles", H5T_NATIVE_UINT32, (size_t)TILE_NUMBERS * tiling->count,
                          tiling->tiles, error);
}

static enum status read_settings(hid_t file, json_t **settings, struct error *error)
{
    char *text = malloc(MOST_SETTINGS_BYTES);
    enum status status = text ? attribute_read_text(file, "settings", text, MOST_SETTINGS_BYTES, error)
                              : FAIL_NO_MEMORY(error);
    *settings = status ? NULL : json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    if (!status && !json_is_object(*settings))
        status = REFUSE(file, error, "attribute 'settings' must hold a JSON object");
    free(text);
    return status;
}

enum status golden_plan_read(hid_t file, struct golden_plan *plan, struct error *error)
{
    uint8_t sent_transitions;
    TRY(attribute_read(file, "triggers", H5T_NATIVE_UINT64, 1, &plan->triggers, error));
    TRY(attribute_read(file, "stalled", H5T_NATIVE_UINT64, 1, &plan->stalled, error));
    plan->seconds_late = 0;
    TRY(read_optional(file, "seconds_late", H5T_NATIVE_DOUBLE, &plan->seconds_late, error));
    TRY(attribute_read(file, "sent_transitions", H5T_NATIVE_UINT8, 1, &sent_transitions, error));
    plan->sent_transitions = sent_transitions;
    plan->chunk_events = 1; /* so that every Enable after an event asks for a chunk */
    if (attribute_exists(file, "chunk_events"))
        TRY(attribute_read(file, "chunk_events", H5T_NATIVE_UINT64, 1, &plan->chunk_events, error));
    plan->readout_group = 0;
    if (attribute_exists(file, "readout_group"))
        TRY(attribute_read(file, "readout_group", H5T_NATIVE_UINT8, 1, &plan->readout_group, error));
    if (plan->readout_group > 7)
        return REFUSE(file, error, "attribute 'readout_group' is %u, not 0 to 7", plan->readout_group);
    TRY(attribute_read(file, "run", H5T_NATIVE_UINT32, 1, &plan->run, error));
    TRY(attribute_read_text(file, "experiment", plan->experiment, sizeof plan->experiment, error));
    TRY(attribute_read_text(file, "xtc2_type", plan->detector_type, sizeof plan->detector_type, error));
    TRY(attribute_read(file, "xtc2_version", H5T_NATIVE_UINT32, 1, &plan->raw_version, error));
    TRY(read_tiling(file, &plan->tiling, error));
    return read_settings(file, &plan->settings, error);
}

enum status golden_transitions_create(hid_t file, struct table **table, struct error *error)
{
    return table_create(file, transition_columns().columns, table, error);
}

enum status golden_transitions_open(hid_t file, struct table **table, uint64_t *rows, struct error *error)
{
    if (!hdf5_exists(file, TIMESTAMPS) || !hdf5_exists(file, SERVICES))
        return REFUSE(file, error, "lacks " TIMESTAMPS " or " SERVICES);
    return table_open(file, transition_columns().columns, table, rows, error);
}
