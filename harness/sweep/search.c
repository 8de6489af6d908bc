#include "harness/sweep/search.h"

#include <math.h>

#include "common/base/util.h"
#include "common/io/json_file.h"
#include "harness/sweep/summary.h"
#include "harness/verify/verify.h"

/* An undecided setting is worth more events only if its ratio is this much above the recommended one's. */
#define WORTHWHILE 1.02

/* Amounts are tried on a ladder with ten rungs to a decade, of which rung 0 is 1 keV or 100% of beam time. */
enum {
    DECADE = 10,
    LOWEST_RUNG = -3 * DECADE,
    HIGHEST_RUNG = 3 * DECADE,
    LEAST_TIME_RUNG = -13,
    MOST_TIME_RUNG = -6,
    NO_RUNG = HIGHEST_RUNG + 1,
};

static double value_of_rung(int rung)
{
    static const double steps[DECADE] = {100, 125, 160, 200, 250, 320, 400, 500, 630, 800};
    const int above = rung - LOWEST_RUNG, decades = above / DECADE;
    return steps[above % DECADE] * pow(10, decades) / 1e5;
}

static struct setting on_rung(enum codec codec, int rung)
{
    return setting_of(codec, value_of_rung(rung));
}

/* These are the rungs that a codec has been tried on. Each is NO_RUNG where there is none. */
struct bracket {
    int passing; /* the highest that passes */
    int above;   /* the lowest that does not, above that one */
    int tried;   /* their number */
};

static struct bracket bracket_of(const json_t *summary, enum codec codec)
{
    struct bracket bracket = {NO_RUNG, NO_RUNG, 0};
    for (int rung = HIGHEST_RUNG; rung >= LOWEST_RUNG; rung--) {
        const struct setting setting = on_rung(codec, rung);
        const json_t *entry = summary_find(summary, &setting);
        bracket.tried += entry != NULL;
        if (entry && bracket.passing == NO_RUNG)
            *(has_verdict(entry, "pass") ? &bracket.passing : &bracket.above) = rung;
    }
    return bracket;
}

/* Steps that double lead from `start` to a bracket, which is then halved. Returns NO_RUNG at the end. */
static int next_rung(struct bracket bracket, int start, int lowest, int highest)
{
    const int step = 1 << min_u64((uint64_t)bracket.tried, 6) >> 1;
    if (!bracket.tried || (bracket.passing == LOWEST_RUNG && bracket.tried == 1))
        return start;
    if (bracket.passing == NO_RUNG)
        return bracket.above <= lowest ? NO_RUNG : (int)fmax(bracket.above - step, lowest);
    if (bracket.above == NO_RUNG)
        return bracket.passing >= highest ? NO_RUNG : (int)fmin(bracket.passing + step, highest);
    const int gap = bracket.above - bracket.passing;
    if (gap == 1)
        return NO_RUNG;
    /* The pilot lies far below the answer, so the steps go on from above until one passes. */
    return bracket.above - (bracket.passing == LOWEST_RUNG && step < gap / 2 ? step : gap / 2);
}

struct setting search_pilot(const struct setting_list *codecs)
{
    for (size_t i = 0; i < codecs->count; i++)
        if (codecs->items[i].error_bound > 0)
            return on_rung(codecs->items[i].codec, LOWEST_RUNG);
    return codecs->items[0];
}

bool search_next(const struct setting_list *codecs, const json_t *summary, struct setting *next)
{
    const struct setting pilot = search_pilot(codecs);
    const bool pilot_passes = pilot.error_bound == 0 || has_verdict(summary_find(summary, &pilot), "pass");
    int start = 0;
    for (const struct setting *one = codecs->items; one < codecs->items + codecs->count; one++) {
        *next = *one;
        const bool is_timed = one->extra_beam_time > 0, is_bounded = one->error_bound > 0;
        if (!is_bounded && !summary_find(summary, one))
            return true;
        if (!(is_bounded || is_timed) || !pilot_passes)
            continue;
        const struct bracket bracket = bracket_of(summary, one->codec);
        const int rung = is_timed ? next_rung(bracket, -DECADE, LEAST_TIME_RUNG, MOST_TIME_RUNG)
                                  : next_rung(bracket, start, LOWEST_RUNG, HIGHEST_RUNG);
        if (rung != NO_RUNG) {
            *next = on_rung(one->codec, rung);
            return true;
        }
        if (is_bounded && bracket.passing != NO_RUNG && bracket.passing != LOWEST_RUNG)
            start = bracket.passing;
    }
    return false;
}

static bool is_promising(const json_t *summary, const json_t *entry, uint64_t most_events)
{
    return has_verdict(entry, "too_little_data") && json_number_at(entry, "events_needed") > 0 &&
           json_number_at(entry, "events_needed") <= (double)most_events &&
           json_number_at(entry, "ratio") >
               WORTHWHILE * json_number_at(json_object_get(summary, "recommended"), "ratio");
}

bool search_reopen(const json_t *summary, uint64_t events, struct setting *next)
{
    const json_t *settings = json_object_get(summary, "settings"), *best = NULL;
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *entry = json_array_get(settings, i);
        if (is_promising(summary, entry, events) && json_number_at(entry, "events") < (double)events &&
            json_number_at(entry, "ratio") > json_number_at(best, "ratio"))
            best = entry;
    }
    if (best)
        *next = summary_setting(best);
    return best;
}

uint64_t search_events_wanted(const json_t *summary, uint64_t events, uint64_t budget)
{
    const json_t *settings = json_object_get(summary, "settings");
    uint64_t wanted = 0;
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *entry = json_array_get(settings, i);
        if (is_promising(summary, entry, budget))
            wanted = max_u64(wanted, (uint64_t)json_number_at(entry, "events_needed"));
    }
    /* At least twice as many, so that all the rounds together cost no more than twice the last. */
    return wanted && events < budget ? clamp_u64(wanted, min_u64(2 * events, budget), budget) : 0;
}
