/* Averages over rings of q and over frames, in which noise falls and a bias does not. */
#include "common/base/util.h"
#include "reports/metrics/averages.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

/* A ring's I(q) may move by the larger of these. */
#define TOLERATED_SHARE 1e-3
#define TOLERATED_STANDARD_ERRORS 0.3

/* For a pump's difference this share of it takes the place of the first. */
#define TOLERATED_DIFFERENCE 0.01

/* Rings this dark beside the median one are a beam stop's shadow, unless they hold more of the pixels. */
#define SHADOW_INTENSITY 0.1
#define SHADOW_PIXELS (1.0 / 16)

/* The shadow also reaches to the next ring if that is this dark beside the one after it. The frame is
 * brightest at the beam stop's edge, and the charge that leaks in from there may outshine the median ring. */
#define SHADOW_EDGE 0.01

/* A ring has a relative difference only if its unpumped signal is this many standard errors. */
#define LEAST_SIGNAL 5

enum {
    OCTAVES = 32,
    ZONES = 8, /* of equal width in q, so that the few dim rings in the corners make one */
    FIRST_ZONE = RINGS + BANDS,
    STRETCH = 8, /* pixels that are added at once */
    DELAYS = 16, /* later bins are folded onto these */
};

struct pumped_ring {
    double signal[SIDES], exposure;
};

struct sums {
    double frames;
    struct ring rings[2][RINGS];          /* of unpumped and pumped shots */
    double exposure[2][RINGS];            /* correction times the monitor */
    double errors[RINGS], squares[RINGS]; /* of each frame's I(q) */
    struct pumped_ring delays[DELAYS][RINGS];
};

/* Errors of I(q), averaged over blocks of 1, 2, 4, ... frames. */
struct octave {
    double waiting[RINGS]; /* the first half of the next octave's block */
    double squares[RINGS];
    uint64_t blocks;
};

/* These are the pixels of a ring on one panel. */
struct area {
    double pixels, correction;
};

/* This is a stretch of pixels that has some of the ring's. A panel's list ends with NO_RING. */
struct crossing {
    uint32_t first;
    uint8_t ring, members; /* a bit for each pixel */
};

struct state {
    struct crossing **crossings;     /* by panel */
    struct area (*areas)[RINGS + 1]; /* by panel */
    struct octave octaves[OCTAVES];
    bool in_shadow[RINGS]; /* such a ring holds no result, and is not judged on its own */
};

static void add_ring(struct ring *to, const struct ring *more)
{
    to->signal[X] += more->signal[X];
    to->signal[Y] += more->signal[Y];
    to->variance += more->variance;
    to->read_variance += more->read_variance;
    to->correction += more->correction;
}

/* Only counts them if `crossings` is NULL. The pixels after the last whole stretch have none. */
static size_t list_crossings(const struct panel *panel, size_t pixels, struct crossing *crossings)
{
    size_t count = 0;
    for (size_t first = 0; first + STRETCH <= pixels; first += STRETCH)
        for (unsigned i = 0, listed = 0; i < STRETCH; i++) {
            struct crossing crossing = {(uint32_t)first, panel->ring[first + i], 0};
            if (crossing.ring == NO_RING || listed >> i & 1)
                continue;
            for (unsigned other = i; other < STRETCH; other++)
                crossing.members |= (panel->ring[first + other] == crossing.ring) << other;
            listed |= crossing.members;
            if (crossings)
                crossings[count] = crossing;
            count++;
        }
    if (crossings)
        crossings[count].ring = NO_RING;
    return count + 1;
}

