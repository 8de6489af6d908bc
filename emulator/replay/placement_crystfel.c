/* CrystFEL's geometry: PANEL/KEY = VALUE, where a key alone serves the panels that follow. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "emulator/replay/crystfel_rules.h"
#include "emulator/scenes/geometry.h"

/* The keys that place a panel. Of the many others, some give its rules, and the rest are for indexing. */
enum key {
    MIN_FS,
    MAX_FS,
    MIN_SS,
    MAX_SS,
    CORNER_X,
    CORNER_Y,
    RES,
    FS,
    SS,
    NEEDED_KEYS,
    CLEN = NEEDED_KEYS,
    COFFSET,
    KEYS,
};

static const char *const key_names[KEYS] = {"min_fs", "max_fs", "min_ss", "max_ss", "corner_x", "corner_y",
                                            "res",    "fs",     "ss",     "clen",   "coffset"};

struct panel {
    char name[PLACEMENT_NAME_SIZE];
    bool given[KEYS];
    struct vector values[KEYS]; /* a number is in x; lengths are in mm; a clen from the data file is NaN */
    uint64_t plane;
    uint64_t axes[2]; /* the dims of fs and ss, plus 1 */
    struct panel_rules rules;
    const char *data, *mask_files[RULES_PANEL_MASKS], *mask_datasets[RULES_PANEL_MASKS]; /* or NULL */
};

struct description {
    struct crystfel_rules *rules;
    double shifts[2]; /* mm */
    size_t name_count;
    char names[PLACEMENT_MOST_PIECES][RULES_NAME_SIZE]; /* each file and dataset once */
    struct panel usual;
    size_t count;
    struct panel panels[PLACEMENT_MOST_PIECES];
};

/* As "-0.002x +0.999y", or "-y". */
static enum status parse_direction(const char *text, struct vector *direction, struct error *error)
{
    double parts[3] = {0};
    for (const char *at = text; *at; at += strspn(at, " \t")) {
        double sign = *at == '-' ? -1 : 1;
        at += *at == '-' || *at == '+';
        at += strspn(at, " \t");
        /* Apart, since strtod would take "0x" for the start of a hexadecimal number. */
        char number[32];
        int length = (int)strspn(at, "0123456789.eE+-");
        double size = 1;
        TRY(text_format(number, sizeof number, error, "%.*s", length, at));
        if (length)
            TRY(parse_real(number, -1e3, 1e3, &size, error));
        at += length + strspn(at + length, " \t");
        int axis = tolower((unsigned char)*at++) - 'x';
        if (axis < 0 || axis > 2)
            return FAIL(error, STATUS_BAD_INPUT, "'%s' is no direction, such as +0.5x -0.87y", text);
        parts[axis] += sign * size;
    }
    *direction = (struct vector){parts[0], parts[1], parts[2]};
    return parts[0] || parts[1] || parts[2] ? STATUS_OK
                                            : FAIL(error, STATUS_BAD_INPUT, "'%s' has no length", text);
}

/* Any other value names a dataset. */
static bool is_number(const char *text)
{
    return *text && strchr("0123456789.+-", *text);
}

static const struct unit lengths[] = {{"m", 1000}, {"mm", 1}, {"", 1000}, {NULL, 0}};

/* As "/LCLS/photon_energy_eV", or with a unit after it. `plain` is the scale without one. */
static enum status parse_named(const char *text, const struct unit *units, double plain,
                               struct named_quantity *quantity, struct error *error)
{
    const int length = (int)strcspn(text, " \t");
    char one[64];
    quantity->scale = plain;
    TRY(text_format(quantity->dataset, sizeof quantity->dataset, error, "%.*s", length, text));
    TRY(text_format(one, sizeof one, error, "1%s", text + length));
    if (text[length] && parse_quantity(one, units, &quantity->scale, error))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' needs a unit such as %s", text, units[0].name);
    return STATUS_OK;
}

