#include "emulator/replay/hdf5_layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/io/output_kinds.h"
#include "emulator/replay/crystfel_rules.h"

#define KEV_PER_JOULE (1 / 1.602176634e-16)

enum {
    CXI_TAGS = 0x11000,   /* "has signal" and "inside the support" are no faults */
    CXI_MOST_GROUPS = 32, /* of one kind, whose numbers may have gaps */
    FIRST_EVENTS = 1024,  /* in which some frame is taken to have all its packets */
};

static const struct mask_sense zero_is_bad = {.zero_is_bad = true};
static const struct mask_sense cxi_mask = {.bad_bits = ~(uint32_t)CXI_TAGS};

struct object_path path_in(const char *group, const char *name)
{
    struct object_path path = {""};
    text_append(path.text, sizeof path.text, "%s/%s", group, name);
    return path;
}

static bool has(const struct hdf5_layout *layout, const char *group, const char *name)
{
    return hdf5_exists(layout->file, path_in(group, name).text);
}

static bool is_taken(const struct hdf5_layout *layout, const char *name)
{
    const struct crystfel_rules *rules = layout->request->rules;
    for (size_t i = 0; i < layout->mask_count; i++)
        if (hdf5_same_object(layout->file, layout->masks[i].field.name, name))
            return true;
    for (size_t i = 0; rules && layout->contents->suits_geometry && i < rules->mask_count; i++)
        if (!rules->masks[i].file[0] && hdf5_same_object(layout->file, rules->masks[i].dataset, name))
            return true;
    return false;
}

enum status layout_add_mask(struct hdf5_layout *layout, const char *name, struct mask_sense sense,
                            struct error *error)
{
    if (!hdf5_exists(layout->file, name) || is_taken(layout, name))
        return STATUS_OK;
    if (layout->mask_count == LAYOUT_MOST_MASKS)
        return hdf5_locate(layout->file,
                           FAIL(error, STATUS_BAD_INPUT, "has more than %d masks", LAYOUT_MOST_MASKS), error);
    struct layout_mask *mask = &layout->masks[layout->mask_count++];
    mask->sense = sense;
    layout->contents->has_mask = true;
    const enum status status =
        field_open(&mask->field, layout->file, name, FIELD_OF_PIXELS, layout->contents, error);
    if (status == STATUS_BAD_INPUT)
        text_append(error->message, sizeof error->message, "; to do without this mask, " READ_IN_PYTHON);
    return status;
}

enum status layout_add_field(const struct hdf5_layout *layout, const char *name, enum field_kind kind,
                             struct frame_field *field, struct error *error)
{
    return hdf5_exists(layout->file, name)
               ? field_open(field, layout->file, name, kind, layout->contents, error)
               : STATUS_OK;
}

static void read_unit(const struct hdf5_layout *layout)
{
    struct replay_contents *contents = layout->contents;
    char text[sizeof contents->other_unit];
    size_t units;
    struct error unused;
    hdf5_find_text(layout->file, layout->frames, "units", 0, text, sizeof text);
    if (names_equal(text, "photon"))
        contents->units = UNITS_PHOTONS;
    else if (!name_find(text, units_names, "units", &units, &unused))
        contents->units = units == UNITS_RAW ? UNITS_AUTO : (enum units)units;
    else if (contents->type.kind == 'f' || !names_equal(text, "counts"))
        memcpy(contents->other_unit, text, sizeof text);
}

static enum status read_ours(struct hdf5_layout *layout, struct error *error)
{
    const hid_t file = layout->file;
    if (attribute_exists(file, "format_version") && hdf5_exists(file, "/events/frame")) {
        layout->is_ours = true;
        layout->contents->ignores_rules = layout->request->input.units == UNITS_RAW;
        /* Its raw words are masked by the same constants that calibrate them. */
        return number_type_is_word(layout->contents->type)
                   ? STATUS_OK
                   : layout_add_mask(layout, "/constants/mask", zero_is_bad, error);
    }
    /* The CXI of the first release has no mark, and is known by datasets that no other writer has. */
    layout->is_ours =
        attribute_exists(file, EXPORT_ATTRIBUTE) ||
        (has(layout, layout->group, "timestamp") && has(layout, layout->entry, "result_1/peakSNR") &&
         !has(layout, layout->entry, "instrument_1/detector_1/data") && !hdf5_exists(file, "LCLS") &&
         !has(layout, layout->group, "experiment_identifier"));
    if (!layout->is_ours)
        return STATUS_OK;
    if (strcmp(basename(layout->group), "prescaled") != 0)
        TRY(layout_add_field(layout, path_in(layout->entry, "source/timestamp").text, FIELD_OF_FRAMES,
                             &layout->timestamps, error));
    return layout_add_mask(layout, path_in(layout->group, "mask").text, zero_is_bad, error);
}

