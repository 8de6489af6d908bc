#include "reports/metrics/judge.h"

#include "common/base/util.h"
#include "reports/metrics/experiment.h"

/* From best to worst. */
enum outcome {
    REPORTED,
    NOT_APPLICABLE,
    PASS,
    TOO_LITTLE_DATA,
    FAILED,
};

static const char *const outcome_names[] = {"reported", "not_applicable", "pass", "too_little_data", "fail"};

struct finding {
    struct estimate estimate;
    enum outcome outcome;
    size_t element;
    const char *reason;
};

static enum outcome outcome_of(struct estimate estimate, struct limit limit)
{
    if (!limit.set)
        return REPORTED;
    if (estimate.low >= limit.low && estimate.high <= limit.high)
        return PASS;
    return estimate.low > limit.high || estimate.high < limit.low ? FAILED : TOO_LITTLE_DATA;
}

static double badness(const struct metric *metric, double value, struct limit limit)
{
    if (limit.set)
        return fmax(value - limit.high, limit.low - value);
    return metric->sense == LIMITS_ABOVE ? value : fabs(value - metric->ideal);
}

static struct finding find_worst(const struct tally *tally, const struct metric *metric, struct limit limit)
{
    enum outcome without_value = metric->vacuous ? NOT_APPLICABLE : limit.set ? TOO_LITTLE_DATA : REPORTED;
    struct finding worst = {{NAN, NAN, NAN, NAN},
                            without_value,
                            .reason = metric->undefined ? metric->undefined : "the frames give it no value"};
    for (size_t i = 0; i < max_u64(metric->elements, 1); i++) {
        struct estimate estimate = tally_estimate(tally, metric, i);
        if (isnan(estimate.value))
            continue;
        enum outcome outcome = outcome_of(estimate, limit);
        if (isnan(worst.estimate.value) || outcome > worst.outcome ||
            (outcome == worst.outcome &&
             badness(metric, estimate.value, limit) > badness(metric, worst.estimate.value, limit)))
            worst = (struct finding){estimate, outcome, i, NULL};
    }
    if (worst.outcome == TOO_LITTLE_DATA && !worst.reason)
        worst.reason = isnan(worst.estimate.uncertainty) ? "too few frames to tell its uncertainty"
                                                         : "its uncertainty reaches across the limit";
    return worst;
}

static struct finding find(const struct tally *tally, const struct family *family,
                           const struct metric *metric, struct limit limit)
{
    const struct experiment *experiment = tally->experiment;
    const char *lack = experiment_lack(experiment, family->needs | metric->needs);
    if (lack)
        return (struct finding){{NAN, NAN, NAN, NAN}, NOT_APPLICABLE, .reason = lack};
    if (experiment->valid_pixels == 0 && family->add)
        return (struct finding){{NAN, NAN, NAN, NAN},
                                limit.set ? TOO_LITTLE_DATA : REPORTED,
                                .reason = "no valid pixel was written"};
    struct finding finding = find_worst(tally, metric, limit);
    if (finding.outcome != TOO_LITTLE_DATA || metric->own || !experiment->identical)
        return finding;
    /* No analysis can tell equal frames apart, however few there are. */
    finding.outcome = outcome_of((struct estimate){.low = metric->ideal, .high = metric->ideal}, limit);
    finding.reason = "the decoded frames equal the originals bit for bit";
    return finding;
}

static void add_place(json_t *json, const struct metric *metric, const struct finding *finding)
{
    if (!metric->elements || isnan(finding->estimate.value))
        return;
    size_t place = finding->element / max_u64(metric->elements_per_name, 1);
    json_object_set_new(json, "where",
                        metric->element_names ? json_string(metric->element_names[place])
                                              : json_sprintf("%s %zu", metric->element_name, place + 1));
}

void judge_metric(const struct tally *tally, const struct family *family, const struct metric *metric,
                  struct limit limit, json_t *judged)
{
    const struct metrics_setup *setup = &tally->experiment->setup;
    bool unbounded = limit.is_bound && setup->bound_in_boxes;
    if (limit.is_bound)
        limit = (struct limit){!unbounded, true, -INFINITY, setup->error_bound};
    struct finding finding = find(tally, family, metric, limit);
    if (unbounded)
        finding.reason = "the codec bounds only the pixels round peaks";
    double low = limit.set ? limit.low : NAN, high = limit.set ? limit.high : NAN;
    json_t *json =
        json_pack("{ss ss ss so so s[oo] so so so ss ss*}", "title", metric->title, "group", family->name,
                  "unit", metric->unit ? metric->unit : "", "value", json_finite(finding.estimate.value),
                  "uncertainty", json_finite(finding.estimate.uncertainty), "interval",
                  json_finite(finding.estimate.low), json_finite(finding.estimate.high), "limit",
                  json_finite(isfinite(high) ? high : low), "low", json_finite(low), "high",
                  json_finite(high), "verdict", outcome_names[finding.outcome], "reason", finding.reason);
    add_place(json, metric, &finding);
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

static void take_better(json_t *judged, const struct metric *metric)
{
    json_t *own = json_object_get(judged, metric->name);
    enum outcome other = outcome_in(json_object_get(judged, metric->or_else));
    if (other < PASS || other >= outcome_in(own))
        return;
    json_object_set_new(own, "verdict", json_string(outcome_names[other]));
    json_object_set_new(own, "reason", json_sprintf("judged by %s, since either is enough", metric->or_else));
}

const char *judge_all(json_t *judged)
{
    const struct metric *metric;
    for (size_t i = 0; (metric = catalogue_metric(i)); i++)
        if (metric->or_else)
            take_better(judged, metric);
    enum outcome worst = REPORTED;
    for (void *at = json_object_iter(judged); at; at = json_object_iter_next(judged, at))
        worst = max_u64(worst, outcome_in(json_object_iter_value(at)));
    return outcome_names[worst < PASS ? TOO_LITTLE_DATA : worst];
}
