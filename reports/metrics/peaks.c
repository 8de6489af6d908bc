/* Bragg peaks: whether the finder sees the same ones, in the same places and as bright. */
#include "common/base/util.h"
#include "golden/reference/triggers.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"
#include "reports/metrics/integrate.h"

#define STRONG 1.5 /* times the finder's cut; weaker peaks flicker */
#define LEAST_I_OVER_SIGMA 3

enum {
    MATCH_RADIUS = 2,
    CRYSTAL_PEAKS = 3, /* strong ones, which make a frame a crystal's; hot pixels give one or two */
    DECILES = 10,
    HALVES = 2, /* the elements after the deciles */
    /* Deciles are runs of these bins, from 1 up. */
    BINS_PER_OCTAVE = 8,
    BINS = 24 * BINS_PER_OCTAVE,
};

struct intensities {
    double peaks, sum[SIDES], variance;
};

struct sums {
    double found[SIDES][2], matched[SIDES][2]; /* weak and strong */
    double shifts, shift[2], shift_squares;
    double weighed, weighed_squares;
    struct intensities bins[BINS];
};

struct list {
    const struct peak *peaks;
    uint32_t count;
    bool matched[PEAKS_MAX];
};

struct state {
    struct peak *peaks[SIDES]; /* (panels, PEAKS_MAX) */
    uint32_t *counts[SIDES];   /* by panel, with those that are not listed */
    uint16_t *marks;           /* the GPU's scratch */
    struct spots spots;
    uint8_t decile_of_bin[BINS];
    double crystals, crystals_lost;
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    for (int side = X; side < SIDES; side++) {
        state->peaks[side] =
            experiment_allocate_shared(experiment, spots_room(experiment), sizeof(struct peak));
        state->counts[side] =
            experiment_allocate_shared(experiment, experiment->panel_count, sizeof(uint32_t));
    }
    if (experiment->gpu)
        state->marks = experiment_allocate_there(
            experiment, experiment->panel_count * divide_up(experiment->pixels, 16), sizeof *state->marks);
    spots_open(experiment, &state->spots);
}

/* One to one, the nearest pairs first. Both lists go row by row, so only a few rows of `b` are searched. */
static void match(struct list *a, struct list *b)
{
    for (int most = 0; most <= MATCH_RADIUS * MATCH_RADIUS; most++)
        for (uint32_t i = 0, first = 0; i < a->count; i++) {
            const uint32_t row = a->peaks[i].row;
            while (first < b->count && b->peaks[first].row + MATCH_RADIUS < row)
                first++;
            for (uint32_t j = first; j < b->count && b->peaks[j].row <= row + MATCH_RADIUS && !a->matched[i];
                 j++) {
                int64_t down = (int64_t)a->peaks[i].row - b->peaks[j].row;
                int64_t across = (int64_t)a->peaks[i].col - b->peaks[j].col;
                if (!b->matched[j] && down * down + across * across <= most)
                    a->matched[i] = b->matched[j] = true;
            }
        }
}

static void measure(struct integral x, struct integral y, bool matched, struct sums *sums)
{
    if (!(x.sigma > 0))
        return;
    sums->weighed++;
    sums->weighed_squares += square((y.intensity - x.intensity) / x.sigma);
    if (x.intensity >= LEAST_I_OVER_SIGMA * x.sigma) {
        struct intensities *bin =
            &sums->bins[(size_t)fmin(fmax(BINS_PER_OCTAVE * log2(x.intensity), 0), BINS - 1)];
        bin->peaks++;
        bin->sum[X] += x.intensity;
        bin->sum[Y] += y.intensity;
        bin->variance += square(x.sigma);
    }
    const double *before = x.centroid, *after = y.centroid;
    if (!matched || isnan(before[0]) || isnan(after[0]))
        return;
    sums->shifts++;
    for (size_t axis = 0; axis < 2; axis++) {
        sums->shift[axis] += after[axis] - before[axis];
        sums->shift_squares += square(after[axis] - before[axis]);
    }
}