/* Opens a dataset that may or may not be about these frames. */
static bool fits(const struct hdf5_layout *layout, const char *name, enum field_kind kind,
                 struct frame_field *field)
{
    if (!layout_add_field(layout, name, kind, field, &(struct error){""}) && field->dataset.id)
        return true;
    field_close(field);
    return false;
}

/* Cheetah calls the mask for all events `mask_shared`. A group without frames may be another detector's. */
static enum status add_cxi_masks(struct hdf5_layout *layout, const char *group, bool has_frames,
                                 struct error *error)
{
    static const char *const names[] = {"mask", "mask_shared"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct object_path name = path_in(group, names[i]);
        struct frame_field field = {0};
        const bool is_theirs = has_frames || (!has(layout, layout->entry, "instrument_1/detector_2") &&
                                              !has(layout, layout->entry, "data_2") &&
                                              fits(layout, name.text, FIELD_OF_PIXELS, &field));
        field_close(&field);
        if (is_theirs)
            TRY(layout_add_mask(layout, name.text, cxi_mask, error));
        else if (hdf5_exists(layout->file, name.text) && !is_taken(layout, name.text))
            contents_caution(layout->contents,
                             "The mask %s is not used, since it may belong to other frames. Name it in a "
                             "CrystFEL --geometry.",
                             name.text);
    }
    return STATUS_OK;
}

static enum status read_cxi(struct hdf5_layout *layout, struct error *error)
{
    double energy;
    if (hdf5_first_number(layout->file, "/LCLS/photon_energy_eV", &energy))
        contents_offer_energy(layout->contents, energy / 1000);
    if (strncmp(layout->entry, "/entry_", strlen("/entry_")) != 0)
        return STATUS_OK;
    /* CXI asks for joules, and many write eV. The two cannot be mistaken for each other. */
    if (hdf5_first_number(layout->file, path_in(layout->entry, "instrument_1/source_1/energy").text, &energy))
        contents_offer_energy(layout->contents, energy < 1 ? energy * KEV_PER_JOULE : energy / 1000);
    TRY(add_cxi_masks(layout, layout->group, true, error));
    /* The frames are linked into several groups, and their mask may be in any of those. */
    static const char *const holders[] = {"data", "image", "instrument_1/detector"};
    for (size_t i = 0; i < COUNT_OF(holders); i++) {
        for (unsigned number = 1; number <= CXI_MOST_GROUPS; number++) {
            struct object_path group = path_in(layout->entry, holders[i]);
            text_append(group.text, sizeof group.text, "_%u", number);
            const bool has_frames =
                hdf5_same_object(layout->file, path_in(group.text, "data").text, layout->frames);
            if (has_frames || (!layout->is_ours && !has(layout, group.text, "data")))
                TRY(add_cxi_masks(layout, group.text, has_frames, error));
        }
    }
    return STATUS_OK;
}

/* psana keeps them at the top, or in a group of events that are aligned apart from the others. */
static void find_timestamps(struct hdf5_layout *layout)
{
    struct frame_field *field = &layout->timestamps;
    char group[PATH_MAX];
    memcpy(group, layout->group, sizeof group);
    for (char *slash = group; slash && !field->dataset.id;
         slash = strrchr(group, '/'), slash ? *slash = '\0' : 0) {
        if (fits(layout, path_in(group, "timestamp").text, FIELD_OF_FRAMES, field) &&
            (dataset_type(field->dataset.id).kind == 'f' ||
             (!field->by_event && layout->contents->frames > 1)))
            field_close(field);
        layout->is_small_data = field->dataset.id && !layout->is_ours;
    }
}

