/* The error of each pixel on its own. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

enum {
    FINE_BINS = 1024, /* which resolve the Kolmogorov-Smirnov distance */
    SHOWN_BINS = 64,
    LEVELS = 4,
};

struct errors {
    double pixels, sum, squares;
};

struct sums {
    struct moments values; /* X and Y */
    struct errors errors, against_truth[SIDES];
    double violations, nonfinite_changed;
    double bins[FINE_BINS + 2]; /* the first and the last are beyond the bound */
};

struct state {
    double max_error, lowest, highest;
    struct errors by_panel[DETECTOR_MAX_PANELS], cells[DETECTOR_MAX_PANELS][DETECTOR_MAX_RANGES][LEVELS];
    float *residuals[DETECTOR_MAX_PANELS]; /* by lane */
    bool sorts; /* the histogram and the splits cost more than all the rest, so gates alone do without */
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    state->lowest = INFINITY;
    state->highest = -INFINITY;
    state->sorts = !experiment->gpu &&
                   (!experiment->gates_only || limits_of(experiment->setup.limits, "error_uniformity")->set);
    experiment->counts_photons |= state->sorts;
    for (uint32_t lane = 0; lane < experiment->lanes; lane++)
        state->residuals[lane] = experiment_allocate(experiment, experiment->pixels, sizeof(float));
}

static void add_errors(struct errors *to, struct errors more)
{
    *to = (struct errors){to->pixels + more.pixels, to->sum + more.sum, to->squares + more.squares};
}

static struct errors errors_of(const struct panel *panel, const float *error, size_t pixels)
{
    return (struct errors){panel->valid_count, array_sum(error, pixels), array_dot(error, error, pixels)};
}

static void sort_pixels(const struct experiment *experiment, const struct panel *panel, struct state *state,
                        struct sums *sums)
{
    const double bound = experiment->setup.error_bound,
                 bins_per_kev = bound > 0 ? FINE_BINS / (2 * bound) : 0;
    struct errors cells[DETECTOR_MAX_RANGES][LEVELS] = {0};
    for (size_t i = 0; i < experiment->pixels; i++) {
        if (!panel->valid[i])
            continue;
        double error = panel->error[i];
        unsigned photons = panel->photons[X][i], level = (photons > 0) + (photons > 1) + (photons > 9);
        add_errors(&cells[panel->range[i]][level], (struct errors){1, error, error * error});
        if (fabs(error) <= bound)
            sums->bins[1 + min_u64((uint32_t)((error + bound) * bins_per_kev), FINE_BINS - 1)]++;
        else
            sums->bins[error < 0 ? 0 : FINE_BINS + 1]++;
    }
    for (size_t range = 0; range < DETECTOR_MAX_RANGES; range++)
        for (size_t level = 0; level < LEVELS; level++)
            add_errors(&state->cells[panel->index][range][level], cells[range][level]);
}

static void add_panel(const struct experiment *experiment, const struct panel *panel, void *own, void *to)
{
    struct state *state = own;
    struct sums *sums = to;
    const size_t pixels = experiment->pixels;
    float *residual = state->residuals[panel->lane];
    if (state->sorts)
        sort_pixels(experiment, panel, state, sums);
    for (int side = X; side < SIDES && experiment_has(experiment, NEEDS_EXPECTED); side++) {
        const float *expected = experiment->pair->expected + panel->index * pixels;
        for (size_t i = 0; i < pixels; i++)
            residual[i] = panel->valid[i] ? panel->values[side][i] - expected[i] : 0;
        add_errors(&sums->against_truth[side], errors_of(panel, residual, pixels));
    }
}

static void add_totals(const struct panel *panel, struct state *state, struct sums *sums)
{
    const struct moments *moments = &panel->moments;
    struct errors errors = {panel->valid_count, moments->b, moments->bb};
    add_errors(&sums->errors, errors);
    add_errors(&state->by_panel[panel->index], errors);
    sums->values.count += panel->valid_count;
    sums->values.a += moments->a;
    sums->values.b += moments->a + moments->b;
    sums->values.aa += moments->aa;
    sums->values.bb += moments->aa + 2 * moments->ab + moments->bb;
    sums->values.ab += moments->aa + moments->ab;
    sums->violations += panel->violations;
    sums->nonfinite_changed += panel->nonfinite_changed;
    state->max_error = fmax(state->max_error, panel->max_error);
    state->lowest = fmin(state->lowest, panel->lowest);
    state->highest = fmax(state->highest, panel->highest);
}

static enum status add(const struct experiment *experiment, void *state, void *sums, struct error *error)
{
    (void)error;
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        add_totals(&experiment->panels[i], state, sums);
    return STATUS_OK;
}

static double mean_of(const struct errors *errors)
{
    return errors->sum / errors->pixels;
}

static double rms_of(const struct errors *errors)
{
    return sqrt(errors->squares / errors->pixels);
}

ESTIMATOR(max_error, state->max_error)
ESTIMATOR(violations, sums->violations)
ESTIMATOR(nonfinite_changed, sums->nonfinite_changed)
ESTIMATOR(bias, mean_of(&sums->errors))
ESTIMATOR(mean_intensity_error, sums->errors.sum / sums->values.a)
ESTIMATOR(rmse, rms_of(&sums->errors))
ESTIMATOR(nrmse, rms_of(&sums->errors) / (state->highest - state->lowest))
ESTIMATOR(psnr, -20 * log10(nrmse(tally, at)))
ESTIMATOR(pearson, moments_pearson(&sums->values))
ESTIMATOR(original_bias, mean_of(&sums->against_truth[X]))
ESTIMATOR(original_rmse, rms_of(&sums->against_truth[X]))
ESTIMATOR(decoded_bias, mean_of(&sums->against_truth[Y]))
ESTIMATOR(decoded_rmse, rms_of(&sums->against_truth[Y]))