static enum status find_peaks(const struct experiment *experiment, const struct state *state, enum side side,
                              struct error *error)
{
    if (experiment->gpu)
        return ON_GPU(
            gpu_find_peaks(experiment, side, state->marks, state->peaks[side], state->counts[side], error));
    for (size_t i = 0; i < experiment->panel_count; i++)
        TRY(reference_peaks(&experiment->setup.peaks, experiment->panels[i].values[side], experiment->rows,
                            experiment->cols, state->peaks[side] + i * PEAKS_MAX, &state->counts[side][i],
                            error));
    return STATUS_OK;
}

static struct list list_of(const struct state *state, enum side side, size_t panel)
{
    return (struct list){state->peaks[side] + panel * PEAKS_MAX,
                         .count = (uint32_t)min_u64(state->counts[side][panel], PEAKS_MAX)};
}

static bool is_strong(const struct experiment *experiment, const struct peak *peak)
{
    return peak->snr >= STRONG * experiment->setup.peaks.snr;
}

static void compare_lists(const struct experiment *experiment, struct list *lists,
                          struct integral (*integrals)[SIDES], struct sums *sums)
{
    match(&lists[X], &lists[Y]);
    for (int side = X; side < SIDES; side++)
        for (uint32_t i = 0; i < lists[side].count; i++) {
            bool strong = is_strong(experiment, &lists[side].peaks[i]);
            sums->found[side][strong]++;
            sums->matched[side][strong] += lists[side].matched[i];
        }
    for (uint32_t i = 0; i < lists[X].count; i++)
        measure(integrals[i][X], integrals[i][Y], lists[X].matched[i], sums);
}

/* Both sides are integrated at the original's positions, so that a change of the finder's mind does not leak
 * in. `sums` is NULL for a dropped frame. */
static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    struct state *state = own;
    struct spots *spots = &state->spots;
    size_t strong = 0;
    spots->count = 0;
    TRY(find_peaks(experiment, state, X, error));
    for (uint32_t panel = 0; panel < experiment->panel_count; panel++) {
        const struct list list = list_of(state, X, panel);
        for (const struct peak *peak = list.peaks; peak < list.peaks + list.count; peak++) {
            strong += is_strong(experiment, peak);
            spots->places[spots->count++] = (struct spot_place){panel, (int)peak->row, (int)peak->col};
        }
    }
    state->crystals += strong >= CRYSTAL_PEAKS;
    state->crystals_lost += strong >= CRYSTAL_PEAKS && (!sums || experiment->pair->prescaled);
    if (!sums)
        return STATUS_OK;
    TRY(find_peaks(experiment, state, Y, error));
    TRY(spots_integrate(experiment, spots, error));
    for (size_t panel = 0, first = 0; panel < experiment->panel_count; panel++) {
        struct list lists[SIDES] = {list_of(state, X, panel), list_of(state, Y, panel)};
        compare_lists(experiment, lists, spots->integrals + first, sums);
        first += lists[X].count;
    }
    return STATUS_OK;
}

static enum status drop(const struct experiment *experiment, void *state, struct error *error)
{
    return add(experiment, state, NULL, error);
}

static void finish(const struct experiment *experiment, void *own, void *by_group)
{
    (void)experiment;
    struct state *state = own;
    const struct sums *groups = by_group;
    double peaks[BINS] = {0}, total = 0, below = 0;
    for (size_t bin = 0; bin < BINS; bin++) {
        for (size_t group = 0; group < GROUPS; group++)
            peaks[bin] += groups[group].bins[bin].peaks;
        total += peaks[bin];
    }
    for (size_t bin = 0; bin < BINS; bin++) {
        if (peaks[bin] > 0)
            state->decile_of_bin[bin] = (uint8_t)(DECILES * (below + peaks[bin] / 2) / total);
        below += peaks[bin];
    }
}

/* The indices after the deciles stand for the weaker and the brighter half. */
static struct intensities decile(const struct state *state, const struct sums *sums, size_t index)
{
    struct intensities sum = {0};
    for (size_t bin = 0; bin < BINS; bin++)
        if (state->decile_of_bin[bin] == index ||
            DECILES + (size_t)state->decile_of_bin[bin] * HALVES / DECILES == index) {
            sum.variance += sums->bins[bin].variance;
            sum.peaks += sums->bins[bin].peaks;
            sum.sum[X] += sums->bins[bin].sum[X];
            sum.sum[Y] += sums->bins[bin].sum[Y];
        }
    return sum;
}