VECTORISED static void add_crossings(const struct crossing *crossing, const float *x, const float *y,
                                     double (*restrict lanes)[SIDES][STRETCH])
{
    static const uint32_t bit_of[STRETCH] = {1, 2, 4, 8, 16, 32, 64, 128};
    for (; crossing->ring != NO_RING; crossing++) {
        const size_t first = crossing->first, ring = crossing->ring;
        const uint32_t members = crossing->members;
#pragma GCC unroll 1
        for (size_t i = 0; i < STRETCH; i++) {
            const uint32_t own = members & bit_of[i] ? UINT32_MAX : 0;
            lanes[ring][X][i] += float_of_bits(bits_of_float(x[first + i]) & own);
            lanes[ring][Y][i] += float_of_bits(bits_of_float(y[first + i]) & own);
        }
    }
}

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    if (experiment->gpu)
        return;
    state->crossings = experiment_allocate(experiment, experiment->panel_count, sizeof(struct crossing *));
    for (uint32_t index = 0; state->crossings && index < experiment->panel_count; index++) {
        const struct panel *panel = &experiment->panels[index];
        state->crossings[index] = experiment_allocate(
            experiment, list_crossings(panel, experiment->pixels, NULL), sizeof(struct crossing));
        list_crossings(panel, experiment->pixels, state->crossings[index]);
    }
    state->areas = experiment_allocate(experiment, experiment->panel_count, sizeof *state->areas);
    for (uint32_t index = 0; state->areas && index < experiment->panel_count; index++)
        for (size_t i = 0; i < experiment->pixels; i++) {
            struct area *area = &state->areas[index][experiment->panels[index].ring[i]];
            area->pixels++;
            area->correction += experiment->panels[index].correction[i];
        }
}

static void integrate(const struct experiment *experiment, const struct state *state,
                      const struct panel *panel, struct ring rings[RINGS + 1])
{
    const size_t pixels = experiment->pixels;
    double lanes[RINGS + 1][SIDES][STRETCH] = {0};
    struct area areas[RINGS + 1];
    add_crossings(state->crossings[panel->index], panel->values[X], panel->values[Y], lanes);
    for (size_t i = pixels - pixels % STRETCH; i < pixels; i++)
        for (int side = X; side < SIDES; side++)
            lanes[panel->ring[i]][side][0] += panel->values[side][i];
    memcpy(areas, state->areas[panel->index], sizeof areas);
    for (size_t i = 0; panel->valid_count < panel->good_count && i < pixels; i++)
        if (panel->valid[i] != panel->good[i]) {
            areas[panel->ring[i]].pixels--;
            areas[panel->ring[i]].correction -= panel->correction[i];
        }
    for (size_t ring = 0; ring < RINGS; ring++) {
        struct ring part = {.read_variance = areas[ring].pixels * read_variance(experiment, panel, 0),
                            .correction = areas[ring].pixels > 0 ? areas[ring].correction : 0};
        for (size_t i = 0; i < STRETCH; i++)
            for (int side = X; side < SIDES; side++)
                part.signal[side] += lanes[ring][side][i];
        add_ring(&rings[ring], &part);
    }
}

static void add_to_octaves(struct state *state, double errors[RINGS])
{
    for (struct octave *octave = state->octaves; octave < state->octaves + OCTAVES; octave++) {
        for (size_t ring = 0; ring < RINGS; ring++)
            octave->squares[ring] += square(errors[ring]);
        if (octave->blocks++ % 2 == 0) {
            memcpy(octave->waiting, errors, sizeof octave->waiting);
            return;
        }
        for (size_t ring = 0; ring < RINGS; ring++)
            errors[ring] = (errors[ring] + octave->waiting[ring]) / 2;
    }
}

static enum status add(const struct experiment *experiment, void *own, void *to, struct error *error)
{
    struct state *state = own;
    struct sums *sums = to;
    struct ring rings[RINGS + 1] = {0};
    double errors[RINGS];
    const bool pumped = experiment->pair->shot.pumped;
    if (experiment->gpu)
        TRY(ON_GPU(gpu_sum_rings(experiment->gpu, rings, error)));
    else
        for (uint32_t i = 0; i < experiment->panel_count; i++)
            integrate(experiment, state, &experiment->panels[i], rings);
    for (size_t i = 0; i < RINGS; i++) {
        struct ring *ring = &rings[i];
        ring->variance = ring->read_variance + experiment->setup.photon * fmax(ring->signal[X], 0);
        errors[i] = ring->correction > 0 ? (ring->signal[Y] - ring->signal[X]) / ring->correction : 0;
        add_ring(&sums->rings[pumped][i], ring);
        sums->exposure[pumped][i] += ring->correction * shot_monitor(experiment);
        sums->errors[i] += errors[i];
        sums->squares[i] += square(errors[i]);
        if (!pumped)
            continue;
        struct pumped_ring *bin = &sums->delays[experiment->pair->shot.delay % DELAYS][i];
        bin->signal[X] += ring->signal[X];
        bin->signal[Y] += ring->signal[Y];
        bin->exposure += ring->correction * shot_monitor(experiment);
    }
    sums->frames++;
    add_to_octaves(state, errors);
    return STATUS_OK;
}

