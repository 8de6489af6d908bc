/* Speckle contrast and g2, from photon counts. Each is taken in the narrow rings, so that the slope of I(q)
 * does not pass for speckle, and pooled into bands of equal population. */
#include "common/base/util.h"
#include "reports/metrics/counting.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

/* Photons a pixel, up to which the contrast is also taken from P(0), P(1) and P(2). */
#define SPARSE 0.1

enum {
    ALL_BANDS = BANDS, /* as the index of a band */
    HISTORY = 17,      /* events: the longest lag, and the one at hand */
};

static const unsigned lags[LAGS] = {1, 2, 3, 4, 6, 8, 12, 16};

/* Over a ring's pixels and all pairs of events that are one lag apart; each event over its monitor. */
struct correlator {
    double pairs, products, earlier, later;
};

struct sums {
    double same_pixel[SIDES][BANDS], other_pixel[SIDES][BANDS];       /* pairs of photons, per pixel pair */
    double zeros_and_twos[SIDES][BANDS], ones_and_ones[SIDES][BANDS]; /* pairs of pixels, per pixel */
    struct correlator correlators[SIDES][RINGS][LAGS];
};

struct lit_pixel {
    uint32_t place, count; /* the place is in its ring */
};

struct past_event {
    uint64_t after; /* its number plus 1; 0 for none */
    double monitor, photons[SIDES][RINGS];
    /* A sparse ring keeps a list of its photons, and any other all its counts. Both go ring by ring. */
    uint16_t *counts[SIDES];
    struct lit_pixel *lit[SIDES];
    size_t lit_count[SIDES][RINGS];
    uint32_t *on_gpu; /* in place of those, as gpu_count_rings() keeps them */
};

/* These are consecutive pixels of one ring, up to SPARE_COUNTS. */
struct arc {
    uint32_t first, length;
};

struct state {
    size_t start[RINGS + 1];
    uint16_t *counts[SIDES]; /* of the event at hand, ring by ring */
    struct arc *arcs;        /* of the whole frame, ring by ring */
    size_t arc_count;
    double g2_contrasts[BANDS + 1];
    double photons[BANDS], pixels[BANDS]; /* of the originals */
    struct past_event history[HISTORY];
    uint64_t last_event;
    bool has_close_events; /* at most two apart, which in time gives all the short or all the long lags */
};

/* A sparse ring's list has room for its photons, and for one more that list_lit() writes and does not count.
 */
static size_t first_lit(const struct state *state, size_t ring)
{
    return (size_t)(SPARSE * (double)state->start[ring]) + 2 * ring;
}

/* Advances each ring's place by its arcs, and stores them there unless `arcs` is NULL. */
static void list_arcs(const struct experiment *experiment, size_t places[RINGS + 1], struct arc *arcs)
{
    for (uint32_t index = 0; index < experiment->panel_count; index++) {
        const uint8_t *rings = experiment->panels[index].ring;
        for (size_t i = 0, length; i < experiment->pixels; i += length) {
            length = 1;
            while (length < SPARE_COUNTS && i + length < experiment->pixels && rings[i + length] == rings[i])
                length++;
            if (arcs && rings[i] != NO_RING)
                arcs[places[rings[i]]] =
                    (struct arc){(uint32_t)(index * experiment->pixels + i), (uint32_t)length};
            places[rings[i]]++;
        }
    }
}

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    for (size_t ring = 0; ring < RINGS; ring++)
        state->start[ring + 1] = state->start[ring] + (size_t)experiment->ring_pixels[ring];
    size_t pixels = state->start[RINGS];
    if (experiment->gpu) {
        for (size_t i = 0; i < HISTORY; i++)
            state->history[i].on_gpu = experiment_allocate_there(experiment, pixels, sizeof(uint32_t));
        return;
    }
    size_t counts[RINGS + 1] = {0}, places[RINGS + 1] = {0};
    list_arcs(experiment, counts, NULL);
    for (size_t ring = 0; ring < RINGS; ring++)
        places[ring + 1] = places[ring] + counts[ring];
    state->arc_count = places[RINGS];
    state->arcs = experiment_allocate(experiment, state->arc_count, sizeof(struct arc));
    list_arcs(experiment, places, state->arcs);
    for (int side = X; side < SIDES; side++)
        state->counts[side] = experiment_allocate(experiment, pixels + SPARE_COUNTS, sizeof(uint16_t));
    for (size_t i = 0; i < HISTORY; i++)
        for (int side = X; side < SIDES; side++) {
            state->history[i].counts[side] = experiment_allocate(experiment, pixels, sizeof(uint16_t));
            state->history[i].lit[side] =
                experiment_allocate(experiment, first_lit(state, RINGS), sizeof(struct lit_pixel));
        }
}

