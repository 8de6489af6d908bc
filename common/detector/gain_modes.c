#include "common/detector/gain_modes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/util.h"

enum {
    EPIX_GAIN_BITS = 0x0C,
    EPIX_HIGH_BIT = 0x10, /* the ASIC's `trbit`, which picks high gain over medium */

    GIVEN_PIXELS = 1,
    GIVEN_ASICS = 2,
    GIVEN_WHOLE = 4, /* the pixels' settings already hold those of their ASIC */

    STRAY_WORDS_ONE_IN = 100,
};

struct gain_mode {
    const char *name;
    uint8_t mask, setting;
    uint8_t planes[2];    /* before and after a pixel has switched */
    uint8_t longer_plane; /* the second, in constants that have GAIN_MOST_PLANES */
};

struct gain_family {
    const char *types[4];
    const struct gain_mode *modes; /* ended by one without a name */
    uint32_t planes;
    bool is_uhr; /* an ASIC's setting then replaces its pixels', unless it is 0 */
    const char *pixel_field, *asic_field;
    bool pixels_by_asic; /* and not as an image */
    uint32_t rows, cols, asic_rows, asic_cols;
    struct tile asics[GAIN_MOST_ASICS];
    uint16_t spare_bits; /* of a word, which the camera sets and psana drops */
};

/* The facts are from psana's UtilsEpix10ka.py and UtilsEpixUHR.py. */
static const struct gain_mode epix_modes[] = {
    {"FH", 0x1C, 0x1C, {0, 0}, 0},  {"FM", 0x1C, 0x0C, {1, 1}, 0},  {"FL", 0x0C, 0x08, {2, 2}, 0},
    {"AHL", 0x1C, 0x10, {3, 5}, 0}, {"AML", 0x1C, 0x00, {4, 6}, 0}, {NULL, 0, 0, {0, 0}, 0},
};

static const struct gain_mode uhr_modes[] = {
    {"FHG", 0x3B, 32, {0, 0}, 0},    {"FMG", 0x3B, 40, {1, 1}, 1},    {"FLG1", 0x33, 1, {2, 2}, 2},
    {"FLG2", 0x33, 33, {3, 3}, 3},   {"AHLG1", 0x3B, 16, {4, 2}, 8},  {"AHLG2", 0x3B, 48, {5, 3}, 9},
    {"AMLG1", 0x3B, 24, {6, 2}, 10}, {"AMLG2", 0x3B, 56, {7, 3}, 11}, {NULL, 0, 0, {0, 0}, 0},
};

#define EPIX .modes = epix_modes, .planes = 7, .pixel_field = "asicPixelConfig", .asic_field = "trbit"
#define UHR                                                                                                  \
    .modes = uhr_modes, .planes = 8, .is_uhr = true, .pixel_field = "gainCSVAsic", .asic_field = "gainAsic", \
    .pixels_by_asic = true, .rows = 336, .asic_rows = 168, .asic_cols = 192

static const struct gain_family families[] = {
    {.types = {"epix10ka", "epix", "epix10k"},
     EPIX,
     .pixels_by_asic = true,
     .rows = 352,
     .cols = 384,
     .asic_rows = 176,
     .asic_cols = 192,
     .asics = {{176, 192, 0, 0}, {0, 192, 1, 1}, {0, 0, 1, 1}, {176, 0, 0, 0}}},
    {.types = {"epixhr2x2"},
     EPIX,
     .rows = 288,
     .cols = 384,
     .asic_rows = 144,
     .asic_cols = 192,
     .asics = {{144, 0, 0, 0}, {0, 0, 0, 0}, {144, 192, 0, 0}, {0, 192, 0, 0}},
     .spare_bits = 1 << 14},
    {.types = {"epixuhr3x2"},
     UHR,
     .cols = 576,
     .asics =
         {{0, 0, 0, 1}, {0, 192, 0, 1}, {0, 384, 0, 1}, {168, 0, 1, 0}, {168, 192, 1, 0}, {168, 384, 1, 0}}},
    {.types = {"epixuhr"},
     UHR,
     .cols = 384,
     .asics = {{168, 0, 0, 0}, {0, 0, 0, 0}, {168, 192, 0, 0}, {0, 192, 0, 0}}},
};

static const struct gain_family *family_of(const char *type)
{
    for (const struct gain_family *family = families; family < families + COUNT_OF(families); family++)
        for (const char *const *name = family->types; *name; name++)
            if (!strcmp(*name, type))
                return family;
    return NULL;
}

bool detector_types_agree(const char *a, const char *b)
{
    return !strcmp(a, b) || (family_of(a) && family_of(a) == family_of(b));
}

void gain_modes_begin(struct gain_modes *modes, const char *type, const struct detector *detector,
                      uint32_t panels)
{
    *modes = (struct gain_modes){.family = family_of(type), .detector = detector, .panels = panels};
}

static size_t asic_pixels(const struct gain_family *family)
{
    return (size_t)family->asic_rows * family->asic_cols;
}

