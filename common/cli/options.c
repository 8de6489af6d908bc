/* Turns an option's text into its value, and back. */
#include "common/cli/option_table.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/detector/detector.h"
#include "common/detector/timing.h"
#include "common/link/datadev.h"
#include "common/reduction/plug_in.h"

static enum status parse_rate(const char *text, double *rate, struct error *error)
{
    static const struct unit units[] = {{"kHz", 1e3}, {"Hz", 1}, {"", 1}, {NULL, 0}};
    /* The machine's names for its fixed rates, and the pulses between their triggers. */
    static const struct {
        double name, pulses;
    } fixed[] = {{33e3, 28}, {35e3, 26}, {71e3, 13}};

    if (parse_quantity(text, units, rate, error)) {
        error_prefix(error, "expected lockstep or a rate");
        return STATUS_BAD_INPUT;
    }
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (*rate == fixed[i].name && strcasestr(text, "kHz"))
            *rate = TIMING_BASE_RATE_HZ / fixed[i].pulses;
    return STATUS_OK;
}

static enum status parse_measure(const struct option_entry *entry, const char *text, double *value,
                                 struct error *error)
{
    static const struct unit times[] = {{"s", 1},    {"ms", 1e-3}, {"us", 1e-6},
                                        {"min", 60}, {"h", 3600},  {NULL, 0}};
    bool rate = entry->kind == OPTION_RATE;
    if (rate && names_equal(text, "lockstep")) {
        *value = 0;
        return STATUS_OK;
    }
    TRY(rate ? parse_rate(text, value, error) : parse_quantity(text, times, value, error));
    if (*value < entry->low || *value > entry->high)
        return FAIL(error, STATUS_BAD_INPUT, "%s is outside %g to %g %s", text, entry->low, entry->high,
                    rate ? "Hz" : "s");
    return STATUS_OK;
}

static enum status parse_share(const struct option_entry *entry, const char *text, double *share,
                               struct error *error)
{
    static const struct unit percent[] = {{"%", 1}, {"", 100}, {NULL, 0}};
    TRY(parse_quantity(text, percent, share, error));
    *share /= 100;
    if (*share < entry->low || *share > entry->high)
        return FAIL(error, STATUS_BAD_INPUT, "%s is outside %g%% to %g%%", text, 100 * entry->low,
                    100 * entry->high);
    return STATUS_OK;
}

static bool energy_has_unit(const char *text)
{
    return strcasestr(text, "eV") != NULL;
}

static enum status parse_energy(const struct option_entry *entry, const char *text, double *kev,
                                struct error *error)
{
    static const struct unit units[] = {{"keV", 1}, {"eV", 1}, {NULL, 0}};
    const bool has_unit = energy_has_unit(text);
    TRY(has_unit ? parse_quantity(text, units, kev, error)
                 : parse_real(text, -INFINITY, INFINITY, kev, error));
    /* Dividing gives the very number that the same energy in keV gives, and multiplying by 0.001 does not. */
    if (has_unit && !strcasestr(text, "keV"))
        *kev /= 1000;
    if (*kev >= entry->low && *kev <= entry->high)
        return STATUS_OK;
    error_format(error, "%s is outside %g to %g keV", text, entry->low, entry->high);
    if (!has_unit && *kev > entry->high && *kev <= 1000 * entry->high)
        text_append(error->message, sizeof error->message, "; if it is in eV, write %geV", *kev);
    return STATUS_BAD_INPUT;
}

static enum status parse_common_mode(const char *text, struct common_mode_settings *settings,
                                     struct error *error)
{
    char copy[128], *rest;
    const char *words[5] = {NULL, NULL, NULL, "10", NULL};
    size_t count = 0;
    uint64_t algorithm, passes, least;
    double largest;
    *settings = (struct common_mode_settings){0};
    if (names_equal(text, "off"))
        return STATUS_OK;
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    for (char *word = strtok_r(copy, "(), ", &rest); word && count < COUNT_OF(words);
         word = strtok_r(NULL, "(), ", &rest))
        words[count++] = word;
    if (count < 3 || count > 4 || parse_count(words[0], 7, 7, &algorithm, error))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is neither off nor 7,MODE,ADU[,PIXELS] as in psana", text);
    TRY(parse_count(words[1], 0, COMMON_MODE_ROWS | COMMON_MODE_COLUMNS | COMMON_MODE_BANKS, &passes, error));
    TRY(parse_real(words[2], 0, 1e9, &largest, error));
    TRY(parse_count(words[3], 0, DETECTOR_MAX_PIXELS, &least, error));
    *settings = (struct common_mode_settings){(uint32_t)passes, (uint32_t)least, (float)largest};
    return STATUS_OK;
}