static struct ring of_all_shots(const struct sums *sums, size_t ring)
{
    struct ring total = sums->rings[0][ring];
    add_ring(&total, &sums->rings[1][ring]);
    return total;
}

static double intensity(const struct sums *sums, enum side side, size_t ring)
{
    struct ring total = of_all_shots(sums, ring);
    return total.signal[side] / total.correction;
}

static void finish(const struct experiment *experiment, void *own, void *by_group)
{
    struct state *state = own;
    const double *pixels = experiment->ring_pixels;
    double intensities[RINGS], total = 0, shadow = 0;
    for (size_t ring = 0; ring < RINGS; ring++) {
        struct ring sum = {0};
        for (size_t group = 0; group < GROUPS; group++) {
            struct ring part = of_all_shots((const struct sums *)by_group + group, ring);
            add_ring(&sum, &part);
        }
        intensities[ring] = sum.signal[X] / sum.correction;
        total += sum.correction > 0 ? pixels[ring] : 0;
    }
    for (size_t ring = 0; ring < RINGS; ring++) {
        double far_brighter = 0;
        for (size_t other = 0; other < RINGS; other++)
            far_brighter += SHADOW_INTENSITY * intensities[other] > intensities[ring] ? pixels[other] : 0;
        const bool is_at_edge = ring && ring + 1 < RINGS && state->in_shadow[ring - 1] &&
                                intensities[ring] < SHADOW_EDGE * intensities[ring + 1];
        state->in_shadow[ring] = far_brighter > total / 2 || is_at_edge;
        shadow += state->in_shadow[ring] ? pixels[ring] : 0;
    }
    if (shadow > SHADOW_PIXELS * total)
        memset(state->in_shadow, 0, sizeof state->in_shadow);
}

static bool in_shadow(const struct tally *tally, size_t ring)
{
    return ((const struct state *)tally->state)->in_shadow[ring];
}

/* Of one frame's I(q), by counting statistics. */
static double frame_variance(const struct sums *sums, size_t ring)
{
    struct ring total = of_all_shots(sums, ring);
    return total.variance / square(total.correction) * sums->frames;
}

ESTIMATOR(q, of_all_shots(sums, at).correction > 0 ? ring_q(experiment, at) : NAN)
ESTIMATOR(q_low, experiment->ring_edges[at])
ESTIMATOR(q_high, experiment->ring_edges[at + 1])
ESTIMATOR(population, experiment->ring_pixels[at])
ESTIMATOR(original, intensity(sums, X, at))
ESTIMATOR(decoded, intensity(sums, Y, at))
ESTIMATOR(change, intensity(sums, Y, at) - intensity(sums, X, at))

/* The elements of iq_error are the rings, the bands and the zones. */
static bool holds_ring(const struct tally *tally, size_t at, size_t ring)
{
    const struct experiment *experiment = tally->experiment;
    if (at < FIRST_ZONE)
        return experiment->band_of_ring[ring] == at - RINGS;
    const double *edges = experiment->ring_edges;
    size_t end = RINGS;
    while (end > 1 && experiment->ring_pixels[end - 1] == 0)
        end--;
    const double place = ZONES * (ring_q(experiment, ring) - edges[0]) / (edges[end] - edges[0]);
    return !in_shadow(tally, ring) && floor(place) == (double)(at - FIRST_ZONE);
}

static struct ring ring_or_band(const struct tally *tally, size_t at)
{
    if (at < RINGS)
        return of_all_shots(tally->sums, at);
    struct ring band = {0};
    for (size_t ring = 0; ring < RINGS; ring++)
        if (holds_ring(tally, at, ring)) {
            struct ring more = of_all_shots(tally->sums, ring);
            add_ring(&band, &more);
        }
    return band;
}

