/* Droplet counting adds up the charge that a photon has shared between pixels, and so needs the fractions of
 * photons that rounding drops. A droplet here is the 3 x 3 pixels round a local maximum of the original.
 * Taking the read noise away also changes counts and centres, but every droplet finder begins with that. */
#include "common/base/util.h"
#include "reports/metrics/counting.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

struct sums {
    struct droplet_sums of;
};

VECTORISED static struct negatives sum_negatives(const struct panel *panel, size_t pixels)
{
    float squares[STRETCH] = {0}, products[STRETCH] = {0};
    for (size_t first = 0; first + STRETCH <= pixels; first += STRETCH)
#pragma GCC unroll 1
        for (size_t i = 0; i < STRETCH; i++) {
            const float x = panel->values[X][first + i], negative = x < 0 ? x : 0;
            squares[i] += negative * negative;
            products[i] += negative * panel->error[first + i];
        }
    return (struct negatives){array_sum(squares, STRETCH), array_sum(products, STRETCH)};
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
                               struct droplet_sums *sums)
{
    const float seed = droplet_seed(photon);
    for (ptrdiff_t first = 1; first + 1 < cols; first += STRETCH) {
        if (first + STRETCH <= cols && !has_seed(x + first, seed))
            continue;
        for (ptrdiff_t at = first; at < first + STRETCH && at + 1 < cols; at++)
            add_if_droplet(x + at, y + at, cols, photon, noise, sums);
    }
}

VECTORISED static void add_invented(const float *x, const float *y, const float *error, ptrdiff_t cols,
                                    double photon, struct droplet_sums *sums)
{
    const float seed = droplet_seed(photon);
    for (ptrdiff_t first = 1; first + 1 < cols; first += STRETCH) {
        if (first + STRETCH <= cols && !has_seed(error + first, seed))
            continue;
        for (ptrdiff_t at = first; at < first + STRETCH && at + 1 < cols; at++)
            add_if_invented(x + at, y + at, cols, photon, sums);
    }
}

static enum status add(const struct experiment *experiment, void *state, void *to, struct error *error)
{
    (void)state;
    struct droplet_sums *sums = &((struct sums *)to)->of;
    if (experiment->gpu)
        return ON_GPU(gpu_add_droplets(experiment, sums, error));
    const ptrdiff_t rows = experiment->rows, cols = experiment->cols;
    for (const struct panel *panel = experiment->panels; panel < experiment->panels + experiment->panel_count;
         panel++) {
        const float noise = removed_noise(sum_negatives(panel, experiment->pixels), panel->read_noise,
                                          experiment->setup.photon);
        for (ptrdiff_t row = 1; row + 1 < rows; row++) {
            const float *x = panel->values[X] + row * cols, *y = panel->values[Y] + row * cols;
            add_row(x, y, cols, experiment->setup.photon, noise, sums);
            add_invented(x, y, panel->error + row * cols, cols, experiment->setup.photon, sums);
        }
    }
    return STATUS_OK;
}

ESTIMATOR(miscount, sums->of.miscounts / sums->of.photons)
ESTIMATOR(total_error, sums->of.gained / sums->of.photons)
ESTIMATOR(total_noise, 1 / sqrt(sums->of.photons))
ESTIMATOR(shift, sqrt(sums->of.shift_squares / sums->of.droplets))

#define NO_DROPLET .sense = LIMITS_ABOVE, .undefined = "the frames hold no photon"

static const struct metric metrics[] = {
    {"droplet_miscount", "Photons by which the droplets' counts change", "", miscount, NO_DROPLET},
    {"droplet_total_error", "Error in the droplets' number of photons", "", total_error, .noise = total_noise,
     .undefined = "the frames hold no photon"},
    {"droplet_shift", "RMS shift of the droplets' centres", "pixel", shift, NO_DROPLET},
    {0},
};

const struct family family_droplets = {
    "photons", metrics, NEEDS_PHOTON, .sums_size = sizeof(struct sums), .has_kernel = true, .add = add};
