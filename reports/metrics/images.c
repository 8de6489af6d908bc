/* Averages over frames, pixel by pixel and delay by delay, for techniques that cannot average over rings. The
 * uncertainties come from the scatter between pixels, or for a single pixel from that between frames. */
#include "common/base/util.h"
#include "reports/metrics/averages.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

/* What many pixels share is left to the other gates. A pixel is judged alone only if its largest error is
 * STANDS_OUT times the usual one, which USUAL_PIXELS of its panel have never exceeded, and is not negligible
 * beside the read noise. */
#define USUAL_PIXELS 0.99
#define STANDS_OUT 1.5
#define NEGLIGIBLE 0.1

/* Such a pixel is one among many, so its bias counts only if it is this sure or this large. */
#define SURE_SIGMAS 5
#define GROSS_BIAS 0.5

/* The slope of its errors on its signal has a standard error from few frames, and so must be surer still. */
#define SURE_SLOPE_SIGMAS 8
#define FEWEST_FOR_SLOPE 16 /* frames */

/* No pixel is held to less intensity than this share of its panel's, nor to less than the read noise. */
#define DIMMEST_SHARE 0.1

enum {
    DELAYS_JUDGED = 64, /* later bins are folded onto these */
    SIZE_SHIFT = 20,    /* leaves of a float's bits the exponent and the eighth of the octave */
    SIZES = 1 << (31 - SIZE_SHIFT),
};

enum suspicion {
    SURE,
    GROSS,
    DEAF, /* it has lost its changes from frame to frame, whatever its mean */
    SUSPICIONS,
};

/* The numbers are relative to the pixel's intensity, or for DEAF to its changes. All are 0 while no pixel is
 * under suspicion. */
struct suspect {
    size_t pixel;
    double bias, uncertainty;
    double noise; /* the standard error of the original's mean */
};

struct state {
    size_t count, delays;
    struct pixel_sums pixels;
    double *read_variances;   /* by panel, summed over the frames */
    double *shown_variances;  /* the same from the frames alone, whatever the detector's description says */
    struct delay_pixel *bins; /* the unpumped shots' image, and then each delay's */
    struct pixel_sums pixels_on_gpu; /* these two are fetched at the end */
    struct delay_pixel *bins_on_gpu;
    double bin_read_variances[DELAYS_JUDGED + 1], bin_exposures[DELAYS_JUDGED + 1]; /* of a pixel */

    struct moments floor; /* of each pixel's squared bias over its variance */
    struct moments differences[DELAYS_JUDGED];
    struct suspect suspects[SUSPICIONS]; /* the worst of each kind */
};

static struct pixel_sums allocate_sums(struct experiment *experiment, size_t count,
                                       void *(*allocate)(struct experiment *, size_t, size_t))
{
    return (struct pixel_sums){
        allocate(experiment, count, sizeof(double)),  allocate(experiment, count, sizeof(double)),
        allocate(experiment, count, sizeof(double)),  allocate(experiment, count, sizeof(double)),
        allocate(experiment, count, sizeof(double)),  allocate(experiment, count, sizeof(float)),
        allocate(experiment, count, sizeof(uint32_t))};
}

static size_t count_bins(const struct state *state)
{
    return state->delays ? (state->delays + 1) * state->count : 0;
}

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    state->count = experiment->pixels * experiment->panel_count;
    if (!experiment->gates_only || limits_of(experiment->setup.limits, "pixel_difference_slope")->set)
        state->delays = min_u64(experiment->setup.delays, DELAYS_JUDGED);
    state->pixels = allocate_sums(experiment, state->count, experiment_allocate);
    state->read_variances = experiment_allocate(experiment, experiment->panel_count, sizeof(double));
    state->shown_variances = experiment_allocate(experiment, experiment->panel_count, sizeof(double));
    state->bins = experiment_allocate(experiment, count_bins(state), sizeof *state->bins);
    if (!experiment->gpu)
        return;
    state->pixels_on_gpu = allocate_sums(experiment, state->count, experiment_allocate_there);
    state->bins_on_gpu = experiment_allocate_there(experiment, count_bins(state), sizeof *state->bins);
}

VECTORISED static void add_panel(const struct panel *panel, size_t pixels, const struct pixel_sums *sums,
                                 double monitor, struct delay_pixel *bin)
{
    const size_t first = panel->index * pixels;
    const float *x = panel->values[X], *y = panel->values[Y];
    add_errors(x, y, panel->valid, pixels, sums->errors + first, sums->squares + first, sums->signal + first,
               sums->signal_squares + first, sums->products + first, sums->largest + first,
               sums->frames + first);
    for (size_t i = 0; bin && i < pixels; i++)
        add_to_delay(x[i], y[i], panel->valid[i], monitor, &bin[first + i]);
}

/* The frames wait until the GPU keeps no more of them, and fetch() adds the last few. */
static enum status add_on_gpu(const struct experiment *experiment, const struct state *state, double monitor,
                              struct delay_pixel *bin, struct error *error)
{
    if (bin)
        TRY(ON_GPU(gpu_add_delay(experiment->gpu, monitor, bin, error)));
    if ((experiment->frames + 1) % GPU_KEPT_FRAMES)
        return STATUS_OK;
    return ON_GPU(gpu_add_pixels(experiment->gpu, GPU_KEPT_FRAMES, &state->pixels_on_gpu, error));
}

