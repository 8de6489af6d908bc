#include "common/detector/constants_assembly.h"

#include <stdlib.h>

#include "common/base/util.h"

enum {
    MERGED_STATUS_PLANES = 5 /* psana's default mask leaves out the ePix planes that have no darks */
};

const char *const constant_names[CONSTANT_KINDS] = {"pedestals",    "pixel_gain",   "pixel_offset",
                                                    "pixel_status", "status_extra", "mask"};

static uint64_t panels_of(const struct assembly *assembly, struct constant_part part)
{
    return part.panel == CONSTANT_ALL ? assembly->constants->panels : 1;
}

static uint64_t plane_numbers(const struct assembly *assembly, struct constant_part part)
{
    return panels_of(assembly, part) * detector_pixels(assembly->detector);
}

uint64_t assembly_most_numbers(const struct assembly *assembly, struct constant_part part)
{
    return DETECTOR_MAX_PLANES * plane_numbers(assembly, part);
}

/* Leading axes may be flattened, and the panel axis left out or joined with the rows. */
static bool axes_fit(const struct detector *detector, const struct shape *shape, uint64_t planes,
                     uint64_t panels)
{
    const hsize_t *dims = shape->dims;
    if (shape->rank == 1 || (shape->rank == 2 && dims[0] == 1))
        return true;
    if (shape->rank > 4 || dims[shape->rank - 1] != detector->cols)
        return false;
    if (shape->rank == 4)
        return dims[1] == panels && dims[2] == detector->rows;
    return shape->rank == 2 || dims[1] == panels * detector->rows ||
           (dims[1] == detector->rows && planes == 1);
}

static bool planes_fit(const struct detector *detector, struct constant_part part, uint64_t planes)
{
    if (part.kind == CONSTANT_MASK ||
        (planes == 1 && (part.kind >= CONSTANT_STATUS || part.range != CONSTANT_ALL)))
        return planes == 1;
    bool picks_planes = part.spare_planes, reaches = planes <= DETECTOR_MAX_PLANES;
    for (uint32_t range = 0; range < detector->range_count; range++) {
        picks_planes |= detector->ranges[range].plane != range;
        reaches &= detector->ranges[range].plane < planes;
    }
    return planes == detector->range_count || (picks_planes && reaches);
}

enum status assembly_check_shape(const struct assembly *assembly, struct constant_part part,
                                 const struct shape *shape, struct error *error)
{
    const struct detector *detector = assembly->detector;
    uint64_t numbers = shape_elements(shape, 0), planes = numbers / plane_numbers(assembly, part);
    uint64_t panels = panels_of(assembly, part);
    if (part.panel >= (int)assembly->constants->panels)
        return FAIL(error, STATUS_BAD_INPUT, "is for panel %d, but the last of the run is %u", part.panel,
                    assembly->constants->panels - 1);
    if (planes && numbers % plane_numbers(assembly, part) == 0 && planes_fit(detector, part, planes) &&
        axes_fit(detector, shape, planes, panels))
        return STATUS_OK;
    bool mask = part.kind == CONSTANT_MASK;
    return FAIL(error, STATUS_BAD_INPUT,
                "has shape %s, but the detector and --panels need %s: %spanels, rows, cols",
                shape_text(shape).text,
                shape_text(mask ? SHAPE(panels, detector->rows, detector->cols)
                                : SHAPE(detector->range_count, panels, detector->rows, detector->cols))
                    .text,
                mask ? "" : "ranges, ");
}

static enum status planes_of_kind(struct constants *constants, enum constant_kind kind, float **planes,
                                  struct error *error)
{
    float **member = kind == CONSTANT_PEDESTALS ? &constants->pedestals
                     : kind == CONSTANT_GAIN    ? &constants->pixel_gain
                                                : &constants->pixel_offset;
    if (!*member)
        *member = calloc(constants->ranges * constants_plane_pixels(constants), sizeof(float));
    return (*planes = *member) ? STATUS_OK : FAIL_NO_MEMORY(error);
}

static enum status mask_pixels(struct constants *constants, enum constant_kind kind, size_t first,
                               size_t count, const float *values, struct error *error)
{
    TRY(constants_need_mask(constants, error));
    for (size_t i = 0; i < count; i++) {
        size_t line = (first + i) / constants->cols;
        if (kind == CONSTANT_MASK && values[i] != 0 && values[i] != 1)
            return FAIL(error, STATUS_BAD_INPUT,
                        "panel %zu, row %zu, column %zu holds %g; use 1 for a good pixel and 0 for a bad one",
                        line / constants->rows, line % constants->rows, i % constants->cols, values[i]);
        constants->mask[first + i] &= values[i] == (kind == CONSTANT_MASK ? 1.f : 0.f);
    }
    return STATUS_OK;
}

