/* What the families of metrics share. A family adds each frame to a struct of sums, all doubles, and its
 * metrics are functions of those. Consecutive frames form up to GROUPS groups, and leaving out one group at a
 * time gives any metric a standard error that holds also where neighbouring frames are alike. */
#pragma once

#include "reports/metrics/metrics.h"
#include "reports/metrics/panels.h"

enum {
    GROUPS = 64
};

/* The errors that the default limits tolerate have this size beside the noise, and so add 10% of variance. */
#define TOLERATED_NOISE 0.32

/* A family's results. */
struct tally {
    const struct experiment *experiment;
    void *state;
    const void *sums;
    const struct tally *without; /* one for each group that holds anything, with that group left out */
    size_t groups;
    const struct tally *undamaged; /* without the groups that have a frame far worse than the rest; or NULL */
};

/* Of one ring, shell, lag or the like; NaN where it has none. */
typedef double estimator(const struct tally *tally, size_t element);

/* Defines one from an expression in `experiment`, the element `at`, and its file's `sums` and `state`. */
#define ESTIMATOR(name, expression)                                                                          \
    static double name(const struct tally *tally, size_t at)                                                 \
    {                                                                                                        \
        const struct experiment *experiment = tally->experiment;                                             \
        const struct sums *sums = tally->sums;                                                               \
        const struct state *state = tally->state;                                                            \
        (void)experiment, (void)sums, (void)state, (void)at;                                                 \
        return expression;                                                                                   \
    }

struct estimate {
    double value, uncertainty;
    double low, high; /* what the data leave possible */
};

/* How a limit that is one number applies. */
enum sense {
    LIMITS_SIZE,
    LIMITS_ABOVE,
    LIMITS_BELOW,
    LIMITS_BOTH, /* so that one number is not enough */
};

/* A metric with this unit is in that of the frames. */
extern const char unit_of_values[];

struct metric {
    const char *name, *title, *unit;
    estimator *estimate;
    unsigned needs;
    enum sense sense;

    /* The worst of several elements is judged. They are named by a word and a number, a list or a function.
     */
    size_t elements;
    const char *element_name;
    const char *const *element_names;
    json_t *(*name_element)(const struct tally *tally, size_t element);

    /* A pass rests on the large elements, for which this gives 0. A small one, such as a single ring, can
     * fail the gate, but its noise alone does not hold up a pass: for it this gives the standard error that
     * errors of the tolerated size would cause, or infinity if it is too small to be judged at all. */
    estimator *chance;
    bool heeds_shown_bias; /* a small element that is surely not 0 must be decided like a large one */

    /* For a metric that is a bias, this gives the standard error of the original's result in the same unit.
     */
    estimator *noise;
    bool always_certifies; /* also as a gate that only fails if shown */

    bool lacks_kernel; /* although its family has one */
    bool exact;        /* no resampling */
    bool rare;    /* a share of rare cases, whose interval narrows as 1 / events while none has occurred */
    bool squared; /* `estimate` gives the square, which noise may make negative */
    void (*refine)(const struct tally *tally, size_t element, struct estimate *estimate);

    bool own;              /* describes the frames or the file, and is no comparison of Y with X */
    double ideal;          /* of a comparison, where Y is X */
    const char *undefined; /* what is lacking where it has no value */
    /* Says why more events would give it no value either, or gives NULL. */
    const char *(*out_of_reach)(const struct tally *tally);
    bool vacuous;        /* without a value there is nothing to judge, however long the run */
    const char *or_else; /* where both have limits, a pass of either is enough */
};

struct family {
    const char *name;
    const struct metric *metrics; /* ended by one without a name */
    unsigned needs;
    size_t state_size, sums_size;
    bool counts_photons; /* it reads the panels' `photons` */
    bool of_counts;      /* it reads nothing else, so that equal counts are as good as equal frames */
    bool has_kernel;     /* open(), add() and drop() also work where the experiment has a `gpu` */