static json_t *name_ring_or_band(const struct tally *tally, size_t at)
{
    (void)tally;
    if (at >= FIRST_ZONE)
        return json_sprintf("zone %zu", at - FIRST_ZONE + 1);
    return at < RINGS ? json_sprintf("ring %zu", at + 1) : json_sprintf("band %zu", at - RINGS + 1);
}

/* It is for the ring's sum, with the noise of all frames even where a group of them is left out. */
static double tolerated(const struct tally *tally, struct ring ring)
{
    double share = ((const struct sums *)tally->sums)->frames / (double)tally->experiment->frames;
    return fmax(TOLERATED_SHARE * fabs(ring.signal[X]),
                TOLERATED_STANDARD_ERRORS * sqrt(ring.variance * share));
}

/* A ring without photons or noise tolerates no change at all. */
static double iq_error(const struct tally *tally, size_t at)
{
    struct ring ring = ring_or_band(tally, at);
    double change = ring.signal[Y] - ring.signal[X];
    return ring.correction > 0 ? relative(change, tolerated(tally, ring)) : NAN;
}

ESTIMATOR(tolerance, tolerated(tally, of_all_shots(sums, at)) / of_all_shots(sums, at).correction)
ESTIMATOR(iq_noise, sqrt(ring_or_band(tally, at).variance) / tolerated(tally, ring_or_band(tally, at)))

static double iq_chance(const struct tally *tally, size_t at)
{
    if (at >= RINGS && at < FIRST_ZONE)
        return 0;
    return at < RINGS && in_shadow(tally, at) ? INFINITY : TOLERATED_NOISE * iq_noise(tally, at);
}

/* This is the mean over the rings of a band, or over all for BANDS, of the variance of a ring's error from
 * shot to shot, over that of its counting noise. Errors up to the read noise may be its removal, and are
 * free. */
static double shot_variance(const struct tally *tally, size_t band)
{
    const struct sums *sums = tally->sums;
    double sum = 0, rings = 0;
    for (size_t ring = 0; ring < RINGS; ring++) {
        struct ring total = of_all_shots(sums, ring);
        if (!(total.variance > 0) || in_shadow(tally, ring) ||
            (band < BANDS && tally->experiment->band_of_ring[ring] != band))
            continue;
        double scatter =
            (sums->squares[ring] - square(sums->errors[ring]) / sums->frames) / (sums->frames - 1);
        sum += scatter / frame_variance(sums, ring) - total.read_variance / total.variance;
        rings++;
    }
    return sum < 0 ? 0 : sum / rings;
}

/* A variance from n samples is uncertain by sqrt(2 / n), and a band may be a single ring. */
ESTIMATOR(shot_chance, at < BANDS ? square(TOLERATED_NOISE) * sqrt(2 / (double)experiment->frames) : 0)

static json_t *name_band_or_all(const struct tally *tally, size_t at)
{
    (void)tally;
    return at < BANDS ? json_sprintf("band %zu", at + 1) : json_string("all rings");
}

/* The mean over rings of a squared error, each in units of the variance of one frame's I(q). */
static double mean_in_frame_noise(const struct tally *tally, const double squares[RINGS])
{
    double sum = 0, rings = 0;
    for (size_t ring = 0; ring < RINGS; ring++) {
        double variance = frame_variance(tally->sums, ring);
        if (variance > 0 && !in_shadow(tally, ring)) {
            sum += squares[ring] / variance;
            rings++;
        }
    }
    return sum / rings;
}

/* The b^2 of a^2 / N + b^2 through N = 1 and N = all: the mean product of two different frames' errors. */
static double floor_squared(const struct tally *tally)
{
    const struct sums *sums = tally->sums;
    double products[RINGS];
    for (size_t ring = 0; ring < RINGS; ring++)
        products[ring] =
            (square(sums->errors[ring]) - sums->squares[ring]) / (sums->frames * (sums->frames - 1));
    return mean_in_frame_noise(tally, products);
}

ESTIMATOR(survival, floor_squared(tally) * planned_events(experiment))
ESTIMATOR(block_frames, state->octaves[at].blocks ? ldexp(1, (int)at) : NAN)
ESTIMATOR(block_rms,
          sqrt(mean_in_frame_noise(tally, state->octaves[at].squares) / (double)state->octaves[at].blocks))

