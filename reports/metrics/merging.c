/* Merged intensities of the even and the odd frames, at the spots that the truth predicts. Here the groups
 * that are resampled are groups of reflections, since a merged intensity is no sum over frames. */
#include <search.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "reports/metrics/family.h"
#include "reports/metrics/integrate.h"

/* Fainter observations would be scaled up into mostly noise. */
#define LEAST_PARTIALITY 0.1
#define MEANINGFUL_CC 0.3

enum {
    SHELLS = 10,
    FEWEST_PAIRS = 10,
};

struct reflection {
    uint32_t key;
    float resolution, truth;
    double weight[2], weighed[SIDES][2]; /* by half */
    double observations, i_over_sigma[SIDES];
};

struct shell {
    double reflections, resolution, observations, i_over_sigma[SIDES];
    struct moments halves[SIDES], with_truth[SIDES];
    double disagreement[SIDES];
};

struct sums {
    struct shell shells[SHELLS + 1]; /* the last is all together */
};

struct state {
    void *by_key;                    /* a tree, which owns the reflections */
    struct reflection **reflections; /* the same ones, to be sorted by resolution */
    size_t count, room;
    struct spots spots;
    bool has_pairs, meaningful[SHELLS];
};

static int compare_keys(const void *first, const void *second)
{
    const struct reflection *a = first, *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

static int compare_resolutions(const void *first, const void *second)
{
    const struct reflection *a = *(struct reflection *const *)first, *b = *(struct reflection *const *)second;
    if (a->resolution != b->resolution)
        return a->resolution < b->resolution ? -1 : 1;
    return compare_keys(a, b);
}

static struct reflection *find_or_add(struct state *state, const struct bragg_spot *spot)
{
    struct reflection wanted = {.key = reflection_key(spot->h, spot->k, spot->l),
                                .resolution = spot->resolution,
                                .truth = spot->intensity};
    struct reflection **found = tfind(&wanted, &state->by_key, compare_keys);
    if (found)
        return *found;
    if (state->count == state->room) {
        size_t room = 2 * state->room + 1;
        struct reflection **larger = reallocarray(state->reflections, room, sizeof(struct reflection *));
        if (!larger)
            return NULL;
        state->reflections = larger;
        state->room = room;
    }
    struct reflection *added = malloc(sizeof *added);
    if (!added)
        return NULL;
    *added = wanted;
    if (!tsearch(added, &state->by_key, compare_keys)) {
        free(added);
        return NULL;
    }
    return state->reflections[state->count++] = added;
}

static void open_family(struct experiment *experiment, void *own)
{
    spots_open(experiment, &((struct state *)own)->spots);
}

/* Least squares with the true scales and partialities, so that only noise is left between the halves. */
static enum status observe(const struct frame_pair *pair, const struct bragg_spot *spot,
                           const struct integral found[SIDES], struct state *state, struct error *error)
{
    if (!(found[X].sigma > 0))
        return STATUS_OK;
    struct reflection *reflection = find_or_add(state, spot);
    if (!reflection)
        return FAIL_NO_MEMORY(error);
    const size_t half = pair->frame % 2;
    const double scale = (double)pair->shot.crystal_scale * spot->partiality;
    reflection->weight[half] += scale * scale;
    reflection->observations++;
    for (int side = X; side < SIDES; side++) {
        reflection->weighed[side][half] += scale * found[side].intensity;
        reflection->i_over_sigma[side] +=
            found[side].sigma > 0 ? found[side].intensity / found[side].sigma : 0;
    }
    return STATUS_OK;
}

static bool is_merged(const struct experiment *experiment, const struct bragg_spot *spot)
{
    return spot->partiality >= LEAST_PARTIALITY && spot->panel < experiment->panel_count;
}

static enum status add(const struct experiment *experiment, void *own, void *sums, struct error *error)
{
    (void)sums;
    struct state *state = own;
    struct spots *spots = &state->spots;
    const struct frame_truth *shot = &experiment->pair->shot;
    for (size_t first = 0, end; first < shot->spot_count; first = end) {
        end = min_u64(first + spots_room(experiment), shot->spot_count);
        spots->count = 0;
        for (const struct bragg_spot *spot = shot->spots + first; spot < shot->spots + end; spot++)
            if (is_merged(experiment, spot))
                spots->places[spots->count++] =
                    (struct spot_place){spot->panel, (int)lrintf(spot->row), (int)lrintf(spot->col)};
        TRY(spots_integrate(experiment, spots, error));
        for (size_t i = first, listed = 0; i < end; i++)
            if (is_merged(experiment, &shot->spots[i]))
                TRY(observe(experiment->pair, &shot->spots[i], spots->integrals[listed++], state, error));
    }
    return STATUS_OK;
}

static void add_to_shell(struct shell *shell, const struct reflection *reflection)
{
    const double *weight = reflection->weight;
    shell->reflections++;
    shell->resolution += reflection->resolution;
    shell->observations += reflection->observations;
    for (int side = X; side < SIDES; side++) {
        const double *weighed = reflection->weighed[side];
        shell->i_over_sigma[side] += reflection->i_over_sigma[side];
        moments_add(&shell->with_truth[side], reflection->truth,
                    (weighed[0] + weighed[1]) / (weight[0] + weight[1]));
        if (weight[0] > 0 && weight[1] > 0) {
            moments_add(&shell->halves[side], weighed[0] / weight[0], weighed[1] / weight[1]);
            shell->disagreement[side] += fabs(weighed[0] / weight[0] - weighed[1] / weight[1]);
        }
    }
}

static double cc_half(const struct sums *sums, enum side side, size_t shell)
{
    const struct moments *halves = &sums->shells[shell].halves[side];
    return halves->count > 2 ? moments_pearson(halves) : NAN;
}

static void finish(const struct experiment *experiment, void *own, void *groups)
{
    (void)experiment;
    struct state *state = own;
    struct sums *by_group = groups, total = {0};
    if (state->count)
        qsort(state->reflections, state->count, sizeof(struct reflection *), compare_resolutions);
    for (size_t i = 0; i < state->count; i++) {
        struct shell *shells = by_group[i % GROUPS].shells;
        size_t shell = i * SHELLS / state->count;
        add_to_shell(&shells[shell], state->reflections[i]);
        add_to_shell(&shells[SHELLS], state->reflections[i]);
        add_to_shell(&total.shells[shell], state->reflections[i]);
    }
    double pairs = 0;
    for (size_t i = 0; i < SHELLS; i++) {
        double count = total.shells[i].halves[X].count;
        state->meaningful[i] = count >= FEWEST_PAIRS && cc_half(&total, X, i) > MEANINGFUL_CC;
        pairs += count;
    }
    state->has_pairs = pairs >= FEWEST_PAIRS;
}

static void close_family(void *own)
{
    struct state *state = own;
    free(state->reflections);
    tdestroy(state->by_key, free);
}

static double rsplit(const struct sums *sums, enum side side, size_t index)
{
    const struct shell *shell = &sums->shells[index];
    return M_SQRT2 * shell->disagreement[side] / (shell->halves[side].a + shell->halves[side].b);
}

static double cc_star(double cc)
{
    return cc < 0 ? NAN : sqrt(2 * cc / (1 + cc));
}

static double cc_true(const struct sums *sums, enum side side)
{
    const struct moments *moments = &sums->shells[SHELLS].with_truth[side];
    return moments->count > 2 ? moments_pearson(moments) : NAN;
}

ESTIMATOR(resolution, sums->shells[at].resolution / sums->shells[at].reflections)
ESTIMATOR(reflections, sums->shells[at].reflections)
ESTIMATOR(rsplit_x, rsplit(sums, X, at))
ESTIMATOR(rsplit_y, rsplit(sums, Y, at))
ESTIMATOR(cc_half_x, cc_half(sums, X, at))
ESTIMATOR(cc_half_y, cc_half(sums, Y, at))
ESTIMATOR(cc_star_x, cc_star(cc_half(sums, X, at)))
ESTIMATOR(cc_star_y, cc_star(cc_half(sums, Y, at)))
ESTIMATOR(i_over_sigma_x, sums->shells[at].i_over_sigma[X] / sums->shells[at].observations)
ESTIMATOR(i_over_sigma_y, sums->shells[at].i_over_sigma[Y] / sums->shells[at].observations)

ESTIMATOR(i_over_sigma_ratio, i_over_sigma_y(tally, at) / i_over_sigma_x(tally, at))
ESTIMATOR(whole_rsplit, rsplit(sums, Y, SHELLS))
ESTIMATOR(whole_cc_half, cc_half(sums, Y, SHELLS))
ESTIMATOR(whole_cc_star, cc_star(cc_half(sums, Y, SHELLS)))
ESTIMATOR(whole_cc_true, cc_true(sums, Y))
ESTIMATOR(rsplit_rise, state->has_pairs ? rsplit(sums, Y, SHELLS) / rsplit(sums, X, SHELLS) - 1 : NAN)
ESTIMATOR(cc_half_drop, state->has_pairs ? cc_half(sums, X, SHELLS) - cc_half(sums, Y, SHELLS) : NAN)
ESTIMATOR(shell_drop, state->meaningful[at] ? cc_half(sums, X, at) - finite_or(cc_half(sums, Y, at), 0) : NAN)
ESTIMATOR(cc_true_drop, cc_true(sums, X) - cc_true(sums, Y))

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "shells", SHELLS,
               SERIES({"resolution", resolution}, {"reflections", reflections}, {"rsplit_original", rsplit_x},
                      {"rsplit_decoded", rsplit_y}, {"cc_half_original", cc_half_x},
                      {"cc_half_decoded", cc_half_y}, {"cc_star_original", cc_star_x},
                      {"cc_star_decoded", cc_star_y}, {"i_over_sigma_original", i_over_sigma_x},
                      {"i_over_sigma_decoded", i_over_sigma_y}));
}

