#include "common/detector/constants_assembly.h"

#include <stdlib.h>

#include "common/base/util.h"
#include "common/detector/gain_modes.h"

enum {
    MERGED_STATUS_PLANES = 5 /* psana's default mask leaves out the ePix planes that have no darks */
};

const char *const constant_names[CONSTANT_KINDS] = {"pedestals",    "pixel_gain",   "pixel_offset",
                                                    "pixel_status", "status_extra", "mask"};

/* An array is (planes, panels, rows, cols), whatever axes it has. */
struct array_layout {
    uint64_t planes, panels;
    bool by_segment; /* its panels are the whole detector's, and not the run's */
};

enum status assembly_begin(struct assembly *assembly, const struct detector *detector, uint32_t panels,
                           struct constants_choice choice, struct constants *constants, struct error *error)
{
    *constants = (struct constants){
        .ranges = detector->range_count, .panels = panels, .rows = detector->rows, .cols = detector->cols};
    /* Panels beyond the run's last repeat its first ones, and are no segments of the detector. */
    if (panels > choice.segment_count)
        choice.segment_count = 0;
    if (choice.modes && !choice.modes->of_pixel)
        choice.modes = NULL;
    *assembly = (struct assembly){.detector = detector, .constants = constants, .choice = choice};
    return detector_check_frame(panels, detector->rows, detector->cols, STATUS_BAD_INPUT, error);
}

static uint64_t most_panels(const struct assembly *assembly, struct constant_part part)
{
    if (part.segment != CONSTANT_ALL)
        return 1;
    return assembly->choice.segment_count
               ? min_u64(DETECTOR_MAX_PANELS, DETECTOR_MAX_FRAME_PIXELS / detector_pixels(assembly->detector))
               : assembly->constants->panels;
}