static double distance_to_uniform(const struct sums *sums)
{
    double below = 0, distance = 0;
    for (size_t edge = 0; edge <= FINE_BINS; edge++) {
        below += sums->bins[edge];
        distance = fmax(distance, fabs(below / sums->errors.pixels - (double)edge / FINE_BINS));
    }
    return below + sums->bins[FINE_BINS + 1] > 0 ? distance : NAN;
}

ESTIMATOR(ks_distance, distance_to_uniform(sums))

static json_t *histogram(const struct sums *sums, double bound)
{
    json_t *edges = json_array(), *counts = json_array();
    for (size_t edge = 0; edge <= SHOWN_BINS; edge++)
        json_array_append_new(edges, json_real(bound * (2.0 * (double)edge / SHOWN_BINS - 1)));
    for (const double *fine = sums->bins + 1; fine <= sums->bins + FINE_BINS;) {
        double count = 0;
        for (size_t i = 0; i < FINE_BINS / SHOWN_BINS; i++)
            count += *fine++;
        json_array_append_new(counts, json_integer((json_int_t)count));
    }
    return json_pack("{so so sI}", "edges", edges, "counts", counts, "outside",
                     (json_int_t)(sums->bins[0] + sums->bins[FINE_BINS + 1]));
}

static json_t *split(const struct errors *parts, size_t count, const char *const *labels)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < count; i++)
        if (parts[i].pixels > 0)
            json_array_append_new(rows, json_pack("{so sI so so}", "label",
                                                  labels ? json_string(labels[i]) : json_sprintf("%zu", i),
                                                  "pixels", (json_int_t)parts[i].pixels, "bias",
                                                  json_finite(mean_of(&parts[i])), "rmse",
                                                  json_finite(rms_of(&parts[i]))));
    return rows;
}

static void draw(const struct tally *tally, json_t *fidelity)
{
    static const char *const levels[LEVELS] = {"0", "1", "2 to 9", "10 or more"};
    const struct experiment *experiment = tally->experiment;
    const struct state *state = tally->state;
    json_t *splits = json_object_get(fidelity, "splits");
    json_object_set_new(splits, "panel", split(state->by_panel, experiment->panel_count, NULL));
    if (!state->sorts)
        return;
    struct errors by_range[DETECTOR_MAX_RANGES] = {0}, by_level[LEVELS] = {0};
    for (uint32_t panel = 0; panel < experiment->panel_count; panel++)
        for (size_t range = 0; range < DETECTOR_MAX_RANGES; range++)
            for (size_t level = 0; level < LEVELS; level++) {
                add_errors(&by_range[range], state->cells[panel][range][level]);
                add_errors(&by_level[level], state->cells[panel][range][level]);
            }
    json_object_set_new(splits, "gain_range", split(by_range, DETECTOR_MAX_RANGES, NULL));
    if (experiment_has(experiment, NEEDS_PHOTON))
        json_object_set_new(splits, "photons", split(by_level, LEVELS, levels));
    if (experiment_has(experiment, NEEDS_BOUND))
        json_object_set_new(json_object_get(fidelity, "curves"), "error_histogram",
                            histogram(tally->sums, experiment->setup.error_bound));
}

static const struct metric metrics[] = {
    {"max_error", "Largest error", unit_of_values, max_error, .sense = LIMITS_ABOVE, .exact = true},
    {"bound_violations", "Pixels beyond the bound", "", violations, .needs = NEEDS_PROMISE,
     .sense = LIMITS_ABOVE, .exact = true},
    {"nonfinite_changed", "NaNs and infinities changed", "", nonfinite_changed, .sense = LIMITS_ABOVE,
     .exact = true},
    {"mean_intensity_error", "Error in mean intensity", "", mean_intensity_error, .needs = NEEDS_SIGNAL},
    {"bias", "Mean error", unit_of_values, bias, .sense = LIMITS_SIZE},
    {"rmse", "RMS error", unit_of_values, rmse, .sense = LIMITS_ABOVE},
    {"nrmse", "RMS error over the range of values", "", nrmse, .sense = LIMITS_ABOVE},
    {"psnr", "Peak signal-to-noise ratio", "dB", psnr, .sense = LIMITS_BELOW, .ideal = INFINITY,
     .undefined = "it is infinite without an error"},
    {"pearson", "Pearson correlation", "", pearson, .sense = LIMITS_BELOW, .ideal = 1},
    {"error_uniformity", "Distance of the errors from uniform", "", ks_distance, .needs = NEEDS_BOUND,
     .sense = LIMITS_ABOVE, .own = true, .lacks_kernel = true},
    {"original_bias", "Original less truth, mean", unit_of_values, original_bias, .needs = NEEDS_EXPECTED,
     .own = true, .lacks_kernel = true},
    {"original_rmse", "Original less truth, RMS", unit_of_values, original_rmse, .needs = NEEDS_EXPECTED,
     .sense = LIMITS_ABOVE, .own = true, .lacks_kernel = true},
    {"decoded_bias", "Decoded less truth, mean", unit_of_values, decoded_bias, .needs = NEEDS_EXPECTED,
     .own = true, .lacks_kernel = true},
    {"decoded_rmse", "Decoded less truth, RMS", unit_of_values, decoded_rmse, .needs = NEEDS_EXPECTED,
     .sense = LIMITS_ABOVE, .own = true, .lacks_kernel = true},
    {0},
};

const struct family family_pointwise = {
    "pointwise",         metrics,    FAMILY_SIZES,           .has_kernel = true,
    .open = open_family, .add = add, .add_panel = add_panel, .draw = draw};
