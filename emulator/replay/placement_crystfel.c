/* CrystFEL's geometry: PANEL/KEY = VALUE, where a key alone serves the panels that follow. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/text.h"
#include "emulator/replay/placement.h"
#include "emulator/scenes/geometry.h"

/* The keys that place a panel. The many others are for indexing. */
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
};

struct description {
    struct placement *placement;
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

static enum status parse_value(enum key key, const char *text, struct vector *value, struct error *error)
{
    static const struct unit lengths[] = {{"m", 1000}, {"mm", 1}, {"", 1000}, {NULL, 0}};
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

static enum status parse_beam(bool wavelength, const char *text, double *kev, struct error *error)
{
    static const struct unit energies[] = {{"eV", 1e-3}, {"keV", 1}, {"", 1e-3}, {NULL, 0}};
    static const struct unit lengths[] = {{"m", 1e10}, {"A", 1}, {"", 1e10}, {NULL, 0}};
    if (!is_number(text))
        return STATUS_OK;
    TRY(parse_quantity(text, wavelength ? lengths : energies, kev, error));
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

static enum status take_line(void *context, char *line, struct error *error)
{
    struct description *description = context;
    char *equals = strchr(line, '=');
    if (!equals)
        return FAIL(error, STATUS_BAD_INPUT, "expected KEY = VALUE");
    const char *text = equals + 1 + strspn(equals + 1, " \t");
    line[strcspn(line, " \t=")] = '\0';
    char *slash = strchr(line, '/');
    const char *key = slash ? slash + 1 : line;
    struct panel *panel = &description->usual;
    if (slash) {
        *slash = '\0';
        if (!strncasecmp(line, "bad", strlen("bad")))
            return STATUS_OK;
        TRY(find_panel(description, line, &panel, error));
    }
    if (names_equal(key, "photon_energy") || names_equal(key, "wavelength"))
        return parse_beam(names_equal(key, "wavelength"), text, &description->placement->photon_kev, error);
    if (!strncasecmp(key, "dim", strlen("dim")) && isdigit((unsigned char)key[3]))
        return parse_dimension(panel, (uint64_t)(key[3] - '0'), text, error);
    for (enum key i = 0; i < KEYS; i++)
        if (names_equal(key, key_names[i])) {
            panel->given[i] = true;
            return parse_value(i, text, &panel->values[i], error);
        }
    return STATUS_OK;
}

static enum status add_patch(const struct description *description, struct panel panel, struct error *error)
{
    struct placement *placement = description->placement;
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
    placement->lacks_distance |= !has_distance;
    placement->patches[placement->count++] =
        (struct patch){.plane = (uint32_t)panel.plane,
                       .rows = axes[!fs_is_rows],
                       .cols = axes[fs_is_rows],
                       .origin = vector_add(vector_add(corner, 0.5, axes[0].step), 0.5, axes[1].step)};
    return STATUS_OK;
}

enum status placement_parse_crystfel(FILE *file, struct placement *placement, struct error *error)
{
    struct description *description = calloc(1, sizeof *description);
    if (!description)
        return FAIL_NO_MEMORY(error);
    description->placement = placement;
    enum status status = placement_read_lines(file, ";#", take_line, description, error);
    if (!status && !description->count)
        status = FAIL(error, STATUS_BAD_INPUT, "holds no panel");
    for (size_t i = 0; i < description->count && !status; i++)
        status = add_patch(description, description->panels[i], error);
    free(description);
    return status;
}
