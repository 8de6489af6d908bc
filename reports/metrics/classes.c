/* These metrics judge the pixels by class of intensity and by region, against noise that is measured from the
 * frames. They need nothing else, so that a scene and a replay of its frames get one verdict. */
#include "common/base/util.h"
#include "reports/metrics/cells.h"
#include "reports/metrics/experiment.h"

/* A pass rests on the classes, which are runs of bins. The elements after them are small (see `chance`). */
enum {
    CLASSES = 16, /* so that each has a sixteenth of the blocks or more */
    FIRST_BIN = CLASSES,
    FIRST_REGION = FIRST_BIN + LEVEL_BINS,
    STRONG_PEAKS = FIRST_REGION + REGIONS,
    PEAKS,
    ELEMENTS,
};

enum {
    FEWEST_GROUPS = 8, /* in which a class must occur, or its uncertainty would itself be unknown */
    FEWEST_PAIRS = 64, /* of a bin or a region that is judged */
    FEWEST_SPOTS = 16, /* weak ones, of a class that is judged */
};

struct sums {
    struct cells cells;
};

struct state {
    struct blocks blocks;
    struct cell_lanes *lanes;
    uint8_t class_of_bin[LEVEL_BINS];
    struct cell dimmest; /* the first class */
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    blocks_open(experiment, &state->blocks);
    state->lanes = cells_open(experiment);
}

static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    struct state *state = own;
    TRY(blocks_load(experiment, &state->blocks, error));
    return cells_add_frame(experiment, &state->blocks, state->lanes, &((struct sums *)sums)->cells, error);
}

static struct cell cell_of(const struct state *state, const struct sums *sums, size_t at)
{
    const struct cells *cells = &sums->cells;
    if (at >= STRONG_PEAKS)
        return at == PEAKS ? cells->peaks : cells->strong_peaks;
    if (at >= FIRST_BIN)
        return at < FIRST_REGION ? cells->bins[at - FIRST_BIN] : cells->regions[at - FIRST_REGION];
    struct cell class = {0};
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        if (state->class_of_bin[bin] == at)
            cell_add(&class, &cells->bins[bin]);
    return class;
}

static void finish(const struct experiment *experiment, void *own, void *by_group)
{
    (void)experiment;
    struct state *state = own;
    const struct sums *groups = by_group;
    double populations[LEVEL_BINS] = {0}, total = 0;
    uint64_t occurs[LEVEL_BINS] = {0}, used = 0;
    for (size_t group = 0; group < GROUPS; group++)
        for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
            const struct cell *cell = &groups[group].cells.bins[bin];
            populations[bin] += cell->pairs;
            total += cell->pairs;
            occurs[bin] |= (uint64_t)(cell->pairs > 0) << group;
            used |= occurs[bin];
        }
    blocks_join_bins(populations, fmax(total / CLASSES, 1), occurs,
                     (int)min_u64(FEWEST_GROUPS, (uint64_t)__builtin_popcountll(used)), state->class_of_bin);
    for (size_t group = 0; group < GROUPS; group++) {
        struct cell part = cell_of(state, &groups[group], 0);
        cell_add(&state->dimmest, &part);
    }
}

#define CELL_ESTIMATOR(name, has_value, expression)                                                          \
    static double name(const struct tally *tally, size_t at)                                                 \
    {                                                                                                        \
        const struct state *state = tally->state;                                                            \
        const struct cell cell = cell_of(state, tally->sums, at);                                            \
        return (has_value) ? (expression) : NAN;                                                             \
    }

/* A shadow or a dead patch has next to no signal or noise. No small element is therefore held to a finer
 * standard than the dimmest class, which has `per` of this sum where the element has `own_per`. */
static double at_least(double sum, double own_per, double dimmest_sum, double per)
{
    return per > 0 ? fmax(sum, dimmest_sum / per * own_per) : sum;
}

/* A bias is relative to the intensity, or to the read noise where that is more. */
static double bias_scale(const struct state *state, const struct cell *cell, size_t at)
{
    const struct cell *dimmest = &state->dimmest;
    double own = fmax(fabs(cell->signal), cell->read_noise);
    return at < CLASSES ? own
                        : at_least(own, cell->pixels, fmax(fabs(dimmest->signal), dimmest->read_noise),
                                   dimmest->pixels);
}

