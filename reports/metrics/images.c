/* Averages over frames, pixel by pixel and delay by delay, for techniques that cannot average over rings. The
 * uncertainties come from the scatter between pixels. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

enum {
    DELAYS_JUDGED = 64 /* later bins are folded onto these */
};

/* Each sum of all pixels lies together, which vectorises. */
struct pixel_sums {
    double *errors, *squares, *signal;
    uint32_t *frames;
};

struct delay_pixel {
    double signal[SIDES], exposure;
};

struct state {
    size_t count, delays;
    struct pixel_sums pixels;
    double *read_variances;   /* by panel, summed over the frames */
    struct delay_pixel *bins; /* the unpumped shots' image, and then each delay's */

    struct moments floor; /* of each pixel's squared bias over its variance */
    struct moments differences[DELAYS_JUDGED];
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    state->count = experiment->pixels * experiment->panel_count;
    state->delays = min_u64(experiment->setup.delays, DELAYS_JUDGED);
    state->pixels = (struct pixel_sums){experiment_allocate(experiment, state->count, sizeof(double)),
                                        experiment_allocate(experiment, state->count, sizeof(double)),
                                        experiment_allocate(experiment, state->count, sizeof(double)),
                                        experiment_allocate(experiment, state->count, sizeof(uint32_t))};
    state->read_variances = experiment_allocate(experiment, experiment->panel_count, sizeof(double));
    state->bins = experiment_allocate(experiment, state->delays ? (state->delays + 1) * state->count : 0,
                                      sizeof *state->bins);
}

VECTORISED static void add_errors(const struct panel *panel, size_t count, double *restrict errors,
                                  double *restrict squares, double *restrict signal,
                                  uint32_t *restrict frames)
{
    const float *error = panel->error, *x = panel->values[X];
    const uint8_t *valid = panel->valid;
    for (size_t i = 0; i < count; i++) {
        errors[i] += error[i];
        squares[i] += square(error[i]);
        signal[i] += x[i];
        frames[i] += valid[i];
    }
}

static void add_signal(const struct panel *panel, size_t count, double monitor, struct delay_pixel *bin)
{
    for (size_t i = 0; i < count; i++) {
        bin[i].signal[X] += panel->values[X][i];
        bin[i].signal[Y] += panel->values[Y][i];
        bin[i].exposure += monitor * panel->valid[i];
    }
}

static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    (void)sums, (void)error;
    struct state *state = own;
    size_t bin =
        experiment->pair->shot.pumped && state->delays ? 1 + experiment->pair->shot.delay % state->delays : 0;
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        size_t first = i * experiment->pixels;
        const struct pixel_sums *to = &state->pixels;
        add_errors(&experiment->panels[i], experiment->pixels, to->errors + first, to->squares + first,
                   to->signal + first, to->frames + first);
        state->read_variances[i] += read_variance(experiment, &experiment->panels[i], 0);
        if (state->delays)
            add_signal(&experiment->panels[i], experiment->pixels, shot_monitor(experiment),
                       state->bins + bin * state->count + first);
    }
    return STATUS_OK;
}

static double difference(const struct delay_pixel *on, const struct delay_pixel *off, enum side side)
{
    return on->signal[side] / on->exposure - off->signal[side] / off->exposure;
}

static void finish(const struct experiment *experiment, void *own, void *groups)
{
    (void)groups;
    struct state *state = own;
    for (size_t i = 0; i < state->count; i++) {
        const struct pixel_sums *sums = &state->pixels;
        const double frames = sums->frames[i];
        const double read =
            state->read_variances[i / experiment->pixels] * frames / (double)experiment->frames;
        /* A pixel that has caught no photon yet is taken to expect one, as its noise is otherwise unknown. */
        double photon = experiment->setup.photon;
        double variance = read + photon * fmax(sums->signal[i], photon);
        if (frames > 1 && variance > 0)
            moments_add(&state->floor, (square(sums->errors[i]) - sums->squares[i]) / (frames - 1) / variance,
                        0);
        for (size_t delay = 0; delay < state->delays; delay++) {
            const struct delay_pixel *off = &state->bins[i], *on = off + (delay + 1) * state->count;
            if (on->exposure > 0 && off->exposure > 0)
                moments_add(&state->differences[delay], difference(on, off, X), difference(on, off, Y));
        }
    }
}

ESTIMATOR(survival, state->floor.a / state->floor.count * planned_events(experiment))
ESTIMATOR(survival_noise, sqrt(planned_events(experiment) / (double)experiment->frames))
ESTIMATOR(slope, moments_slope(&state->differences[at]))

static void refine_survival(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    const struct moments *floor = &((const struct state *)tally->state)->floor;
    double variance = fmax(floor->aa / floor->count - square(floor->a / floor->count), 0);
    estimate_widen(estimate, sqrt(variance / floor->count) * planned_events(tally->experiment));
}

static void refine_slope(const struct tally *tally, size_t at, struct estimate *estimate)
{
    estimate_widen(estimate, moments_slope_error(&((const struct state *)tally->state)->differences[at]));
}

static const struct metric metrics[] = {
    {"pixel_bias_survival", "Bias of single pixels that survives averaging", "sigma", survival,
     .needs = NEEDS_PHOTON, .sense = LIMITS_ABOVE, .exact = true, .squared = true, .refine = refine_survival,
     .noise = survival_noise, .undefined = "it takes two frames"},
    {"pixel_difference_slope", "Difference images, decoded over original", "", slope, .needs = NEEDS_PUMP,
     .sense = LIMITS_BOTH, .elements = DELAYS_JUDGED, .element_name = "delay", .exact = true,
     .refine = refine_slope, .ideal = 1, .undefined = "it takes pumped and unpumped shots"},
    {0},
};

const struct family family_images = {"averages",          metrics,    .state_size = sizeof(struct state),
                                     .open = open_family, .add = add, .finish = finish};
