/* The trigger's decisions against the scene's truth. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

#define CONFIDENCE 0.95

enum {
    CLASSES = 8
};

static const double spot_edges[CLASSES] = {0, 1, 3, 10, 30, 100, 300, 1000};
static const double pulse_edges[CLASSES] = {0, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.4};

struct share {
    double of, count;
};

struct state {
    struct share lost, false_keeps, kept;
    struct share by_spots[CLASSES], by_pulse[CLASSES];
};

static void count(struct share *share, bool counts)
{
    share->of++;
    share->count += counts;
}

static size_t class_of(const double edges[CLASSES], double value)
{
    size_t index = CLASSES - 1;
    while (index && value < edges[index])
        index--;
    return index;
}

static void decide(const struct experiment *experiment, void *own, bool hit, bool keep)
{
    struct state *state = own;
    count(&state->kept, keep);
    if (!hit) {
        count(&state->false_keeps, keep);
        return;
    }
    count(&state->lost, !keep);
    count(&state->by_spots[class_of(spot_edges, (double)experiment->shot.spot_count)], !keep);
    count(&state->by_pulse[class_of(pulse_edges, experiment->shot.pulse_scale)], !keep);
}

static double chance_of_at_most(uint64_t most, double trials, double p)
{
    double log_term = trials * log1p(-p), log_odds = log(p) - log1p(-p), sum = 0;
    for (uint64_t k = 0; k <= most; k++) {
        sum += exp(log_term);
        log_term += log_odds + log((trials - (double)k) / ((double)k + 1));
    }
    return sum;
}

/* Clopper and Pearson's one-sided limit. */
static double highest_share(double counted, double trials)
{
    double low = counted / trials, high = 1;
    for (int i = 0; i < 48 && counted < trials; i++) {
        double middle = (low + high) / 2;
        *(chance_of_at_most((uint64_t)counted, trials, middle) > 1 - CONFIDENCE ? &low : &high) = middle;
    }
    return high;
}

static void refine(struct share share, struct estimate *estimate)
{
    estimate->uncertainty = sqrt(estimate->value * (1 - estimate->value) / share.of);
    estimate->low = 1 - highest_share(share.of - share.count, share.of);
    estimate->high = highest_share(share.count, share.of);
}

static void refine_lost(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    refine(((const struct state *)tally->state)->lost, estimate);
}

static void refine_false_keeps(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    refine(((const struct state *)tally->state)->false_keeps, estimate);
}

static void refine_kept(const struct tally *tally, size_t at, struct estimate *estimate)
{
    (void)at;
    refine(((const struct state *)tally->state)->kept, estimate);
}

ESTIMATOR(lost, state->lost.count / state->lost.of)
ESTIMATOR(false_keeps, state->false_keeps.count / state->false_keeps.of)
ESTIMATOR(kept, state->kept.count / state->kept.of)
ESTIMATOR(spots_from, spot_edges[at])
ESTIMATOR(spots_hits, state->by_spots[at].of)
ESTIMATOR(spots_lost, state->by_spots[at].count)
ESTIMATOR(pulse_from, pulse_edges[at])
ESTIMATOR(pulse_hits, state->by_pulse[at].of)
ESTIMATOR(pulse_lost, state->by_pulse[at].count)

static void draw(const struct tally *tally, json_t *fidelity)
{
    if (!experiment_has(tally->experiment, NEEDS_HITS))
        return;
    tally_draw(tally, fidelity, "veto_by_spots", CLASSES,
               SERIES({"from", spots_from}, {"hits", spots_hits}, {"lost", spots_lost}));
    tally_draw(tally, fidelity, "veto_by_pulse", CLASSES,
               SERIES({"from", pulse_from}, {"hits", pulse_hits}, {"lost", pulse_lost}));
}

#define BINOMIAL .sense = LIMITS_ABOVE, .exact = true, .own = true

static const struct metric metrics[] = {
    {"lost_hits", "Hits that the veto drops", "", lost, NEEDS_HITS, BINOMIAL, .refine = refine_lost,
     .undefined = "no event was a hit"},
    {"false_keeps", "Blanks that the veto keeps", "", false_keeps, NEEDS_HITS, BINOMIAL,
     .refine = refine_false_keeps, .undefined = "no event was blank"},
    {"kept_share", "Events that the veto keeps", "", kept, BINOMIAL, .refine = refine_kept},
    {0},
};

const struct family family_veto = {
    "veto", metrics, NEEDS_TRIGGER, .state_size = sizeof(struct state), .decide = decide, .draw = draw};