/* This is a sum of `cell` that an error is held against, where `per` counts its terms. */
#define SCALE(sum, per)                                                                                      \
    (at < CLASSES || at >= STRONG_PEAKS                                                                      \
         ? cell.sum                                                                                          \
         : at_least(cell.sum, cell.per, state->dimmest.sum, state->dimmest.per))

#define HAS_BLOCKS (cell.blocks > 0 && at < STRONG_PEAKS)
#define HAS_PAIRS (cell.pairs > 0 && at < STRONG_PEAKS)

CELL_ESTIMATOR(bias, cell.blocks > 0 && at != PEAKS, relative(cell.error, bias_scale(state, &cell, at)))
CELL_ESTIMATOR(bias_noise, cell.pairs > 0,
               sqrt(cell.spread *cell.blocks / cell.pairs) / bias_scale(state, &cell, at))
CELL_ESTIMATOR(level, HAS_BLOCKS, cell.signal / cell.pixels)
CELL_ESTIMATOR(population, HAS_BLOCKS, cell.blocks)

/* The variance grows by that of the error, and by twice its covariance with the signal. */
CELL_ESTIMATOR(growth, HAS_PAIRS, relative(cell.added + 2 * cell.products, SCALE(variance, pairs)))
CELL_ESTIMATOR(own_part, HAS_PAIRS, relative(cell.added, SCALE(variance, pairs)))
CELL_ESTIMATOR(pixel_growth, HAS_BLOCKS,
               relative(cell.error_squares + 2 * cell.contrast_products, SCALE(contrast_squares, blocks)))
CELL_ESTIMATOR(pixel_change, HAS_BLOCKS, relative(cell.error_squares, SCALE(contrast_squares, blocks)))
CELL_ESTIMATOR(response, cell.pairs > 0 && at != STRONG_PEAKS,
               cell.lit_signal > 0 ? relative(cell.lit_error, SCALE(lit_signal, pairs)) : 0)
CELL_ESTIMATOR(detail_loss, HAS_BLOCKS, relative(-cell.detail_error, SCALE(detail, blocks)))

ESTIMATOR(shared_part, growth(tally, at) - own_part(tally, at))

/* The covariance brings most of the uncertainty. Where the frames show none, the error's own variance stands
 * for the whole, as far as a pass goes. */
static void refine_growth(const struct tally *tally, size_t at, struct estimate *estimate)
{
    const struct estimate shared = tally_interval(tally, shared_part, at),
                          own = tally_interval(tally, own_part, at);
    if (shared.low <= 0 && shared.high >= 0 && own.high < estimate->high)
        *estimate = (struct estimate){own.value, own.uncertainty, fmin(own.low, estimate->low), own.high};
}

/* The jackknife says too little where one frame holds most of a bin. The errors scatter at least as if they
 * were independent. */
static void refine_bias(const struct tally *tally, size_t at, struct estimate *estimate)
{
    const struct cell cell = cell_of(tally->state, tally->sums, at);
    const double scale = bias_scale(tally->state, &cell, at);
    if (scale > 0 && isfinite(cell.error_spread))
        estimate_widen(estimate, sqrt(cell.error_spread) / scale);
}

/* `usual` is the chance of a small element that has enough blocks. */
static double chance(const struct tally *tally, size_t at, double usual)
{
    if (at < CLASSES)
        return 0;
    double pairs = cell_of(tally->state, tally->sums, at).pairs;
    return pairs >= (at < STRONG_PEAKS ? FEWEST_PAIRS : 1) ? fmax(usual, 1e-9) : INFINITY;
}

ESTIMATOR(bias_chance, chance(tally, at, TOLERATED_NOISE *bias_noise(tally, at)))

/* A slope from n pairs is uncertain by the errors' relative size over sqrt(n), and a variance by less. Sparse
 * photons make it more, since most pairs then have none. */
static double slope_chance(const struct tally *tally, size_t at)
{
    const struct cell cell = cell_of(tally->state, tally->sums, at);
    return chance(tally, at,
                  TOLERATED_NOISE * (at == PEAKS ? sqrt(cell.spread) / cell.pairs : 2 / sqrt(cell.pairs)));
}

