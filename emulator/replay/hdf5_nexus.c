/* NeXus, as its definition NXmx has it and as Dectris' file writers do. */
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "common/base/util.h"
#include "emulator/replay/hdf5_layout.h"
#include "emulator/scenes/geometry.h"

/* The upper bits of a pixel_mask are tags, such as that of an interpolated pixel. */
static const struct mask_sense pixel_mask = {.bad_bits = 0xFFFF};

static bool is_of_class(const struct hdf5_layout *layout, const char *group, const char *wanted)
{
    char class[32];
    return hdf5_find_text(layout->file, group, "NX_class", 0, class, sizeof class) && !strcmp(class, wanted);
}

/* A group may have any name. It is the one that has the frames, or the only one of its class, or else the one
 * of the usual name. */
static struct object_path find_group(const struct hdf5_layout *layout, const char *parent, const char *class,
                                     const char *usual)
{
    struct object_path found = path_in(parent, usual);
    char name[256];
    for (hsize_t i = 0, count = 0; H5Lget_name_by_idx(layout->file, parent, H5_INDEX_NAME, H5_ITER_INC, i,
                                                      name, sizeof name, H5P_DEFAULT) > 0;
         i++) {
        const struct object_path group = path_in(parent, name);
        if (!strcmp(class, "NXdetector") &&
            hdf5_same_object(layout->file, path_in(group.text, "data").text, layout->frames))
            return group;
        if (is_of_class(layout, group.text, class))
            found = count++ ? path_in(parent, usual) : group;
    }
    return found;
}

static struct object_path find_instrument(const struct hdf5_layout *layout, const char *entry)
{
    return find_group(layout, entry, "NXinstrument", "instrument");
}

/* An entry may lie below the top, as a subentry does. It is the nearest that has an instrument. */
static struct object_path find_entry(const struct hdf5_layout *layout)
{
    struct object_path entry = path_in(layout->group, "");
    do
        *strrchr(entry.text, '/') = '\0';
    while (strlen(entry.text) > strlen(layout->entry) &&
           !hdf5_exists(layout->file, find_instrument(layout, entry.text).text));
    return entry;
}

bool layout_names_channel(hid_t file, const char *name)
{
    char listed[256];
    for (size_t i = 0; hdf5_find_text(file, "/entry/data/channel", NULL, i, listed, sizeof listed); i++)
        if (!strcmp(listed, name))
            return true;
    return false;
}

/* The second of four axes may hold modules. It may as well hold thresholds, or the steps of a scan. */
static enum status choose_channel(struct hdf5_layout *layout, char chosen[256], struct error *error)
{
    struct replay_contents *contents = layout->contents;
    const struct object_path names = path_in(layout->group, "channel");
    char axis[256], listed[256], all[600] = "";
    if (layout->dataset->shape.rank != 4)
        return STATUS_OK;
    hdf5_find_text(layout->file, *layout->group ? layout->group : "/", "axes", 1, axis, sizeof axis);
    layout->has_channels = !strcmp(axis, "channel") || hdf5_exists(layout->file, names.text);
    if (!layout->has_channels && *axis && strcmp(axis, ".") != 0 && !strcasestr(axis, "module") &&
        !strcasestr(axis, "panel") && contents->planes > 1)
        return hdf5_locate(
            layout->dataset->id,
            FAIL(error, STATUS_BAD_INPUT, "its second axis is '%s', and no panels; " READ_IN_PYTHON, axis),
            error);
    if (!layout->has_channels)
        return STATUS_OK;
    for (size_t i = 0;
         i < contents->planes && hdf5_find_text(layout->file, names.text, NULL, i, listed, sizeof listed);
         i++) {
        text_append(all, sizeof all, "%s%s", i ? ", " : "", listed);
        if (!i || !strcmp(listed, layout->channel_name)) {
            layout->channel = i;
            memcpy(chosen, listed, sizeof listed);
        }
    }
    if (contents->planes > 1 && !*layout->channel_name)
        contents_caution(contents, "Only the first of the file's %" PRIu64 " channels is read%s%s.",
                         contents->planes, *all ? ". Name one, as FILE:CHANNEL: " : "", all);
    contents->planes = 1;
    return STATUS_OK;
}

