#include "reports/metrics/experiment.h"

#include <stdlib.h>

#include "common/base/util.h"
#include "reports/metrics/gpu.h"

/* The size of a normal variate has a geometric mean of this many sigmas. */
#define TYPICAL_SIGMAS 0.53

/* Negative values that are a smaller share of a panel are taken for bad pixels, and not for read noise. */
#define FEWEST_NEGATIVE 0.005

enum {
    CACHE_LINE = 64,
    PAGE = 4096,
    STAGGER = 9 * CACHE_LINE,
    PIECE = 1024 /* pixels, which stay in the nearest cache through all the passes over them */
};

struct allocation {
    struct allocation *next;
    size_t count; /* of those before it */
};

/* Each array begins on a cache line, and at another place in a page than the few before it. The processor
 * takes equal places in two pages for one address, and makes a load from one wait for a store to the other.
 */
void *experiment_allocate(struct experiment *experiment, size_t count, size_t size)
{
    const size_t before = experiment->allocations ? experiment->allocations->count + 1 : 0;
    const size_t shift = before * STAGGER % PAGE;
    struct allocation *allocation = calloc(1, sizeof *allocation + CACHE_LINE + shift + count * size);
    experiment->out_of_memory |= !allocation;
    if (!allocation)
        return NULL;
    *allocation = (struct allocation){experiment->allocations, before};
    experiment->allocations = allocation;
    char *bytes = (char *)(allocation + 1);
    return bytes + -(uintptr_t)bytes % CACHE_LINE + shift;
}

void experiment_free(struct experiment *experiment)
{
    for (struct allocation *next; experiment->allocations; experiment->allocations = next) {
        next = experiment->allocations->next;
        free(experiment->allocations);
    }
}

const struct lack *experiment_lack(const struct experiment *experiment, unsigned needs)
{
    static const struct lack lacks[] = {
        {NEEDS_VETO, "the run has no trigger", false},
        {NEEDS_PROMISE, "the reduction promises no error bound", false},
        {NEEDS_BOUND, "the codec has no error bound", false},
        {NEEDS_SIGNAL, "dark frames have no intensity to compare with", false},
        {NEEDS_CRYSTALS, "the scene has no crystals", true},
        {NEEDS_SPECKLE, "the scene has no speckle", true},
        {NEEDS_BYTES, "the size of the reduced data is not known", true},
        {NEEDS_HITS, "only the sfx scene says which events are hits", true},
        {NEEDS_INDICES, "only the sfx scene has Miller indices", true},
        {NEEDS_PUMP, "the frames do not say which shots were pumped; compare takes --pump", true},
        {NEEDS_IDLE_PUMP, "a difference may be real; this takes a scene with --pump-signal 0", false},
        {NEEDS_EXPECTED, "only a scene has a true signal", true},
        {NEEDS_DRAWN, "only a scene has true photon counts", true},
        {NEEDS_GEOMETRY,
         "the frames have no geometry; give --geometry, or --photon-energy, --distance and --beam-pixel",
         true},
        {NEEDS_PHOTON, "the frames have no photon energy; give --photon-energy", true},
    };
    for (size_t i = 0; i < COUNT_OF(lacks); i++)
        if (needs & lacks[i].need & ~experiment->has)
            return &lacks[i];
    return NULL;
}

static unsigned needs_met(const struct metrics_setup *setup)
{
    const struct known_truth *truth = &setup->truth;
    return (setup->has_bound ? NEEDS_PROMISE : 0) |
           (setup->has_bound && setup->error_bound > 0 ? NEEDS_BOUND : 0) |
           (setup->has_veto ? NEEDS_VETO : 0) | (setup->photon > 0 ? NEEDS_PHOTON : 0) |
           (setup->q ? NEEDS_GEOMETRY : 0) | (setup->delays ? NEEDS_PUMP : 0) |
           (truth->has_expected ? NEEDS_EXPECTED : 0) | (truth->has_photons ? NEEDS_DRAWN : 0) |
           (truth->pump_is_idle ? NEEDS_IDLE_PUMP : 0) | (truth->has_indices ? NEEDS_INDICES : 0) |
           (truth->has_hits ? NEEDS_HITS : 0) | (truth->is_dark ? 0 : NEEDS_SIGNAL) |
           (truth->lacks_crystals ? 0 : NEEDS_CRYSTALS) | (truth->lacks_speckle ? 0 : NEEDS_SPECKLE) |
           NEEDS_BYTES;
}