static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    (void)sums;
    struct state *state = own;
    size_t bin =
        experiment->pair->shot.pumped && state->delays ? 1 + experiment->pair->shot.delay % state->delays : 0;
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        state->read_variances[i] += read_variance(experiment, &experiment->panels[i], 0);
        state->shown_variances[i] += square(experiment->panels[i].read_noise);
        state->bin_read_variances[bin] +=
            read_variance(experiment, &experiment->panels[i], 0) / experiment->panel_count;
    }
    const double monitor = shot_monitor(experiment);
    state->bin_exposures[bin] += monitor;
    struct delay_pixel *bins = experiment->gpu ? state->bins_on_gpu : state->bins;
    struct delay_pixel *own_bin = state->delays ? bins + bin * state->count : NULL;
    if (experiment->gpu)
        return add_on_gpu(experiment, state, monitor, own_bin, error);
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        add_panel(&experiment->panels[i], experiment->pixels, &state->pixels, monitor, own_bin);
    return STATUS_OK;
}

static enum status fetch(const struct experiment *experiment, void *own, struct error *error)
{
    const struct state *state = own;
    struct gpu *gpu = experiment->gpu;
    const struct pixel_sums *to = &state->pixels, *from = &state->pixels_on_gpu;
    const size_t bytes = state->count * sizeof(double);
    TRY(ON_GPU(gpu_add_pixels(gpu, experiment->frames % GPU_KEPT_FRAMES, from, error)));
    TRY(gpu_copy(gpu, to->errors, from->errors, bytes, error));
    TRY(gpu_copy(gpu, to->squares, from->squares, bytes, error));
    TRY(gpu_copy(gpu, to->signal, from->signal, bytes, error));
    TRY(gpu_copy(gpu, to->signal_squares, from->signal_squares, bytes, error));
    TRY(gpu_copy(gpu, to->products, from->products, bytes, error));
    TRY(gpu_copy(gpu, to->largest, from->largest, state->count * sizeof *to->largest, error));
    TRY(gpu_copy(gpu, to->frames, from->frames, state->count * sizeof *to->frames, error));
    return gpu_copy(gpu, state->bins, state->bins_on_gpu, count_bins(state) * sizeof *state->bins, error);
}

static double difference(const struct delay_pixel *on, const struct delay_pixel *off, enum side side)
{
    return on->signal[side] / on->exposure - off->signal[side] / off->exposure;
}

static double usual_error(const struct pixel_sums *sums, size_t first, size_t end)
{
    uint32_t counts[SIZES] = {0}, size = 0;
    double pixels = 0;
    for (size_t i = first; i < end; i++) {
        counts[bits_of_float(sums->largest[i]) >> SIZE_SHIFT] += sums->frames[i] > 0;
        pixels += sums->frames[i] > 0;
    }
    for (double within = counts[0]; within < USUAL_PIXELS * pixels;)
        within += counts[++size];
    return float_of_bits(size << SIZE_SHIFT);
}

/* Gives the share of a pixel's changes that is lost, if that is sure and more than errors of `least` explain.
 */
static struct suspect lost_changes(const struct pixel_sums *sums, size_t i, double least)
{
    const double frames = sums->frames[i], error = sums->errors[i], signal = sums->signal[i];
    const double variance = sums->signal_squares[i] - square(signal) / frames;
    const double lost = signal * error / frames - sums->products[i], share = lost / variance;
    const double residual = fmax(sums->squares[i] - square(error) / frames - share * lost, 0);
    const double uncertainty = sqrt(residual / (frames - 2) / variance);
    const bool is_sure =
        frames >= FEWEST_FOR_SLOPE && lost > 2 * square(least) && share > SURE_SLOPE_SIGMAS * uncertainty;
    return is_sure ? (struct suspect){i, share, uncertainty, 0} : (struct suspect){0};
}

static void examine_pixel(struct state *state, size_t i, double least, double dimmest, double read_variance)
{
    const struct pixel_sums *sums = &state->pixels;
    const double frames = sums->frames[i], error = sums->errors[i], squares = sums->squares[i];
    const double scale = fmax(fabs(sums->signal[i]), frames * dimmest);
    const double scatter = fmax(squares - square(error) / frames, 0) * frames / (frames - 1);
    const double variance =
        fmax(sums->signal_squares[i] - square(sums->signal[i]) / frames, frames * read_variance);
    const struct suspect pixel = {i, relative(error, scale), relative(sqrt(scatter), scale),
                                  relative(sqrt(variance), scale)};
    /* One error alone is the damage of a frame, and no bias of the pixel. */
    const bool recurs = squares > 2 * square(sums->largest[i]);
    const struct suspect none = {0},
                         found[SUSPICIONS] = {
                             [SURE] = square(error) > square(SURE_SIGMAS) * squares ? pixel : none,
                             [GROSS] = recurs && fabs(pixel.bias) > GROSS_BIAS ? pixel : none,
                             [DEAF] = recurs ? lost_changes(sums, i, least) : none};
    for (size_t kind = 0; kind < SUSPICIONS; kind++)
        if (fabs(found[kind].bias) > fabs(state->suspects[kind].bias))
            state->suspects[kind] = found[kind];
}

