/* Real changes from shot to shot, such as a pump's, found without knowing which shots had them. Each tile has
 * two halves, with a row between them so that they share no charge. What both halves do at once is signal,
 * however far below their noise it lies. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

/* The signal's variance is taken this many standard errors high, so that the share lost is the least. */
#define STANDARD_ERRORS 3

/* A shot's total gives its pulse energy only if the mean total is this many times its noise. */
#define LEAST_TOTAL 10

/* Patches with fewer photons a pixel are left out, since their common mode would outweigh all signal. */
#define LEAST_PHOTONS 1

/* Rounding removes only a part of a common mode. That is free for one of this size beside the read noise. */
#define USUAL_COMMON_MODE 0.5

enum {
    TILE = 8, /* pixels on a side */
    HALVES = 2,
    HALF_ROWS = TILE / HALVES - 1,
};

enum grouping {
    BY_TILE,
    BY_RING, /* of whole tiles, in which a weak signal shows better */
    GROUPINGS,
};

/* These are products of one half with the other, in units of their counting noise. */
struct products {
    double signal, signal_spread, lost, removed, common_mode;
};

struct sums {
    struct products of[GROUPINGS];
};

struct patch {
    double signal[HALVES][SIDES];
    double pixels;                     /* of a half */
    double read_variance, common_mode; /* of a half's sum; the second as if its pixels all had one noise */
};

struct state {
    size_t count;             /* of tiles */
    struct patch *now, *past; /* the past is summed over the frames */
    struct patch whole_past;
    uint8_t *ring;
};

static void open_family(struct experiment *experiment, void *own)
{
    struct state *state = own;
    state->count = (size_t)experiment->panel_count * (experiment->rows / TILE) * (experiment->cols / TILE);
    state->now = experiment_allocate(experiment, state->count, sizeof(struct patch));
    state->past = experiment_allocate(experiment, state->count, sizeof(struct patch));
    state->ring = experiment_allocate(experiment, state->count, 1);
}

static void add_patch(struct patch *to, const struct patch *more)
{
    for (size_t half = 0; half < HALVES; half++)
        for (int side = X; side < SIDES; side++)
            to->signal[half][side] += more->signal[half][side];
    to->pixels += more->pixels;
    to->read_variance += more->read_variance;
    to->common_mode += more->common_mode;
}

static double sum_of_half(const float *first, size_t cols)
{
    float columns[TILE] = {0};
    double sum = 0;
    for (size_t row = 0; row < HALF_ROWS; row++)
        for (size_t i = 0; i < TILE; i++)
            columns[i] += first[row * cols + i];
    for (size_t i = 0; i < TILE; i++)
        sum += columns[i];
    return sum;
}

static void sum_tiles(const struct experiment *experiment, struct state *state)
{
    const size_t cols = experiment->cols, pixels = HALF_ROWS * TILE;
    size_t at = 0;
    for (const struct panel *panel = experiment->panels; panel < experiment->panels + experiment->panel_count;
         panel++) {
        const double read = read_variance(experiment, panel, 0);
        for (size_t row = 0; row + TILE <= experiment->rows; row += TILE)
            for (size_t col = 0; col + TILE <= cols; col += TILE, at++) {
                struct patch *tile = &state->now[at];
                for (size_t half = 0; half < HALVES; half++)
                    for (int side = X; side < SIDES; side++)
                        tile->signal[half][side] = sum_of_half(
                            panel->values[side] + (row + half * TILE / HALVES) * cols + col, cols);
                tile->pixels = (double)pixels;
                tile->read_variance = (double)pixels * read;
                tile->common_mode = (double)pixels * sqrt(read);
                state->ring[at] = experiment_has(experiment, NEEDS_GEOMETRY)
                                      ? panel->ring[(row + HALF_ROWS) * cols + col + TILE / 2]
                                      : NO_RING;
            }
    }
}

/* `scales` take the past to what this shot would be without a change. */
static void add_products(const struct experiment *experiment, const struct patch *now,
                         const struct patch *past, const struct patch *scales, struct products *to)
{
    const double photon = experiment->setup.photon;
    const double usual = (past->signal[0][X] + past->signal[1][X]) / HALVES / (double)experiment->frames;
    if (usual <= LEAST_PHOTONS * photon * now->pixels)
        return;
    const double weight = 1 / (now->read_variance + photon * usual);
    double change[HALVES], error[HALVES];
    for (size_t half = 0; half < HALVES; half++) {
        change[half] = now->signal[half][X] - scales->signal[half][X] * past->signal[half][X];
        error[half] = now->signal[half][Y] - scales->signal[half][Y] * past->signal[half][Y] - change[half];
    }
    to->signal += weight * change[0] * change[1];
    to->signal_spread += square(weight * change[0] * change[1]);
    to->lost -= weight * (change[0] * error[1] + change[1] * error[0]) / 2;
    to->removed += weight * error[0] * error[1];
    to->common_mode += weight * square(now->common_mode);
}

/* Each half and side has a scale of its own, so that no noise passes from one half to the other. */
static struct patch find_scales(const struct experiment *experiment, const struct patch *now,
                                const struct patch *past)
{
    const double frames = (double)experiment->frames;
    struct patch scales = {0};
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
    (void)error;
    struct state *state = own;
    struct sums *sums = to;
    struct patch whole = {0}, rings[RINGS + 1] = {0}, past_rings[RINGS + 1] = {0};
    sum_tiles(experiment, state);
    for (size_t at = 0; at < state->count; at++) {
        add_patch(&whole, &state->now[at]);
        add_patch(&rings[state->ring[at]], &state->now[at]);
        add_patch(&past_rings[state->ring[at]], &state->past[at]);
    }
    if (experiment->frames) {
        const struct patch scales = find_scales(experiment, &whole, &state->whole_past);
        for (size_t at = 0; at < state->count; at++)
            add_products(experiment, &state->now[at], &state->past[at], &scales, &sums->of[BY_TILE]);
        for (size_t ring = 0; ring < RINGS; ring++)
            add_products(experiment, &rings[ring], &past_rings[ring], &scales, &sums->of[BY_RING]);
    }
    for (size_t at = 0; at < state->count; at++)
        add_patch(&state->past[at], &state->now[at]);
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

const struct family family_changes = {"averages",          metrics,   NEEDS_PHOTON, FAMILY_SIZES,
                                      .open = open_family, .add = add};