static void sort_into_rings(const struct experiment *experiment, const struct state *state,
                            double valid[RINGS])
{
    /* A copy of fixed size is one instruction, and the next overwrites its excess. */
    for (int side = X; side < SIDES; side++) {
        const uint16_t *from = experiment->panels->photons[side];
        uint16_t *to = state->counts[side];
        for (const struct arc *arc = state->arcs, *end = arc + state->arc_count; arc < end;
             to += arc++->length)
            memcpy(to, from + arc->first, SPARE_COUNTS * sizeof *to);
    }
    memcpy(valid, experiment->ring_pixels, sizeof experiment->ring_pixels);
    for (const struct panel *panel = experiment->panels; panel < experiment->panels + experiment->panel_count;
         panel++)
        for (size_t i = 0; panel->valid_count < panel->good_count && i < experiment->pixels; i++)
            if (!panel->valid[i] && panel->ring[i] != NO_RING)
                valid[panel->ring[i]]--;
}

/* Looks at four counts at a time, since nearly all are 0. */
static size_t list_lit(const uint16_t *counts, size_t count, struct lit_pixel *lit)
{
    size_t found = 0;
    for (size_t first = 0; first < count; first += 4) {
        if (first + 4 <= count && !load_u64(counts + first))
            continue;
        for (size_t i = first; i < min_u64(first + 4, count); i++) {
            lit[found] = (struct lit_pixel){(uint32_t)i, counts[i]};
            found += counts[i] > 0;
        }
    }
    return found;
}

static double dot_at(const uint16_t *counts, const struct lit_pixel *lit, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (uint64_t)counts[lit[i].place] * lit[i].count;
    return (double)sum;
}

VECTORISED static double sum_of(const uint16_t *counts, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += counts[i];
    return (double)sum;
}

VECTORISED static double dot_of(const uint16_t *a, const uint16_t *b, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (uint32_t)a[i] * b[i];
    return (double)sum;
}

VECTORISED static double count_equal(const uint16_t *counts, size_t count, uint16_t wanted)
{
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += counts[i] == wanted;
    return (double)found;
}

/* `then` has the event of each lag, or NULL. */
static struct side_counts count_ring(const struct state *state, struct past_event *now,
                                     const struct past_event *const then[LAGS], enum side side, size_t ring)
{
    const size_t first = state->start[ring], count = state->start[ring + 1] - first;
    const uint16_t *counts = state->counts[side] + first;
    struct side_counts sums = {.photons = sum_of(counts, count), .squares = dot_of(counts, counts, count)};
    for (size_t photons = 0; photons < COUNT_OF(sums.pixels_with); photons++)
        sums.pixels_with[photons] = count_equal(counts, count, (uint16_t)photons);
    const double most_if_sparse = SPARSE * (double)count;
    if (sums.photons <= most_if_sparse)
        now->lit_count[side][ring] = list_lit(counts, count, now->lit[side] + first_lit(state, ring));
    else
        memcpy(now->counts[side] + first, counts, count * sizeof *counts);
    for (size_t i = 0; i < LAGS; i++)
        if (then[i])
            sums.products[i] = then[i]->photons[side][ring] <= most_if_sparse
                                   ? dot_at(counts, then[i]->lit[side] + first_lit(state, ring),
                                            then[i]->lit_count[side][ring])
                                   : dot_of(counts, then[i]->counts[side] + first, count);
    return sums;
}