static void allocate_panel(struct experiment *experiment, struct panel *panel)
{
    uint8_t **bytes[] = {&panel->good, &panel->ring, &panel->valid, &panel->range};
    float **floats[] = {&panel->correction, &panel->values[X], &panel->values[Y], &panel->error};
    for (size_t i = 0; i < COUNT_OF(bytes); i++)
        *bytes[i] = experiment_allocate(experiment, experiment->pixels, 1);
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        *floats[i] = experiment_allocate(experiment, experiment->pixels, sizeof(float));
    for (int side = X; side < SIDES; side++) {
        uint16_t *first =
            panel->index
                ? experiment->panels->photons[side]
                : experiment_allocate(experiment, experiment->panel_count * experiment->pixels + SPARE_COUNTS,
                                      sizeof(uint16_t));
        panel->photons[side] = first + panel->index * experiment->pixels;
    }
}

static bool has_q(const struct panel *panel, const float *q, size_t pixel)
{
    return panel->good[pixel] && isfinite(q[pixel]) && panel->correction[pixel] > 0;
}

/* Joins bins of equal width into rings of at least half a bin's mean population. A gate holds in every ring,
 * so the few pixels in a corner would otherwise decide how long a run must be. */
static void join_bins(struct experiment *experiment, const double bins[RINGS], double lowest, double highest,
                      uint8_t ring_of_bin[RINGS])
{
    double left = 0;
    for (size_t bin = 0; bin < RINGS; bin++)
        left += bins[bin];
    const double fewest = left / RINGS / 2;
    experiment->ring_edges[0] = lowest;
    for (size_t bin = 0, ring = 0; bin < RINGS; bin++) {
        ring_of_bin[bin] = (uint8_t)ring;
        experiment->ring_pixels[ring] += bins[bin];
        experiment->ring_edges[ring + 1] = lowest + (highest - lowest) * (double)(bin + 1) / RINGS;
        left -= bins[bin];
        ring += experiment->ring_pixels[ring] >= fewest && left >= fewest;
    }
}

static void make_bands(struct experiment *experiment)
{
    double total = 0, below = 0;
    for (size_t ring = 0; ring < RINGS; ring++)
        total += experiment->ring_pixels[ring];
    for (size_t ring = 0; ring < RINGS; ring++) {
        double pixels = experiment->ring_pixels[ring];
        experiment->band_of_ring[ring] = (uint8_t)(BANDS * (2 * below + pixels) / (2 * total + 1));
        below += pixels;
    }
}

static void make_rings(struct experiment *experiment)
{
    const struct metrics_setup *setup = &experiment->setup;
    struct panel *end = experiment->panels + experiment->panel_count;
    double lowest = INFINITY, highest = -INFINITY;
    for (struct panel *panel = experiment->panels; panel < end; panel++) {
        const size_t first = panel->index * experiment->pixels;
        const float *q = setup->q + first;
        memcpy(panel->correction, setup->correction + first, experiment->pixels * sizeof(float));
        for (size_t i = 0; i < experiment->pixels; i++)
            if (has_q(panel, q, i)) {
                lowest = fmin(lowest, q[i]);
                highest = fmax(highest, q[i]);
            }
    }
    double bins[RINGS] = {0};
    for (struct panel *panel = experiment->panels; panel < end; panel++)
        for (size_t i = 0; i < experiment->pixels; i++) {
            const float *q = setup->q + panel->index * experiment->pixels;
            panel->ring[i] = NO_RING;
            if (!has_q(panel, q, i))
                continue;
            panel->ring[i] = (uint8_t)fmin(RINGS * (q[i] - lowest) / (highest - lowest), RINGS - 1);
            bins[panel->ring[i]]++;
        }
    uint8_t ring_of_bin[RINGS + 1] = {[NO_RING] = NO_RING};
    join_bins(experiment, bins, lowest, highest, ring_of_bin);
    for (struct panel *panel = experiment->panels; panel < end; panel++)
        for (size_t i = 0; i < experiment->pixels; i++)
            panel->ring[i] = ring_of_bin[panel->ring[i]];
    make_bands(experiment);
}

