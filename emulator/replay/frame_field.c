#include "emulator/replay/frame_field.h"

#include <stdlib.h>

#include "common/base/util.h"

enum {
    MOST_PARTS = 4096,
    FIRST_SHOTS = 1024,
};

/* The images of a frame may have an axis of their own, or lie one below the other. */
static bool holds_frame(const struct shape *shape, int axis, const struct replay_contents *frames)
{
    if (shape->rank - axis < 2 || shape_elements(shape, axis) != contents_pixels(frames))
        return false;
    const uint64_t rows = shape->dims[shape->rank - 2], cols = shape->dims[shape->rank - 1];
    return cols == frames->cols && (rows % frames->rows == 0 || frames->rows % rows == 0);
}

static bool fit_field(struct frame_field *field, enum field_kind kind, const struct replay_contents *frames)
{
    const struct shape *shape = &field->dataset.shape;
    const bool has_events = shape->rank && (frames->frames == UINT64_MAX || shape->dims[0] == frames->frames);
    for (int axis = 0; axis <= has_events; axis++) {
        field->count = shape_elements(shape, axis);
        field->by_event = axis;
        field->by_pixel = kind & FIELD_OF_PIXELS && holds_frame(shape, axis, frames);
        if (field->by_pixel || (kind & FIELD_OF_FRAMES && field->count == 1) ||
            (kind & FIELD_OF_PARTS && axis && field->count && field->count <= MOST_PARTS))
            return true;
    }
    return false;
}

enum status field_open(struct frame_field *field, hid_t file, const char *name, enum field_kind kind,
                       const struct replay_contents *frames, struct error *error)
{
    field->file = file;
    if (!(field->name = strdup(name)))
        return FAIL_NO_MEMORY(error);
    TRY(dataset_open_surveyed(file, name, &field->dataset, &field->survey, error));
    if (fit_field(field, kind, frames))
        return STATUS_OK;
    const struct shape *frame = frames->planes > 1 ? SHAPE(frames->planes, frames->rows, frames->cols)
                                                   : SHAPE(frames->rows, frames->cols);
    error_format(error, "has shape %s, which does not fit the frames of %s",
                 shape_text(&field->dataset.shape).text, shape_text(frame).text);
    if (frames->frames != UINT64_MAX)
        text_append(error->message, sizeof error->message, ", of which there are %llu",
                    (unsigned long long)frames->frames);
    return hdf5_locate(field->dataset.id, STATUS_BAD_INPUT, error);
}

static enum status read_as(struct frame_field *field, uint64_t event, hid_t type, void *values,
                           struct error *error)
{
    if (++field->reads % READS_PER_OPENING == 0 && dataset_is_virtual(&field->dataset))
        TRY(dataset_reopen(field->file, field->name, &field->survey, &field->dataset, error));
    if (field->by_event && event >= field->dataset.shape.dims[0])
        return hdf5_locate(field->dataset.id,
                           FAIL(error, STATUS_BAD_INPUT, "ends before event %llu", (unsigned long long)event),
                           error);
    return dataset_read(&field->dataset, field->by_event ? SHAPE(event) : NULL, 1, type, values, error);
}

enum status field_read(struct frame_field *field, uint64_t event, struct error *error)
{
    if (field->values && !field->by_event)
        return STATUS_OK;
    if (!field->values && !(field->values = calloc(field->count, sizeof *field->values)))
        return FAIL_NO_MEMORY(error);
    return read_as(field, event, H5T_NATIVE_DOUBLE, field->values, error);
}

enum status field_read_whole(struct frame_field *field, uint64_t event, uint64_t *value, struct error *error)
{
    return read_as(field, event, H5T_NATIVE_UINT64, value, error);
}

void field_close(struct frame_field *field)
{
    /* It may be in another file, which closing ours would leave open. */
    if (field->dataset.id > 0)
        H5Dclose(field->dataset.id);
    survey_free(&field->survey);
    free(field->name);
    free(field->values);
    *field = (struct frame_field){0};
}

bool hdf5_first_number(hid_t file, const char *name, double *value)
{
    struct frame_field field = {0};
    struct error unused;
    double values[FIRST_SHOTS];
    const struct shape *shape = &field.dataset.shape;
    uint64_t count = 0;
    if (hdf5_exists(file, name) &&
        !dataset_open_surveyed(file, name, &field.dataset, &field.survey, &unused) &&
        shape_elements(shape, 1) == 1)
        count = min_u64(shape_elements(shape, 0), FIRST_SHOTS);
    if (count && dataset_read(&field.dataset, shape->rank ? SHAPE(0) : NULL, count, H5T_NATIVE_DOUBLE, values,
                              &unused))
        count = 0;
    field_close(&field);
    *value = 0;
    for (uint64_t i = 0; i < count && *value == 0; i++)
        *value = isfinite(values[i]) ? values[i] : 0;
    return count;
}

void mask_apply(const struct frame_field *mask, struct mask_sense sense, size_t first, size_t count,
                uint8_t *bad)
{
    for (size_t i = first; i < first + count; i++) {
        const double value = mask->values[i];
        const bool has_bits = fabs(value) < 0x1p63;
        const uint32_t bits = has_bits ? (uint32_t)(int64_t)value : 0;
        bad[i] |= !has_bits || (bits & sense.good_bits) != sense.good_bits || bits & sense.bad_bits ||
                  (sense.zero_is_bad && value == 0);
    }
}
