/* Photon counting: each value rounded to the nearest whole number of photons. */
#include "common/base/util.h"
#include "reports/metrics/counting.h"
#include "reports/metrics/family.h"
#include "reports/metrics/gpu.h"

enum {
    JUDGED_COUNTS = 4
};

struct sums {
    struct photon_sums of;
};

VECTORISED static uint32_t count_different(const uint16_t *a, const uint16_t *b, size_t count)
{
    uint32_t different = 0;
    for (size_t i = 0; i < count; i++)
        different += a[i] != b[i];
    return different;
}

VECTORISED static void add_side(const struct panel *panel, size_t pixels, const uint8_t *drawn,
                                enum side side, struct photon_sums *sums)
{
    const uint16_t *photons = panel->photons[side];
    uint64_t total = 0;
    uint32_t wrong = 0;
    for (size_t i = 0; i < pixels; i++)
        total += photons[i];
    for (size_t i = 0; i < (drawn ? pixels : 0); i++)
        wrong += panel->valid[i] & (drawn[i] < TRUTH_MOST_PHOTONS) & (photons[i] != drawn[i]);
    sums->photons[side] += (double)total;
    sums->wrong[side] += wrong;
    double at_least = panel->valid_count;
    for (unsigned count = 0; count + 1 < COUNTS; count++) {
        uint32_t more = 0;
        for (size_t i = 0; i < (at_least > 0 ? pixels : 0); i++)
            more += photons[i] > (uint16_t)count;
        sums->histogram[side][count] += at_least - more;
        at_least = more;
    }
    sums->histogram[side][COUNTS - 1] += at_least;
}

static enum status add(const struct experiment *experiment, void *state, void *to, struct error *error)
{
    (void)state;
    struct photon_sums *sums = &((struct sums *)to)->of;
    if (experiment->gpu)
        return ON_GPU(gpu_count_photons(experiment, sums, error));
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        const struct panel *panel = &experiment->panels[i];
        sums->pixels += panel->valid_count;
        sums->miscounts += count_different(panel->photons[X], panel->photons[Y], experiment->pixels);
        const uint8_t *drawn = experiment_has(experiment, NEEDS_DRAWN)
                                   ? experiment->pair->shot.photons + i * experiment->pixels
                                   : NULL;
        add_side(panel, experiment->pixels, drawn, X, sums);
        add_side(panel, experiment->pixels, drawn, Y, sums);
    }
    return STATUS_OK;
}

static double growth(double before, double after)
{
    return after == before ? 0 : after / before - 1;
}

ESTIMATOR(miscount_rate, sums->of.miscounts / sums->of.pixels)
ESTIMATOR(miscount_growth, growth(sums->of.wrong[X], sums->of.wrong[Y]))
ESTIMATOR(total_error, sums->of.photons[Y] / sums->of.photons[X] - 1)
ESTIMATOR(histogram_error,
          (sums->of.histogram[Y][at] - sums->of.histogram[X][at]) / fmax(sums->of.histogram[X][at], 1))
ESTIMATOR(photon_count, (double)at)
ESTIMATOR(original_share, sums->of.histogram[X][at] / sums->of.pixels)
ESTIMATOR(decoded_share, sums->of.histogram[Y][at] / sums->of.pixels)

static void draw(const struct tally *tally, json_t *fidelity)
{
    tally_draw(tally, fidelity, "photon_histogram", COUNTS,
               SERIES({"photons", photon_count}, {"original", original_share}, {"decoded", decoded_share}));
}

static const struct metric metrics[] = {
    {"miscount_rate", "Pixels whose photon count changes", "", miscount_rate, .sense = LIMITS_ABOVE,
     .or_else = "miscount_growth"},
    {"miscount_growth", "Growth of counting errors against the truth", "", miscount_growth,
     .needs = NEEDS_DRAWN, .lacks_kernel = true, .sense = LIMITS_ABOVE, .or_else = "miscount_rate",
     .vacuous = true, .undefined = "the original frames have no counting error"},
    {"photon_total_error", "Error in the number of photons", "", total_error, .needs = NEEDS_SIGNAL,
     .undefined = "the frames hold no photon; check --photon-energy and --units"},
    {"photon_histogram_error", "Error in the photon histogram", "", histogram_error,
     .elements = JUDGED_COUNTS,
     .element_names = (const char *const[]){"0 photons", "1 photon", "2 photons", "3 photons"}},
    {0},
};

const struct family family_photons = {"photons",
                                      metrics,
                                      NEEDS_PHOTON,
                                      .sums_size = sizeof(struct sums),
                                      .counts_photons = true,
                                      .of_counts = true,
                                      .has_kernel = true,
                                      .add = add,
                                      .draw = draw};