static enum status count_rings(const struct experiment *experiment, const struct state *state,
                               struct past_event *now, const struct past_event *const then[LAGS],
                               struct ring_counts rings[RINGS], struct error *error)
{
    if (experiment->gpu) {
        struct count_history history = {.now = now->on_gpu};
        for (size_t i = 0; i < LAGS; i++)
            history.then[i] = then[i] ? then[i]->on_gpu : NULL;
        return ON_GPU(gpu_count_rings(experiment, &history, rings, error));
    }
    double valid[RINGS];
    sort_into_rings(experiment, state, valid);
    for (size_t ring = 0; ring < RINGS; ring++)
        rings[ring] = (struct ring_counts){
            valid[ring], {count_ring(state, now, then, X, ring), count_ring(state, now, then, Y, ring)}};
    return STATUS_OK;
}

static void add_ring(struct state *state, struct past_event *now, const struct past_event *const then[LAGS],
                     enum side side, size_t ring, size_t band, const struct ring_counts *counted,
                     struct sums *sums)
{
    const struct side_counts *own = &counted->sides[side];
    const double valid = counted->valid, photons = now->photons[side][ring] = own->photons;
    if (valid > 1) {
        /* Within one frame, so that pulses of different energy add no contrast. */
        sums->same_pixel[side][band] += own->squares - photons;
        sums->other_pixel[side][band] += (photons * photons - own->squares) / (valid - 1);
        const double invalid = (double)(state->start[ring + 1] - state->start[ring]) - valid;
        const double zeros = own->pixels_with[0] - invalid, ones = own->pixels_with[1];
        sums->zeros_and_twos[side][band] += zeros * own->pixels_with[2] / valid;
        sums->ones_and_ones[side][band] += ones * (ones - 1) / valid;
    }
    if (side == X) {
        state->photons[band] += photons;
        state->pixels[band] += valid;
    }
    for (size_t i = 0; i < LAGS; i++) {
        struct correlator *correlator = &sums->correlators[side][ring][i];
        if (!then[i])
            continue;
        correlator->pairs += valid;
        correlator->products += own->products[i] / (now->monitor * then[i]->monitor);
        correlator->earlier += then[i]->photons[side][ring] / then[i]->monitor;
        correlator->later += photons / now->monitor;
    }
}

static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    struct state *state = own;
    struct past_event *now = &state->history[(experiment->pair->event + 1) % HISTORY];
    const struct past_event *then[LAGS] = {0};
    struct ring_counts rings[RINGS];
    now->after = experiment->pair->event + 1;
    state->has_close_events |= experiment->frames && experiment->pair->event - state->last_event <= 2;
    state->last_event = experiment->pair->event;
    now->monitor = shot_monitor(experiment);
    for (size_t i = 0; i < LAGS && lags[i] < now->after; i++) {
        const struct past_event *past = &state->history[(now->after - lags[i]) % HISTORY];
        then[i] = past->after == now->after - lags[i] ? past : NULL;
    }
    TRY(count_rings(experiment, state, now, then, rings, error));
    for (int side = X; side < SIDES; side++)
        for (size_t ring = 0; ring < RINGS; ring++)
            add_ring(state, now, then, side, ring, experiment->band_of_ring[ring], &rings[ring], sums);
    return STATUS_OK;
}

static double contrast(const struct sums *sums, enum side side, size_t band)
{
    double same = 0, other = 0;
    for (size_t i = 0; i < BANDS; i++)
        if (i == band || band == ALL_BANDS) {
            same += sums->same_pixel[side][i];
            other += sums->other_pixel[side][i];
        }
    return same / other - 1;
}

static double sparse_contrast(const struct sums *sums, enum side side, size_t band)
{
    return 2 * sums->zeros_and_twos[side][band] / sums->ones_and_ones[side][band] - 1;
}

static double g2(const struct tally *tally, enum side side, size_t band, size_t lag)
{
    double products = 0, if_uncorrelated = 0;
    for (size_t ring = 0; ring < RINGS; ring++) {
        const struct correlator *sum = &((const struct sums *)tally->sums)->correlators[side][ring][lag];
        if ((band != ALL_BANDS && tally->experiment->band_of_ring[ring] != band) || sum->pairs == 0)
            continue;
        products += sum->products;
        if_uncorrelated += sum->earlier * sum->later / sum->pairs;
    }
    return products / if_uncorrelated;
}

