/* These metrics count the events that a reduction drops, and hold a veto to the scene's truth. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

enum {
    CLASSES = 8
};

static const double spot_edges[CLASSES] = {0, 1, 3, 10, 30, 100, 300, 1000};
static const double pulse_edges[CLASSES] = {0, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.4};

struct share {
    double of, count;
};

struct state {
    struct share lost, false_keeps, kept, dropped;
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

static void decide(const struct experiment *experiment, void *own)
{
    struct state *state = own;
    const struct frame_pair *pair = experiment->pair;
    const bool keep = pair->decoded && !pair->prescaled;
    count(&state->dropped, !pair->decoded);
    count(&state->kept, keep);
    if (!pair->shot.hit) {
        count(&state->false_keeps, keep);
        return;
    }
    count(&state->lost, !keep);
    count(&state->by_spots[class_of(spot_edges, (double)pair->shot.spot_count)], !keep);
    count(&state->by_pulse[class_of(pulse_edges, pair->shot.pulse_scale)], !keep);
}

static void refine(struct share share, struct estimate *estimate)
{
    *estimate = estimate_share(share.count, share.of);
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

ESTIMATOR(dropped, state->dropped.count / state->dropped.of)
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
    if (!experiment_has(tally->experiment, NEEDS_VETO | NEEDS_HITS))
        return;
    tally_draw(tally, fidelity, "veto_by_spots", CLASSES,
               SERIES({"from", spots_from}, {"hits", spots_hits}, {"lost", spots_lost}));
    tally_draw(tally, fidelity, "veto_by_pulse", CLASSES,
               SERIES({"from", pulse_from}, {"hits", pulse_hits}, {"lost", pulse_lost}));
}

#define BINOMIAL .sense = LIMITS_ABOVE, .exact = true, .rare = true, .own = true

static const struct metric metrics[] = {
    {"lost_events", "Events that the reduction drops", "", dropped, .sense = LIMITS_ABOVE, .exact = true,
     .own = true},
    {"lost_hits", "Hits that the veto drops", "", lost, NEEDS_VETO | NEEDS_HITS, BINOMIAL,
     .refine = refine_lost, .undefined = "no event was a hit"},
    {"false_keeps", "Blanks that the veto keeps", "", false_keeps, NEEDS_VETO | NEEDS_HITS, BINOMIAL,
     .refine = refine_false_keeps, .undefined = "no event was blank"},
    {"kept_share", "Events that the veto keeps", "", kept, NEEDS_VETO, BINOMIAL, .refine = refine_kept},
    {0},
};

const struct family family_veto = {"veto", metrics, .state_size = sizeof(struct state), .decide = decide,
                                   .draw = draw};
