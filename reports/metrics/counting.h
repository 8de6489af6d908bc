/* What photons.c, speckle.c and droplets.c share with their kernels. */
#pragma once

#include "reports/metrics/panels.h"

/* photons.c */

enum {
    COUNTS = 9 /* the last is "or more" */
};

struct photon_sums {
    double pixels, miscounts;
    double photons[SIDES], wrong[SIDES], histogram[SIDES][COUNTS];
};

/* Adds the frame to all of `sums` but `wrong`. */
enum status gpu_count_photons(const struct experiment *experiment, struct photon_sums *sums,
                              struct error *error);

/* speckle.c */

enum {
    LAGS = 8
};

/* These are sums over the pixels of a ring, of which an invalid one has no photon. */
struct side_counts {
    double photons, squares, pixels_with[3];
    double products[LAGS]; /* with the same pixel of an earlier event */
};

struct ring_counts {
    double valid;
    struct side_counts sides[SIDES];
};

/* An event has a word for each pixel, ring by ring, with the counts of both sides. A lag without an event is
 * NULL. */
struct count_history {
    uint32_t *now;
    const uint32_t *then[LAGS];
};

enum status gpu_count_rings(const struct experiment *experiment, const struct count_history *history,
                            struct ring_counts rings[RINGS], struct error *error);

/* droplets.c */

/* A photon at the corner of four pixels leaves a quarter in each. */
#define SEED_PHOTONS 0.2
#define CORNER_PHOTONS 0.25

/* A reduction that takes away a smaller share of the read noise gets no allowance for it. */
#define LEAST_REMOVAL 0.1

enum {
    STRETCH = 16 /* pixels that the CPU takes at once */
};

struct droplet_sums {
    double photons, miscounts, gained, droplets, shift_squares;
};

struct droplet {
    double charge, moment[2];
};

PORTABLE struct droplet gather(const float *centre, ptrdiff_t cols)
{
    struct droplet droplet = {0, {0, 0}};
    for (int down = -1; down <= 1; down++)
        for (int across = -1; across <= 1; across++) {
            double value = centre[down * cols + across];
            droplet.charge += value;
            droplet.moment[0] += value * down;
            droplet.moment[1] += value * across;
        }
    return droplet;
}

/* Of equal neighbours, the first is the maximum. It has no branch, so that a kernel waits for all its loads
 * at once. */
PORTABLE bool is_maximum(const float *centre, ptrdiff_t cols)
{
    const ptrdiff_t earlier[] = {-1, -cols - 1, -cols, -cols + 1};
    bool is_beaten = false;
    for (size_t i = 0; i < COUNT_OF(earlier); i++)
        is_beaten |= (centre[earlier[i]] >= *centre) | (centre[-earlier[i]] > *centre);
    return !is_beaten;
}

/* These are sums over the negative values in a panel's whole stretches, with themselves and with their
 * errors. */
struct negatives {
    double squares, products;
};

/* Gives the value up to which the reduction is taken to have removed read noise and no charge, or 0 if it has
 * removed none. The negative values of the original show that, since they are read noise alone. */
PORTABLE float removed_noise(struct negatives negatives, double read_noise, double photon)
{
    const double share = -negatives.products / negatives.squares;
    return share >= LEAST_REMOVAL ? (float)fmin(LIT_SIGMAS * read_noise, CORNER_PHOTONS * photon) : 0;
}

/* Gathers the original as if each value under `noise` had followed the decoded one towards 0. */
PORTABLE struct droplet gather_denoised(const float *x, const float *y, ptrdiff_t cols, float noise)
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

PORTABLE void add_droplet(struct droplet x, struct droplet y, double photon, struct droplet_sums *sums)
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

PORTABLE float droplet_seed(double photon)
{
    return (float)(SEED_PHOTONS * photon);
}

/* `x` and `y` point at one pixel, which is at no edge. */
PORTABLE void add_if_droplet(const float *x, const float *y, ptrdiff_t cols, double photon, float noise,
                             struct droplet_sums *sums)
{
    if (*x >= droplet_seed(photon) && is_maximum(x, cols))
        add_droplet(noise > 0 ? gather_denoised(x, y, cols, noise) : gather(x, cols), gather(y, cols), photon,
                    sums);
}

/* Counts the photons that only the decoded frame has, where the original has too little charge for a seed. */
PORTABLE void add_if_invented(const float *x, const float *y, ptrdiff_t cols, double photon,
                              struct droplet_sums *sums)
{
    const float seed = droplet_seed(photon);
    if (!(*y - *x >= seed && is_maximum(y, cols) && gather(x, cols).charge < seed))
        return;
    const double invented = fmax(floor(gather(y, cols).charge / photon + 0.5), 0.0);
    sums->miscounts += invented;
    sums->gained += invented;
}

/* Adds the frame to `sums`. */
enum status gpu_add_droplets(const struct experiment *experiment, struct droplet_sums *sums,
                             struct error *error);