static json_t *name_levels(const struct experiment *experiment, size_t first, size_t end)
{
    const double low = blocks_level_of_bin(first), high = blocks_level_of_bin(end);
    const char *unit = experiment_unit(experiment);
    if (!first)
        return end == LEVEL_BINS ? json_string("all pixels")
                                 : json_sprintf("pixels under %.3g %s", high, unit);
    return end == LEVEL_BINS ? json_sprintf("pixels over %.3g %s", low, unit)
                             : json_sprintf("pixels of %.3g to %.3g %s", low, high, unit);
}

static json_t *name_element(const struct tally *tally, size_t at)
{
    const struct state *state = tally->state;
    if (at >= STRONG_PEAKS)
        return json_string(at == PEAKS ? "the peaks" : "the strong peaks");
    if (at >= FIRST_REGION)
        return cells_name_region(tally->experiment, &state->blocks, at - FIRST_REGION);
    if (at >= FIRST_BIN)
        return name_levels(tally->experiment, at - FIRST_BIN, at - FIRST_BIN + 1);
    size_t first = 0, end = 0;
    for (size_t bin = 0; bin < LEVEL_BINS; bin++) {
        first += state->class_of_bin[bin] < at;
        end += state->class_of_bin[bin] <= at;
    }
    return name_levels(tally->experiment, first, end);
}

/* The elements of weak_spot_error are the classes, as small ones, and then all of them together. */
static struct weak_spots weak_spots_of(const struct state *state, const struct sums *sums, size_t at)
{
    struct weak_spots spots = {0};
    for (size_t bin = 0; bin < LEVEL_BINS; bin++)
        if (at == CLASSES || state->class_of_bin[bin] == at) {
            spots.count += sums->cells.weak_spots[bin].count;
            spots.signal += sums->cells.weak_spots[bin].signal;
            spots.errors += sums->cells.weak_spots[bin].errors;
        }
    return spots;
}

ESTIMATOR(weak_spot_error, weak_spots_of(state, sums, at).errors / weak_spots_of(state, sums, at).signal)

/* A weak spot is about three times its noise. */
static double weak_spot_chance(const struct tally *tally, size_t at)
{
    const double count = weak_spots_of(tally->state, tally->sums, at).count;
    return at == CLASSES ? 0 : count >= FEWEST_SPOTS ? TOLERATED_NOISE / 3 / sqrt(count) : INFINITY;
}

static json_t *name_class_or_all(const struct tally *tally, size_t at)
{
    return at == CLASSES ? json_string("all pixels") : name_element(tally, at);
}

static double refined_growth(const struct tally *tally, size_t at)
{
    struct estimate estimate = tally_interval(tally, growth, at);
    refine_growth(tally, at, &estimate);
    return estimate.value;
}

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "classes", CLASSES,
               SERIES({"intensity", level}, {"blocks", population}, {"extra_beam_time", refined_growth},
                      {"signal_error", response}, {"bias", bias}, {"uncertainty", bias}));
}

#define BY_CLASS .elements = ELEMENTS, .name_element = name_element
#define TWO_FRAMES .undefined = "it takes two frames"

static const struct metric metrics[] = {
    {"extra_beam_time", "Extra beam time", "", growth, .sense = LIMITS_ABOVE, BY_CLASS,
     .chance = slope_chance, .refine = refine_growth, TWO_FRAMES},
    {"intensity_bias", "Bias of the intensity", "", bias, BY_CLASS, .chance = bias_chance,
     .noise = bias_noise, .refine = refine_bias},
    {"signal_error", "Error in a small signal", "", response, BY_CLASS, .chance = slope_chance, TWO_FRAMES},
    {"weak_spot_error", "Error in weak spots", "", weak_spot_error, .elements = CLASSES + 1,
     .name_element = name_class_or_all, .chance = weak_spot_chance, .vacuous = true,
     .undefined = "no block stands out from its background"},
    {"detail_loss", "Contrast lost between pixels", "", detail_loss, .sense = LIMITS_ABOVE, BY_CLASS,
     .chance = slope_chance},
    {"pixel_variance_growth", "Variance added to single pixels", "", pixel_growth, .sense = LIMITS_ABOVE,
     BY_CLASS, .chance = slope_chance},
    {"noise_change", "RMS change of the pixels over their scatter", "", pixel_change, .sense = LIMITS_ABOVE,
     BY_CLASS, .chance = slope_chance, .squared = true},
    {0},
};

const struct family family_classes = {"classes",           metrics,    FAMILY_SIZES,     .has_kernel = true,
                                      .open = open_family, .add = add, .finish = finish, .draw = draw};