struct decay {
    double contrast, rate, explained;
};

/* The best contrast for this rate. */
static struct decay try_rate(const double excess[LAGS], double log_rate)
{
    double overlap = 0, norm = 0, rate = exp(log_rate);
    for (size_t i = 0; i < LAGS; i++) {
        double shape = exp(-2 * rate * lags[i]);
        overlap += excess[i] * shape;
        norm += shape * shape;
    }
    return (struct decay){overlap / norm, rate, overlap / sqrt(norm)};
}

/* 1 + contrast exp(-2 rate lag) by least squares. NaN where these lags see no decay. */
static struct decay fit_decay(const struct tally *tally, enum side side, size_t band)
{
    const double slowest = log(1e-4), fastest = log(2);
    double excess[LAGS], low = slowest, high = fastest;
    for (size_t i = 0; i < LAGS; i++)
        excess[i] = g2(tally, side, band, i) - 1;
    while (high - low > 1e-6) {
        double third = (high - low) / 3;
        if (try_rate(excess, low + third).explained < try_rate(excess, high - third).explained)
            low += third;
        else
            high -= third;
    }
    struct decay decay = try_rate(excess, low);
    if (!(decay.contrast > 0))
        decay.contrast = NAN;
    if (isnan(decay.contrast) || low == slowest || high == fastest)
        decay.rate = NAN;
    return decay;
}

static double mean_q(const struct experiment *experiment, size_t band)
{
    double sum = 0, pixels = 0;
    for (size_t ring = 0; ring < RINGS; ring++)
        if (experiment->band_of_ring[ring] == band) {
            sum += experiment->ring_pixels[ring] * ring_q(experiment, ring);
            pixels += experiment->ring_pixels[ring];
        }
    return sum / pixels;
}

ESTIMATOR(q, mean_q(experiment, at))
ESTIMATOR(original_contrast, contrast(sums, X, at))
ESTIMATOR(decoded_contrast, contrast(sums, Y, at))
ESTIMATOR(contrast_error, finite_or(contrast(sums, Y, at), -1) - contrast(sums, X, at))
ESTIMATOR(sparse_error, state->photons[at] <= SPARSE * state->pixels[at]
                            ? finite_or(sparse_contrast(sums, Y, at), -1) - sparse_contrast(sums, X, at)
                            : NAN)
ESTIMATOR(contrast_noise, tally_uncertainty(tally, original_contrast, at))
ESTIMATOR(contrast_chance, at < BANDS ? TOLERATED_NOISE * contrast_noise(tally, at) : 0)
ESTIMATOR(rate_error, finite_or(fit_decay(tally, Y, at).rate, 0) / fit_decay(tally, X, at).rate - 1)

/* The elements of g2_error are each band at each lag, and then all bands at the short and at the long lags.
 */
static size_t band_of_point(size_t at)
{
    return min_u64(at / LAGS, ALL_BANDS);
}

static double g2_at(const struct tally *tally, enum side side, size_t at)
{
    if (band_of_point(at) != ALL_BANDS)
        return g2(tally, side, at / LAGS, at % LAGS);
    double sum = 0;
    for (size_t i = 0; i < LAGS / 2; i++)
        sum += g2(tally, side, ALL_BANDS, at % LAGS * (LAGS / 2) + i);
    return sum * 2 / LAGS;
}

/* Speckle that decays from one shot to the next has contrast only within a shot. */
static void finish(const struct experiment *experiment, void *own, void *by_group)
{
    struct state *state = own;
    struct sums total = {0};
    for (size_t i = 0; i < GROUPS * sizeof total / sizeof(double); i++)
        ((double *)&total)[i % (sizeof total / sizeof(double))] += ((const double *)by_group)[i];
    const struct tally tally = {.experiment = experiment, .state = state, .sums = &total};
    for (size_t band = 0; band <= ALL_BANDS; band++)
        state->g2_contrasts[band] = fmax(fit_decay(&tally, X, band).contrast, contrast(&total, X, band));
}