#define NO_PAIRS .undefined = "too few reflections were seen in both even and odd frames"
#define NO_SPOTS .undefined = "too few reflections were seen"

static const struct metric metrics[] = {
    {"i_over_sigma_ratio", "I/sigma, decoded over original", "", i_over_sigma_ratio, .sense = LIMITS_BOTH,
     .elements = SHELLS, .element_name = "shell", .ideal = 1, NO_SPOTS},
    {"rsplit_rise", "Relative rise of Rsplit", "", rsplit_rise, .sense = LIMITS_ABOVE, NO_PAIRS},
    {"cc_half_drop", "Fall of CC1/2", "", cc_half_drop, .sense = LIMITS_ABOVE, NO_PAIRS},
    {"cc_half_shell_drop", "Fall of CC1/2 in a shell", "", shell_drop, .sense = LIMITS_ABOVE,
     .elements = SHELLS, .element_name = "shell",
     .undefined = "no shell has 10 reflections in both halves and a CC1/2 above 0.3"},
    {"cc_true_drop", "Fall of the correlation with the true intensities", "", cc_true_drop,
     .sense = LIMITS_ABOVE, NO_SPOTS},
    {"rsplit", "Rsplit, decoded", "", whole_rsplit, .sense = LIMITS_ABOVE, .own = true, NO_PAIRS},
    {"cc_half", "CC1/2, decoded", "", whole_cc_half, .sense = LIMITS_BELOW, .own = true, NO_PAIRS},
    {"cc_star", "CC*, decoded", "", whole_cc_star, .sense = LIMITS_BELOW, .own = true,
     .undefined = "CC1/2 is unknown or below 0"},
    {"cc_true", "Correlation with the true intensities, decoded", "", whole_cc_true, .sense = LIMITS_BELOW,
     .own = true, NO_SPOTS},
    {0},
};

const struct family family_merging = {"merging",
                                      metrics,
                                      NEEDS_CRYSTALS | NEEDS_INDICES,
                                      FAMILY_SIZES,
                                      .has_kernel = true,
                                      .open = open_family,
                                      .add = add,
                                      .finish = finish,
                                      .draw = draw,
                                      .close = close_family};