enum status experiment_open(struct experiment *experiment, const struct metrics_setup *setup,
                            struct error *error)
{
    *experiment =
        (struct experiment){.setup = *setup,
                            .has = needs_met(setup),
                            .gates_only = setup->gates_only || setup->limits->gates_only,
                            .panel_count = setup->panels,
                            .lanes = (uint32_t)min_u64(setup->panels, workers_count(setup->workers)),
                            .rows = setup->rows,
                            .cols = setup->cols,
                            .pixels = (size_t)setup->rows * setup->cols,
                            .identical = true,
                            .counts_identical = true};
    if (!(experiment->panels = experiment_allocate(experiment, setup->panels, sizeof(struct panel))))
        return FAIL_NO_MEMORY(error);
    for (uint32_t index = 0; index < setup->panels; index++) {
        struct panel *panel = &experiment->panels[index];
        panel->index = index;
        panel->lane = index % experiment->lanes;
        allocate_panel(experiment, panel);
        if (experiment->out_of_memory)
            return FAIL_NO_MEMORY(error);
        for (size_t i = 0; i < experiment->pixels; i++)
            panel->good[i] = !setup->good || setup->good[index * experiment->pixels + i];
        panel->good_count = array_count_both(panel->good, panel->good, experiment->pixels);
    }
    if (experiment_has(experiment, NEEDS_GEOMETRY))
        make_rings(experiment);
    return STATUS_OK;
}

/* The bound is a promise about masked pixels too. Sizes are compared by their bits, which vectorises. */
VECTORISED static void check_promise(const float *encoded, const float *decoded, const uint8_t *boxes,
                                     uint8_t everywhere, size_t pixels, double bound, struct panel *panel)
{
    uint32_t violations = 0;
    int64_t largest = 0;
    for (size_t i = 0; i < pixels; i++) {
        double size = promised_error(encoded[i], decoded[i]);
        int64_t bits = (int64_t)load_u64(&size);
        largest = bits > largest ? bits : largest;
        violations += (size > bound) & (boxes[i] | everywhere);
    }
    panel->violations += violations;
    panel->max_error = fmax(panel->max_error, load_f64(&largest));
}

VECTORISED static uint32_t count_changed_nonfinite(const float *encoded, const float *decoded, size_t pixels)
{
    uint32_t changed = 0;
    for (size_t i = 0; i < pixels; i++)
        changed += changes_nonfinite(encoded[i], decoded[i]);
    return changed;
}

VECTORISED static void find_ranges(struct word_layout layout, const uint16_t *words, size_t pixels,
                                   uint8_t *restrict ranges)
{
    for (size_t i = 0; i < pixels; i++)
        ranges[i] = range_of_word(layout, words[i]);
}

VECTORISED static void take_ranges(const uint8_t *ranges, size_t pixels, uint8_t *restrict valid,
                                   uint8_t *restrict range)
{
    for (size_t i = 0; i < pixels; i++) {
        valid[i] &= ranges[i] < DETECTOR_MAX_RANGES;
        range[i] = ranges[i] < DETECTOR_MAX_RANGES ? ranges[i] : 0;
    }
}

/* Turns a float's bits into a number that is in the order of the floats, and back. */
static inline int32_t ordered(int32_t bits)
{
    return bits < 0 ? bits ^ INT32_MAX : bits;
}

VECTORISED static void take_values(const float *original, const float *decoded, size_t pixels,
                                   uint8_t *restrict valid, float *restrict x, float *restrict y,
                                   float *restrict error, struct panel *panel)
{
    const int32_t top = ordered((int32_t)bits_of_float(INFINITY)),
                  bottom = ordered((int32_t)bits_of_float(-INFINITY));
    int32_t lowest = top, highest = bottom;
    uint32_t count = 0;
    for (size_t i = 0; i < pixels; i++) {
        const int32_t keep = -(int32_t)(valid[i] & both_finite(original[i], decoded[i]));
        const int32_t bits = (int32_t)bits_of_float(original[i]) & keep;
        const int32_t low = ordered(bits) | (top & ~keep), high = ordered(bits) | (bottom & ~keep);
        lowest = low < lowest ? low : lowest;
        highest = high > highest ? high : highest;
        x[i] = float_of_bits((uint32_t)bits);
        y[i] = float_of_bits(bits_of_float(decoded[i]) & (uint32_t)keep);
        error[i] = y[i] - x[i];
        valid[i] = keep & 1;
        count += keep & 1;
    }
    panel->valid_count += count;
    panel->lowest = fminf(panel->lowest, float_of_bits((uint32_t)ordered(lowest)));
    panel->highest = fmaxf(panel->highest, float_of_bits((uint32_t)ordered(highest)));
}

VECTORISED static void count_photons(const float *values, size_t count, double per_unit, uint16_t *photons)
{
    for (size_t i = 0; i < count; i++)
        photons[i] = photons_in(values[i], per_unit);
}

