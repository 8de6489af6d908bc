/* Fourier ring correlation: of each decoded panel with its original, and between the sums of the even and the
 * odd frames. */
#include "common/base/util.h"
#include "reports/metrics/family.h"
#include "reports/metrics/spectrum.h"

enum {
    SHELLS = 32, /* of spatial frequency, up to Nyquist's */
    NO_SHELL = SHELLS,
};

struct sums {
    struct moments shells[SHELLS + 1]; /* of which `a` and `b` stay 0 */
};

struct lane {
    struct transform *transform;
    float complex *spectra[2];
};

struct state {
    struct lane lanes[DETECTOR_MAX_PANELS];
    size_t terms;
    uint8_t *shell;                     /* by term of a spectrum */
    uint8_t *multiplicity;              /* 2 where the term stands for its mirror image too */
    float *halves[SIDES][2];            /* (panels, rows, cols) */
    struct sums (*panel_halves)[SIDES]; /* each panel's share of the next */
    struct moments between_halves[SIDES][SHELLS + 1];
};

static void assign_shells(const struct experiment *experiment, struct state *state)
{
    size_t rows = experiment->rows, cols = experiment->cols, term = 0;
    for (size_t col = 0; col <= cols / 2; col++)
        for (size_t row = 0; row < rows; row++, term++) {
            double frequency =
                hypot((double)min_u64(row, rows - row) / (double)rows, (double)col / (double)cols);
            state->shell[term] = term ? (uint8_t)fmin(2 * SHELLS * frequency, NO_SHELL) : NO_SHELL;
            state->multiplicity[term] = col && 2 * col != cols ? 2 : 1;
        }
}

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    state->terms = spectrum_terms(experiment);
    state->shell = experiment_allocate(experiment, state->terms, 1);
    state->multiplicity = experiment_allocate(experiment, state->terms, 1);
    state->panel_halves =
        experiment_allocate(experiment, experiment->panel_count, sizeof *state->panel_halves);
    for (struct lane *lane = state->lanes; lane < state->lanes + experiment->lanes; lane++) {
        lane->transform = transform_open(experiment);
        for (size_t i = 0; i < 2; i++)
            lane->spectra[i] = experiment_allocate(experiment, state->terms, sizeof(float complex));
    }
    for (size_t i = 0; i < 2; i++)
        for (int side = X; side < SIDES; side++)
            state->halves[side][i] =
                experiment_allocate(experiment, experiment->pixels * experiment->panel_count, sizeof(float));
    if (!experiment->out_of_memory)
        assign_shells(experiment, state);
}

static void correlate(const struct state *state, const struct lane *lane, const float *first,
                      const float *second, struct moments shells[SHELLS + 1])
{
    transform_image(lane->transform, first, lane->spectra[0]);
    transform_image(lane->transform, second, lane->spectra[1]);
    for (size_t term = 0; term < state->terms; term++) {
        const float *a = (const float *)&lane->spectra[0][term], *b = (const float *)&lane->spectra[1][term];
        struct moments *shell = &shells[state->shell[term]];
        double times = state->multiplicity[term];
        shell->count += times;
        shell->aa += times * (square(a[0]) + square(a[1]));
        shell->bb += times * (square(b[0]) + square(b[1]));
        shell->ab += times * ((double)a[0] * b[0] + (double)a[1] * b[1]);
    }
}

static void add_panel(const struct experiment *experiment, const struct panel *panel, void *own, void *to)
{
    const struct state *state = own;
    correlate(state, &state->lanes[panel->lane], panel->values[X], panel->values[Y],
              ((struct sums *)to)->shells);
    for (int side = X; side < SIDES; side++) {
        float *sum = state->halves[side][experiment->frames % 2] + panel->index * experiment->pixels;
        for (size_t i = 0; i < experiment->pixels; i++)
            sum[i] += panel->values[side][i];
    }
}

struct job {
    const struct experiment *experiment;
    const struct state *state;
};

