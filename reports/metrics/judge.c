#include "reports/metrics/judge.h"

#include "common/base/util.h"
#include "common/io/json_file.h"
#include "reports/metrics/experiment.h"
#include "reports/metrics/findings.h"

/* A small element that is no further beyond its limit than this many times its `chance` holds up no pass. */
#define BY_CHANCE 3.5

/* The small elements are hundreds, so their intervals are this much wider, or one would fail by chance. */
#define AMONG_MANY 1.5

/* Where the frames give a gate no value or no uncertainty, these many times as many are the next to try. */
#define BLIND_GROWTH 4
#define FEWEST_USEFUL_EVENTS 16

/* These go from the best to the worst. */
enum outcome {
    REPORTED,
    NOT_APPLICABLE,
    PASS,
    TOO_LITTLE_DATA,
    NOT_JUDGED,
    FAILED,
};

static const char *const outcome_names[] = {"reported",        "not_applicable", "pass",
                                            "too_little_data", "not_judged",     "fail"};

struct finding {
    struct estimate estimate;
    enum outcome outcome;
    size_t element;
    const char *reason;
    double growth; /* the factor on the events that would decide every element; 0 where none is known */
    double reach;  /* the largest bias that the data leave possible, in standard errors of the originals */
};

static struct finding without_value(enum outcome outcome, const char *reason)
{
    return (struct finding){.estimate = {NAN, NAN, NAN, NAN}, .outcome = outcome, .reason = reason};
}

static enum outcome outcome_of(struct estimate estimate, struct limit limit)
{
    if (!limit.set)
        return REPORTED;
    if (estimate.low >= limit.low && estimate.high <= limit.high)
        return PASS;
    return estimate.low > limit.high || estimate.high < limit.low ? FAILED : TOO_LITTLE_DATA;
}

/* It is negative within the limit. */
static double excess(double value, struct limit limit)
{
    return fmax(value - limit.high, limit.low - value);
}

static double badness(const struct metric *metric, double value, struct limit limit)
{
    if (limit.set)
        return excess(value, limit);
    return metric->sense == LIMITS_ABOVE ? value : fabs(value - metric->ideal);
}

/* The interval must shrink until it lies on the value's side of the limit, with a standard error to spare
 * because the value will move. A value that is just noise falls with its interval, however near the limit. */
static double growth_to_decide(const struct metric *metric, struct estimate estimate, struct limit limit)
{
    const bool upper = estimate.value - limit.high >= limit.low - estimate.value;
    const double beyond = excess(estimate.value, limit);
    const double margin =
        upper == (beyond < 0) ? estimate.high - estimate.value : estimate.value - estimate.low;
    const double offset = fabs(estimate.value - metric->ideal);
    if (metric->rare && offset == 0)
        return margin / -beyond;
    double ratio = (margin + estimate.uncertainty) / fabs(beyond), room = -excess(metric->ideal, limit);
    if (!metric->own && offset < margin && room > 0)
        ratio = fmin(ratio, (offset + margin + estimate.uncertainty) / room);
    return metric->squared ? square(square(ratio)) : square(ratio);
}

/* A large element may hide any bias within its interval. A small one counts only for a bias that it shows. */
static double reach_of(struct estimate estimate, double noise, bool small)
{
    if (small)
        return estimate.low > 0 || estimate.high < 0 ? fabs(estimate.value) / noise : 0;
    return relative(fmax(fabs(estimate.low), fabs(estimate.high)), noise);
}