static enum status parse_card(const char *text, struct card_settings *card, struct error *error)
{
    size_t choice = CARD_C1100;
    bool real = datadev_is_address(text);
    if (!real)
        TRY(name_find(text, card_names, "card", &choice, error));
    card->kind = (enum card_kind)choice;
    return text_format(card->paths, PATH_MAX, error, "%s", real ? text : "");
}

void option_choices(const struct option_entry *entry, const char *names[CHOICES_MAX])
{
    memset((void *)names, 0, CHOICES_MAX * sizeof *names);
    for (size_t i = 0; entry->choices && i + 1 < CHOICES_MAX && (!i || names[i - 1]); i++)
        names[i] = *(const char *const *)((const char *)entry->choices + i * entry->choice_stride);
}

enum status option_parse(void *values, const struct option_entry *entry, const char *text,
                         struct error *error)
{
    void *value = (char *)values + entry->offset;
    const char *choices[CHOICES_MAX];
    size_t choice;
    if (!*text)
        return FAIL(error, STATUS_BAD_INPUT, "the value is empty");
    if (entry->named_offset)
        ((bool *)values)[entry->named_offset] = true;
    switch (entry->kind) {
    case OPTION_CARD:
        return parse_card(text, value, error);
    case OPTION_CHOICE:
        option_choices(entry, choices);
        TRY(plug_in_find_name(text, choices, entry->name, &choice, error));
        store_u32(value, (uint32_t)choice);
        return STATUS_OK;
    case OPTION_COUNT:
        if (entry->takes_all && names_equal(text, "all")) {
            store_u64(value, UINT64_MAX);
            return STATUS_OK;
        }
        return parse_count(text, (uint64_t)entry->low, (uint64_t)entry->high, value, error);
    case OPTION_REAL:
        return parse_real(text, entry->low, entry->high, value, error);
    case OPTION_ENERGY:
        return parse_energy(entry, text, value, error);
    case OPTION_SHARE:
        return parse_share(entry, text, value, error);
    case OPTION_TIME:
    case OPTION_RATE:
        return parse_measure(entry, text, value, error);
    case OPTION_FLAG:
        return parse_flag(text, value, error);
    case OPTION_COMMON_MODE:
        return parse_common_mode(text, value, error);
    case OPTION_FAULTS:
        return fault_requests_add(value, text, error);
    default:
        return text_format(value, PATH_MAX, error, "%s", text);
    }
}

/* Gives the place of `name` among the given options, or else the first free one. */
static size_t place_among_given(const struct options *options, const char *name)
{
    size_t free_place = 0;
    for (size_t i = OPTIONS_MAX; i-- > 0;) {
        if (!options->given[i])
            free_place = i;
        else if (!strcmp(options->given[i], name))
            return i;
    }
    return free_place;
}

static char *values_of(struct options *options, const struct option_entry *entry)
{
    return entry->is_own ? options->own : (char *)options;
}

enum status option_set(struct options *options, const struct option_entry *entry, const char *text,
                       struct error *error)
{
    options->given[place_among_given(options, entry->name)] = entry->name;
    if (entry->kind == OPTION_ENERGY && entry->group != OPTIONS_FRAMES && energy_has_unit(text))
        options->typed_as_energy = entry->name;
    if (!options->takes_lists || !entry->list)
        return option_parse(values_of(options, entry), entry, text, error);
    options->scenario.lists[entry->list][0] = '\0';
    return option_list_append(options, entry, text, error);
}

/* With 15 digits where those give the same number back, so that 0.1 stays 0.1. */
static void format_real(char text[PATH_MAX], double value, const char *unit)
{
    snprintf(text, PATH_MAX, "%.15g%s", value, unit);
    if (strtod(text, NULL) != value)
        snprintf(text, PATH_MAX, "%.17g%s", value, unit);
}