static size_t panel_pixels(const struct gain_family *family)
{
    return (size_t)family->rows * family->cols;
}

/* Gives the place in the panel's image of a pixel that is counted ASIC after ASIC. */
static size_t place_of(const struct gain_family *family, size_t stored)
{
    const struct tile *asic = &family->asics[stored / asic_pixels(family)];
    const size_t row = stored % asic_pixels(family) / family->asic_cols, col = stored % family->asic_cols;
    return (asic->row + (asic->flip_rows ? family->asic_rows - 1 - row : row)) * family->cols + asic->col +
           (asic->flip_cols ? family->asic_cols - 1 - col : col);
}

static enum status check_count(const char *field, uint64_t count, uint64_t needed, struct error *error)
{
    if (count == needed)
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "its gain mode is in a form that is not known: %s has %" PRIu64 " values, not %" PRIu64,
                field, count, needed);
}

enum status gain_modes_take(struct gain_modes *modes, uint32_t panel, const char *field, const uint8_t *bytes,
                            uint64_t count, struct error *error)
{
    const struct gain_family *family = modes->family;
    if (!family)
        return STATUS_OK;
    const size_t pixels = panel_pixels(family);
    /* Later versions of the DAQ give one array that holds all. */
    const bool is_whole = !strcmp(field, family->is_uhr ? "gainMap" : "cbitsConfig");
    if (!strcmp(field, family->asic_field)) {
        TRY(check_count(field, count, pixels / asic_pixels(family), error));
        memcpy(modes->asic_settings[panel], bytes, count);
        modes->given[panel] |= GIVEN_ASICS;
        return STATUS_OK;
    }
    if (!is_whole && (strcmp(field, family->pixel_field) != 0 || modes->given[panel] & GIVEN_WHOLE))
        return STATUS_OK;
    TRY(check_count(field, count, pixels, error));
    if (!modes->pixel_settings && !(modes->pixel_settings = calloc(modes->panels, pixels)))
        return FAIL_NO_MEMORY(error);
    const bool by_asic = is_whole ? family->is_uhr : family->pixels_by_asic;
    for (size_t i = 0; i < pixels; i++)
        modes->pixel_settings[panel * pixels + (by_asic ? place_of(family, i) : i)] = bytes[i];
    modes->given[panel] |= is_whole ? GIVEN_WHOLE : GIVEN_PIXELS;
    return STATUS_OK;
}

static uint8_t mode_of(const struct gain_family *family, bool is_whole, uint8_t of_pixel, uint8_t of_asic)
{
    const uint8_t setting = is_whole         ? of_pixel
                            : family->is_uhr ? (of_asic ? of_asic : of_pixel)
                                             : (of_pixel & EPIX_GAIN_BITS) | (of_asic ? EPIX_HIGH_BIT : 0);
    for (uint8_t mode = 0; family->modes[mode].name; mode++)
        if ((setting & family->modes[mode].mask) == family->modes[mode].setting)
            return mode;
    return GAIN_NO_MODE;
}

static enum status settle_panel(struct gain_modes *modes, uint32_t panel, struct error *error)
{
    const struct gain_family *family = modes->family;
    const size_t pixels = panel_pixels(family);
    const uint8_t given = modes->given[panel];
    if (!(given & GIVEN_WHOLE) && given != (GIVEN_PIXELS | GIVEN_ASICS))
        return FAIL(error, STATUS_BAD_INPUT,
                    "the gain mode of its panel %u is not known, as Configure lacks %s", panel,
                    given & GIVEN_PIXELS ? family->asic_field : family->pixel_field);
    for (size_t i = 0; i < pixels; i++) {
        const size_t at = panel * pixels + place_of(family, i);
        modes->of_pixel[at] = mode_of(family, given & GIVEN_WHOLE, modes->pixel_settings[at],
                                      modes->asic_settings[panel][i / asic_pixels(family)]);
        modes->counts[modes->of_pixel[at]]++;
    }
    return STATUS_OK;
}

enum status gain_modes_settle(struct gain_modes *modes, struct error *error)
{
    static const uint8_t none[DETECTOR_MAX_PANELS];
    const struct gain_family *family = modes->family;
    const struct detector *detector = modes->detector;
    if (!memcmp(modes->given, none, sizeof none))
        return STATUS_OK;
    if (detector->rows != family->rows || detector->cols != family->cols)
        return FAIL(error, STATUS_BAD_INPUT, "its gain modes are for panels of %u x %u, but %s has %u x %u",
                    family->rows, family->cols, detector->name, detector->rows, detector->cols);
    const size_t count = modes->panels * panel_pixels(family);
    if (!modes->of_pixel && !(modes->of_pixel = calloc(count, 1)))
        return FAIL_NO_MEMORY(error);
    memset(modes->counts, 0, sizeof modes->counts);
    for (uint32_t panel = 0; panel < modes->panels; panel++)
        TRY(settle_panel(modes, panel, error));
    if (2 * modes->counts[GAIN_NO_MODE] > count)
        return FAIL(error, STATUS_BAD_INPUT,
                    "Configure puts most of its pixels into no gain mode that is known");
    /* One mode throughout has the same signature in any number of panels. */
    const bool is_uniform = modes->counts[modes->of_pixel[0]] == count;
    modes->signature = is_uniform ? 1u + modes->of_pixel[0] : XXH3_64bits(modes->of_pixel, count);
    return STATUS_OK;
}