uint64_t assembly_most_numbers(const struct assembly *assembly, struct constant_part part)
{
    return (assembly->choice.modes ? GAIN_MOST_PLANES : DETECTOR_MAX_PLANES) * most_panels(assembly, part) *
           detector_pixels(assembly->detector);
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

static bool are_switched_offsets(const struct assembly *assembly, enum constant_kind kind, uint64_t planes)
{
    return kind == CONSTANT_OFFSET && assembly->choice.modes &&
           gain_modes_fit_offsets(assembly->choice.modes, planes);
}

static bool planes_fit(const struct assembly *assembly, struct constant_part part, uint64_t planes)
{
    const struct detector *detector = assembly->detector;
    if (part.kind == CONSTANT_MASK ||
        (planes == 1 && (part.kind >= CONSTANT_STATUS || part.range != CONSTANT_ALL)))
        return planes == 1;
    if (assembly->choice.modes)
        return planes == detector->range_count || gain_modes_fit_planes(assembly->choice.modes, planes) ||
               are_switched_offsets(assembly, part.kind, planes);
    bool picks_planes = part.spare_planes, reaches = planes <= DETECTOR_MAX_PLANES;
    for (uint32_t range = 0; range < detector->range_count; range++) {
        picks_planes |= detector->ranges[range].plane != range;
        reaches &= detector->ranges[range].plane < planes;
    }
    return planes == detector->range_count || (picks_planes && reaches);
}

static bool holds_panels(const struct assembly *assembly, struct constant_part part,
                         const struct shape *shape, uint64_t panels, struct array_layout *layout)
{
    const uint64_t numbers = shape_elements(shape, 0), plane = panels * detector_pixels(assembly->detector);
    *layout = (struct array_layout){.planes = numbers / plane, .panels = panels};
    return layout->planes && numbers % plane == 0 && planes_fit(assembly, part, layout->planes) &&
           axes_fit(assembly->detector, shape, layout->planes, panels);
}

/* An array holds the panels that are used, or all of the run's, or the whole detector's. */
static bool find_layout(const struct assembly *assembly, struct constant_part part, const struct shape *shape,
                        struct array_layout *layout)
{
    const uint32_t count = assembly->choice.segment_count;
    if (part.segment != CONSTANT_ALL)
        return holds_panels(assembly, part, shape, 1, layout);
    if (holds_panels(assembly, part, shape, assembly->constants->panels, layout) ||
        (count && holds_panels(assembly, part, shape, count, layout)))
        return true;
    if (!count)
        return false;
    for (uint64_t panels = assembly_segment(assembly, count - 1) + 1ull;
         panels <= most_panels(assembly, part); panels++)
        if (holds_panels(assembly, part, shape, panels, layout))
            return (layout->by_segment = true);
    return false;
}

static enum status check_shape(const struct assembly *assembly, struct constant_part part,
                               const struct shape *shape, struct array_layout *layout, struct error *error)
{
    const struct detector *detector = assembly->detector;
    const uint32_t count = assembly->choice.segment_count;
    const uint64_t panels = part.segment == CONSTANT_ALL ? assembly->constants->panels : 1;
    if (!count && part.segment >= (int)assembly->constants->panels)
        return FAIL(error, STATUS_BAD_INPUT, "is for panel %d, but the last of the run is %u", part.segment,
                    assembly->constants->panels - 1);
    if (find_layout(assembly, part, shape, layout))
        return STATUS_OK;
    bool mask = part.kind == CONSTANT_MASK;
    error_format(error, "has shape %s, but the detector and --panels need %s: %spanels, rows, cols",
                 shape_text(shape).text,
                 shape_text(mask ? SHAPE(panels, detector->rows, detector->cols)
                                 : SHAPE(detector->range_count, panels, detector->rows, detector->cols))
                     .text,
                 mask ? "" : "ranges, ");
    if (count && part.segment == CONSTANT_ALL)
        text_append(error->message, sizeof error->message,
                    "; the whole detector's would serve too, if they reached segment %u",
                    assembly_segment(assembly, count - 1));
    return STATUS_BAD_INPUT;
}

enum status assembly_check_shape(const struct assembly *assembly, struct constant_part part,
                                 const struct shape *shape, struct error *error)
{
    return check_shape(assembly, part, shape, &(struct array_layout){0}, error);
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

/* An array with a plane for each range has had them picked, and is right only for the modes that it was for.
 */
static enum status check_modes(const struct assembly *assembly, struct error *error)
{
    const struct gain_modes *modes = assembly->choice.modes;
    const uint64_t made_for = assembly->constants->gain_modes;
    if (!modes || (made_for ? made_for == modes->signature : gain_modes_are_described(modes)))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "holds the planes of %s gain mode, but the run's is %s; give psana's constants, which have "
                "planes for every mode",
                made_for ? "another run's" : "the --detector's own", gain_modes_text(modes).text);
}

/* `from` is the panel's image in the first plane. */
static void copy_by_mode(const struct assembly *assembly, enum constant_kind kind, uint32_t range,
                         uint32_t panel, struct array_layout layout, const float *from, float *to)
{
    const struct gain_modes *modes = assembly->choice.modes;
    const size_t pixels = detector_pixels(assembly->detector);
    const uint8_t *mode = modes->of_pixel + panel % modes->panels * pixels;
    const uint32_t code = assembly->detector->ranges[range].code;
    if (kind == CONSTANT_OFFSET) {
        for (size_t i = 0; i < pixels; i++) {
            const int plane = gain_mode_offset_plane(modes, mode[i], code);
            to[i] = plane < 0 ? 0 : from[(size_t)plane * layout.panels * pixels + i];
        }
        return;
    }
    /* psana gives a pixel in no mode the pedestal 0 and the gain 1. */
    for (size_t i = 0; i < pixels; i++)
        to[i] = mode[i] == GAIN_NO_MODE
                    ? (float)(kind == CONSTANT_GAIN)
                    : from[gain_mode_plane(modes, mode[i], code, layout.planes) * layout.panels * pixels + i];
}

/* As jungfrau_utils chooses: six planes have three for the mode, and four have one that serves every range.
 */
static size_t high_gain_plane(const struct assembly *assembly, uint32_t range, uint64_t planes)
{
    const uint32_t ranges = assembly->detector->range_count;
    return planes >= 2ull * ranges ? ranges + range : ranges;
}

/* Gains with no planes to choose from may have been chosen already. The mode's are over twice the usual. */
static enum status check_high_gain(const struct detector *detector, const float *gains, struct error *error)
{
    size_t high = 0;
    for (size_t i = 0; i < detector_pixels(detector); i++)
        high += gains[i] / detector->ranges[0].gain > 1.5;
    if (2 * high > detector_pixels(detector))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "has no gains for high-gain mode (HG0), which the run is in");
}