static enum status read_smalldata_tools(struct hdf5_layout *layout, struct error *error)
{
    const struct object_path name = path_in(path_in("/UserDataCfg", basename(layout->entry)).text, "mask");
    struct frame_field whole = {0};
    if (!*layout->entry || !hdf5_exists(layout->file, name.text))
        return STATUS_OK;
    /* The mask is the whole detector's, while the frames may be of a region, binned or assembled. */
    const bool is_of_others =
        field_open(&whole, layout->file, name.text, FIELD_OF_PIXELS, layout->contents, error) &&
        strcmp(basename(layout->frames), "full_area") != 0;
    field_close(&whole);
    if (!is_of_others)
        return layout_add_mask(layout, name.text, zero_is_bad, error);
    contents_caution(
        layout->contents,
        "The mask %s is not used, since the frames are a part of the detector, or an image of it.",
        name.text);
    return STATUS_OK;
}

/* Each module of the detector has its place in the frames, or -1 if it was switched off. */
static enum status read_module_map(struct hdf5_layout *layout, const char *name, struct error *error)
{
    struct segment_list *segments = &layout->contents->segments;
    const struct detector *detector = layout->request->detector;
    struct dataset map;
    int32_t places[DETECTOR_MAX_PANELS];
    if (!hdf5_exists(layout->file, name) ||
        !holds_whole_panels(detector, layout->contents->rows, layout->contents->cols))
        return STATUS_OK;
    TRY(dataset_open(layout->file, name, &map, error));
    /* Older files repeat it for each event. */
    const uint64_t modules = shape_elements(&map.shape, map.shape.rank > 1);
    bool is_in_order = modules <= DETECTOR_MAX_PANELS;
    if (is_in_order)
        TRY(dataset_read(&map, map.shape.rank > 1 ? SHAPE(0) : NULL, 1, H5T_NATIVE_INT32, places, error));
    for (uint32_t module = 0; is_in_order && module < modules; module++) {
        is_in_order = places[module] < 0 || places[module] == (int32_t)segments->count;
        if (places[module] >= 0)
            segments->numbers[segments->count++] = module;
    }
    if (!is_in_order || segments->count * detector_pixels(detector) != contents_pixels(layout->contents))
        return hdf5_locate(map.id,
                           FAIL(error, STATUS_BAD_INPUT,
                                "does not list the frames' modules in rising order; " READ_IN_PYTHON),
                           error);
    layout->contents->chooses_constants |= segments->count < modules;
    if (segments->count == modules)
        segments->count = 0;
    return STATUS_OK;
}

static enum status read_high_gain(struct hdf5_layout *layout, uint64_t event, bool *is_high,
                                  struct error *error)
{
    uint64_t flags = 0;
    if (layout->gain_flags.dataset.id)
        TRY(field_read_whole(&layout->gain_flags, event, &flags, error));
    *is_high = flags & 1;
    return STATUS_OK;
}

static enum status is_marked_good(struct hdf5_layout *layout, uint64_t event, bool *is_good,
                                  struct error *error)
{
    uint64_t flag = 1;
    if (layout->good_flags.dataset.id)
        TRY(field_read_whole(&layout->good_flags, event, &flag, error));
    *is_good = flag;
    return STATUS_OK;
}

static enum status read_raw_swissfel(struct hdf5_layout *layout, const char *meta, struct error *error)
{
    struct replay_contents *contents = layout->contents;
    bool is_good = false;
    TRY(read_module_map(layout, path_in(meta, "module_map").text, error));
    TRY(layout_add_field(layout, path_in(layout->group, "daq_rec").text, FIELD_OF_FRAMES, &layout->gain_flags,
                         error));
    for (uint64_t event = 0; !is_good && event < contents->frames; event++) {
        TRY(is_marked_good(layout, event, &is_good, error));
        if (is_good)
            TRY(read_high_gain(layout, event, &contents->is_high_gain, error));
    }
    contents->chooses_constants |= contents->is_high_gain;
    if (contents->is_high_gain)
        text_append(contents->summary.text, sizeof contents->summary.text,
                    "in high-gain mode, as daq_rec says");
    return STATUS_OK;
}

