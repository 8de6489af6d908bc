/* Averages over rings of q and over frames, in which noise falls and a bias does not. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

/* A ring's I(q) may move by the larger of these. */
#define TOLERATED_SHARE 1e-3
#define TOLERATED_STANDARD_ERRORS 0.3

enum {
    OCTAVES = 32
};

struct ring {
    double signal[SIDES], variance, correction;
};

struct sums {
    double frames;
    struct ring rings[2][RINGS];          /* of unpumped and pumped shots */
    double exposure[2][RINGS];            /* correction times the monitor */
    double errors[RINGS], squares[RINGS]; /* of each frame's I(q) */
};

/* Errors of I(q), averaged over blocks of 1, 2, 4, ... frames. */
struct octave {
    double waiting[RINGS]; /* the first half of the next octave's block */
    double squares[RINGS];
    uint64_t blocks;
};

struct state {
    struct octave octaves[OCTAVES];
};

static void add_ring(struct ring *to, const struct ring *more)
{
    to->signal[X] += more->signal[X];
    to->signal[Y] += more->signal[Y];
    to->variance += more->variance;
    to->correction += more->correction;
}

/* Neighbours mostly share their ring, so each run of them is added up apart. */
static void integrate(const struct panel *panel, size_t pixels, struct ring rings[RINGS + 1])
{
    for (size_t i = 0; i < pixels;) {
        struct ring run = {0};
        uint8_t ring = panel->ring[i];
        for (; i < pixels && panel->ring[i] == ring; i++)
            add_ring(&run, &(struct ring){{panel->values[X][i], panel->values[Y][i]},
                                          panel->variance[i],
                                          panel->valid[i] ? panel->correction[i] : 0});
        add_ring(&rings[ring], &run);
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
    (void)error;
    struct state *state = own;
    struct sums *sums = to;
    struct ring rings[RINGS + 1] = {0};
    double errors[RINGS];
    for (uint32_t i = 0; i < experiment->panel_count; i++)
        integrate(&experiment->panels[i], experiment->pixels, rings);
    for (size_t i = 0; i < RINGS; i++) {
        const struct ring *ring = &rings[i];
        errors[i] = ring->correction > 0 ? (ring->signal[Y] - ring->signal[X]) / ring->correction : 0;
        add_ring(&sums->rings[experiment->shot.pumped][i], ring);
        sums->exposure[experiment->shot.pumped][i] += ring->correction * shot_monitor(experiment);
        sums->errors[i] += errors[i];
        sums->squares[i] += square(errors[i]);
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
ESTIMATOR(standard_error, sqrt(frame_variance(sums, at) / (double)experiment->frames))
ESTIMATOR(tolerance, fmax(TOLERATED_SHARE *fabs(original(tally, at)),
                          TOLERATED_STANDARD_ERRORS *standard_error(tally, at)))
ESTIMATOR(iq_error, change(tally, at) / tolerance(tally, at))

/* The mean over rings of a squared error, each in units of the variance of one frame's I(q). */
static double mean_in_frame_noise(const struct tally *tally, const double squares[RINGS])
{
    double sum = 0, rings = 0;
    for (size_t ring = 0; ring < RINGS; ring++) {
        double variance = frame_variance(tally->sums, ring);
        if (variance > 0) {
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

static double regress_differences(const struct experiment *experiment, const struct sums *sums)
{
    struct moments moments = {0};
    for (size_t ring = 0; ring < RINGS; ring++)
        if (experiment->ring_pixels[ring] > 0)
            moments_add(&moments, difference(sums, X, ring), difference(sums, Y, ring));
    return moments_slope(&moments);
}

ESTIMATOR(original_difference, difference(sums, X, at))
ESTIMATOR(decoded_difference, difference(sums, Y, at))
/* Counting statistics miss a common mode, and the scatter of few frames can be small by chance. */
ESTIMATOR(difference_error,
          fmax(difference_noise(sums, at), tally_uncertainty(tally, decoded_difference, at)))
ESTIMATOR(difference_slope, regress_differences(experiment, sums))
ESTIMATOR(false_difference, difference(sums, Y, at) / difference_error(tally, at))

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "iq", RINGS,
               SERIES({"q", q}, {"q_low", q_low}, {"q_high", q_high}, {"pixels", population},
                      {"original", original}, {"decoded", decoded}, {"difference", change},
                      {"uncertainty", change}, {"tolerance", tolerance}));
    if (!experiment_has(tally->experiment, NEEDS_NOISE))
        return;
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
    {"iq_error", "Error in I(q) over its tolerance", "", iq_error, .needs = NEEDS_NOISE, .elements = RINGS,
     .element_name = "ring"},
    {"bias_survival", "Bias of I(q) that survives averaging", "sigma", survival, .needs = NEEDS_NOISE,
     .sense = LIMITS_ABOVE, .squared = true, .undefined = "it takes two frames"},
    {"difference_slope", "Difference signal, decoded over original", "", difference_slope,
     .needs = NEEDS_PUMP, .sense = LIMITS_BOTH, .ideal = 1,
     .undefined = "it takes pumped and unpumped shots"},
    {"false_difference", "Difference signal where none is planted", "sigma", false_difference,
     .needs = NEEDS_PUMP | NEEDS_IDLE_PUMP | NEEDS_NOISE, .exact = true, .elements = RINGS,
     .element_name = "ring", .undefined = "it takes pumped and unpumped shots"},
    {0},
};

const struct family family_rings = {"averages",   metrics,    NEEDS_GEOMETRY,
                                    FAMILY_SIZES, .add = add, .draw = draw};