static enum status add_panel(struct assembly *assembly, struct constant_part part, uint32_t panel,
                             struct array_layout layout, const float *from, struct error *error)
{
    const struct detector *detector = assembly->detector;
    struct constants *constants = assembly->constants;
    const size_t pixels = detector_pixels(detector), stride = layout.panels * pixels;
    const bool by_mode =
        assembly->choice.modes && gain_modes_fit_planes(assembly->choice.modes, layout.planes);
    for (uint32_t range = 0; range < constants->ranges; range++) {
        if (layout.planes == 1 && part.range != CONSTANT_ALL && part.range != (int)range)
            continue;
        if (assembly->given[part.kind][range][panel])
            return FAIL(error, STATUS_BAD_INPUT, "an earlier file gives the same %s; keep one of them",
                        constant_names[part.kind]);
        assembly->given[part.kind][range][panel] = true;
        /* psana has folded an ePix10ka's offsets into its pedestals already. */
        if (part.kind >= CONSTANT_STATUS || (by_mode && part.kind == CONSTANT_OFFSET))
            continue;
        float *to;
        TRY(planes_of_kind(constants, part.kind, &to, error));
        to += range * constants_plane_pixels(constants) + panel * pixels;
        if (by_mode || are_switched_offsets(assembly, part.kind, layout.planes)) {
            copy_by_mode(assembly, part.kind, range, panel, layout, from, to);
            continue;
        }
        TRY(check_modes(assembly, error));
        const bool is_high = assembly->choice.is_high_gain, has_spares = layout.planes > constants->ranges;
        const size_t plane = layout.planes == 1 ? 0
                             : !has_spares      ? range
                             : is_high          ? high_gain_plane(assembly, range, layout.planes)
                                                : detector->ranges[range].plane;
        if (is_high && !has_spares && !range && part.kind == CONSTANT_GAIN)
            TRY(check_high_gain(detector, from, error));
        memcpy(to, from + plane * stride, pixels * sizeof *to);
    }
    for (size_t plane = 0;
         part.kind >= CONSTANT_STATUS && plane < min_u64(layout.planes, MERGED_STATUS_PLANES); plane++)
        TRY(mask_pixels(constants, part.kind, panel * pixels, pixels, from + plane * stride, error));
    return STATUS_OK;
}

enum status assembly_add(struct assembly *assembly, struct constant_part part, const struct shape *shape,
                         const float *values, struct error *error)
{
    struct array_layout layout;
    TRY(check_shape(assembly, part, shape, &layout, error));
    for (uint32_t panel = 0; panel < assembly->constants->panels; panel++) {
        const uint32_t segment = assembly_segment(assembly, panel);
        const size_t stored = part.segment != CONSTANT_ALL ? 0 : layout.by_segment ? segment : panel;
        if (part.segment == CONSTANT_ALL || (uint32_t)part.segment == segment)
            TRY(add_panel(assembly, part, panel, layout,
                          values + stored * detector_pixels(assembly->detector), error));
    }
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
        return FAIL(error, STATUS_BAD_INPUT, "no file gives the %s of %s %u in range %s",
                    constant_names[kind], assembly->choice.segment_count ? "segment" : "panel",
                    assembly_segment(assembly, (uint32_t)(lacking - given)), range->name);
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
    if (assembly->choice.modes)
        assembly->constants->gain_modes = assembly->choice.modes->signature;
    for (enum constant_kind kind = CONSTANT_PEDESTALS; kind <= CONSTANT_OFFSET; kind++)
        for (uint32_t range = 0; range < assembly->constants->ranges; range++)
            TRY(finish_range(assembly, kind, range, error));
    return STATUS_OK;
}