/* jungfrau_utils marks a file that it has processed with a conversion_factor, which is NaN for plain keV. */
static enum status read_swissfel(struct hdf5_layout *layout, struct error *error)
{
    struct replay_contents *contents = layout->contents;
    if (strcmp(layout->entry, "/data") != 0 || strcmp(layout->group, "/data") == 0)
        return STATUS_OK;
    const struct object_path meta = path_in(layout->group, has(layout, layout->group, "meta") ? "meta" : ".");
    const struct object_path factor = path_in(meta.text, "conversion_factor");
    TRY(layout_add_field(layout, path_in(layout->group, "is_good_frame").text, FIELD_OF_FRAMES,
                         &layout->good_flags, error));
    fits(layout, path_in(layout->group, "pulse_id").text, FIELD_OF_FRAMES, &layout->timestamps);
    double number;
    const bool is_processed = hdf5_first_number(layout->file, factor.text, &number);
    if (is_processed)
        TRY(layout_add_mask(layout, path_in(meta.text, "pixel_mask").text, zero_is_bad, error));
    if (number_type_is_word(contents->type) && number == 0)
        return read_raw_swissfel(layout, meta.text, error);
    contents->units = is_processed ? UNITS_KEV : contents->units;
    contents->is_scaled = number != 0;
    return contents->is_scaled ? layout_add_field(layout, factor.text, FIELD_OF_FRAMES, &layout->scale, error)
                               : STATUS_OK;
}

static enum status read_sls_receiver(struct hdf5_layout *layout, struct error *error)
{
    struct frame_field *packets = &layout->packets;
    TRY(layout_add_field(layout, path_in(layout->group, "packets caught").text, FIELD_OF_PARTS, packets,
                         error));
    for (uint64_t event = 0; packets->dataset.id && event < min_u64(layout->contents->frames, FIRST_EVENTS);
         event++) {
        TRY(field_read(packets, event, error));
        for (size_t port = 0; port < packets->count; port++)
            layout->all_packets = fmax(layout->all_packets, packets->values[port]);
    }
    return STATUS_OK;
}

/* What else has the frames' shape may change their meaning, in a way that we cannot know. */
static enum status check_companions(struct hdf5_layout *layout, struct error *error)
{
    static const char *const masks[] = {"mask", "pixel_mask", "bad_pixels"};
    const struct object_path gain = path_in(layout->group, "gain");
    struct frame_field field = {0};
    const bool has_gain = fits(layout, gain.text, FIELD_OF_PIXELS, &field) &&
                          shapes_equal(&field.dataset.shape, &layout->dataset->shape) &&
                          !hdf5_same_object(layout->file, gain.text, layout->frames);
    field_close(&field);
    if (has_gain && (number_type_is_word(layout->contents->type) || layout->dataset->shape.rank > 3))
        return hdf5_locate(
            layout->dataset->id,
            FAIL(error, STATUS_BAD_INPUT,
                 "has the gain of each reading beside it, in %s, and beamrig does not know this "
                 "layout; " READ_IN_PYTHON,
                 gain.text),
            error);
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        const struct object_path name = path_in(layout->group, masks[i]);
        if (hdf5_exists(layout->file, name.text) && !is_taken(layout, name.text))
            contents_caution(
                layout->contents,
                "The mask %s is not used, since nothing says which of its values are good. Name it in "
                "a CrystFEL --geometry.",
                name.text);
    }
    return STATUS_OK;
}

/* netCDF's convention, among others, packs values into integers and keeps the factors as attributes. */
static enum status check_packing(const struct hdf5_layout *layout, struct error *error)
{
    static const struct {
        const char *name;
        double neutral;
    } factors[] = {{"scale_factor", 1}, {"scaling_factor", 1}, {"add_offset", 0}};
    const hid_t frames = layout->dataset->id;
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        double value;
        if (attribute_exists(frames, factors[i].name) &&
            (attribute_read(frames, factors[i].name, H5T_NATIVE_DOUBLE, 1, &value, error) ||
             value != factors[i].neutral))
            return hdf5_locate(frames,
                               FAIL(error, STATUS_BAD_INPUT,
                                    "its attribute '%s' changes what the values mean, and beamrig does not "
                                    "apply it; " READ_IN_PYTHON,
                                    factors[i].name),
                               error);
    }
    return STATUS_OK;
}

enum status layout_open(struct hdf5_layout *layout, struct error *error)
{
    const char *frames = layout->frames, *last = strrchr(frames, '/');
    snprintf(layout->group, PATH_MAX, "%.*s", (int)(last - frames), frames);
    snprintf(layout->entry, PATH_MAX, "%.*s", last > frames ? 1 + (int)strcspn(frames + 1, "/") : 0, frames);
    TRY(check_packing(layout, error));
    read_unit(layout);
    TRY(read_ours(layout, error));
    TRY(read_swissfel(layout, error));
    TRY(layout_read_nexus(layout, error));
    TRY(read_cxi(layout, error));
    TRY(read_smalldata_tools(layout, error));
    TRY(read_sls_receiver(layout, error));
    if (!layout->packets.dataset.id)
        find_timestamps(layout);
    layout->contents->has_timestamps = layout->timestamps.dataset.id;
    return check_companions(layout, error);
}