static void find_suspects(const struct experiment *experiment, struct state *state, size_t panel)
{
    const struct pixel_sums *sums = &state->pixels;
    const size_t first = panel * experiment->pixels, end = first + experiment->pixels;
    const double read_variance = state->shown_variances[panel] / (double)experiment->frames;
    const double least = fmax(STANDS_OUT * usual_error(sums, first, end), NEGLIGIBLE * sqrt(read_variance));
    double signal = 0, values = 0;
    for (size_t i = first; i < end; i++) {
        signal += sums->signal[i];
        values += sums->frames[i];
    }
    const double dimmest = fmax(DIMMEST_SHARE * fabs(signal) / values, sqrt(read_variance));
    for (size_t i = first; i < end; i++)
        if (sums->largest[i] > least && sums->frames[i] > 1)
            examine_pixel(state, i, least, dimmest, read_variance);
}

static void finish(const struct experiment *experiment, void *own, void *groups)
{
    (void)groups;
    struct state *state = own;
    for (size_t panel = 0; panel < experiment->panel_count; panel++)
        find_suspects(experiment, state, panel);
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
ESTIMATOR(pixel_bias, state->suspects[at].bias)
ESTIMATOR(pixel_signal_loss, state->suspects[DEAF].bias)
ESTIMATOR(pixel_noise, state->suspects[at].noise)

static void refine_pixel(const struct tally *tally, size_t at, struct estimate *estimate)
{
    estimate_widen(estimate, ((const struct state *)tally->state)->suspects[at].uncertainty);
}

static json_t *name_pixel(const struct tally *tally, size_t at)
{
    const struct experiment *experiment = tally->experiment;
    const struct suspect *suspect = &((const struct state *)tally->state)->suspects[at];
    const size_t place = suspect->pixel % experiment->pixels;
    return suspect->bias == 0
               ? json_string("all pixels")
               : json_sprintf("panel %zu, row %zu, column %zu", suspect->pixel / experiment->pixels,
                              place / experiment->cols, place % experiment->cols);
}

static json_t *name_deaf_pixel(const struct tally *tally, size_t at)
{
    (void)at;
    return name_pixel(tally, DEAF);
}

static void refine_deaf_pixel(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    refine_pixel(tally, DEAF, estimate);
}

static void refine_survival(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    const struct moments *floor = &((const struct state *)tally->state)->floor;
    double variance = fmax(floor->aa / floor->count - square(floor->a / floor->count), 0);
    estimate_widen(estimate, sqrt(variance / floor->count) * planned_events(tally->experiment));
}

/* Removing the read noise lowers the slope by its share of the variance, and is no loss. */
static void refine_slope(const struct tally *tally, size_t at, struct estimate *estimate)
{
    const struct state *state = tally->state;
    const struct moments *moments = &state->differences[at];
    const double read = state->bin_read_variances[0] / square(state->bin_exposures[0]) +
                        state->bin_read_variances[at + 1] / square(state->bin_exposures[at + 1]);
    const double share = read * moments->count / (moments->aa - square(moments->a) / moments->count);
    estimate_widen(estimate, moments_slope_error(moments));
    if (limits_of(tally->experiment->setup.limits, "pixel_difference_slope")->if_shown)
        estimate->high = fmax(estimate->high, fmin(estimate->high + share, 1));
}

static const struct metric metrics[] = {
    {"pixel_bias", "Bias of a pixel whose errors stand out", "", pixel_bias, .elements = DEAF,
     .name_element = name_pixel, .exact = true, .refine = refine_pixel, .noise = pixel_noise},
    {"pixel_signal_loss", "Signal lost in a pixel whose errors stand out", "", pixel_signal_loss,
     .sense = LIMITS_ABOVE, .elements = 1, .name_element = name_deaf_pixel, .exact = true,
     .refine = refine_deaf_pixel},
    {"pixel_bias_survival", "Bias of single pixels that survives averaging", "sigma", survival,
     .needs = NEEDS_PHOTON, .sense = LIMITS_ABOVE, .exact = true, .squared = true, .refine = refine_survival,
     .noise = survival_noise, .undefined = "it takes two frames"},
    {"pixel_difference_slope", "Difference images, decoded over original", "", slope, .needs = NEEDS_PUMP,
     .sense = LIMITS_BOTH, .elements = DELAYS_JUDGED, .element_name = "delay", .exact = true,
     .refine = refine_slope, .ideal = 1, .undefined = "it takes pumped and unpumped shots"},
    {0},
};

const struct family family_images = {"averages",
                                     metrics,
                                     .state_size = sizeof(struct state),
                                     .has_kernel = true,
                                     .open = open_family,
                                     .add = add,
                                     .fetch = fetch,
                                     .finish = finish};