static enum status parse_value(enum key key, const char *text, struct vector *value, struct error *error)
{
    uint64_t index;
    if (key == FS || key == SS)
        return parse_direction(text, value, error);
    if (key <= MAX_SS) {
        TRY(parse_count(text, 0, INT32_MAX, &index, error));
        value->x = (double)index;
        return STATUS_OK;
    }
    if (key < NEEDED_KEYS)
        return parse_real(text, key == RES ? 1 : -1e9, 1e9, &value->x, error);
    value->x = NAN;
    return key == CLEN && !is_number(text) ? STATUS_OK : parse_quantity(text, lengths, &value->x, error);
}

static enum status parse_beam(bool wavelength, const char *text, struct crystfel_rules *rules,
                              struct error *error)
{
    static const struct unit energies[] = {{"eV", 1e-3}, {"keV", 1}, {"", 1e-3}, {NULL, 0}};
    static const struct unit waves[] = {{"m", 1e10}, {"A", 1}, {"", 1e10}, {NULL, 0}};
    double *kev = &rules->placement.photon_kev;
    if (!is_number(text))
        return wavelength ? parse_named(text, waves, 1e10, &rules->wavelength, error)
                          : parse_named(text, energies, 1e-3, &rules->photon_energy, error);
    TRY(parse_quantity(text, wavelength ? waves : energies, kev, error));
    if (wavelength)
        *kev = KEV_TIMES_ANGSTROM / *kev;
    if (!(*kev >= 0.1 && *kev <= 100))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' gives photons outside 0.1 to 100 keV", text);
    return STATUS_OK;
}

static enum status parse_dimension(struct panel *panel, uint64_t dim, const char *text, struct error *error)
{
    if (names_equal(text, "fs") || names_equal(text, "ss"))
        panel->axes[names_equal(text, "ss")] = dim + 1;
    else if (strcmp(text, "%") != 0)
        return parse_count(text, 0, UINT16_MAX, &panel->plane, error);
    return STATUS_OK;
}

static enum status find_panel(struct description *description, const char *name, struct panel **found,
                              struct error *error)
{
    for (*found = description->panels; *found < description->panels + description->count; ++*found)
        if (!strcasecmp((*found)->name, name))
            return STATUS_OK;
    if (description->count == PLACEMENT_MOST_PIECES)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d panels", PLACEMENT_MOST_PIECES);
    description->panels[description->count++] = description->usual;
    return text_format((*found)->name, PLACEMENT_NAME_SIZE, error, "%s", name);
}

static enum status keep_name(struct description *description, const char *text, const char **kept,
                             struct error *error)
{
    for (size_t i = 0; i < description->name_count; i++)
        if (!strcmp(*kept = description->names[i], text))
            return STATUS_OK;
    if (description->name_count == PLACEMENT_MOST_PIECES)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d files and datasets", PLACEMENT_MOST_PIECES);
    *kept = description->names[description->name_count];
    return text_format(description->names[description->name_count++], RULES_NAME_SIZE, error, "%s", text);
}

static enum status parse_bits(const char *text, uint32_t *bits, struct error *error)
{
    uint64_t number;
    TRY(parse_count(text, 0, UINT32_MAX, &number, error));
    *bits = (uint32_t)number;
    return STATUS_OK;
}

/* As mask3_goodbits, or in the older form mask_good, which is mask 0's. */
static enum status parse_mask(struct description *description, struct panel *panel, const char *key,
                              const char *text, struct error *error)
{
    static const char *const older[] = {"", "_file", "_good", "_bad", NULL};
    static const char *const newer[] = {"_data", "_file", "_goodbits", "_badbits", NULL};
    const char *rest = key + strlen("mask");
    const bool is_numbered = *rest >= '0' && *rest < '0' + RULES_PANEL_MASKS;
    const size_t n = is_numbered ? (size_t)(*rest++ - '0') : 0;
    size_t which;
    if (name_find(rest, is_numbered ? newer : older, "key", &which, error))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "unknown key '%s'; masks 0 to 7 have mask0_data, mask0_file, mask0_goodbits and mask0_badbits",
            key);
    if (which < 2)
        return keep_name(description, text, which ? &panel->mask_files[n] : &panel->mask_datasets[n], error);
    return parse_bits(text, which == 2 ? &panel->rules.masks[n].good_bits : &panel->rules.masks[n].bad_bits,
                      error);
}

