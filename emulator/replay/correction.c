#include "emulator/replay/correction.h"

#include <libgen.h>
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/util.h"
#include "emulator/replay/hdf5_newer.h"
#include "emulator/scenes/geometry.h"

enum {
    OWN_FILE = RULES_MOST_MASKS,
    PIECE = 256, /* pixels that are widened at a time */
};

static size_t panel_count(const struct correction *correction)
{
    return correction->rules ? correction->rules->placement.count : 0;
}

/* Gives the first pixel of one of a patch's rows. */
static size_t row_start(const struct correction *correction, const struct patch *patch, uint32_t row)
{
    const struct replay_contents *contents = correction->contents;
    return ((size_t)patch->plane * contents->rows + patch->rows.first + row) * contents->cols +
           patch->cols.first;
}

static enum status check_extent(const struct correction *correction, struct error *error)
{
    const struct replay_contents *contents = correction->contents;
    const struct placement *placement = &correction->rules->placement;
    for (const struct patch *patch = placement->patches; patch < placement->patches + placement->count;
         patch++) {
        const uint64_t bottom = patch->plane * contents->rows + patch->rows.first + patch->rows.count;
        const uint64_t right = (uint64_t)patch->cols.first + patch->cols.count;
        if (bottom > contents->planes * contents->rows || right > contents->cols)
            return FAIL(
                error, STATUS_BAD_INPUT,
                "it places pixels up to row %llu and column %llu, but a frame's images make %llu x %llu",
                (unsigned long long)bottom - 1, (unsigned long long)right - 1,
                (unsigned long long)(contents->planes * contents->rows), (unsigned long long)contents->cols);
    }
    return STATUS_OK;
}

/* CrystFEL looks for a mask's file in the working folder. It mostly lies beside the geometry. */
static enum status open_mask_file(const char *geometry, const char *name, hid_t *file, struct error *error)
{
    char folder[PATH_MAX], beside[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", geometry);
    TRY(path_join(beside, dirname(folder), name, error));
    return hdf5_open_any_version(!path_exists(name) && *name != '/' && path_exists(beside) ? beside : name,
                                 file, error);
}

static enum status open_masks(struct correction *correction, const struct replay_request *request,
                              struct replay_contents *contents, struct error *error)
{
    const struct crystfel_rules *rules = correction->rules;
    if (!(correction->masks = calloc(rules->mask_count + 1, sizeof *correction->masks)))
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < rules->mask_count; i++) {
        const struct mask_place *place = &rules->masks[i];
        hid_t *file = &correction->files[place->file[0] ? i : OWN_FILE];
        if (place->file[0])
            TRY(open_mask_file(request->input.geometry, place->file, file, error));
        const bool is_of_other_file =
            !place->file[0] && (!*file || !contents->suits_geometry ||
                                (request->input.may_be_reduced && !hdf5_exists(*file, place->dataset)));
        if (!is_of_other_file)
            TRY(field_open(&correction->masks[i], *file, place->dataset, FIELD_OF_PIXELS, contents, error));
        else if (!request->input.may_be_reduced)
            contents_caution(contents,
                             "The geometry's mask %s is not used, since it belongs to other frames.",
                             place->dataset);
        correction->masks_pixels |= !is_of_other_file;
    }
    return STATUS_OK;
}

static bool read_quantity(const struct correction *correction, const struct named_quantity *quantity,
                          double *value)
{
    const hid_t file = correction->files[OWN_FILE];
    const bool found = file && quantity->dataset[0] && hdf5_first_number(file, quantity->dataset, value);
    *value = found ? *value * quantity->scale : 0;
    return found;
}

static void read_quantities(const struct correction *correction, struct replay_contents *contents)
{
    const struct crystfel_rules *rules = correction->rules;
    double value, in_file = contents->photon_kev;
    contents->photon_kev = 0;
    if (read_quantity(correction, &rules->photon_energy, &value))
        contents_offer_energy(contents, value);
    if (read_quantity(correction, &rules->wavelength, &value) && value > 0)
        contents_offer_energy(contents, KEV_TIMES_ANGSTROM / value);
    contents_offer_energy(contents, in_file);
    for (size_t axis = 0; axis < 2; axis++)
        if (!read_quantity(correction, &rules->shifts[axis], &contents->shift[axis]) &&
            rules->shifts[axis].dataset[0])
            contents_caution(contents, "The detector is not shifted by %s, which the file lacks.",
                             rules->shifts[axis].dataset);
    contents->gives_distance = read_quantity(correction, &rules->shifts[2], &contents->shift[2]);
}