static struct finding find_worst(const struct tally *tally, const struct metric *metric, struct limit limit)
{
    struct finding worst =
        without_value(metric->vacuous ? NOT_APPLICABLE
                      : limit.set     ? TOO_LITTLE_DATA
                                      : REPORTED,
                      metric->undefined ? metric->undefined : "the frames give it no value");
    double growth = 0, reach = 0;
    for (size_t i = 0; i < max_u64(metric->elements, 1); i++) {
        const double chance = metric->chance ? metric->chance(tally, i) : 0;
        if (!isfinite(chance))
            continue;
        struct estimate estimate = tally_estimate(tally, metric, i);
        if (isnan(estimate.value))
            continue;
        if (chance > 0) {
            estimate.low -= (AMONG_MANY - 1) * (estimate.value - estimate.low);
            estimate.high += (AMONG_MANY - 1) * (estimate.high - estimate.value);
        }
        enum outcome outcome = outcome_of(estimate, limit);
        if (metric->noise)
            reach = fmax(reach, reach_of(estimate, metric->noise(tally, i), chance > 0));
        const bool is_shown = metric->heeds_shown_bias && (estimate.low > 0 || estimate.high < 0);
        const bool stands = outcome == FAILED || (is_shown && outcome == TOO_LITTLE_DATA);
        if (chance > 0 && !stands && badness(metric, estimate.value, limit) <= BY_CHANCE * chance)
            continue;
        if (outcome == TOO_LITTLE_DATA)
            growth = fmax(growth, growth_to_decide(metric, estimate, limit));
        if (isnan(worst.estimate.value) || outcome > worst.outcome ||
            (outcome == worst.outcome &&
             badness(metric, estimate.value, limit) > badness(metric, worst.estimate.value, limit)))
            worst = (struct finding){.estimate = estimate, .outcome = outcome, .element = i};
    }
    if (worst.outcome == TOO_LITTLE_DATA && !worst.reason)
        worst.reason = isnan(worst.estimate.uncertainty) ? "too few frames to tell its uncertainty"
                                                         : "its uncertainty reaches across the limit";
    worst.growth = growth;
    worst.reach = reach;
    return worst;
}

static struct finding find(const struct tally *tally, const struct family *family,
                           const struct metric *metric, struct limit limit)
{
    const struct experiment *experiment = tally->experiment;
    const struct lack *lack = experiment_lack(experiment, family->needs | metric->needs);
    if (lack)
        return without_value(lack->is_unknown && limit.set && !limit.optional ? NOT_JUDGED : NOT_APPLICABLE,
                             lack->reason);
    if (experiment->setup.altered && limit.set && !metric->own)
        return without_value(NOT_JUDGED, experiment->setup.altered);
    if (experiment->valid_pixels == 0 && family->add && !(family->drop && metric->own))
        return without_value(limit.set ? TOO_LITTLE_DATA : REPORTED, "no valid pixel was written");
    struct finding finding = find_worst(tally, metric, limit);
    if (metric->own || !(family->of_counts ? experiment->counts_identical : experiment->identical))
        return finding;
    /* No analysis can tell equal frames apart, however few there are. */
    finding.reach = 0;
    if (finding.outcome != TOO_LITTLE_DATA)
        return finding;
    finding.outcome = outcome_of((struct estimate){.low = metric->ideal, .high = metric->ideal}, limit);
    finding.reason = experiment->identical ? "the decoded frames equal the originals bit for bit"
                                           : "every photon count is unchanged";
    return finding;
}

static void add_place(json_t *json, const struct tally *tally, const struct metric *metric, size_t at)
{
    json_object_set_new(json, "where",
                        metric->name_element    ? metric->name_element(tally, at)
                        : metric->element_names ? json_string(metric->element_names[at])
                                                : json_sprintf("%s %zu", metric->element_name, at + 1));
}

static json_t *json_count(double count)
{
    return json_integer((json_int_t)fmin(count, ANY_NUMBER));
}

static void add_forecasts(json_t *json, const struct experiment *experiment, const struct metric *metric,
                          const struct finding *finding)
{
    const double events = (double)(experiment->frames + experiment->dropped);
    const double needed = finding->growth > 0 ? fmax(ceil(events * finding->growth), events + 1)
                                              : fmax(BLIND_GROWTH * events, FEWEST_USEFUL_EVENTS);
    if (finding->outcome == TOO_LITTLE_DATA)
        json_object_set_new(json, "events_needed", json_count(needed));
    /* Noise falls with the root of the shots, and a bias does not. */
    if (finding->outcome == PASS && metric->noise)
        json_object_set_new(json, "certified_shots",
                            json_count((double)experiment->frames / square(finding->reach)));
}