static enum status parse_flagged(struct panel_rules *rules, const char *key, const char *text,
                                 struct error *error)
{
    double value;
    TRY(parse_real(text, -1e30, 1e30, &value, error));
    if (names_equal(key, "flag_lessthan"))
        rules->lowest = fmaxf(rules->lowest, (float)value);
    else if (names_equal(key, "flag_morethan"))
        rules->highest = fminf(rules->highest, (float)value);
    else if (!names_equal(key, "flag_equal"))
        return FAIL(error, STATUS_BAD_INPUT,
                    "unknown key '%s'; there are flag_equal, flag_lessthan and flag_morethan", key);
    else if (rules->flag_count == RULES_PANEL_FLAGS)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d values of flag_equal", RULES_PANEL_FLAGS);
    else
        rules->flagged[rules->flag_count++] = (float)value;
    return STATUS_OK;
}

static bool begins_with(const char *text, const char *start)
{
    return !strncasecmp(text, start, strlen(start));
}

static enum status parse_rule(struct description *description, struct panel *panel, const char *key,
                              const char *text, struct error *error)
{
    struct panel_rules *rules = &panel->rules;
    double number;
    if (names_equal(key, "data"))
        return keep_name(description, text, &panel->data, error);
    if (names_equal(key, "mask_edge_pixels"))
        return parse_bits(text, &rules->edge, error);
    if (begins_with(key, "mask"))
        return parse_mask(description, panel, key, text, error);
    if (begins_with(key, "flag_"))
        return parse_flagged(rules, key, text, error);
    if (names_equal(key, "no_index")) {
        if (!is_number(text))
            return parse_flag(text, &rules->is_bad, error);
        TRY(parse_real(text, -1e9, 1e9, &number, error));
        rules->is_bad = number != 0;
    } else if (names_equal(key, "adu_per_eV") || names_equal(key, "adu_per_photon")) {
        TRY(parse_real(text, 1e-15, 1e15, &number, error));
        rules->units = names_equal(key, "adu_per_eV") ? UNITS_KEV : UNITS_PHOTONS;
        rules->scale = 1 / (rules->units == UNITS_KEV ? 1000 * number : number);
    }
    return STATUS_OK;
}

static enum status parse_region(struct crystfel_rules *rules, const char *name, const char *key,
                                const char *text, struct error *error)
{
    static const char *const keys[] = {"min_x",  "max_x",  "min_y",  "max_y", "min_fs",
                                       "max_fs", "min_ss", "max_ss", "panel", NULL};
    const size_t bounds = COUNT_OF(rules->regions->bounds);
    struct bad_region *region = rules->regions;
    size_t which;
    while (region < rules->regions + rules->region_count && strcasecmp(region->name, name) != 0)
        region++;
    if (region == rules->regions + RULES_MOST_REGIONS)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d bad regions", RULES_MOST_REGIONS);
    rules->region_count += region == rules->regions + rules->region_count;
    TRY(text_format(region->name, sizeof region->name, error, "%s", name));
    TRY(name_find(key, keys, "key of a bad region", &which, error));
    if (which == 2 * bounds)
        return text_format(region->panel_name, sizeof region->panel_name, error, "%s", text);
    if (region->given && region->is_in_image != (which >= bounds))
        return FAIL(error, STATUS_BAD_INPUT, "%s has bounds both in x and y and in fs and ss", name);
    region->is_in_image = which >= bounds;
    region->given |= 1u << which % bounds;
    return parse_real(text, -1e30, 1e30, &region->bounds[which % bounds], error);
}

