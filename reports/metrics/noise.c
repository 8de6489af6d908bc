/* The error against the noise that the frames have anyway. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

enum {
    TILE = 16 /* without the truth, the photons that a pixel expects are the mean of its tile */
};

struct sums {
    double weighed_pixels, weighed_squares;
    double pixels, residuals[SIDES], squares[SIDES];
};

/* Without the truth, a pixel is compared with itself in the frame before. */
struct state {
    float *previous[SIDES];
    uint8_t *was_valid;
    float *scratch[DETECTOR_MAX_PANELS], *variance[DETECTOR_MAX_PANELS]; /* by lane */
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    size_t count =
        experiment_has(experiment, NEEDS_EXPECTED) ? 0 : experiment->pixels * experiment->panel_count;
    for (int side = X; side < SIDES; side++)
        state->previous[side] = experiment_allocate(experiment, count, sizeof(float));
    state->was_valid = experiment_allocate(experiment, count, 1);
    for (uint32_t lane = 0; lane < experiment->lanes; lane++) {
        state->variance[lane] = experiment_allocate(experiment, experiment->pixels, sizeof(float));
        state->scratch[lane] = experiment_allocate(experiment, experiment->pixels, sizeof(float));
    }
}

static void guess_tile(const struct experiment *experiment, const struct panel *panel, size_t top,
                       size_t left, float *expected)
{
    size_t cols = experiment->cols;
    size_t bottom = min_u64(top + TILE, experiment->rows), right = min_u64(left + TILE, cols);
    uint32_t photons = 0, valid = 0;
    for (size_t row = top; row < bottom; row++)
        for (size_t col = left; col < right; col++) {
            photons += panel->photons[X][row * cols + col];
            valid += panel->valid[row * cols + col];
        }
    float mean = valid ? (float)(experiment->setup.photon * photons / valid) : 0;
    for (size_t row = top; row < bottom; row++)
        for (size_t col = left; col < right; col++)
            expected[row * cols + col] = mean;
}

/* Gives each pixel the variance of its read noise and shot noise. `expected` may be NULL. */
static void model_noise(const struct experiment *experiment, const struct panel *panel, const float *expected,
                        float *variance)
{
    for (size_t top = 0; !expected && top < experiment->rows; top += TILE)
        for (size_t left = 0; left < experiment->cols; left += TILE)
            guess_tile(experiment, panel, top, left, variance);
    if (!expected)
        expected = variance;
    float read[DETECTOR_MAX_RANGES], photon = (float)experiment->setup.photon;
    for (size_t range = 0; range < DETECTOR_MAX_RANGES; range++)
        read[range] = (float)read_variance(experiment, panel, range);
    for (size_t i = 0; i < experiment->pixels; i++)
        variance[i] = panel->valid[i] ? read[panel->range[i]] + photon * expected[i] : 0;
}

VECTORISED static void weigh(const float *error, const float *variance, size_t count, float *restrict weighed)
{
    for (size_t i = 0; i < count; i++)
        weighed[i] = variance[i] > 0 ? error[i] / variance[i] : 0;
}

VECTORISED static void subtract(const float *values, const float *base, const uint8_t *valid,
                                const uint8_t *base_valid, size_t count, float *restrict residual)
{
    for (size_t i = 0; i < count; i++)
        residual[i] = (float)(valid[i] & base_valid[i]) * (values[i] - base[i]);
}

static void add_panel(const struct experiment *experiment, const struct panel *panel, void *own, void *to)
{
    const struct state *state = own;
    struct sums *sums = to;
    float *scratch = state->scratch[panel->lane], *variance = state->variance[panel->lane];
    const size_t pixels = experiment->pixels, first = panel->index * pixels;
    const bool has_truth = experiment_has(experiment, NEEDS_EXPECTED);
    const float *expected = has_truth ? experiment->pair->expected + first : NULL;
    if (experiment_has(experiment, NEEDS_PHOTON)) {
        model_noise(experiment, panel, expected, variance);
        weigh(panel->error, variance, pixels, scratch);
        sums->weighed_squares += array_dot(panel->error, scratch, pixels);
        sums->weighed_pixels += panel->valid_count;
    }

    const uint8_t *base_valid = has_truth ? panel->valid : state->was_valid + first;
    sums->pixels += array_count_both(panel->valid, base_valid, pixels);
    for (int side = X; side < SIDES; side++) {
        subtract(panel->values[side], has_truth ? expected : state->previous[side] + first, panel->valid,
                 base_valid, pixels, scratch);
        sums->residuals[side] += array_sum(scratch, pixels);
        sums->squares[side] += array_dot(scratch, scratch, pixels);
        if (!has_truth)
            memcpy(state->previous[side] + first, panel->values[side], pixels * sizeof(float));
    }
    if (!has_truth)
        memcpy(state->was_valid + first, panel->valid, pixels);
}

static double scatter(const struct sums *sums, enum side side)
{
    return sums->squares[side] - square(sums->residuals[side]) / sums->pixels;
}

ESTIMATOR(relative_error, sqrt(sums->weighed_squares / sums->weighed_pixels))
ESTIMATOR(inflation, scatter(sums, Y) / scatter(sums, X))

static const struct metric metrics[] = {
    {"noise_relative_error", "RMS error over the noise", "", relative_error, .needs = NEEDS_PHOTON,
     .sense = LIMITS_ABOVE},
    {"variance_inflation", "Variance, decoded over original", "", inflation, .sense = LIMITS_BOTH, .ideal = 1,
     .undefined = "without the truth it takes two frames that differ"},
    {0},
};

const struct family family_noise = {
    "noise", metrics, FAMILY_SIZES, .counts_photons = true, .open = open_family, .add_panel = add_panel};