static void prepare_piece(const struct experiment *experiment, struct panel *panel, size_t at, size_t count,
                          struct magnitudes *negative)
{
    const struct metrics_setup *setup = &experiment->setup;
    const struct frame_pair *pair = experiment->pair;
    const size_t first = panel->index * experiment->pixels + at;
    const float *original = pair->original + first,
                *decoded = pair->decoded ? pair->decoded + first : original;
    float *x = panel->values[X] + at, *error = panel->error + at;
    uint8_t ranges[PIECE];

    memcpy(panel->valid + at, panel->good + at, count);
    if (pair->words)
        find_ranges(setup->word, pair->words + first, count, ranges);
    if (pair->words || pair->ranges)
        take_ranges(pair->words ? ranges : pair->ranges + first, count, panel->valid + at, panel->range + at);
    take_values(original, decoded, count, panel->valid + at, x, panel->values[Y] + at, error, panel);
    if (!pair->decoded)
        return;

    array_add_moments(&panel->moments, x, error, count);
    array_add_negatives(negative, x, count);
    check_promise(pair->encoded ? pair->encoded + first : original, decoded,
                  setup->bound_in_boxes ? pair->boxes + first : panel->good, !setup->bound_in_boxes, count,
                  setup->error_bound, panel);
    panel->nonfinite_changed += count_changed_nonfinite(original, decoded, count);
    panel->identical =
        panel->identical && !memcmp((const void *)original, (const void *)decoded, count * sizeof(float));
    if (!experiment->counts_photons || !experiment_has(experiment, NEEDS_PHOTON))
        return;
    for (int side = X; side < SIDES; side++)
        count_photons(panel->values[side] + at, count, photons_per_unit(experiment),
                      panel->photons[side] + at);
    panel->counts_identical &=
        !memcmp(panel->photons[X] + at, panel->photons[Y] + at, count * sizeof(uint16_t));
}

static void find_read_noise(struct panel *panel, const struct magnitudes *negative)
{
    const bool enough = (double)negative->count >= FEWEST_NEGATIVE * panel->valid_count;
    panel->read_noise = enough ? magnitudes_typical(negative) / TYPICAL_SIGMAS : 0;
}

static void prepare_panel(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct experiment *experiment = context;
    struct panel *panel = &experiment->panels[item];
    struct magnitudes negative = {0};
    panel->moments = (struct moments){0};
    panel->valid_count = panel->max_error = panel->violations = panel->nonfinite_changed = 0;
    panel->lowest = INFINITY;
    panel->highest = -INFINITY;
    panel->identical = panel->counts_identical = true;
    for (size_t at = 0; at < experiment->pixels; at += PIECE)
        prepare_piece(experiment, panel, at, min_u64(PIECE, experiment->pixels - at), &negative);
    find_read_noise(panel, &negative);
}

static enum status prepare_on_gpu(const struct experiment *experiment, struct error *error)
{
    struct panel_sums all[DETECTOR_MAX_PANELS];
    struct panel_noise noises[DETECTOR_MAX_PANELS];
    TRY(gpu_take_pair(experiment, error));
    TRY(ON_GPU(gpu_prepare_panels(experiment, all, error)));
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        struct panel *panel = &experiment->panels[i];
        const struct panel_sums *sums = &all[i];
        panel->moments = sums->moments;
        panel->valid_count = sums->valid;
        panel->max_error = sums->max_error;
        panel->violations = sums->violations;
        panel->nonfinite_changed = sums->nonfinite_changed;
        panel->lowest = (float)-sums->negated_lowest;
        panel->highest = (float)sums->highest;
        panel->identical = sums->changed == 0;
        panel->counts_identical = sums->changed_counts == 0;
        find_read_noise(panel,
                        &(struct magnitudes){(uint64_t)sums->negatives, (uint64_t)sums->negative_bits});
        noises[i] = (struct panel_noise){panel->read_noise, read_variance(experiment, panel, 0)};
    }
    return gpu_copy(experiment->gpu, experiment->gpu->frame.noises, noises,
                    experiment->panel_count * sizeof *noises, error);
}

enum status experiment_load(struct experiment *experiment, struct error *error)
{
    if (experiment->gpu)
        TRY(prepare_on_gpu(experiment, error));
    else
        workers_run(experiment->setup.workers, experiment->panel_count, prepare_panel, experiment);
    for (uint32_t i = 0; experiment->pair->decoded && i < experiment->panel_count; i++) {
        experiment->identical &= experiment->panels[i].identical;
        experiment->counts_identical &= experiment->panels[i].counts_identical;
        experiment->holds_photon |= experiment->panels[i].highest >= experiment->setup.photon / 2;
        experiment->valid_pixels += experiment->panels[i].valid_count;
    }
    return STATUS_OK;
}