static enum status take_line(void *context, char *line, struct error *error)
{
    struct description *description = context;
    struct crystfel_rules *rules = description->rules;
    char *equals = strchr(line, '=');
    if (!equals)
        return FAIL(error, STATUS_BAD_INPUT, "expected KEY = VALUE");
    const char *text = equals + 1 + strspn(equals + 1, " \t");
    line[strcspn(line, " \t=")] = '\0';
    /* A key that is not recognised is passed over, so one with an invisible character must not be. */
    for (const char *at = line; *at; at++)
        if (!isgraph((unsigned char)*at))
            return FAIL(error, STATUS_BAD_INPUT, "its key holds a character that is not ASCII");
    char *slash = strchr(line, '/');
    const char *key = slash ? slash + 1 : line;
    struct panel *panel = &description->usual;
    if (slash) {
        *slash = '\0';
        if (begins_with(line, "bad"))
            return parse_region(rules, line, key, text, error);
        TRY(find_panel(description, line, &panel, error));
    }
    if (names_equal(key, "photon_energy") || names_equal(key, "wavelength"))
        return parse_beam(names_equal(key, "wavelength"), text, rules, error);
    if (names_equal(key, "detector_shift_x") || names_equal(key, "detector_shift_y")) {
        const size_t axis = names_equal(key, "detector_shift_y");
        return is_number(text) ? parse_quantity(text, lengths, &description->shifts[axis], error)
                               : parse_named(text, lengths, 1000, &rules->shifts[axis], error);
    }
    if (begins_with(key, "dim") && isdigit((unsigned char)key[3])) {
        rules->has_other_event_axis |= !strcmp(text, "%") && key[3] != '0';
        return parse_dimension(panel, (uint64_t)(key[3] - '0'), text, error);
    }
    /* A camera length is in m as a number, but in mm in a dataset. */
    if (names_equal(key, "clen") && !is_number(text))
        TRY(parse_named(text, lengths, 1, &rules->shifts[2], error));
    for (enum key i = 0; i < KEYS; i++)
        if (names_equal(key, key_names[i])) {
            panel->given[i] = true;
            return parse_value(i, text, &panel->values[i], error);
        }
    return parse_rule(description, panel, key, text, error);
}

static enum status add_mask(struct crystfel_rules *rules, const struct panel *panel, size_t n,
                            struct panel_mask *mask, struct error *error)
{
    const char *file = panel->mask_files[n] ? panel->mask_files[n] : "", *dataset = panel->mask_datasets[n];
    if (!dataset && *file)
        return FAIL(error, STATUS_BAD_INPUT, "panel %s has a mask%zu_file, but no mask%zu_data", panel->name,
                    n, n);
    if (!dataset)
        return STATUS_OK;
    for (mask->place = 0; mask->place < rules->mask_count; mask->place++)
        if (!strcmp(rules->masks[mask->place].file, file) &&
            !strcmp(rules->masks[mask->place].dataset, dataset))
            break;
    if (mask->place == RULES_MOST_MASKS)
        return FAIL(error, STATUS_BAD_INPUT, "more than %d masks", RULES_MOST_MASKS);
    rules->mask_count += mask->place == rules->mask_count;
    mask->is_used = true;
    snprintf(rules->masks[mask->place].file, RULES_NAME_SIZE, "%s", file);
    snprintf(rules->masks[mask->place].dataset, RULES_NAME_SIZE, "%s", dataset);
    return STATUS_OK;
}

/* A dataset or unit that is given only after a panel serves it too, as the keys that place it do. */
static enum status add_rules(const struct description *description, struct panel *panel,
                             struct panel_rules *own, struct error *error)
{
    struct crystfel_rules *rules = description->rules;
    const struct panel *usual = &description->usual;
    const char *data = panel->data ? panel->data : usual->data;
    *own = panel->rules;
    if (!own->units) {
        own->units = usual->rules.units;
        own->scale = usual->rules.scale;
    }
    if (own->units != rules->panels[0].units)
        return FAIL(error, STATUS_BAD_INPUT,
                    "panel %s does not have adu_per_eV or adu_per_photon as the first does", panel->name);
    /* A path with a placeholder names no dataset in particular. */
    if (data && !strchr(data, '%')) {
        rules->has_many_datasets |= rules->data[0] && strcmp(data, rules->data) != 0;
        snprintf(rules->data, sizeof rules->data, "%s", data);
    }
    for (size_t n = 0; n < RULES_PANEL_MASKS; n++) {
        if (!panel->mask_datasets[n] && !description->panels[description->count - 1].mask_datasets[n] &&
            usual->mask_datasets[n])
            return FAIL(error, STATUS_BAD_INPUT,
                        "mask %zu comes after the panels, so CrystFEL applies it to none", n);
        TRY(add_mask(rules, panel, n, &own->masks[n], error));
    }
    return STATUS_OK;
}