static enum status add_masks(struct hdf5_layout *layout, const char *group, struct error *error)
{
    char name[256];
    for (hsize_t i = 0; H5Lget_name_by_idx(layout->file, group, H5_INDEX_NAME, H5_ITER_INC, i, name,
                                           sizeof name, H5P_DEFAULT) > 0;
         i++) {
        /* A pixel is bad if any of pixel_mask, pixel_mask_2 and so on says so. */
        const char *number = name + strlen("pixel_mask_");
        if (!strcmp(name, "pixel_mask") || (!strncmp(name, "pixel_mask_", strlen("pixel_mask_")) && *number &&
                                            !number[strspn(number, "0123456789")]))
            TRY(layout_add_mask(layout, path_in(group, name).text, pixel_mask, error));
    }
    return STATUS_OK;
}

static void read_valid_range(struct hdf5_layout *layout, const char *group)
{
    struct replay_contents *contents = layout->contents;
    double value;
    if (hdf5_first_number(layout->file, path_in(group, "saturation_value").text, &value) && value > 0)
        contents_limit_values(contents, -INFINITY, value);
    if (hdf5_first_number(layout->file, path_in(group, "underload_value").text, &value))
        contents_limit_values(contents, value, INFINITY);
    /* Counts that were widened keep the marker of the width that they had. */
    if (hdf5_first_number(layout->file, path_in(group, "bit_depth_image").text, &value) &&
        (value == 8 || value == 16 || value == 32) && value < 8 * contents->type.bytes &&
        contents->type.kind != 'f')
        contents_limit_type(contents, (struct number_type){'u', (unsigned)value / 8});
}

/* Gives 0 where the file has no such quantity, and says so where its unit is none of `units`. */
static double read_quantity(const struct hdf5_layout *layout, const char *name, const struct unit *units)
{
    char unit[32];
    double value;
    if (!hdf5_first_number(layout->file, name, &value) || value <= 0)
        return 0;
    hdf5_find_text(layout->file, name, "units", 0, unit, sizeof unit);
    for (; units->name; units++)
        if (!strcasecmp(unit, units->name))
            return value * units->scale;
    contents_caution(layout->contents, "The photon energy is not taken from %s, whose unit is unknown.",
                     name);
    return 0;
}

static void read_photon_energy(const struct hdf5_layout *layout, const char *entry)
{
    static const struct unit lengths[] = {{"", 1},
                                          {"A", 1},
                                          {"angstrom", 1},
                                          {"angstroms", 1},
                                          {"\u00C5", 1},
                                          {"\u212B", 1},
                                          {"\u00C5ngstr\u00F6m", 1},
                                          {"nm", 10},
                                          {"pm", .01},
                                          {"um", 1e4},
                                          {"mm", 1e7},
                                          {"m", 1e10},
                                          {NULL, 0}};
    static const struct unit energies[] = {{"eV", 1e-3}, {"keV", 1}, {NULL, 0}};
    const struct object_path instrument = find_instrument(layout, entry);
    const struct object_path sample = find_group(layout, entry, "NXsample", "sample");
    const struct object_path groups[] = {
        find_group(layout, instrument.text, "NXbeam", "beam"),
        find_group(layout, sample.text, "NXbeam", "beam"),
        find_group(layout, instrument.text, "NXmonochromator", "monochromator")};
    static const struct {
        size_t group;
        const char *name;
        bool is_wavelength;
    } places[] = {
        {0, "incident_wavelength", true}, {1, "incident_wavelength", true}, {2, "wavelength", true},
        {0, "incident_energy", false},    {1, "incident_energy", false},    {2, "energy", false},
    };
    for (size_t i = 0; i < COUNT_OF(places) && layout->contents->photon_kev == 0; i++) {
        const double value = read_quantity(layout, path_in(groups[places[i].group].text, places[i].name).text,
                                           places[i].is_wavelength ? lengths : energies);
        if (value > 0)
            contents_offer_energy(layout->contents,
                                  places[i].is_wavelength ? KEV_TIMES_ANGSTROM / value : value);
    }
}