static enum status open_rules(struct correction *correction, const struct replay_request *request,
                              bool is_hdf5, struct replay_contents *contents, struct error *error)
{
    const struct crystfel_rules *rules = correction->rules;
    if (is_hdf5)
        TRY(hdf5_open_any_version(request->path, &correction->files[OWN_FILE], error));
    if (is_hdf5 && contents->suits_geometry && (rules->has_many_datasets || rules->has_other_event_axis))
        return FAIL(error, STATUS_BAD_INPUT, "it %s; " READ_IN_PYTHON,
                    rules->has_many_datasets ? "spreads the frames over several datasets"
                                             : "counts the events on another axis than the first");
    const struct placement_request place = {.detector = request->detector,
                                            .plane_rows = (uint32_t)contents->rows};
    TRY(placement_fit(&correction->rules->placement, &place, contents->segments.numbers,
                      contents->segments.count, error));
    TRY(check_extent(correction, error));
    TRY(open_masks(correction, request, contents, error));
    read_quantities(correction, contents);
    correction->masks_pixels |= rules->region_count > 0;
    for (size_t i = 0; i < panel_count(correction); i++) {
        const struct panel_rules *panel = &rules->panels[rules->placement.patches[i].panel];
        correction->masks_pixels |= panel->is_bad || panel->edge;
        correction->checks_values |= panel->flag_count || isfinite(panel->lowest) || isfinite(panel->highest);
        correction->panels_differ |= panel->scale != rules->panels[0].scale;
    }
    return STATUS_OK;
}

/* The user's word goes before the file's, and the file's before the geometry's. A geometry also serves files
 * that it was not written for, so it has no say over raw words or another dataset. */
static void take_geometry_unit(struct correction *correction, const struct replay_request *request,
                               bool is_hdf5, struct replay_contents *contents)
{
    const struct panel_rules *panel = correction->rules->panels;
    const enum units given = request->input.units, stated = given ? given : contents->units;
    const bool names_them = is_hdf5 && contents->suits_geometry && correction->rules->data[0];
    const bool is_plain = !correction->panels_differ && fabs(panel->scale - 1) < 1e-9;
    if (!panel->units || request->input.ignores_geometrys_unit || stated == UNITS_RAW ||
        (request_takes_words(request, contents) && !names_them) ||
        (is_hdf5 && !contents->suits_geometry && !request->input.may_be_reduced))
        return;
    if (!contents->units && !contents->is_scaled && (!given || (given == panel->units && names_them))) {
        contents->units = panel->units;
        contents->is_scaled = !is_plain;
        contents->has_geometrys_unit = true;
        correction->scale = panel->scale;
    } else if (!is_plain || stated != panel->units) {
        contents_caution(contents, "The geometry's %s is not used, since %s says what the values are.",
                         panel->units == UNITS_KEV ? "adu_per_eV" : "adu_per_photon",
                         given ? "--units" : "the file");
    }
}

enum status correction_open(struct correction *correction, const struct replay_request *request, bool is_hdf5,
                            struct replay_contents *contents, struct error *error)
{
    const enum units given = request->input.units;
    correction->contents = contents;
    correction->stored_type = contents->type;
    correction->scale = 1;
    if (!contents->units && !given && !request->input.keeps_own_unit &&
        names_equal(contents->other_unit, "eV")) {
        contents->units = UNITS_KEV;
        contents->is_scaled = true;
        correction->scale = 1e-3;
    }
    if (contents->is_scaled && given &&
        (given == UNITS_RAW || (contents->units && given != contents->units))) {
        contents_caution(contents,
                         "The file's factor is not applied, since --units says what the stored values are.");
        contents->is_scaled = false;
    }
    if (correction->rules && contents->ignores_rules) {
        correction->rules->placement.count = correction->rules->mask_count = 0;
    } else if (correction->rules) {
        const enum status status = open_rules(correction, request, is_hdf5, contents, error);
        if (status) {
            error_prefix(error, "%s", request->input.geometry);
            return status;
        }
        take_geometry_unit(correction, request, is_hdf5, contents);
    }
    correction->panels_differ &= contents->has_geometrys_unit;
    correction->checks_values =
        (correction->checks_values || contents->has_valid_range) && !request_takes_words(request, contents);
    contents->has_mask |= correction->masks_pixels;
    contents->stored_type = contents->type;
    if (contents->is_scaled)
        contents->type = NUMBER_FLOAT;
    return STATUS_OK;
}

