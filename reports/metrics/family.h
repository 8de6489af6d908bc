/* What the families of metrics share. A family adds each frame to a struct of sums, all doubles, and its
 * metrics are functions of those. Consecutive frames form up to GROUPS groups, and leaving out one group at a
 * time gives any metric a standard error that holds also where neighbouring frames are alike. */
#pragma once

#include <math.h>

#include "reports/metrics/metrics.h"

enum {
    GROUPS = 64,
    RINGS = 64,
    NO_RING = RINGS,
    SPARE_COUNTS = 16, /* that may be read after the last panel's photons */
    BANDS = 8,         /* runs of rings, of about equal population */
};

/* The errors that the default limits tolerate have this size beside the noise, and so add 10% of variance. */
#define TOLERATED_NOISE 0.32

/* A pixel is lit if it is this many times the read noise. */
#define LIT_SIGMAS 4

/* The two sides of every comparison. */
enum side {
    X, /* original */
    Y, /* decoded */
    SIDES,
};

enum need {
    NEEDS_BOUND = 1 << 0,
    NEEDS_PROMISE = 1 << 1, /* a bound, or exactness */
    NEEDS_PHOTON = 1 << 2,
    NEEDS_GEOMETRY = 1 << 3,
    NEEDS_EXPECTED = 1 << 4,
    NEEDS_DRAWN = 1 << 5,
    NEEDS_PUMP = 1 << 6,
    NEEDS_CRYSTALS = 1 << 7,
    NEEDS_INDICES = 1 << 8,
    NEEDS_SPECKLE = 1 << 9,
    NEEDS_VETO = 1 << 10,
    NEEDS_HITS = 1 << 11,
    NEEDS_SIGNAL = 1 << 12,
    NEEDS_IDLE_PUMP = 1 << 13,
    NEEDS_BYTES = 1 << 14,
};

/* These are sums over pairs of numbers. */
struct moments {
    double count, a, b, aa, bb, ab;
};

/* This is one panel of the frame at hand. Where `valid` is 0, so is every image of numbers. */
struct panel {
    uint32_t index;
    uint8_t *good;     /* the mask; this and the next two never change */
    uint8_t *ring;     /* NEEDS_GEOMETRY; NO_RING where masked or behind the beam stop */
    float *correction; /* NEEDS_GEOMETRY */

    uint8_t *valid, *range;
    float *values[SIDES], *error;
    uint16_t *photons[SIDES]; /* NEEDS_PHOTON, and a family that `counts_photons`; the next panel's follow */

    struct moments moments; /* of X and the error, with a count of all pixels */
    double good_count, valid_count, max_error, violations, nonfinite_changed;
    double read_noise;     /* as the negative values of X show it; 0 where they are too few */
    float lowest, highest; /* of X */
    bool identical, counts_identical;
};

struct experiment {
    struct metrics_setup setup;
    unsigned has;        /* the needs that it meets */
    bool counts_photons; /* some family that runs reads the panels' `photons` */
    bool gates_only;
    uint32_t panel_count, rows, cols;
    size_t pixels; /* of a panel */
    struct panel *panels;
    double ring_edges[RINGS + 1], ring_pixels[RINGS]; /* the last rings may be unused, and empty */
    uint8_t band_of_ring[RINGS];
    struct run_size size; /* known at the end */

    uint64_t frames, dropped; /* before this one: those measured, and those that the reduction dropped */
    double valid_pixels;
    bool identical;        /* all frames are equal bit for bit */
    bool counts_identical; /* all their photon counts are equal */
    bool holds_photon;     /* some count of the originals is not 0 */
    const struct frame_pair *pair;

    struct allocation *allocations;
    bool out_of_memory;
};

/* The memory is zeroed, and is freed with the experiment. A failure sets `out_of_memory`, which the caller of
 * open() checks. */
void *experiment_allocate(struct experiment *experiment, size_t count, size_t size);

static inline bool experiment_has(const struct experiment *experiment, unsigned needs)
{
    return (experiment->has & needs) == needs;
}

static inline double ring_q(const struct experiment *experiment, size_t ring)
{
    return (experiment->ring_edges[ring] + experiment->ring_edges[ring + 1]) / 2;
}

/* What an intensity monitor would read; 1 without one. */
static inline double shot_monitor(const struct experiment *experiment)
{
    return experiment->pair->shot.pulse_scale > 0 ? experiment->pair->shot.pulse_scale : 1;
}

/* The detector's description is taken where there is one, since bright frames show no read noise. */
static inline double read_variance(const struct experiment *experiment, const struct panel *panel,
                                   size_t range)
{
    const double *described = experiment->setup.read_noise;
    double noise = described[0] > 0 ? described[range] : panel->read_noise;
    return noise * noise;
}

static inline double planned_events(const struct experiment *experiment)
{
    uint64_t planned = experiment->setup.limits->planned_events;
    return (double)(planned ? planned : experiment->frames);
}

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

    bool exact;   /* no resampling */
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

    /* Each may be NULL. Different families' add() run at the same time. */
    void (*open)(struct experiment *experiment, void *state);
    enum status (*add)(const struct experiment *experiment, void *state, void *sums, struct error *error);
    enum status (*drop)(const struct experiment *experiment, void *state, struct error *error); /* X alone */
    void (*decide)(const struct experiment *experiment, void *state); /* every event, without its panels */
    void (*finish)(const struct experiment *experiment, void *state, void *sums_by_group);
    void (*draw)(const struct tally *tally, json_t *fidelity);
    void (*close)(void *state);
};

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

struct magnitudes {
    uint64_t count, bits;
};

/* Adds the sizes of the negative values. */
void array_add_negatives(struct magnitudes *magnitudes, const float *values, size_t count);

/* Gives their geometric mean to within 5%, or 0 without any. */
double magnitudes_typical(const struct magnitudes *magnitudes);

void moments_add(struct moments *moments, double a, double b);
double moments_pearson(const struct moments *moments);

/* Of b on a, by least squares with an intercept. */
double moments_slope(const struct moments *moments);
double moments_slope_error(const struct moments *moments);

static inline double square(double value)
{
    return value * value;
}

/* An element without a value is not judged. So where decoding has destroyed one, it gets a value that fails.
 */
static inline double finite_or(double value, double destroyed)
{
    return isfinite(value) ? value : destroyed;
}

/* No error is 0 even of nothing. Any other error of nothing gets a value that fails. */
static inline double relative(double error, double whole)
{
    return error == 0 ? 0 : finite_or(error / whole, 1e9);
}

/* integrate.c */

struct integral {
    double intensity, sigma, background; /* NaN too near an edge */
};

/* A disc round a pixel, less the background of a ring. */
struct integral integrate_spot(const struct experiment *experiment, const struct panel *panel, enum side side,
                               int row, int col);