void judge_metric(const struct tally *tally, const struct family *family, const struct metric *metric,
                  struct limit limit, json_t *judged)
{
    const struct experiment *experiment = tally->experiment;
    const struct metrics_setup *setup = &experiment->setup;
    const bool unbounded = limit.is_bound && (setup->bound_in_boxes || !setup->has_bound);
    if (limit.is_bound)
        limit = (struct limit){.set = !unbounded, .low = -INFINITY, .high = setup->error_bound};
    if (limit.if_shown && find(tally, family, metric, limit).outcome != FAILED)
        limit = (struct limit){0};
    struct finding finding = find(tally, family, metric, limit);
    if (unbounded)
        finding.reason = setup->has_bound ? "the codec bounds only the pixels round peaks"
                                          : experiment_lack(experiment, NEEDS_PROMISE)->reason;
    const char *unit = metric->unit == unit_of_values ? experiment_unit(experiment) : metric->unit;
    double low = limit.set ? limit.low : NAN, high = limit.set ? limit.high : NAN;
    json_t *json =
        json_pack("{ss ss ss so so s[oo] so so so ss ss*}", "title", metric->title, "group", family->name,
                  "unit", unit ? unit : "", "value", json_finite(finding.estimate.value), "uncertainty",
                  json_finite(finding.estimate.uncertainty), "interval", json_finite(finding.estimate.low),
                  json_finite(finding.estimate.high), "limit", json_finite(isfinite(high) ? high : low),
                  "low", json_finite(low), "high", json_finite(high), "verdict",
                  outcome_names[finding.outcome], "reason", finding.reason);
    if (metric->elements && !isnan(finding.estimate.value))
        add_place(json, tally, metric, finding.element);
    add_forecasts(json, experiment, metric, &finding);
    json_object_set_new(judged, metric->name, json);
}

static enum outcome outcome_in(const json_t *metric)
{
    const char *name = json_string_value(json_object_get(metric, "verdict"));
    for (enum outcome outcome = REPORTED; name && outcome < FAILED; outcome++)
        if (!strcmp(name, outcome_names[outcome]))
            return outcome;
    return FAILED;
}

/* The worse of the two steps aside, and so never shows a value beyond its limit as a pass. */
static void yield_to_better(json_t *judged, const struct metric *metric)
{
    json_t *own = json_object_get(judged, metric->name);
    enum outcome other = outcome_in(json_object_get(judged, metric->or_else));
    if (other < PASS || other >= outcome_in(own) || other == NOT_JUDGED)
        return;
    json_object_del(own, "events_needed");
    json_object_set_new(own, "verdict", json_string(outcome_names[NOT_APPLICABLE]));
    json_object_set_new(own, "reason", json_sprintf("%s does better, and either is enough", metric->or_else));
}

void judge_all(json_t *judged, json_t *fidelity)
{
    const struct metric *metric;
    for (size_t i = 0; (metric = catalogue_metric(i)); i++)
        if (metric->or_else)
            yield_to_better(judged, metric);
    enum outcome worst = REPORTED;
    double needed = 0, certified = INFINITY;
    for (void *at = json_object_iter(judged); at; at = json_object_iter_next(judged, at)) {
        const json_t *one = json_object_iter_value(at);
        worst = max_u64(worst, outcome_in(one));
        needed = fmax(needed, json_number_at(one, "events_needed"));
        if (json_object_get(one, "certified_shots"))
            certified = fmin(certified, json_number_at(one, "certified_shots"));
    }
    json_object_update_new(
        fidelity,
        json_pack("{ss so so}", "verdict", outcome_names[worst < PASS ? NOT_JUDGED : worst], "events_needed",
                  worst == TOO_LITTLE_DATA ? json_count(needed) : json_null(), "certified_shots",
                  worst == PASS && isfinite(certified) ? json_count(certified) : json_null()));
}
