#include "harness/export/provenance.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "golden/file/format.h"

#define GOLDEN_MASK "/constants/mask"

static enum status read_mask(struct provenance *provenance, hid_t file, struct error *error)
{
    const struct golden_info *info = &provenance->info;
    const struct shape *shape = SHAPE(info->panels, info->rows, info->cols);
    struct dataset mask;
    if (!hdf5_exists(file, GOLDEN_MASK))
        return STATUS_OK;
    TRY(dataset_open(file, GOLDEN_MASK, &mask, error));
    if (!shapes_equal(&mask.shape, shape))
        return REFUSE(mask.id, error, "has shape %s, but /raw makes it %s", shape_text(&mask.shape).text,
                      shape_text(shape).text);
    if (!(provenance->mask = malloc(shape_elements(shape, 0))))
        return FAIL_NO_MEMORY(error);
    return dataset_read(&mask, NULL, 0, H5T_NATIVE_UINT8, provenance->mask, error);
}

static enum status open_golden(struct provenance *provenance, const struct recording *recording,
                               struct error *error)
{
    const struct golden_info *info = &provenance->info;
    TRY(golden_open(provenance->path, &provenance->golden, &provenance->info, error));
    const struct shape *sent = SHAPE(info->panels, info->rows, info->cols),
                       *found = SHAPE(recording->panels, recording->rows, recording->cols);
    if (shapes_equal(sent, found))
        return STATUS_OK;
    golden_reader_close(provenance->golden);
    provenance->golden = NULL;
    return FAIL(error, STATUS_BAD_INPUT, "%s: the shape of its frames is %s, and this run's %s",
                provenance->path, shape_text(sent).text, shape_text(found).text);
}

enum status provenance_open(struct provenance *provenance, const char *golden, const char *folder,
                            const struct recording *recording, struct error *error)
{
    char beside[PATH_MAX];
    TRY(path_join(beside, folder, "../golden.h5", error));
    if (*golden)
        snprintf(provenance->path, PATH_MAX, "%s", golden);
    else if (!realpath(beside, provenance->path))
        return STATUS_OK;
    const enum status status = open_golden(provenance, recording, error);
    /* What a broken run has left is still worth exporting. */
    if (status && !*golden) {
        provenance->golden = NULL;
        log_line("%s; so the export has no mask, geometry or source", error->message);
        return STATUS_OK;
    }
    TRY(status);
    const hid_t file = golden_reader_file(provenance->golden);
    TRY(read_mask(provenance, file, error));
    TRY(read_optional(file, "photon_kev", H5T_NATIVE_DOUBLE, &provenance->photon_kev, error));
    return origins_open(file, &provenance->columns, &provenance->origins, error);
}

enum status provenance_create_table(const struct provenance *provenance, hid_t file, const char *group,
                                    struct table **table, struct error *error)
{
    return provenance->origins ? origins_create(file, group, &provenance->columns, table, error) : STATUS_OK;
}

/* The golden events are in the order of time, and the run's nearly always follow them. */
static enum status find_event(struct provenance *provenance, uint64_t timestamp, struct event_truth *event,
                              struct error *error)
{
    const uint64_t events = provenance->info.events;
    for (uint64_t steps = 0; steps < events; steps++) {
        TRY(golden_read_event(provenance->golden, provenance->next_event, event, error));
        if (event->timestamp == timestamp)
            return STATUS_OK;
        const bool is_later = event->timestamp < timestamp;
        if (provenance->next_event == (is_later ? events - 1 : 0))
            break;
        provenance->next_event += is_later ? 1 : (uint64_t)-1;
    }
    return FAIL(error, STATUS_BAD_INPUT,
                "%s is of another run, since it has no event with the timestamp %" PRIu64
                "; give the run's own --golden",
                provenance->path, timestamp);
}

enum status provenance_add(struct provenance *provenance, uint64_t timestamp, struct table *table,
                           struct error *error)
{
    struct event_truth event;
    struct frame_origin origin = {0};
    if (!table)
        return STATUS_OK;
    TRY(find_event(provenance, timestamp, &event, error));
    TRY(table_read(provenance->origins, event.frame, &origin, error));
    return table_add(table, &origin, error);
}

void provenance_close(struct provenance *provenance)
{
    free(provenance->origins);
    free(provenance->mask);
    golden_reader_close(provenance->golden);
}
