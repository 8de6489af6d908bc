/* Real changes from shot to shot, such as a pump's, found without knowing which shots had them. Each tile has
 * two halves, with a row between them so that they share no charge. What both halves do at once is signal,
 * however far below their noise it lies. */
#include "common/base/util.h"
#include "reports/metrics/averages.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

/* The signal's variance is taken this many standard errors high, so that the share lost is the least. */
#define STANDARD_ERRORS 3

/* A shot's total gives its pulse energy only if the mean total is this many times its noise. */
#define LEAST_TOTAL 10

/* Rounding removes only a part of a common mode. That is free for one of this size beside the read noise. */
#define USUAL_COMMON_MODE 0.5

enum grouping {
    BY_TILE,
    BY_RING, /* of whole tiles, in which a weak signal shows better */
    GROUPINGS,
};

struct sums {
    struct products of[GROUPINGS];
};

struct state {
    struct patches tiles;
    struct halved_patch past_rings[RINGS + 1], whole_past;
};

static void open_family(struct experiment *experiment, void *own)
{
    struct patches *tiles = &((struct state *)own)->tiles;
    tiles->count = (size_t)experiment->panel_count * (experiment->rows / PATCH) * (experiment->cols / PATCH);
    tiles->now = experiment_allocate_there(experiment, tiles->count, sizeof(struct halved_patch));
    tiles->past = experiment_allocate_there(experiment, tiles->count, sizeof(struct halved_patch));
}

static enum status sum_tiles(const struct experiment *experiment, const struct patches *tiles,
                             struct halved_patch rings[RINGS + 1], struct error *error)
{
    const size_t cols = experiment->cols;
    struct halved_patch *tile = tiles->now;
    if (experiment->gpu)
        return ON_GPU(gpu_sum_patches(experiment->gpu, tiles, rings, error));
    for (const struct panel *panel = experiment->panels; panel < experiment->panels + experiment->panel_count;
         panel++) {
        const double read = read_variance(experiment, panel, 0);
        for (size_t row = 0; row + PATCH <= experiment->rows; row += PATCH)
            for (size_t col = 0; col + PATCH <= cols; col += PATCH, tile++) {
                const size_t first = row * cols + col;
                *tile = patch_at(panel->values[X] + first, panel->values[Y] + first, cols, read);
                add_patch(
                    &rings[experiment_has(experiment, NEEDS_GEOMETRY) ? panel->ring[patch_centre(first, cols)]
                                                                      : NO_RING],
                    tile);
            }
    }
    return STATUS_OK;
}

static enum status compare_tiles(const struct experiment *experiment, const struct patches *tiles,
                                 const struct expectation *expectation, struct products *to,
                                 struct error *error)
{
    if (experiment->gpu)
        return ON_GPU(gpu_compare_patches(experiment->gpu, tiles, expectation, to, error));
    for (size_t at = 0; at < tiles->count; at++)
        compare_patch(expectation, &tiles->now[at], &tiles->past[at], to);
    return STATUS_OK;
}

/* Each half and side has a scale of its own, so that no noise passes from one half to the other. */
static struct halved_patch find_scales(const struct experiment *experiment, const struct halved_patch *now,
                                       const struct halved_patch *past)
{
    const double frames = (double)experiment->frames;
    struct halved_patch scales = {0};
    for (size_t half = 0; half < HALVES; half++) {
        const double usual = past->signal[half][X] / frames;
        const bool is_lit = usual > LEAST_TOTAL * sqrt(now->read_variance + experiment->setup.photon * usual);
        for (int side = X; side < SIDES; side++)
            scales.signal[half][side] =
                is_lit ? finite_or(now->signal[half][side] / past->signal[half][side], 0) : 1 / frames;
    }
    return scales;
}

static enum status add(const struct experiment *experiment, void *own, void *to, struct error *error)
{
    struct state *state = own;
    struct sums *sums = to;
    struct halved_patch whole = {0}, rings[RINGS + 1] = {0};
    TRY(sum_tiles(experiment, &state->tiles, rings, error));
    for (size_t ring = 0; ring <= RINGS; ring++)
        add_patch(&whole, &rings[ring]);
    const struct expectation expectation = {experiment->setup.photon, (double)experiment->frames,
                                            find_scales(experiment, &whole, &state->whole_past)};
    TRY(compare_tiles(experiment, &state->tiles, &expectation, &sums->of[BY_TILE], error));
    for (size_t ring = 0; ring < RINGS; ring++)
        compare_patch(&expectation, &rings[ring], &state->past_rings[ring], &sums->of[BY_RING]);
    add_patch(&state->whole_past, &whole);
    return STATUS_OK;
}

/* A common mode is shared by the halves too. So what is removed whole, up to the read noise, is free. */
static double change_loss(const struct tally *tally, size_t at)
{
    const struct products *sums = &((const struct sums *)tally->sums)->of[at];
    const double removed = fmax(sums->removed, 0);
    const double allowed =
        fmax(fmin(removed, sums->common_mode), USUAL_COMMON_MODE * sqrt(removed * sums->common_mode));
    return (sums->lost - allowed) / (fmax(sums->signal, 0) + STANDARD_ERRORS * sqrt(sums->signal_spread));
}

static const struct metric metrics[] = {
    {"shot_change_loss", "Least share lost of the real changes between shots", "", change_loss,
     .sense = LIMITS_ABOVE, .elements = GROUPINGS, .element_names = (const char *const[]){"tiles", "rings"},
     .undefined = "it takes two frames with a photon a pixel"},
    {0},
};

const struct family family_changes = {
    "averages", metrics, NEEDS_PHOTON, FAMILY_SIZES, .has_kernel = true, .open = open_family, .add = add};