static enum status settle_region(const struct description *description, struct bad_region *region,
                                 struct error *error)
{
    if (region->given != (1u << COUNT_OF(region->bounds)) - 1)
        return FAIL(error, STATUS_BAD_INPUT, "%s lacks one of its four bounds", region->name);
    region->panel = SIZE_MAX;
    if (!region->is_in_image || !region->panel_name[0])
        return STATUS_OK;
    for (region->panel = 0; region->panel < description->count; region->panel++)
        if (!strcasecmp(description->panels[region->panel].name, region->panel_name))
            return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s is in panel %s, which there is not", region->name,
                region->panel_name);
}

static enum status add_patch(const struct description *description, struct panel panel, struct error *error)
{
    struct placement *placement = &description->rules->placement;
    struct panel_rules *rules = &description->rules->panels[placement->count];
    const struct vector *values = panel.values;
    for (enum key i = 0; i < KEYS; i++) {
        if (!panel.given[i])
            panel.values[i] = description->usual.values[i];
        panel.given[i] |= description->usual.given[i];
        if (!panel.given[i] && i < NEEDED_KEYS)
            return FAIL(error, STATUS_BAD_INPUT, "panel %s has no %s", panel.name, key_names[i]);
    }
    if (values[MAX_FS].x < values[MIN_FS].x || values[MAX_SS].x < values[MIN_SS].x)
        return FAIL(error, STATUS_BAD_INPUT, "panel %s has a max_fs or max_ss below its minimum", panel.name);
    bool has_distance = panel.given[CLEN] && !isnan(values[CLEN].x);
    double pitch = 1000 / values[RES].x;
    struct patch_axis axes[2];
    for (size_t slow = 0; slow < 2; slow++) {
        const struct vector *span = values + (slow ? MIN_SS : MIN_FS);
        axes[slow] =
            (struct patch_axis){.first = (uint32_t)span[0].x,
                                .count = (uint32_t)(span[1].x - span[0].x + 1),
                                .step = vector_add((struct vector){0}, pitch, values[slow ? SS : FS])};
    }
    const struct vector corner = {values[CORNER_X].x * pitch, values[CORNER_Y].x * pitch,
                                  (has_distance ? values[CLEN].x : 0) + values[COFFSET].x};
    bool fs_is_rows = panel.axes[0] < panel.axes[1];
    TRY(add_rules(description, &panel, rules, error));
    rules->is_turned = fs_is_rows;
    rules->pitch = pitch;
    placement->lacks_distance |= !has_distance;
    placement->patches[placement->count++] =
        (struct patch){.plane = (uint32_t)panel.plane,
                       .panel = (uint32_t)(rules - description->rules->panels),
                       .rows = axes[!fs_is_rows],
                       .cols = axes[fs_is_rows],
                       .origin = vector_add(vector_add(corner, 0.5, axes[0].step), 0.5, axes[1].step)};
    return STATUS_OK;
}

enum status crystfel_rules_parse(FILE *file, struct crystfel_rules *rules, struct error *error)
{
    struct description *description = calloc(1, sizeof *description);
    if (!description)
        return FAIL_NO_MEMORY(error);
    description->rules = rules;
    description->usual.rules = (struct panel_rules){.scale = 1, .lowest = -INFINITY, .highest = INFINITY};
    enum status status = placement_read_lines(file, ";#", take_line, description, error);
    if (!status && !description->count)
        status = FAIL(error, STATUS_BAD_INPUT, "holds no panel");
    for (size_t i = 0; i < description->count && !status; i++)
        status = add_patch(description, description->panels[i], error);
    for (size_t i = 0; i < rules->region_count && !status; i++)
        status = settle_region(description, &rules->regions[i], error);
    rules->shift = (struct vector){description->shifts[0], description->shifts[1], 0};
    free(description);
    return status;
}

enum status placement_parse_crystfel(FILE *file, struct placement *placement, struct error *error)
{
    struct crystfel_rules *rules = calloc(1, sizeof *rules);
    if (!rules)
        return FAIL_NO_MEMORY(error);
    const enum status status = crystfel_rules_parse(file, rules, error);
    *placement = rules->placement;
    placement_move(placement, rules->shift);
    free(rules);
    return status;
}
