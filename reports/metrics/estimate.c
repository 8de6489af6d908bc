/* From a family's sums to values with uncertainties, and to curves. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

#define STANDARD_ERRORS 3.0
#define CONFIDENCE 0.95 /* of a share's limits */

struct jackknife {
    double standard_error;
    size_t groups; /* that have a say in the value */
};

static struct jackknife jackknife(const struct tally *tally, estimator *estimate, size_t element)
{
    if (tally->groups < 2)
        return (struct jackknife){NAN, 0};
    double whole = estimate(tally, element), sum = 0, squares = 0, groups = (double)tally->groups;
    size_t with_a_say = 0;
    for (size_t i = 0; i < tally->groups; i++) {
        double change = estimate(&tally->without[i], element) - whole;
        sum += change;
        squares += change * change;
        with_a_say += change != 0;
    }
    double scatter = squares - sum * sum / groups;
    return (struct jackknife){sqrt((groups - 1) / groups * (scatter < 0 ? 0 : scatter)), with_a_say};
}

double tally_uncertainty(const struct tally *tally, estimator *estimate, size_t element)
{
    return jackknife(tally, estimate, element).standard_error;
}

/* A standard error from few frames is itself uncertain: Student's t for the confidence of three sigmas. */
static double margin_in_standard_errors(size_t groups)
{
    static const double student[] = {235.8, 19.21, 9.22, 6.62, 5.51, 4.90, 4.53,
                                     4.28,  4.09,  3.96, 3.85, 3.76, 3.69, 3.64};
    size_t index = max_u64(groups, 2) - 2;
    return index < COUNT_OF(student) ? student[index] : STANDARD_ERRORS;
}

void estimate_widen(struct estimate *estimate, double least)
{
    if (isnan(estimate->uncertainty) || estimate->uncertainty >= least)
        return;
    estimate->uncertainty = least;
    estimate->low = fmin(estimate->low, estimate->value - STANDARD_ERRORS * least);
    estimate->high = fmax(estimate->high, estimate->value + STANDARD_ERRORS * least);
}

static double root(double value)
{
    return value < 0 ? 0 : sqrt(value);
}

struct estimate tally_interval(const struct tally *tally, estimator *estimate, size_t element)
{
    double value = estimate(tally, element);
    struct jackknife spread = jackknife(tally, estimate, element);
    double margin = spread.standard_error * margin_in_standard_errors(spread.groups);
    return (struct estimate){value, spread.standard_error, value - margin, value + margin};
}

struct estimate tally_estimate(const struct tally *tally, const struct metric *metric, size_t element)
{
    double value = metric->estimate(tally, element);
    if (!isfinite(value))
        return (struct estimate){NAN, NAN, NAN, NAN};
    struct estimate estimate = metric->exact ? (struct estimate){value, 0, value, value}
                                             : tally_interval(tally, metric->estimate, element);
    if (metric->refine)
        metric->refine(tally, element, &estimate);
    if (!metric->squared)
        return estimate;
    double least = value < 0 ? 0 : value;
    return (struct estimate){root(value), root(least + estimate.uncertainty) - root(least),
                             root(estimate.low), root(estimate.high)};
}

static double chance_of_at_most(uint64_t most, double trials, double p)
{
    double log_term = trials * log1p(-p), log_odds = log(p) - log1p(-p), sum = 0;
    for (uint64_t k = 0; k <= most; k++) {
        sum += exp(log_term);
        log_term += log_odds + log((trials - (double)k) / ((double)k + 1));
    }
    return sum;
}

/* Clopper and Pearson's one-sided limit. */
static double highest_share(double counted, double trials)
{
    double low = counted / trials, high = 1;
    for (int i = 0; i < 48 && counted < trials; i++) {
        double middle = (low + high) / 2;
        *(chance_of_at_most((uint64_t)counted, trials, middle) > 1 - CONFIDENCE ? &low : &high) = middle;
    }
    return high;
}

struct estimate estimate_share(double count, double trials)
{
    double share = count / trials;
    return (struct estimate){share, sqrt(share * (1 - share) / trials),
                             1 - highest_share(trials - count, trials), highest_share(count, trials)};
}

json_t *json_finite(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *tally_draw(const struct tally *tally, json_t *fidelity, const char *name, size_t elements,
                   const struct series *series)
{
    json_t *curve = json_object();
    for (const struct series *one = series; one->name; one++) {
        json_t *values = json_array();
        bool spread = !strcmp(one->name, "uncertainty");
        for (size_t i = 0; i < elements; i++)
            if (isfinite(series->estimate(tally, i)))
                json_array_append_new(values, json_finite(spread ? tally_uncertainty(tally, one->estimate, i)
                                                                 : one->estimate(tally, i)));
        json_object_set_new(curve, one->name, values);
    }
    bool empty = !json_array_size(json_object_get(curve, series->name));
    if (empty)
        json_decref(curve);
    return empty || json_object_set_new(json_object_get(fidelity, "curves"), name, curve) ? NULL : curve;
}