ESTIMATOR(recall, sums->matched[X][1] / sums->found[X][1])
ESTIMATOR(precision, sums->matched[Y][1] / sums->found[Y][1])
ESTIMATOR(weak_recall, sums->matched[X][0] / sums->found[X][0])
ESTIMATOR(weak_precision, sums->matched[Y][0] / sums->found[Y][0])
ESTIMATOR(centroid_rms, sqrt(sums->shift_squares / sums->shifts))
ESTIMATOR(centroid_bias, sums->shift[at] / sums->shifts)
ESTIMATOR(intensity_noise, sqrt(sums->weighed_squares / sums->weighed))
ESTIMATOR(decile_peaks, decile(state, sums, at).peaks)
ESTIMATOR(decile_mean, decile(state, sums, at).sum[X] / decile_peaks(tally, at))
ESTIMATOR(decile_error, decile(state, sums, at).sum[Y] / decile(state, sums, at).sum[X] - 1)
ESTIMATOR(decile_noise, sqrt(decile(state, sums, at).variance) / decile(state, sums, at).sum[X])
ESTIMATOR(decile_chance, at < DECILES ? TOLERATED_NOISE * decile_noise(tally, at) : 0)
ESTIMATOR(lost_crystals, state->crystals_lost / state->crystals)

static json_t *name_decile(const struct tally *tally, size_t at)
{
    (void)tally;
    return at < DECILES ? json_sprintf("decile %zu", at + 1)
                        : json_string(at == DECILES ? "the weaker half" : "the brighter half");
}

static void refine_lost(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    const struct state *state = tally->state;
    *estimate = estimate_share(state->crystals_lost, state->crystals);
}

/* None lost of n leaves a share of 3 / n possible, though no resampling shows it. */
static void refine_recall(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    estimate_widen(estimate, 1 / ((const struct sums *)tally->sums)->found[X][1]);
}

static void refine_precision(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    estimate_widen(estimate, 1 / ((const struct sums *)tally->sums)->found[Y][1]);
}

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "peak_intensity", DECILES,
               SERIES({"intensity", decile_mean}, {"peaks", decile_peaks}, {"error", decile_error},
                      {"uncertainty", decile_error}));
}

#define NO_PEAK .undefined = "no such peak was found"

static const struct metric metrics[] = {
    {"peak_recall", "Strong peaks that are found again", "", recall, .sense = LIMITS_BELOW,
     .refine = refine_recall, .rare = true, .ideal = 1, NO_PEAK},
    {"peak_precision", "Strong decoded peaks that were there", "", precision, .sense = LIMITS_BELOW,
     .refine = refine_precision, .rare = true, .ideal = 1, NO_PEAK},
    {"weak_peak_recall", "Weak peaks that are found again", "", weak_recall, .sense = LIMITS_BELOW,
     .ideal = 1, NO_PEAK},
    {"weak_peak_precision", "Weak decoded peaks that were there", "", weak_precision, .sense = LIMITS_BELOW,
     .ideal = 1, NO_PEAK},
    {"centroid_rms", "RMS shift of peak centroids", "pixel", centroid_rms, .sense = LIMITS_ABOVE, NO_PEAK},
    {"centroid_bias", "Mean shift of peak centroids", "pixel", centroid_bias, .elements = 2,
     .element_names = (const char *const[]){"along a column", "along a row"}, NO_PEAK},
    {"peak_intensity_error", "Error in peak intensities", "", decile_error, .elements = DECILES + HALVES,
     .name_element = name_decile, .chance = decile_chance, .noise = decile_noise, NO_PEAK},
    {"peak_intensity_noise", "RMS error of peak intensities", "sigma", intensity_noise, .needs = NEEDS_PHOTON,
     .sense = LIMITS_ABOVE, NO_PEAK},
    {"lost_crystals", "Frames with strong peaks that the veto drops", "", lost_crystals, .needs = NEEDS_VETO,
     .sense = LIMITS_ABOVE, .exact = true, .rare = true, .own = true, .refine = refine_lost,
     .undefined = "no frame has three strong peaks"},
    {0},
};

const struct family family_peaks = {
    "peaks",    metrics,      NEEDS_CRYSTALS,   FAMILY_SIZES, .has_kernel = true, .open = open_family,
    .add = add, .drop = drop, .finish = finish, .draw = draw};
