#include "reports/metrics/judge.h"

#include "common/base/util.h"
#include "common/io/json_file.h"
#include "reports/metrics/experiment.h"

/* This is the largest `certified_shots` and `events_needed`, and stands for any number. */
#define ANY_NUMBER 1e15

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
    size_t reach_element;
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

/* A large element may hide any bias within its interval, but over the frames measured its change is known. A
 * small one counts only for a bias that it shows. */
static double reach_of(struct estimate estimate, double noise, bool small)
{
    const double measured = relative(fabs(estimate.value), noise);
    if (small)
        return estimate.low > 0 || estimate.high < 0 ? measured : 0;
    return fmin(relative(fmax(fabs(estimate.low), fabs(estimate.high)), noise), fmax(measured, 1));
}

static struct estimate estimate_element(const struct tally *tally, const struct metric *metric, size_t at,
                                        bool small)
{
    struct estimate estimate = tally_estimate(tally, metric, at);
    if (small) {
        estimate.low -= (AMONG_MANY - 1) * (estimate.value - estimate.low);
        estimate.high += (AMONG_MANY - 1) * (estimate.high - estimate.value);
    }
    return estimate;
}

/* The jackknife takes a damaged frame for chance, and widens the interval by as much as that frame moves the
 * value. But the damage is a fact, so it fails the gate if the other frames' scatter cannot explain it. */
static bool fails_by_damage(const struct tally *tally, const struct metric *metric, size_t at, bool small,
                            struct limit limit, struct estimate *estimate)
{
    if (!tally->undamaged || metric->own)
        return false;
    const struct estimate rest = estimate_element(tally->undamaged, metric, at, small);
    const double shift = estimate->value - rest.value;
    const struct estimate given = {estimate->value, rest.uncertainty, rest.low + shift, rest.high + shift};
    if (outcome_of(given, limit) != FAILED)
        return false;
    *estimate = given;
    return true;
}