static enum status claim(struct assembly *assembly, struct constant_part part, uint32_t range,
                         struct error *error)
{
    bool *given = assembly->given[part.kind][range] + (part.panel == CONSTANT_ALL ? 0 : part.panel);
    for (uint64_t panel = 0; panel < panels_of(assembly, part); panel++) {
        if (given[panel])
            return FAIL(error, STATUS_BAD_INPUT, "an earlier file gives the same %s; keep one of them",
                        constant_names[part.kind]);
        given[panel] = true;
    }
    return STATUS_OK;
}

enum status assembly_add(struct assembly *assembly, struct constant_part part, const struct shape *shape,
                         const float *values, struct error *error)
{
    const struct detector *detector = assembly->detector;
    struct constants *constants = assembly->constants;
    TRY(assembly_check_shape(assembly, part, shape, error));
    size_t count = plane_numbers(assembly, part), planes = shape_elements(shape, 0) / count;
    size_t first = part.panel == CONSTANT_ALL ? 0 : (size_t)part.panel * detector_pixels(detector);
    for (uint32_t range = 0; range < constants->ranges; range++) {
        if (planes == 1 && part.range != CONSTANT_ALL && part.range != (int)range)
            continue;
        TRY(claim(assembly, part, range, error));
        if (part.kind >= CONSTANT_STATUS)
            continue;
        float *to;
        size_t plane = planes == 1 ? 0 : planes == constants->ranges ? range : detector->ranges[range].plane;
        TRY(planes_of_kind(constants, part.kind, &to, error));
        memcpy(to + range * constants_plane_pixels(constants) + first, values + plane * count,
               count * sizeof *to);
    }
    for (size_t plane = 0; part.kind >= CONSTANT_STATUS && plane < min_u64(planes, MERGED_STATUS_PLANES);
         plane++)
        TRY(mask_pixels(constants, part.kind, first, count, values + plane * count, error));
    return STATUS_OK;
}

/* Masks are read as floats too, since HDF5 would quietly clip a status word or a weight to a byte. */
enum status assembly_add_dataset(struct assembly *assembly, struct constant_part part, hid_t group,
                                 const char *name, struct error *error)
{
    struct dataset dataset;
    TRY(dataset_open(group, name, &dataset, error));
    TRY(hdf5_locate(dataset.id, assembly_check_shape(assembly, part, &dataset.shape, error), error));
    float *values = malloc(shape_elements(&dataset.shape, 0) * sizeof *values);
    enum status status =
        values ? dataset_read(&dataset, NULL, 0, H5T_NATIVE_FLOAT, values, error) : FAIL_NO_MEMORY(error);
    if (!status)
        status = hdf5_locate(dataset.id, assembly_add(assembly, part, &dataset.shape, values, error), error);
    free(values);
    return status;
}

static enum status finish_range(struct assembly *assembly, enum constant_kind kind, uint32_t index,
                                struct error *error)
{
    struct constants *constants = assembly->constants;
    const struct gain_range *range = &assembly->detector->ranges[index];
    const bool *given = assembly->given[kind][index], *lacking = memchr(given, false, constants->panels);
    if (!lacking)
        return STATUS_OK;
    if (memchr(given, true, constants->panels))
        return FAIL(error, STATUS_BAD_INPUT, "no file gives the %s of panel %td in range %s",
                    constant_names[kind], lacking - given, range->name);
    if (kind == CONSTANT_OFFSET)
        return STATUS_OK;
    float *planes;
    size_t pixels = constants_plane_pixels(constants);
    TRY(planes_of_kind(constants, kind, &planes, error));
    for (size_t i = 0; i < pixels; i++)
        planes[index * pixels + i] = (float)(kind == CONSTANT_GAIN ? range->gain : range->pedestal);
    *(kind == CONSTANT_GAIN ? &constants->nominal_gains : &constants->nominal_pedestals) |= 1u << index;
    return STATUS_OK;
}

enum status assembly_finish(struct assembly *assembly, struct error *error)
{
    for (enum constant_kind kind = CONSTANT_PEDESTALS; kind <= CONSTANT_OFFSET; kind++)
        for (uint32_t range = 0; range < assembly->constants->ranges; range++)
            TRY(finish_range(assembly, kind, range, error));
    return STATUS_OK;
}