static double difference(const struct sums *sums, enum side side, size_t ring)
{
    double off = sums->rings[0][ring].signal[side] / sums->exposure[0][ring];
    return sums->rings[1][ring].signal[side] / sums->exposure[1][ring] / off - 1;
}

static double difference_noise(const struct sums *sums, size_t ring)
{
    const struct ring *off = &sums->rings[0][ring], *on = &sums->rings[1][ring];
    return sqrt(off->variance / square(off->signal[X]) + on->variance / square(on->signal[X]));
}

/* These are sums about each curve's own mean, in units of the variance that counting gives each point. */
struct regression {
    double squares, products, read_noise;
};

/* Adds the difference curve of some pumped shots. Without weights, the noise of the dim rings would hide what
 * becomes of the signal in the bright ones. */
static void add_curve(const struct tally *tally, const struct pumped_ring on[RINGS], struct regression *to)
{
    const struct sums *sums = tally->sums;
    double weights = 0, x = 0, y = 0, squares = 0, products = 0, read_noise = 0, rings = 0;
    for (size_t ring = 0; ring < RINGS; ring++) {
        const struct ring *off = &sums->rings[0][ring];
        if (!(on[ring].exposure > 0 && off->signal[X] > LEAST_SIGNAL * sqrt(off->variance)) ||
            in_shadow(tally, ring))
            continue;
        const double scale = sums->exposure[0][ring] / on[ring].exposure;
        const double weight = square(off->signal[X]) / off->variance / (1 + scale);
        const double before = scale * on[ring].signal[X] / off->signal[X] - 1,
                     after = finite_or(scale * on[ring].signal[Y] / off->signal[Y] - 1, 0);
        rings++;
        weights += weight;
        x += weight * before;
        y += weight * after;
        squares += weight * before * before;
        products += weight * before * after;
        read_noise += off->read_variance / off->variance;
    }
    if (rings < 3)
        return;
    to->squares += squares - x * x / weights;
    to->products += products - x * y / weights;
    to->read_noise += read_noise;
}

/* Element 0 takes all pumped shots as one curve, in which a weak signal shows best. Element 1 takes each
 * delay as a curve, since a signal that changes sign cancels in that. Removing the read noise lowers the
 * slope too, and is free. */
static double difference_slope(const struct tally *tally, size_t at)
{
    const struct sums *sums = tally->sums;
    struct regression fit = {0};
    struct pumped_ring all[RINGS];
    for (size_t ring = 0; ring < RINGS; ring++) {
        const double *signal = sums->rings[1][ring].signal;
        all[ring] = (struct pumped_ring){{signal[X], signal[Y]}, sums->exposure[1][ring]};
    }
    if (at == 0)
        add_curve(tally, all, &fit);
    else if (tally->experiment->setup.delays > 1)
        for (size_t delay = 0; delay < DELAYS; delay++)
            add_curve(tally, sums->delays[delay], &fit);
    return (fit.products + fmin(fmax(fit.squares - fit.products, 0), fit.read_noise)) / fit.squares;
}

struct contrast {
    double original, change, noise; /* of on / off - 1 */
};

/* It is of a band, or of all rings for BANDS. */
static struct contrast pump_contrast(const struct tally *tally, size_t band)
{
    const struct sums *sums = tally->sums;
    struct ring off = {0}, on = {0};
    double exposures[2] = {0};
    for (size_t ring = 0; ring < RINGS; ring++)
        if (!in_shadow(tally, ring) && (band == BANDS || tally->experiment->band_of_ring[ring] == band)) {
            add_ring(&off, &sums->rings[0][ring]);
            add_ring(&on, &sums->rings[1][ring]);
            exposures[0] += sums->exposure[0][ring];
            exposures[1] += sums->exposure[1][ring];
        }
    if (!(exposures[1] > 0 && off.signal[X] > LEAST_SIGNAL * sqrt(off.variance)))
        return (struct contrast){NAN, NAN, NAN};
    const double scale = exposures[0] / exposures[1], ratio = scale * on.signal[X] / off.signal[X];
    const double share = sums->frames / (double)tally->experiment->frames;
    return (struct contrast){ratio - 1, finite_or(scale * on.signal[Y] / off.signal[Y], 0) - ratio,
                             sqrt((square(scale) * on.variance + square(ratio) * off.variance) * share) /
                                 off.signal[X]};
}