enum status layout_judge_event(struct hdf5_layout *layout, uint64_t event, struct replay_frame *frame,
                               struct error *error)
{
    bool is_good, is_high = layout->contents->is_high_gain;
    TRY(is_marked_good(layout, event, &is_good, error));
    if (layout->packets.dataset.id)
        TRY(field_read(&layout->packets, event, error));
    /* A port that a region of interest leaves out has no source, and counts no packets. */
    bool has_packets = !layout->packets.dataset.id;
    for (size_t port = 0; port < layout->packets.count; port++) {
        const bool has_source = !layout->packets.survey.sourced || layout->packets.survey.sourced[port];
        frame->padded |= has_source && layout->packets.values[port] < layout->all_packets;
        has_packets |= layout->packets.values[port] > 0;
    }
    if (!is_good || frame->padded || !has_packets) {
        frame->absence = ABSENCE_MARKED_BAD;
        return STATUS_OK;
    }
    if (layout->gain_flags.dataset.id)
        TRY(read_high_gain(layout, event, &is_high, error));
    if (is_high == layout->contents->is_high_gain)
        return STATUS_OK;
    error_format(error, "event %" PRIu64 " %s high-gain mode, and a replay has one set of constants", event,
                 is_high ? "enters" : "leaves");
    return hdf5_locate(layout->gain_flags.dataset.id, STATUS_BAD_INPUT, error);
}

static enum status read_factor(struct frame_field *field, uint64_t event, struct pixel_numbers *numbers,
                               struct error *error)
{
    if (field->dataset.id)
        TRY(field_read(field, event, error));
    *numbers = (struct pixel_numbers){field->values, field->by_pixel};
    return STATUS_OK;
}

enum status layout_describe_frame(struct hdf5_layout *layout, uint64_t event, struct replay_frame *frame,
                                  struct error *error)
{
    if (layout->timestamps.dataset.id)
        TRY(field_read_whole(&layout->timestamps, event, &frame->timestamp, error));
    TRY(read_factor(&layout->scale, event, &frame->scale, error));
    return read_factor(&layout->offset, event, &frame->offset, error);
}

/* Users' masks of 0 and 1 come in both senses, whatever their format asks for. */
static enum status check_sense(const struct hdf5_layout *layout, const struct layout_mask *mask,
                               struct error *error)
{
    const struct frame_field *field = &mask->field;
    uint64_t ones = 0, zeros = 0;
    if (mask->sense.zero_is_bad || field->reads > 1 || layout->request->input.may_be_reduced)
        return STATUS_OK;
    for (size_t i = 0; i < field->count; i++) {
        ones += field->values[i] == 1;
        zeros += field->values[i] == 0;
    }
    if (ones + zeros < field->count || ones <= zeros)
        return STATUS_OK;
    error_format(
        error,
        "holds 1 for %.0f%% of the pixels, which its format takes for bad ones; say which are good with "
        "mask, mask_good and mask_bad in a CrystFEL --geometry",
        100 * (double)ones / (double)field->count);
    return hdf5_locate(field->dataset.id, STATUS_BAD_INPUT, error);
}

enum status layout_mask_frame(struct hdf5_layout *layout, bool by_event, uint64_t event, uint8_t *bad,
                              struct error *error)
{
    for (struct layout_mask *mask = layout->masks; mask < layout->masks + layout->mask_count; mask++) {
        if (mask->field.by_event != by_event)
            continue;
        TRY(field_read(&mask->field, event, error));
        TRY(check_sense(layout, mask, error));
        mask_apply(&mask->field, mask->sense, 0, mask->field.count, bad);
        if (!by_event) {
            free(mask->field.values);
            mask->field.values = NULL;
        }
    }
    return STATUS_OK;
}

void layout_close(struct hdf5_layout *layout)
{
    struct frame_field *const fields[] = {&layout->scale,      &layout->offset,     &layout->timestamps,
                                          &layout->good_flags, &layout->gain_flags, &layout->packets};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        field_close(fields[i]);
    for (size_t i = 0; i < layout->mask_count; i++)
        field_close(&layout->masks[i].field);
}