static struct finding find_worst(const struct tally *tally, const struct metric *metric, struct limit limit)
{
    struct finding worst =
        without_value(metric->vacuous ? NOT_APPLICABLE
                      : limit.set     ? TOO_LITTLE_DATA
                                      : REPORTED,
                      metric->undefined ? metric->undefined : "the frames give it no value");
    double growth = 0, reach = 0;
    size_t reach_element = 0;
    for (size_t i = 0; i < max_u64(metric->elements, 1); i++) {
        const double chance = metric->chance ? metric->chance(tally, i) : 0;
        if (!isfinite(chance))
            continue;
        struct estimate estimate = estimate_element(tally, metric, i, chance > 0);
        if (isnan(estimate.value))
            continue;
        enum outcome outcome = outcome_of(estimate, limit);
        const bool by_damage = outcome == TOO_LITTLE_DATA &&
                               excess(estimate.value, limit) > BY_CHANCE * chance &&
                               fails_by_damage(tally, metric, i, chance > 0, limit, &estimate);
        outcome = by_damage ? FAILED : outcome;
        const double own_reach = metric->noise ? reach_of(estimate, metric->noise(tally, i), chance > 0) : 0;
        if (own_reach > reach) {
            reach = own_reach;
            reach_element = i;
        }
        const bool is_shown = metric->heeds_shown_bias && (estimate.low > 0 || estimate.high < 0);
        const bool stands = outcome == FAILED || (is_shown && outcome == TOO_LITTLE_DATA);
        if (chance > 0 && !stands && badness(metric, estimate.value, limit) <= BY_CHANCE * chance)
            continue;
        if (outcome == TOO_LITTLE_DATA)
            growth = fmax(growth, growth_to_decide(metric, estimate, limit));
        if (isnan(worst.estimate.value) || outcome > worst.outcome ||
            (outcome == worst.outcome &&
             badness(metric, estimate.value, limit) > badness(metric, worst.estimate.value, limit)))
            worst = (struct finding){.estimate = estimate,
                                     .outcome = outcome,
                                     .element = i,
                                     .reason = by_damage ? "a few frames are far worse than the rest" : NULL};
    }
    if (worst.outcome == TOO_LITTLE_DATA && !worst.reason)
        worst.reason = isnan(worst.estimate.uncertainty) ? "too few frames to tell its uncertainty"
                                                         : "its uncertainty reaches across the limit";
    worst.growth = growth;
    worst.reach = reach;
    worst.reach_element = reach_element;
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
    if (experiment->gpu && metric->lacks_kernel)
        return without_value(limit.set ? NOT_JUDGED : REPORTED, "it has no GPU kernel, and no gate needs it");
    if (experiment->setup.altered && limit.set && !metric->own)
        return without_value(NOT_JUDGED, experiment->setup.altered);
    if (experiment->setup.unscaled && limit.set && (family->needs | metric->needs) & NEEDS_PHOTON)
        return without_value(NOT_JUDGED, experiment->setup.unscaled);
    if (experiment->valid_pixels == 0 && family_reads_pixels(family) && !(family->drop && metric->own))
        return without_value(limit.set ? TOO_LITTLE_DATA : REPORTED, "no valid pixel was written");
    struct finding finding = find_worst(tally, metric, limit);
    if (metric->own || !(family->of_counts ? experiment->counts_identical : experiment->identical))
        return finding;
    /* Counts that are all 0 are equal whatever became of the frames. */
    if (!experiment->identical && !experiment->holds_photon)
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

static json_t *name_place(const struct tally *tally, const struct metric *metric, size_t at)
{
    return metric->name_element    ? metric->name_element(tally, at)
           : metric->element_names ? json_string(metric->element_names[at])
                                   : json_sprintf("%s %zu", metric->element_name, at + 1);
}

static json_t *json_count(double count)
{
    return json_integer((json_int_t)fmin(count, ANY_NUMBER));
}

static void add_forecasts(json_t *json, const struct tally *tally, const struct metric *metric,
                          const struct finding *finding, bool certifies)
{
    const struct experiment *experiment = tally->experiment;
    const double events = (double)(experiment->frames + experiment->dropped);
    const double needed = finding->growth > 0 ? fmax(ceil(events * finding->growth), events + 1)
                                              : fmax(BLIND_GROWTH * events, FEWEST_USEFUL_EVENTS);
    if (finding->outcome == TOO_LITTLE_DATA)
        json_object_set_new(json, "events_needed", json_count(needed));
    if (!certifies || !metric->noise)
        return;
    /* Noise falls with the root of the shots, and a bias does not. */
    json_object_set_new(json, "certified_shots",
                        json_count((double)experiment->frames / square(finding->reach)));
    if (metric->elements && finding->reach > 0)
        json_object_set_new(json, "certified_where", name_place(tally, metric, finding->reach_element));
}

/* Makes a finding that of a metric without a limit. */
static void only_report(struct finding *finding)
{
    const bool lacks = finding->outcome == NOT_APPLICABLE || finding->outcome == NOT_JUDGED;
    finding->outcome = lacks ? NOT_APPLICABLE : REPORTED;
    finding->reason = isnan(finding->estimate.value) ? finding->reason : NULL;
}

void judge_metric(const struct tally *tally, const struct family *family, const struct metric *metric,
                  struct limit limit, json_t *judged)
{
    const struct experiment *experiment = tally->experiment;
    const struct metrics_setup *setup = &experiment->setup;
    const bool unbounded = limit.is_bound && (setup->bound_in_boxes || !setup->has_bound);
    if (limit.is_bound)
        limit = (struct limit){.set = !unbounded, .low = -INFINITY, .high = setup->error_bound};
    struct finding finding = find(tally, family, metric, limit);
    const char *obstacle =
        finding.outcome == TOO_LITTLE_DATA && metric->out_of_reach ? metric->out_of_reach(tally) : NULL;
    if (obstacle)
        finding = without_value(NOT_JUDGED, obstacle);
    const bool certifies = limit.if_shown ? metric->always_certifies && finding.outcome != FAILED &&
                                                !isnan(finding.estimate.value)
                                          : finding.outcome == PASS;
    if (limit.if_shown && finding.outcome == NOT_JUDGED) {
        /* It keeps its limit, so that the page and the terminal name it as a gate that was not checked. */
        finding.outcome = NOT_APPLICABLE;
    } else if (limit.if_shown && finding.outcome != FAILED) {
        limit = (struct limit){0};
        only_report(&finding);
    }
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
        json_object_set_new(json, "where", name_place(tally, metric, finding.element));
    add_forecasts(json, tally, metric, &finding, certifies);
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

/* Says what the gate `name`, which certifies the fewest shots, shows of a bias. */
static json_t *word_certificate(const json_t *judged, const char *name, const json_t *fidelity)
{
    const json_t *gate = json_object_get(judged, name);
    const double shots = json_number_at(gate, "certified_shots");
    const char *where = json_text_at(gate, "certified_where");
    if (json_is_true(json_object_get(fidelity, "identical")))
        return json_string("there is no bias, at any number of shots");
    if (shots >= ANY_NUMBER)
        return json_string("the frames have changed, but the averages that these gates judge have not");
    if (shots >= json_number_at(fidelity, "frames"))
        return json_sprintf(
            "in the averages that these gates judge, a bias stays below the noise for at least %.0f shots",
            shots);
    return json_sprintf("%s%s%s is within its limit, but exceeds the noise of that average from shot %.0f on",
                        name, *where ? " in " : "", where, shots + 1);
}

void judge_all(json_t *judged, json_t *fidelity)
{
    const struct metric *metric;
    for (size_t i = 0; (metric = catalogue_metric(i)); i++)
        if (metric->or_else)
            yield_to_better(judged, metric);
    enum outcome worst = REPORTED;
    double needed = 0, certified = INFINITY;
    const char *certifier = NULL;
    for (void *at = json_object_iter(judged); at; at = json_object_iter_next(judged, at)) {
        const json_t *one = json_object_iter_value(at);
        worst = max_u64(worst, outcome_in(one));
        needed = fmax(needed, json_number_at(one, "events_needed"));
        if (json_object_get(one, "certified_shots") && json_number_at(one, "certified_shots") < certified) {
            certified = json_number_at(one, "certified_shots");
            certifier = json_object_iter_key(at);
        }
    }
    const bool certifies = worst == PASS && certifier;
    json_object_update_new(
        fidelity, json_pack("{ss so so so}", "verdict", outcome_names[worst < PASS ? NOT_JUDGED : worst],
                            "events_needed", worst == TOO_LITTLE_DATA ? json_count(needed) : json_null(),
                            "certified_shots", certifies ? json_count(certified) : json_null(), "certificate",
                            certifies ? word_certificate(judged, certifier, fidelity) : json_null()));
}
