/* What the families of metrics share. A family adds each frame to a struct of sums, all doubles, and its
 * metrics are functions of those. Consecutive frames form up to GROUPS groups, and leaving out one group at a
 * time gives any metric a standard error that holds also where neighbouring frames are alike. */
#pragma once

#include <math.h>

#include "golden/file/truth.h"
#include "reports/metrics/metrics.h"

enum {
    GROUPS = 64,
    RINGS = 64,
    NO_RING = RINGS,
};

/* The two sides of every comparison. */
enum side {
    X, /* original */
    Y, /* decoded */
    SIDES,
};

enum need {
    NEEDS_BOUND = 1 << 0,
    NEEDS_PHOTON = 1 << 1,
    NEEDS_NOISE = 1 << 2,
    NEEDS_GEOMETRY = 1 << 3,
    NEEDS_EXPECTED = 1 << 4,
    NEEDS_DRAWN = 1 << 5,
    NEEDS_PUMP = 1 << 6,
    NEEDS_CRYSTALS = 1 << 7,
    NEEDS_INDICES = 1 << 8,
    NEEDS_SPECKLE = 1 << 9,
    NEEDS_TRIGGER = 1 << 10,
    NEEDS_HITS = 1 << 11,
    NEEDS_SIGNAL = 1 << 12,
    NEEDS_IDLE_PUMP = 1 << 13,
};

/* One panel of the frame at hand. Where `valid` is 0, so is every image of numbers. */
struct panel {
    uint32_t index;
    uint8_t *good;     /* the mask; this and the next two never change */
    uint8_t *ring;     /* NEEDS_GEOMETRY; NO_RING where masked or behind the beam stop */
    float *correction; /* NEEDS_GEOMETRY */

    uint8_t *valid, *range;
    float *values[SIDES], *error; /* keV */
    uint16_t *photons[SIDES];     /* NEEDS_PHOTON */
    float *variance;              /* NEEDS_NOISE: of read and shot noise */
    float *expected;              /* NEEDS_EXPECTED; scratch without */
    uint8_t *drawn;               /* NEEDS_DRAWN */

    double valid_count, max_error, violations, nonfinite_changed;
    float lowest, highest; /* of X */
    bool identical;
};

struct experiment {
    struct metrics_setup setup;
    struct truth_info truth;
    unsigned has; /* the needs that it meets */
    uint32_t panel_count, rows, cols;
    size_t pixels; /* of a panel */
    struct panel *panels;
    double ring_edges[RINGS + 1], ring_pixels[RINGS]; /* the last rings may be unused, and empty */
    struct run_size size;                             /* known at the end */

    uint64_t frames; /* measured before this one */
    double valid_pixels;
    bool identical; /* all of them, bit for bit */
    const struct frame_pair *pair;
    struct frame_truth shot;

    struct block *blocks;
    bool out_of_memory;
};

/* Zeroed, and freed with the experiment. A failure sets `out_of_memory`, which the caller of open() checks.
 */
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
    return experiment->shot.pulse_scale > 0 ? experiment->shot.pulse_scale : 1;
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

struct metric {
    const char *name, *title, *unit;
    estimator *estimate;
    unsigned needs;
    enum sense sense;

    /* The worst of several is judged. */
    size_t elements;
    const char *element_name;
    const char *const *element_names;
    size_t elements_per_name; /* where several share one; 0 is 1 */

    bool exact;   /* no resampling */
    bool squared; /* `estimate` gives the square, which noise may make negative */
    void (*refine)(const struct tally *tally, size_t element, struct estimate *estimate);

    bool own;              /* describes the frames or the file, and is no comparison of Y with X */
    double ideal;          /* of a comparison, where Y is X */
    const char *undefined; /* what is lacking where it has no value */
    bool vacuous;          /* without a value there is nothing to judge, however long the run */
    const char *or_else;   /* where both have limits, a pass of either is enough */
};

struct family {
    const char *name;
    const struct metric *metrics; /* ended by one without a name */
    unsigned needs;
    size_t state_size, sums_size;

    /* Each may be NULL. Different families' add() run at the same time. */
    void (*open)(struct experiment *experiment, void *state);
    enum status (*add)(const struct experiment *experiment, void *state, void *sums, struct error *error);
    void (*decide)(const struct experiment *experiment, void *state, bool hit, bool keep);
    void (*finish)(const struct experiment *experiment, void *state, void *sums_by_group);
    void (*draw)(const struct tally *tally, json_t *fidelity);
    void (*close)(void *state);
};

#define FAMILY_SIZES .state_size = sizeof(struct state), .sums_size = sizeof(struct sums)

extern const struct family family_pointwise, family_correlation, family_ssim, family_noise, family_photons,
    family_rings, family_images, family_peaks, family_merging, family_veto, family_speckle, family_fourier,
    family_size, family_site;

/* catalogue.c */

enum {
    FAMILIES = 14
};

extern const struct family *const families[FAMILIES];

/* The built-in metrics, in the order of the families; NULL after the last. */
const struct metric *catalogue_metric(size_t index);
size_t catalogue_index(const struct metric *metric);

/* estimate.c */

/* The standard error by the jackknife; NaN from fewer than two groups. */
double tally_uncertainty(const struct tally *tally, estimator *estimate, size_t element);

struct estimate tally_estimate(const struct tally *tally, const struct metric *metric, size_t element);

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

/* Of places at which both are 1. */
double array_count_both(const uint8_t *a, const uint8_t *b, size_t count);

struct pairs {
    double count, sums, products;
};

/* Of the places at which both are valid; elsewhere the invalid one must be 0. */
void array_add_pairs(struct pairs *pairs, const float *a, const uint8_t *a_valid, const float *b,
                     const uint8_t *b_valid, size_t count);

/* Of pairs of numbers. */
struct moments {
    double count, a, b, aa, bb, ab;
};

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

/* integrate.c */

struct integral {
    double intensity, sigma, background; /* keV; NaN too near an edge */
};

/* A disc round a pixel, less the background of a ring. */
struct integral integrate_spot(const struct experiment *experiment, const struct panel *panel, enum side side,
                               int row, int col);