ESTIMATOR(g2_contrast, state->g2_contrasts[band_of_point(at)])
ESTIMATOR(original_g2, g2_at(tally, X, at))
ESTIMATOR(g2_error,
          (finite_or(g2_at(tally, Y, at), 0) - g2_at(tally, X, at)) / fmax(g2_contrast(tally, at), 0))
ESTIMATOR(g2_noise, tally_uncertainty(tally, original_g2, at) / g2_contrast(tally, at))
ESTIMATOR(g2_chance, band_of_point(at) < BANDS ? TOLERATED_NOISE * g2_noise(tally, at) : 0)

static const char *lacks_lags(const struct tally *tally)
{
    const bool has_lags = ((const struct state *)tally->state)->has_close_events;
    return has_lags || tally->experiment->frames < 2 ? NULL
                                                     : "the events are too far apart for lags of 1 to 16; g2 "
                                                       "takes consecutive ones, as with a prescale of 1";
}

static json_t *name_band(const struct tally *tally, size_t at)
{
    (void)tally;
    return at < BANDS ? json_sprintf("band %zu", at + 1) : json_string("all bands");
}

static json_t *name_point(const struct tally *tally, size_t at)
{
    return name_band(tally, band_of_point(at));
}

static json_t *g2_curves(const struct tally *tally, enum side side)
{
    json_t *bands = json_array();
    for (size_t band = 0; band < BANDS; band++) {
        if (isnan(q(tally, band)))
            continue;
        json_t *curve = json_array();
        for (size_t i = 0; i < LAGS; i++)
            json_array_append_new(curve, json_finite(g2(tally, side, band, i)));
        json_array_append_new(bands, curve);
    }
    return bands;
}

ESTIMATOR(original_rate, fit_decay(tally, X, at).rate)
ESTIMATOR(decoded_rate, fit_decay(tally, Y, at).rate)

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "contrast", BANDS,
               SERIES({"q", q}, {"original", original_contrast}, {"decoded", decoded_contrast}));
    json_t *curve =
        tally_draw(tally, fidelity, "g2", BANDS,
                   SERIES({"q", q}, {"rate_original", original_rate}, {"rate_decoded", decoded_rate}));
    json_t *times = json_array();
    for (size_t i = 0; i < LAGS; i++)
        json_array_append_new(times, json_integer(lags[i]));
    json_object_set_new(curve, "lag", times);
    json_object_set_new(curve, "original", g2_curves(tally, X));
    json_object_set_new(curve, "decoded", g2_curves(tally, Y));
}

#define NO_DECAY .undefined = "no decay shows in lags of 1 to 16 events"

static const struct metric metrics[] = {
    {"contrast_error", "Change of speckle contrast", "", contrast_error, .elements = BANDS + 1,
     .name_element = name_band, .chance = contrast_chance, .noise = contrast_noise,
     .undefined = "no ring holds two photons"},
    {"sparse_contrast_error", "Change of speckle contrast from P(0), P(1) and P(2)", "", sparse_error,
     .elements = BANDS, .element_name = "band", .vacuous = true,
     .undefined = "no band has some photons, and under 0.1 a pixel"},
    {"g2_error", "Error of g2 over its contrast", "", g2_error, .elements = BANDS * LAGS + 2,
     .name_element = name_point, .chance = g2_chance, .noise = g2_noise, .out_of_reach = lacks_lags,
     .undefined = "no speckle shows in lags of 1 to 16 events"},
    {"g2_rate_error", "Error in the decay rate of g2", "", rate_error, .elements = BANDS,
     .element_name = "band", .out_of_reach = lacks_lags, NO_DECAY},
    {0},
};

const struct family family_speckle = {"speckle",
                                      metrics,
                                      NEEDS_SPECKLE | NEEDS_GEOMETRY | NEEDS_PHOTON,
                                      FAMILY_SIZES,
                                      .counts_photons = true,
                                      .of_counts = true,
                                      .has_kernel = true,
                                      .open = open_family,
                                      .add = add,
                                      .finish = finish,
                                      .draw = draw};