    /* Each may be NULL. On the CPU, different families' add() run at the same time. */
    void (*open)(struct experiment *experiment, void *state);
    enum status (*add)(const struct experiment *experiment, void *state, void *sums, struct error *error);
    /* Only the CPU calls this, at the same time for the panels of different lanes. `sums` is the panel's own.
     */
    void (*add_panel)(const struct experiment *experiment, const struct panel *panel, void *state,
                      void *sums);
    enum status (*drop)(const struct experiment *experiment, void *state, struct error *error); /* X alone */
    void (*decide)(const struct experiment *experiment, void *state); /* every event, without its panels */
    enum status (*fetch)(const struct experiment *experiment, void *state,
                         struct error *error); /* from a GPU */
    void (*finish)(const struct experiment *experiment, void *state, void *sums_by_group);
    void (*draw)(const struct tally *tally, json_t *fidelity);
    void (*close)(void *state);
};

static inline bool family_reads_pixels(const struct family *family)
{
    return family->add || family->add_panel;
}

#define FAMILY_SIZES .state_size = sizeof(struct state), .sums_size = sizeof(struct sums)

extern const struct family family_classes, family_pointwise, family_correlation, family_ssim, family_noise,
    family_photons, family_droplets, family_rings, family_images, family_changes, family_peaks,
    family_merging, family_veto, family_speckle, family_fourier, family_size, family_site;

/* catalogue.c */

enum {
    FAMILIES = 17
};

extern const struct family *const families[FAMILIES];

/* The built-in metrics, in the order of the families; NULL after the last. */
const struct metric *catalogue_metric(size_t index);
size_t catalogue_index(const struct metric *metric);

/* estimate.c */

/* The standard error by the jackknife; NaN from fewer than two groups. */
double tally_uncertainty(const struct tally *tally, estimator *estimate, size_t element);

/* Gives the value of an estimator with the jackknife's interval. */
struct estimate tally_interval(const struct tally *tally, estimator *estimate, size_t element);

struct estimate tally_estimate(const struct tally *tally, const struct metric *metric, size_t element);

/* This is the share of `count` in `trials`, with Clopper and Pearson's one-sided 95% limits as its interval.
 */
struct estimate estimate_share(double count, double trials);

/* Raises the uncertainty to `least`, and widens the interval to three times that. */
void estimate_widen(struct estimate *estimate, double least);

struct series {
    const char *name; /* one called "uncertainty" is that of its estimator */
    estimator *estimate;
};

#define SERIES(...) ((const struct series[]){__VA_ARGS__, {0}})

/* Adds a curve to `fidelity` and returns it. Elements at which the first series has no value are left out;
 * with none left there is no curve. */
json_t *tally_draw(const struct tally *tally, json_t *fidelity, const char *name, size_t elements,
                   const struct series *series);

/* null unless finite. */
json_t *json_finite(double value);

/* arrays.c: sums in double precision, in an order that no processor changes. */

double array_sum(const float *values, size_t count);
double array_dot(const float *a, const float *b, size_t count);

void array_add_moments(struct moments *moments, const float *a, const float *b, size_t count);

/* Of places at which both are 1. */
double array_count_both(const uint8_t *a, const uint8_t *b, size_t count);

struct pairs {
    double count, sums, products;
};

/* Of the places at which both are valid; elsewhere the invalid one must be 0. */
void array_add_pairs(struct pairs *pairs, const float *a, const uint8_t *a_valid, const float *b,
                     const uint8_t *b_valid, size_t count);

/* Adds the sizes of the negative values. */
void array_add_negatives(struct magnitudes *magnitudes, const float *values, size_t count);

/* Gives their geometric mean to within 5%, or 0 without any. */
double magnitudes_typical(const struct magnitudes *magnitudes);

void moments_add(struct moments *moments, double a, double b);
double moments_pearson(const struct moments *moments);

/* Of b on a, by least squares with an intercept. */
double moments_slope(const struct moments *moments);
double moments_slope_error(const struct moments *moments);

/* No error is 0 even of nothing. Any other error of nothing gets a value that fails. */
static inline double relative(double error, double whole)
{
    return error == 0 ? 0 : finite_or(error / whole, 1e9);
}