static void correlate_halves(void *context, size_t lane, unsigned worker)
{
    (void)worker;
    const struct experiment *experiment = ((const struct job *)context)->experiment;
    const struct state *state = ((const struct job *)context)->state;
    for (size_t panel = lane; panel < experiment->panel_count; panel += experiment->lanes)
        for (int side = X; side < SIDES; side++)
            correlate(state, &state->lanes[lane], state->halves[side][0] + panel * experiment->pixels,
                      state->halves[side][1] + panel * experiment->pixels,
                      state->panel_halves[panel][side].shells);
}

static void finish(const struct experiment *experiment, void *own, void *groups)
{
    (void)groups;
    struct state *state = own;
    workers_run(experiment->setup.workers, experiment->lanes, correlate_halves,
                &(struct job){experiment, state});
    for (uint32_t panel = 0; panel < experiment->panel_count; panel++)
        for (int side = X; side < SIDES; side++)
            for (size_t at = 0; at <= SHELLS; at++) {
                const struct moments *more = &state->panel_halves[panel][side].shells[at];
                struct moments *shell = &state->between_halves[side][at];
                shell->count += more->count;
                shell->aa += more->aa;
                shell->bb += more->bb;
                shell->ab += more->ab;
            }
}

static double correlation_of(const struct moments *shell)
{
    return shell->aa > 0 && shell->bb == 0 ? 0 : moments_pearson(shell);
}

/* Van Heel and Schatz's. A real image's spectrum holds each term twice. */
static double half_bit_curve(const struct moments *shell)
{
    double root = sqrt(shell->count / 2);
    return (0.2071 + 1.9102 / root) / (1.2071 + 0.9102 / root);
}

ESTIMATOR(frequency, sums->shells[at].count > 0 ? ((double)at + 0.5) / (2 * SHELLS) : NAN)
ESTIMATOR(frc, correlation_of(&sums->shells[at]))
ESTIMATOR(original_halves, correlation_of(&state->between_halves[X][at]))
ESTIMATOR(decoded_halves, correlation_of(&state->between_halves[Y][at]))
ESTIMATOR(half_bit, half_bit_curve(&state->between_halves[X][at]))

/* How far the codec's errors alone, were they noise, would move the half sets' correlation. */
static double jitter(const struct tally *tally, size_t at)
{
    const struct moments *shell = &((const struct sums *)tally->sums)->shells[at];
    const struct moments *halves = &((const struct state *)tally->state)->between_halves[Y][at];
    double error_power = fmax(shell->aa + shell->bb - 2 * shell->ab, 0);
    return sqrt(error_power / sqrt(halves->aa * halves->bb) / (halves->count / 2));
}

/* The first ring in which the half sets fall below the half-bit curve, with so many jitters added. */
static double resolution(const struct tally *tally, enum side side, double jitters)
{
    const struct moments *shells = ((const struct state *)tally->state)->between_halves[side];
    for (size_t at = 0; at < SHELLS; at++)
        if (correlation_of(&shells[at]) + jitters * jitter(tally, at) < half_bit_curve(&shells[at]))
            return (double)at;
    return SHELLS;
}

ESTIMATOR(resolution_shift, experiment->frames > 1 ? resolution(tally, Y, 0) - resolution(tally, X, 0) : NAN)

static void refine_shift(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    estimate->low = resolution(tally, Y, -3) - resolution(tally, X, 0);
    estimate->high = resolution(tally, Y, 3) - resolution(tally, X, 0);
    estimate->uncertainty = (estimate->high - estimate->low) / 6;
}

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "frc", SHELLS,
               SERIES({"frequency", frequency}, {"correlation", frc}, {"half_set_original", original_halves},
                      {"half_set_decoded", decoded_halves}, {"half_bit", half_bit}));
}

static const struct metric metrics[] = {
    {"frc", "Fourier ring correlation with the original", "", frc, .sense = LIMITS_BELOW, .elements = SHELLS,
     .element_name = "ring", .ideal = 1},
    {"frc_resolution_shift", "Shift of the half-set resolution", "ring", resolution_shift, .exact = true,
     .refine = refine_shift, .undefined = "it takes two frames"},
    {0},
};

const struct family family_fourier = {
    "imaging",        metrics,     FAMILY_SIZES, .open = open_family, .add_panel = add_panel,
    .finish = finish, .draw = draw};
