/* The error against the noise that the frames have anyway. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

struct sums {
    double weighed_pixels, weighed_squares;
    double pixels, residuals[SIDES], squares[SIDES];
};

/* Without the truth, a pixel is compared with itself in the frame before. */
struct state {
    float *previous[SIDES];
    uint8_t *was_valid;
    float *scratch;
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    size_t count =
        experiment_has(experiment, NEEDS_EXPECTED) ? 0 : experiment->pixels * experiment->panel_count;
    for (int side = X; side < SIDES; side++)
        state->previous[side] = experiment_allocate(experiment, count, sizeof(float));
    state->was_valid = experiment_allocate(experiment, count, 1);
    state->scratch = experiment_allocate(experiment, experiment->pixels, sizeof(float));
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

static void add_panel(const struct experiment *experiment, const struct panel *panel, struct state *state,
                      struct sums *sums)
{
    const size_t pixels = experiment->pixels, first = panel->index * pixels;
    const bool has_truth = experiment_has(experiment, NEEDS_EXPECTED);
    weigh(panel->error, panel->variance, pixels, state->scratch);
    sums->weighed_squares += array_dot(panel->error, state->scratch, pixels);
    sums->weighed_pixels += panel->valid_count;

    const uint8_t *base_valid = has_truth ? panel->valid : state->was_valid + first;
    sums->pixels += array_count_both(panel->valid, base_valid, pixels);
    for (int side = X; side < SIDES; side++) {
        subtract(panel->values[side], has_truth ? panel->expected : state->previous[side] + first,
                 panel->valid, base_valid, pixels, state->scratch);
        sums->residuals[side] += array_sum(state->scratch, pixels);
        sums->squares[side] += array_dot(state->scratch, state->scratch, pixels);
        if (!has_truth)
            memcpy(state->previous[side] + first, panel->values[side], pixels * sizeof(float));
    }
    if (!has_truth)
        memcpy(state->was_valid + first, panel->valid, pixels);
}

static enum status add(const struct experiment *experiment, void *state, void *sums, struct error *error)
{
    (void)error;
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        add_panel(experiment, &experiment->panels[i], state, sums);
    return STATUS_OK;
}

static double scatter(const struct sums *sums, enum side side)
{
    return sums->squares[side] - square(sums->residuals[side]) / sums->pixels;
}

ESTIMATOR(relative_error, sqrt(sums->weighed_squares / sums->weighed_pixels))
ESTIMATOR(inflation, scatter(sums, Y) / scatter(sums, X))

static const struct metric metrics[] = {
    {"noise_relative_error", "RMS error over the noise", "", relative_error, .needs = NEEDS_NOISE,
     .sense = LIMITS_ABOVE},
    {"variance_inflation", "Variance, decoded over original", "", inflation, .sense = LIMITS_BOTH, .ideal = 1,
     .undefined = "without the truth it takes two frames that differ"},
    {0},
};

const struct family family_noise = {"noise", metrics, FAMILY_SIZES, .open = open_family, .add = add};