static bool is_axis(const struct hdf5_layout *layout, const char *name)
{
    char axes[256], indices[64], *rest;
    for (size_t i = 0; hdf5_find_text(layout->file, layout->group, "axes", i, axes, sizeof axes); i++)
        for (char *axis = strtok_r(axes, ":, ", &rest); axis; axis = strtok_r(NULL, ":, ", &rest))
            if (!strcmp(axis, name))
                return true;
    snprintf(indices, sizeof indices, "%s_indices", name);
    return H5Aexists_by_name(layout->file, layout->group, indices, H5P_DEFAULT) > 0;
}

/* NXdata keeps a scan's motors beside the frames, and one of them may be called `offset`. */
static enum status check_plain_offset(const struct hdf5_layout *layout, struct error *error)
{
    const struct frame_field *offset = &layout->offset;
    char unit[32], frames_unit[32];
    if (!offset->dataset.id || offset->by_pixel || strcmp(basename(offset->name), "offset") != 0)
        return STATUS_OK;
    hdf5_find_text(layout->file, offset->name, "units", 0, unit, sizeof unit);
    hdf5_find_text(layout->file, layout->frames, "units", 0, frames_unit, sizeof frames_unit);
    if (offset->by_event || (*unit && strcmp(unit, frames_unit) != 0))
        return hdf5_locate(offset->dataset.id,
                           FAIL(error, STATUS_BAD_INPUT,
                                "may be a motor's position or a number to add to the frames; list it in the "
                                "group's 'axes', rename it to data_offset, or " READ_IN_PYTHON),
                           error);
    if (!layout->scale.dataset.id)
        contents_caution(layout->contents, "%s is added to the frames' values, as NXdata defines it.",
                         offset->name);
    return STATUS_OK;
}

/* NXmx has them for `data`, NXdata for any dataset, and older files without its name. */
static enum status add_factor(struct hdf5_layout *layout, const char *kind, struct frame_field *field,
                              struct error *error)
{
    char own[PATH_MAX], usual[64];
    snprintf(own, sizeof own, "%s_%s", basename(layout->frames), kind);
    snprintf(usual, sizeof usual, "data_%s", kind);
    const char *const names[] = {own, usual, kind};
    const size_t count =
        COUNT_OF(names) - (!is_of_class(layout, layout->group, "NXdata") || is_axis(layout, kind));
    for (size_t i = 0; i < count && !field->dataset.id; i++)
        TRY(layout_add_field(layout, path_in(layout->group, names[i]).text, FIELD_OF_EITHER, field, error));
    return STATUS_OK;
}

enum status layout_read_nexus(struct hdf5_layout *layout, struct error *error)
{
    struct replay_contents *contents = layout->contents;
    const struct object_path entry = find_entry(layout);
    const struct object_path detector =
        find_group(layout, find_instrument(layout, entry.text).text, "NXdetector", "detector");
    char channel[256] = "", definition[32];
    TRY(choose_channel(layout, channel, error));
    const size_t others = layout->mask_count;
    if (*channel) {
        text_append(channel, sizeof channel, "_channel");
        TRY(add_masks(layout, path_in(detector.text, channel).text, error));
        read_valid_range(layout, path_in(detector.text, channel).text);
    }
    TRY(add_masks(layout, detector.text, error));
    if (layout->mask_count == others)
        TRY(add_masks(layout, path_in(detector.text, "detectorSpecific").text, error));
    read_valid_range(layout, detector.text);
    read_photon_energy(layout, entry.text);
    hdf5_find_text(layout->file, path_in(entry.text, "definition").text, NULL, 0, definition,
                   sizeof definition);
    /* Outside NeXus, an offset may as well be one to subtract, or a motor's. */
    const bool is_nexus = *definition || is_of_class(layout, layout->group, "NXdata") ||
                          is_of_class(layout, layout->group, "NXdetector") ||
                          is_of_class(layout, layout->entry, "NXentry");
    if (!*layout->entry || contents->is_scaled || !is_nexus)
        return STATUS_OK;
    TRY(add_factor(layout, "scaling_factor", &layout->scale, error));
    TRY(add_factor(layout, "offset", &layout->offset, error));
    TRY(check_plain_offset(layout, error));
    contents->is_scaled = layout->scale.dataset.id || layout->offset.dataset.id;
    if (contents->is_scaled && !contents->units && !strcmp(definition, "NXmx"))
        contents->units = UNITS_PHOTONS;
    return STATUS_OK;
}
