/* Droplet counting adds up the charge that a photon has shared between pixels, and so needs the fractions of
 * photons that rounding drops. A droplet here is the 3 x 3 pixels round a local maximum of the original.
 * Taking the read noise away also changes counts and centres, but every droplet finder begins with that. */
#include "common/base/util.h"
#include "reports/metrics/family.h"

/* A photon at the corner of four pixels leaves a quarter in each. */
#define SEED_PHOTONS 0.2
#define CORNER_PHOTONS 0.25

/* A reduction that takes away a smaller share of the read noise gets no allowance for it. */
#define LEAST_REMOVAL 0.1

enum {
    STRETCH = 16 /* pixels that are passed over at once if none is a seed */
};

struct sums {
    double photons, miscounts, gained, droplets, shift_squares;
};

struct droplet {
    double charge, moment[2];
};

static struct droplet gather(const float *centre, ptrdiff_t cols)
{
    struct droplet droplet = {0};
    for (int down = -1; down <= 1; down++)
        for (int across = -1; across <= 1; across++) {
            double value = centre[down * cols + across];
            droplet.charge += value;
            droplet.moment[0] += value * down;
            droplet.moment[1] += value * across;
        }
    return droplet;
}

/* Of equal neighbours, the first is the maximum. */
static bool is_maximum(const float *centre, ptrdiff_t cols)
{
    const ptrdiff_t earlier[] = {-1, -cols - 1, -cols, -cols + 1};
    for (size_t i = 0; i < sizeof earlier / sizeof *earlier; i++)
        if (centre[earlier[i]] >= *centre || centre[-earlier[i]] > *centre)
            return false;
    return true;
}

/* Gives the value up to which the reduction is taken to have removed read noise and no charge, or 0 if it has
 * removed none. The negative values of the original show that, since they are read noise alone. */
VECTORISED static float removed_noise(const struct panel *panel, size_t pixels, double photon)
{
    float squares[STRETCH] = {0}, products[STRETCH] = {0};
    for (size_t first = 0; first + STRETCH <= pixels; first += STRETCH)
#pragma GCC unroll 1
        for (size_t i = 0; i < STRETCH; i++) {
            const float x = panel->values[X][first + i], negative = x < 0 ? x : 0;
            squares[i] += negative * negative;
            products[i] += negative * panel->error[first + i];
        }
    const double share = -array_sum(products, STRETCH) / array_sum(squares, STRETCH);
    return share >= LEAST_REMOVAL ? (float)fmin(LIT_SIGMAS * panel->read_noise, CORNER_PHOTONS * photon) : 0;
}

/* Gathers the original as if each value under `noise` had followed the decoded one towards 0. */
static struct droplet gather_denoised(const float *x, const float *y, ptrdiff_t cols, float noise)
{
    float values[3][3];
    for (ptrdiff_t down = -1; down <= 1; down++)
        for (ptrdiff_t across = -1; across <= 1; across++) {
            const float own = x[down * cols + across], decoded = y[down * cols + across];
            const float low = own < 0 ? own : 0, high = own < 0 ? 0 : own;
            const float followed = decoded < low ? low : decoded > high ? high : decoded;
            values[down + 1][across + 1] = own < noise ? followed : own;
        }
    return gather(&values[1][1], 3);
}

static void add_droplet(struct droplet x, struct droplet y, double photon, struct sums *sums)
{
    double before = floor(x.charge / photon + 0.5), after = floor(y.charge / photon + 0.5);
    if (before < 1)
        return;
    sums->photons += before;
    sums->miscounts += fabs(after - before);
    sums->gained += after - before;
    if (after < 1)
        return;
    sums->droplets++;
    for (size_t axis = 0; axis < 2; axis++)
        sums->shift_squares += square(y.moment[axis] / y.charge - x.moment[axis] / x.charge);
}

static inline bool has_seed(const float *values, float seed)
{
    int any = 0;
#pragma GCC unroll 1
    for (size_t i = 0; i < STRETCH; i++)
        any |= values[i] >= seed;
    return any;
}

VECTORISED static void add_row(const float *x, const float *y, ptrdiff_t cols, double photon, float noise,
                               struct sums *sums)
{
    const float seed = (float)(SEED_PHOTONS * photon);
    for (ptrdiff_t first = 1; first + 1 < cols; first += STRETCH) {
        if (first + STRETCH <= cols && !has_seed(x + first, seed))
            continue;
        for (ptrdiff_t at = first; at < first + STRETCH && at + 1 < cols; at++)
            if (x[at] >= seed && is_maximum(x + at, cols))
                add_droplet(noise > 0 ? gather_denoised(x + at, y + at, cols, noise) : gather(x + at, cols),
                            gather(y + at, cols), photon, sums);
    }
}

/* Counts the photons that only the decoded frame has, where the original has too little charge for a seed. */
VECTORISED static void add_invented(const float *x, const float *y, const float *error, ptrdiff_t cols,
                                    double photon, struct sums *sums)
{
    const float seed = (float)(SEED_PHOTONS * photon);
    for (ptrdiff_t first = 1; first + 1 < cols; first += STRETCH) {
        if (first + STRETCH <= cols && !has_seed(error + first, seed))
            continue;
        for (ptrdiff_t at = first; at < first + STRETCH && at + 1 < cols; at++)
            if (error[at] >= seed && is_maximum(y + at, cols) && gather(x + at, cols).charge < seed) {
                const double invented = fmax(floor(gather(y + at, cols).charge / photon + 0.5), 0);
                sums->miscounts += invented;
                sums->gained += invented;
            }
    }
}

static enum status add(const struct experiment *experiment, void *state, void *sums, struct error *error)
{
    (void)state, (void)error;
    const ptrdiff_t rows = experiment->rows, cols = experiment->cols;
    for (const struct panel *panel = experiment->panels; panel < experiment->panels + experiment->panel_count;
         panel++) {
        const float noise = removed_noise(panel, experiment->pixels, experiment->setup.photon);
        for (ptrdiff_t row = 1; row + 1 < rows; row++) {
            const float *x = panel->values[X] + row * cols, *y = panel->values[Y] + row * cols;
            add_row(x, y, cols, experiment->setup.photon, noise, sums);
            add_invented(x, y, panel->error + row * cols, cols, experiment->setup.photon, sums);
        }
    }
    return STATUS_OK;
}

ESTIMATOR(miscount, sums->miscounts / sums->photons)
ESTIMATOR(total_error, sums->gained / sums->photons)
ESTIMATOR(total_noise, 1 / sqrt(sums->photons))
ESTIMATOR(shift, sqrt(sums->shift_squares / sums->droplets))

#define NO_DROPLET .sense = LIMITS_ABOVE, .undefined = "the frames hold no photon"

static const struct metric metrics[] = {
    {"droplet_miscount", "Photons by which the droplets' counts change", "", miscount, NO_DROPLET},
    {"droplet_total_error", "Error in the droplets' number of photons", "", total_error, .noise = total_noise,
     .undefined = "the frames hold no photon"},
    {"droplet_shift", "RMS shift of the droplets' centres", "pixel", shift, NO_DROPLET},
    {0},
};

const struct family family_droplets = {"photons", metrics, NEEDS_PHOTON, .sums_size = sizeof(struct sums),
                                       .add = add};