enum status gain_modes_copy(const struct gain_modes *modes, struct gain_modes *copy, struct error *error)
{
    *copy = *modes;
    copy->pixel_settings = NULL;
    if (!modes->of_pixel)
        return STATUS_OK;
    const size_t count = modes->panels * panel_pixels(modes->family);
    if (!(copy->of_pixel = malloc(count)))
        return FAIL_NO_MEMORY(error);
    memcpy(copy->of_pixel, modes->of_pixel, count);
    return STATUS_OK;
}

struct short_text gain_modes_text(const struct gain_modes *modes)
{
    struct short_text list = {""};
    const uint64_t all = modes->panels * panel_pixels(modes->family);
    for (size_t mode = 0; mode <= GAIN_NO_MODE; mode++) {
        if (!modes->counts[mode])
            continue;
        text_append(list.text, sizeof list.text, "%s%s", list.text[0] ? ", " : "",
                    mode == GAIN_NO_MODE ? "none" : modes->family->modes[mode].name);
        if (modes->counts[mode] == all)
            return list;
        text_append(list.text, sizeof list.text, " in %.3g%%",
                    100 * (double)modes->counts[mode] / (double)all);
    }
    text_append(list.text, sizeof list.text, " of the pixels");
    return list;
}

uint64_t gain_modes_count(const struct gain_modes *modes, const char *name)
{
    for (size_t mode = 0; modes->family && modes->family->modes[mode].name; mode++)
        if (!strcmp(modes->family->modes[mode].name, name))
            return modes->counts[mode];
    return 0;
}

bool gain_modes_fit_planes(const struct gain_modes *modes, uint64_t planes)
{
    return planes == modes->family->planes || (modes->family->is_uhr && planes == GAIN_MOST_PLANES);
}

bool gain_modes_fit_offsets(const struct gain_modes *modes, uint64_t planes)
{
    return modes->family->is_uhr && planes == GAIN_MOST_PLANES - modes->family->planes;
}

int gain_mode_offset_plane(const struct gain_modes *modes, uint8_t mode, uint32_t code)
{
    return mode == GAIN_NO_MODE
               ? -1
               : (int)gain_mode_plane(modes, mode, code, GAIN_MOST_PLANES) - (int)modes->family->planes;
}

uint32_t gain_mode_plane(const struct gain_modes *modes, uint8_t mode, uint32_t code, uint64_t planes)
{
    const struct gain_mode *row = &modes->family->modes[mode];
    return code && planes == GAIN_MOST_PLANES ? row->longer_plane : row->planes[code != 0];
}

bool gain_modes_are_described(const struct gain_modes *modes)
{
    const struct detector *detector = modes->detector;
    const uint8_t mode = modes->of_pixel[0];
    bool names_planes = false, agrees = modes->signature == 1u + mode;
    for (uint32_t i = 0; i < detector->range_count; i++) {
        const struct gain_range *range = &detector->ranges[i];
        names_planes |= range->plane != i;
        agrees = agrees && range->plane == gain_mode_plane(modes, mode, range->code, modes->family->planes);
    }
    return agrees || !names_planes;
}

VECTORISED static size_t count_stray(const uint16_t *words, size_t count, uint16_t unknown, uint16_t *seen)
{
    uint32_t stray = 0;
    uint16_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        stray += (words[i] & unknown) != 0;
        bits |= words[i] & unknown;
    }
    *seen = bits;
    return stray;
}

enum status gain_modes_check_words(const struct gain_modes *modes, const uint16_t *words, size_t count,
                                   struct error *error)
{
    const struct gain_family *family = modes->family;
    const struct word_layout *word = &modes->detector->word;
    const uint32_t known = ((1u << word->adc_bits) - 1) << word->adc_shift |
                           ((1u << word->range_bits) - 1) << word->range_shift |
                           (family ? family->spare_bits : 0);
    uint16_t seen;
    const size_t stray = count_stray(words, count, (uint16_t)~known, &seen);
    /* psana drops such bits from an ePix's words as we do, so a few flipped ones change nothing. */
    if (stray <= (family ? count / STRAY_WORDS_ONE_IN : 0))
        return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT,
                "%zu of its %zu words have bits (0x%04X) that belong to neither the ADC's field nor the "
                "range's of %s; %s",
                stray, count, seen, modes->detector->name,
                family && family->is_uhr
                    ? "the camera's gain expansion sends float16 in their place, which is not modelled"
                    : "give the --detector's `word` its true adc-bits");
}

void gain_modes_free(struct gain_modes *modes)
{
    free(modes->pixel_settings);
    free(modes->of_pixel);
    modes->pixel_settings = modes->of_pixel = NULL;
}
