/* Bragg peaks: whether the finder sees the same ones, in the same places and as bright. */
#include "common/base/util.h"
#include "golden/reference/triggers.h"
#include "reports/metrics/family.h"

#define STRONG 1.5 /* times the finder's cut; weaker peaks flicker */
#define LEAST_I_OVER_SIGMA 3

enum {
    MATCH_RADIUS = 2,
    CENTROID_RADIUS = 2,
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
    struct peak peaks[PEAKS_MAX];
    bool matched[PEAKS_MAX];
    uint32_t count;
};

struct state {
    struct list lists[SIDES];
    uint8_t decile_of_bin[BINS];
    double crystals, crystals_lost;
};

/* One to one, the nearest pairs first. */
static void match(struct list *a, struct list *b)
{
    for (int most = 0; most <= MATCH_RADIUS * MATCH_RADIUS; most++)
        for (uint32_t i = 0; i < a->count; i++)
            for (uint32_t j = 0; j < b->count && !a->matched[i]; j++) {
                int64_t down = (int64_t)a->peaks[i].row - b->peaks[j].row;
                int64_t across = (int64_t)a->peaks[i].col - b->peaks[j].col;
                if (!b->matched[j] && down * down + across * across <= most)
                    a->matched[i] = b->matched[j] = true;
            }
}

/* Relative to the peak's pixel, of what is above the background that integration found. Negative weights
 * could cancel the others, and throw it anywhere. */
static bool find_centroid(const struct experiment *experiment, const struct panel *panel, enum side side,
                          const struct peak *peak, double background, double centroid[2])
{
    double weight = 0, moment[2] = {0};
    for (int down = -CENTROID_RADIUS; down <= CENTROID_RADIUS; down++)
        for (int across = -CENTROID_RADIUS; across <= CENTROID_RADIUS; across++) {
            size_t at =
                (size_t)((int)peak->row + down) * experiment->cols + (size_t)((int)peak->col + across);
            double value = panel->valid[at] ? fmax(panel->values[side][at] - background, 0) : 0;
            weight += value;
            moment[0] += value * down;
            moment[1] += value * across;
        }
    centroid[0] = moment[0] / weight;
    centroid[1] = moment[1] / weight;
    return weight > 0;
}

/* At the original's position on both sides, so that a change of the finder's mind does not leak in. */
static void measure(const struct experiment *experiment, const struct panel *panel, const struct peak *peak,
                    bool matched, struct sums *sums)
{
    struct integral x = integrate_spot(experiment, panel, X, (int)peak->row, (int)peak->col);
    struct integral y = integrate_spot(experiment, panel, Y, (int)peak->row, (int)peak->col);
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
    double before[2], after[2];
    if (!matched || !find_centroid(experiment, panel, X, peak, x.background, before) ||
        !find_centroid(experiment, panel, Y, peak, y.background, after))
        return;
    sums->shifts++;
    for (size_t axis = 0; axis < 2; axis++) {
        sums->shift[axis] += after[axis] - before[axis];
        sums->shift_squares += square(after[axis] - before[axis]);
    }
}

static enum status find_peaks(const struct experiment *experiment, const struct panel *panel, enum side side,
                              struct list *list, struct error *error)
{
    TRY(reference_peaks(&experiment->setup.peaks, panel->values[side], experiment->rows, experiment->cols,
                        list->peaks, &list->count, error));
    list->count = (uint32_t)min_u64(list->count, PEAKS_MAX);
    memset(list->matched, 0, sizeof list->matched);
    return STATUS_OK;
}

static bool is_strong(const struct experiment *experiment, const struct peak *peak)
{
    return peak->snr >= STRONG * experiment->setup.peaks.snr;
}

static void compare_lists(const struct experiment *experiment, const struct panel *panel, struct list *lists,
                          struct sums *sums)
{
    match(&lists[X], &lists[Y]);
    for (int side = X; side < SIDES; side++)
        for (uint32_t i = 0; i < lists[side].count; i++) {
            bool strong = is_strong(experiment, &lists[side].peaks[i]);
            sums->found[side][strong]++;
            sums->matched[side][strong] += lists[side].matched[i];
        }
    for (uint32_t i = 0; i < lists[X].count; i++)
        measure(experiment, panel, &lists[X].peaks[i], lists[X].matched[i], sums);
}

/* `sums` is NULL for a dropped frame. */
static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    struct state *state = own;
    struct list *lists = state->lists;
    size_t strong = 0;
    for (uint32_t index = 0; index < experiment->panel_count; index++) {
        const struct panel *panel = &experiment->panels[index];
        TRY(find_peaks(experiment, panel, X, &lists[X], error));
        for (uint32_t i = 0; i < lists[X].count; i++)
            strong += is_strong(experiment, &lists[X].peaks[i]);
        if (!sums)
            continue;
        TRY(find_peaks(experiment, panel, Y, &lists[Y], error));
        compare_lists(experiment, panel, lists, sums);
    }
    state->crystals += strong >= CRYSTAL_PEAKS;
    state->crystals_lost += strong >= CRYSTAL_PEAKS && (!sums || experiment->pair->prescaled);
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

const struct family family_peaks = {"peaks",    metrics,      NEEDS_CRYSTALS,   FAMILY_SIZES,
                                    .add = add, .drop = drop, .finish = finish, .draw = draw};