static double tolerated_change(struct contrast contrast)
{
    return fmax(TOLERATED_DIFFERENCE * fabs(contrast.original), TOLERATED_STANDARD_ERRORS * contrast.noise);
}

ESTIMATOR(difference_bias, pump_contrast(tally, at).change / tolerated_change(pump_contrast(tally, at)))
ESTIMATOR(difference_bias_noise, pump_contrast(tally, at).noise / tolerated_change(pump_contrast(tally, at)))
ESTIMATOR(original_difference, difference(sums, X, at))
ESTIMATOR(decoded_difference, difference(sums, Y, at))
/* Counting statistics miss a common mode, and the scatter of few frames can be small by chance. */
ESTIMATOR(difference_error,
          fmax(difference_noise(sums, at), tally_uncertainty(tally, decoded_difference, at)))
ESTIMATOR(false_difference, difference(sums, Y, at) / difference_error(tally, at))

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "iq", RINGS,
               SERIES({"q", q}, {"q_low", q_low}, {"q_high", q_high}, {"pixels", population},
                      {"original", original}, {"decoded", decoded}, {"difference", change},
                      {"uncertainty", change}, {"tolerance", tolerance}));
    json_t *curve = tally_draw(tally, fidelity, "survival", OCTAVES,
                               SERIES({"frames", block_frames}, {"rms", block_rms}));
    double b_squared = fmax(floor_squared(tally), 0);
    json_object_set_new(curve, "a", json_finite(sqrt(fmax(square(block_rms(tally, 0)) - b_squared, 0))));
    json_object_set_new(curve, "b", json_finite(sqrt(b_squared)));
    if (experiment_has(tally->experiment, NEEDS_PUMP))
        tally_draw(tally, fidelity, "difference", RINGS,
                   SERIES({"q", q}, {"original", original_difference}, {"decoded", decoded_difference},
                          {"standard_error", difference_error}));
}

static const struct metric metrics[] = {
    {"iq_error", "Error in I(q) over its tolerance", "", iq_error, .elements = FIRST_ZONE + ZONES,
     .heeds_shown_bias = true, .name_element = name_ring_or_band, .chance = iq_chance, .noise = iq_noise},
    {"iq_shot_variance", "Variance added to each shot's I(q)", "", shot_variance, .sense = LIMITS_ABOVE,
     .elements = BANDS + 1, .name_element = name_band_or_all, .chance = shot_chance,
     .undefined = "it takes two frames"},
    {"bias_survival", "Bias of I(q) that survives averaging", "sigma", survival, .sense = LIMITS_ABOVE,
     .squared = true, .undefined = "it takes two frames"},
    {"difference_slope", "Difference signal, decoded over original", "", difference_slope,
     .needs = NEEDS_PUMP, .sense = LIMITS_BOTH, .ideal = 1, .elements = 2,
     .element_names = (const char *const[]){"all pumped shots", "each delay apart"},
     .undefined = "it takes pumped and unpumped shots"},
    {"difference_bias", "Error in the difference signal over its tolerance", "", difference_bias,
     .needs = NEEDS_PUMP, .elements = BANDS + 1, .name_element = name_band_or_all,
     .noise = difference_bias_noise, .always_certifies = true,
     .undefined = "it takes pumped and unpumped shots"},
    {"false_difference", "Difference signal where none is planted", "sigma", false_difference,
     .needs = NEEDS_PUMP | NEEDS_IDLE_PUMP, .exact = true, .elements = RINGS, .element_name = "ring",
     .undefined = "it takes pumped and unpumped shots"},
    {0},
};

const struct family family_rings = {"averages",
                                    metrics,
                                    NEEDS_GEOMETRY | NEEDS_PHOTON,
                                    FAMILY_SIZES,
                                    .has_kernel = true,
                                    .open = open_family,
                                    .add = add,
                                    .finish = finish,
                                    .draw = draw};