static bool is_in_region(const struct bad_region *region, const struct patch *patch,
                         const struct panel_rules *panel, uint32_t row, uint32_t col)
{
    const double *bounds = region->bounds;
    if (region->is_in_image) {
        const double down = patch->rows.first + row, across = patch->cols.first + col;
        const double fs = panel->is_turned ? down : across, ss = panel->is_turned ? across : down;
        return fs >= bounds[0] && fs <= bounds[1] && ss >= bounds[2] && ss <= bounds[3];
    }
    /* CrystFEL goes by a pixel's corner, and leaves out one that lies on a bound, whatever the rounding here.
     */
    const double slack = 1e-6;
    const struct vector at =
        vector_add(vector_add(patch->origin, row - 0.5, patch->rows.step), col - 0.5, patch->cols.step);
    const double x = at.x / panel->pitch, y = at.y / panel->pitch;
    return x > bounds[0] + slack && x < bounds[1] - slack && y > bounds[2] + slack && y < bounds[3] - slack;
}

static void mark_panel(struct correction *correction, size_t index)
{
    const struct crystfel_rules *rules = correction->rules;
    const struct patch *patch = &rules->placement.patches[index];
    const struct panel_rules *panel = &rules->panels[patch->panel];
    const uint32_t rows = patch->rows.count, cols = patch->cols.count;
    for (uint32_t row = 0; row < rows; row++) {
        const size_t start = row_start(correction, patch, row);
        uint8_t *bad = correction->always_bad + start;
        for (uint32_t col = 0; col < cols; col++) {
            bad[col] |= panel->is_bad ||
                        min_u64(min_u64(row, rows - 1 - row), min_u64(col, cols - 1 - col)) < panel->edge;
            if (correction->scales)
                correction->scales[start + col] = panel->scale;
        }
        for (const struct bad_region *region = rules->regions; region < rules->regions + rules->region_count;
             region++)
            for (uint32_t col = 0; (region->panel == patch->panel || region->panel == SIZE_MAX) && col < cols;
                 col++)
                bad[col] |= is_in_region(region, patch, panel, row, col);
    }
}

static enum status apply_masks(struct correction *correction, bool by_event, uint64_t event, uint8_t *bad,
                               struct error *error)
{
    const struct crystfel_rules *rules = correction->rules;
    for (size_t place = 0; rules && place < rules->mask_count; place++) {
        struct frame_field *mask = &correction->masks[place];
        if (!mask->dataset.id || mask->by_event != by_event)
            continue;
        TRY(field_read(mask, event, error));
        for (size_t i = 0; i < panel_count(correction) * RULES_PANEL_MASKS; i++) {
            const struct patch *patch = &rules->placement.patches[i / RULES_PANEL_MASKS];
            const struct panel_mask *use = &rules->panels[patch->panel].masks[i % RULES_PANEL_MASKS];
            for (uint32_t row = 0; use->is_used && use->place == place && row < patch->rows.count; row++)
                mask_apply(mask, (struct mask_sense){use->good_bits, use->bad_bits, false},
                           row_start(correction, patch, row), patch->cols.count, bad);
        }
        if (!by_event)
            field_close(mask);
    }
    return STATUS_OK;
}

static enum status begin(struct correction *correction, struct error *error)
{
    const size_t pixels = contents_pixels(correction->contents);
    if (!(correction->always_bad = calloc(pixels, 1)) || !(correction->bad = calloc(pixels, 1)) ||
        (correction->contents->is_scaled &&
         !(correction->stored = calloc(pixels, correction->stored_type.bytes))) ||
        (correction->panels_differ && !(correction->scales = malloc(pixels * sizeof(double)))))
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; correction->scales && i < pixels; i++)
        correction->scales[i] = correction->scale;
    for (size_t i = 0; i < panel_count(correction); i++)
        mark_panel(correction, i);
    return apply_masks(correction, false, 0, correction->always_bad, error);
}

