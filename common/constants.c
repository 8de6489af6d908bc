#include "common/constants.h"

#include <stdlib.h>

#include "common/hdf5.h"
#include "common/random.h"
#include "common/util.h"

static size_t plane_pixels(const struct constants *constants)
{
    return (size_t)constants->panels * constants->rows * constants->cols;
}

static enum status allocate_planes(const struct constants *constants, float **planes, struct error *error)
{
    *planes = malloc(constants->ranges * plane_pixels(constants) * sizeof(float));
    return *planes ? STATUS_OK : FAIL_NO_MEMORY(error);
}

struct nominal_job {
    const struct detector *detector;
    struct constants *constants;
};

static void make_nominal_panel(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct nominal_job *job = context;
    size_t pixels = detector_pixels(job->detector), plane = item / job->constants->panels;
    const struct gain_range *range = &job->detector->ranges[plane];
    float *pedestals = job->constants->pedestals + item * pixels;
    float *gains = job->constants->pixel_gain + item * pixels;

    struct random_stream stream = {
        .purpose = RANDOM_PEDESTAL, .panel = item % job->constants->panels, .row = (uint32_t)plane};
    random_normals(&stream, pedestals, pixels);
    stream.purpose = RANDOM_GAIN;
    random_normals(&stream, gains, pixels);
    for (size_t i = 0; i < pixels; i++) {
        pedestals[i] = (float)(range->pedestal + range->pedestal_spread * pedestals[i]);
        gains[i] = (float)(range->gain * (1 + range->gain_spread * gains[i]));
    }
}

static enum status make_nominal(const struct detector *detector, struct workers *workers,
                                struct constants *constants, struct error *error)
{
    TRY(allocate_planes(constants, &constants->pedestals, error));
    TRY(allocate_planes(constants, &constants->pixel_gain, error));
    workers_run(workers, (size_t)constants->ranges * constants->panels, make_nominal_panel,
                &(struct nominal_job){detector, constants});
    return STATUS_OK;
}

/* A single panel may leave out the panel axis, which is the third from last. */
static enum status open_shaped(hid_t group, const char *name, const struct shape *wanted, const char *axes,
                               struct dataset *dataset, struct error *error)
{
    TRY(dataset_open(group, name, dataset, error));
    struct shape squeezed = *wanted;
    hsize_t *panel_axis = &squeezed.dims[wanted->rank - 3];
    if (*panel_axis == 1) {
        panel_axis[0] = panel_axis[1];
        panel_axis[1] = panel_axis[2];
        squeezed.rank--;
    }
    if (shapes_equal(&dataset->shape, wanted) || shapes_equal(&dataset->shape, &squeezed))
        return STATUS_OK;
    error_format(error, "has shape %s, but the detector and --panels need %s: %s",
                 shape_text(&dataset->shape).text, shape_text(wanted).text, axes);
    return hdf5_locate(dataset->id, STATUS_BAD_INPUT, error);
}

static enum status read_planes(hid_t group, const char *name, const struct constants *constants,
                               float **planes, struct error *error)
{
    struct dataset dataset;
    TRY(open_shaped(group, name,
                    SHAPE(constants->ranges, constants->panels, constants->rows, constants->cols),
                    "ranges, panels, rows, cols", &dataset, error));
    TRY(allocate_planes(constants, planes, error));
    return dataset_read(&dataset, NULL, 0, H5T_NATIVE_FLOAT, *planes, error);
}

static enum status narrow_mask(const struct dataset *dataset, const float *values,
                               struct constants *constants, struct error *error)
{
    for (size_t i = 0; i < plane_pixels(constants); i++) {
        if (values[i] != 0 && values[i] != 1) {
            size_t line = i / constants->cols;
            error_format(
                error, "panel %zu, row %zu, column %zu holds %g; use 1 for a good pixel and 0 for a bad one",
                line / constants->rows, line % constants->rows, i % constants->cols, values[i]);
            return hdf5_locate(dataset->id, STATUS_BAD_INPUT, error);
        }
        constants->mask[i] = (uint8_t)values[i];
    }
    return STATUS_OK;
}

/* Read as floats, since HDF5 would quietly clip a status word or a weight to a byte. */
static enum status read_mask(hid_t group, struct constants *constants, struct error *error)
{
    struct dataset dataset;
    TRY(open_shaped(group, "mask", SHAPE(constants->panels, constants->rows, constants->cols),
                    "panels, rows, cols", &dataset, error));
    float *values = malloc(plane_pixels(constants) * sizeof *values);
    constants->mask = malloc(plane_pixels(constants));
    enum status status = values && constants->mask
                             ? dataset_read(&dataset, NULL, 0, H5T_NATIVE_FLOAT, values, error)
                             : FAIL_NO_MEMORY(error);
    if (!status)
        status = narrow_mask(&dataset, values, constants, error);
    free(values);
    return status;
}

static enum status read_constants(hid_t file, struct constants *constants, struct error *error)
{
    /* A golden file keeps them in a group. */
    bool grouped = !hdf5_exists(file, "pedestals") && hdf5_exists(file, "constants/pedestals");
    hid_t group = grouped ? H5Gopen2(file, "constants", H5P_DEFAULT) : file;
    TRY(read_planes(group, "pedestals", constants, &constants->pedestals, error));
    TRY(read_planes(group, "pixel_gain", constants, &constants->pixel_gain, error));
    if (hdf5_exists(group, "pixel_offset"))
        TRY(read_planes(group, "pixel_offset", constants, &constants->pixel_offset, error));
    return hdf5_exists(group, "mask") ? read_mask(group, constants, error) : STATUS_OK;
}

enum status constants_load(const char *path, const struct detector *detector, uint32_t panels,
                           struct workers *workers, struct constants *constants, struct error *error)
{
    *constants = (struct constants){
        .ranges = detector->range_count, .panels = panels, .rows = detector->rows, .cols = detector->cols};
    hid_t file = 0;
    enum status status =
        *path ? hdf5_open(path, &file, error) : make_nominal(detector, workers, constants, error);
    if (file)
        status = read_constants(file, constants, error);
    hdf5_close(file);
    if (status)
        constants_free(constants);
    return status;
}

void constants_keep_panels(struct constants *constants, uint32_t first, uint32_t count)
{
    size_t pixels = (size_t)constants->rows * constants->cols;
    float *const planes[] = {constants->pedestals, constants->pixel_gain, constants->pixel_offset};
    for (size_t i = 0; i < COUNT_OF(planes); i++)
        for (size_t range = 0; planes[i] && range < constants->ranges; range++)
            memmove(planes[i] + range * count * pixels,
                    planes[i] + (range * constants->panels + first) * pixels, count * pixels * sizeof(float));
    if (constants->mask)
        memmove(constants->mask, constants->mask + first * pixels, count * pixels);
    constants->panels = count;
}

void constants_free(struct constants *constants)
{
    free(constants->pedestals);
    free(constants->pixel_gain);
    free(constants->pixel_offset);
    free(constants->mask);
    *constants = (struct constants){0};
}