void option_get(const struct scenario *scenario, const struct option_entry *entry, char text[PATH_MAX])
{
    const char *value = (const char *)scenario + entry->offset;
    const struct common_mode_settings *common_mode = &scenario->detector.common_mode;
    const char *choices[CHOICES_MAX];
    snprintf(text, PATH_MAX, "%s", scenario->lists[entry->list]);
    if (text[0])
        return;
    switch (entry->kind) {
    case OPTION_CARD:
        snprintf(text, PATH_MAX, "%s", card_name(&scenario->link.card));
        break;
    case OPTION_CHOICE:
        option_choices(entry, choices);
        if (entry->fallback || ((const bool *)scenario)[entry->named_offset])
            snprintf(text, PATH_MAX, "%s", choices[load_u32(value)]);
        break;
    case OPTION_COUNT:
        if (entry->takes_all && load_u64(value) == UINT64_MAX)
            snprintf(text, PATH_MAX, "all");
        else if (load_u64(value) || entry->fallback)
            snprintf(text, PATH_MAX, "%" PRIu64, load_u64(value));
        break;
    case OPTION_REAL:
    case OPTION_ENERGY:
    case OPTION_SHARE:
        if (load_f64(value) != 0 || entry->fallback)
            format_real(text, load_f64(value), "");
        break;
    case OPTION_TIME:
        if (load_f64(value) > 0 || entry->fallback)
            format_real(text, load_f64(value), "s");
        break;
    case OPTION_RATE:
        if (load_f64(value) == 0 || load_f64(value) == TIMING_RATE_35KHZ)
            snprintf(text, PATH_MAX, "%s", load_f64(value) == 0 ? "lockstep" : "35kHz");
        else
            format_real(text, load_f64(value), "Hz");
        break;

    case OPTION_FAULTS:
        fault_requests_format(&scenario->faults, text, PATH_MAX);
        break;
    case OPTION_COMMON_MODE:
        snprintf(text, PATH_MAX, "off");
        if (common_mode->passes)
            snprintf(text, PATH_MAX, "7,%u,%.9g,%u", common_mode->passes, common_mode->largest,
                     common_mode->least_pixels);
        break;
    default:
        snprintf(text, PATH_MAX, "%s", value);
    }
}

void option_clear(struct options *options, const struct option_entry *entry)
{
    char *values = values_of(options, entry);
    if (entry->fallback)
        option_parse(values, entry, entry->fallback, &(struct error){""});
    else
        memset(values + entry->offset, 0,
               entry->kind == OPTION_FLAG     ? sizeof(bool)
               : entry->kind == OPTION_CHOICE ? sizeof(uint32_t)
                                              : sizeof(uint64_t));
    if (entry->named_offset)
        ((bool *)values)[entry->named_offset] = false;
    options->given[place_among_given(options, entry->name)] = NULL;
}

void options_set_defaults(struct options *options)
{
    static const char *none[1];
    memset(options, 0, sizeof *options);
    options->arguments = none;
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        option_clear(options, entry);
}

bool options_given(const struct options *options, const char *name)
{
    return options->given[place_among_given(options, name)] != NULL;
}

const char *options_first_given(const struct options *options, unsigned groups)
{
    for (const struct option_entry *entry = option_table; entry->name; entry++)
        if (entry->group & groups && options_given(options, entry->name))
            return entry->name;
    return NULL;
}

struct output_guard options_guard(const struct options *options)
{
    struct output_guard guard = {options->force, .offers_force = true, .inputs = {options->golden}};
    size_t count = 1;
    for (const struct option_entry *entry = option_table; entry->name; entry++) {
        const char *value = (const char *)options + entry->offset;
        if (option_names_file(entry, value))
            guard.inputs[count++] = value;
    }
    for (unsigned i = 0; i < options->argument_count && count + 1 < GUARD_INPUTS_MAX; i++)
        guard.inputs[count++] = options->arguments[i];
    return guard;
}

enum status options_claim(const struct options *options, const char *path, const struct output_kind *kind,
                          struct output **output, struct error *error)
{
    const struct output_guard guard = options_guard(options);
    return output_claim(&guard, path, kind, output, error);
}