/* `panel` may be NULL, for the file's own range. */
static void flag_values(struct correction *correction, const uint8_t *stored, const struct panel_rules *panel,
                        size_t first, size_t count)
{
    const double lowest = panel ? panel->lowest : correction->contents->lowest;
    const double highest = panel ? panel->highest : correction->contents->highest;
    double values[PIECE];
    for (size_t at = first; at < first + count; at += PIECE) {
        const size_t length = min_u64(PIECE, first + count - at);
        numbers_widen(correction->stored_type, stored + at * correction->stored_type.bytes, length, values);
        for (size_t i = 0; i < length; i++) {
            bool is_bad = values[i] < lowest || values[i] > highest;
            for (size_t flag = 0; panel && flag < panel->flag_count; flag++)
                is_bad |= (float)rint(values[i]) == panel->flagged[flag];
            correction->bad[at + i] |= is_bad;
        }
    }
}

static void check_values(struct correction *correction, const void *stored)
{
    if (correction->contents->has_valid_range)
        flag_values(correction, stored, NULL, 0, contents_pixels(correction->contents));
    for (size_t i = 0; i < panel_count(correction); i++) {
        const struct patch *patch = &correction->rules->placement.patches[i];
        for (uint32_t row = 0; row < patch->rows.count; row++)
            flag_values(correction, stored, &correction->rules->panels[patch->panel],
                        row_start(correction, patch, row), patch->cols.count);
    }
}

static double number_at(struct pixel_numbers numbers, size_t pixel, double usual)
{
    return numbers.values ? numbers.values[numbers.by_pixel ? pixel : 0] : usual;
}

static void scale_values(const struct correction *correction, const struct replay_frame *frame, float *scaled)
{
    const struct number_type type = correction->stored_type;
    const size_t pixels = contents_pixels(correction->contents);
    double values[PIECE];
    for (size_t at = 0; at < pixels; at += PIECE) {
        const size_t length = min_u64(PIECE, pixels - at);
        numbers_widen(type, (const uint8_t *)correction->stored + at * type.bytes, length, values);
        for (size_t i = 0, pixel = at; i < length; i++, pixel++) {
            const double scale = number_at(
                frame->scale, pixel, correction->scales ? correction->scales[pixel] : correction->scale);
            scaled[pixel] = number_is_marker(type, values[i])
                                ? NAN
                                : (float)((values[i] + number_at(frame->offset, pixel, 0)) * scale);
        }
    }
}

enum status correction_read(struct correction *correction, const struct reader *reader, void *state,
                            uint64_t event, struct replay_frame *frame, struct error *error)
{
    const bool is_scaled = correction->contents->is_scaled;
    const bool marks = correction->masks_pixels || correction->checks_values;
    void *values = frame->values;
    if (!values || (!is_scaled && !marks))
        return reader->read(state, event, frame, error);
    if (!correction->always_bad)
        TRY(begin(correction, error));
    void *stored = frame->values = is_scaled ? correction->stored : values;
    const enum status status = reader->read(state, event, frame, error);
    frame->values = values;
    if (status || frame->absence || frame->ended)
        return status;
    if (is_scaled)
        scale_values(correction, frame, values);
    if (!marks)
        return STATUS_OK;
    for (size_t i = 0; i < contents_pixels(correction->contents); i++)
        correction->bad[i] = correction->always_bad[i] || (frame->bad && frame->bad[i]);
    frame->bad = correction->bad;
    if (correction->checks_values)
        check_values(correction, stored);
    return apply_masks(correction, true, event, correction->bad, error);
}

void correction_close(struct correction *correction)
{
    for (size_t i = 0; correction->masks && i < correction->rules->mask_count; i++)
        field_close(&correction->masks[i]);
    for (size_t i = 0; i < COUNT_OF(correction->files); i++)
        hdf5_close(correction->files[i]);
    free(correction->masks);
    free(correction->rules);
    free(correction->scales);
    free(correction->stored);
    free(correction->always_bad);
    free(correction->bad);
}
