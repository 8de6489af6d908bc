#include "reports/metrics/experiment.h"

#include <stdlib.h>

#include "common/base/util.h"

enum {
    TILE = 16 /* without the truth, the photons that a pixel expects are the mean of its tile */
};

struct block {
    struct block *next;
    max_align_t bytes[];
};

void *experiment_allocate(struct experiment *experiment, size_t count, size_t size)
{
    struct block *block = calloc(1, sizeof *block + count * size);
    experiment->out_of_memory |= !block;
    if (!block)
        return NULL;
    block->next = experiment->blocks;
    experiment->blocks = block;
    return block->bytes;
}

void experiment_free(struct experiment *experiment)
{
    for (struct block *next; experiment->blocks; experiment->blocks = next) {
        next = experiment->blocks->next;
        free(experiment->blocks);
    }
}

const char *experiment_lack(const struct experiment *experiment, unsigned needs)
{
    static const struct {
        enum need need;
        const char *of_scene, *of_replay;
    } lacks[] = {
        {NEEDS_TRIGGER, "the run has no trigger", NULL},
        {NEEDS_BOUND, "the codec has no error bound", NULL},
        {NEEDS_SIGNAL, "dark frames have no intensity to compare with", NULL},
        {NEEDS_HITS, "the scene has no hits", "a replay does not say which events are hits"},
        {NEEDS_CRYSTALS, "the scene has no crystals", NULL},
        {NEEDS_SPECKLE, "the scene has no speckle", NULL},
        {NEEDS_INDICES, "the golden data has no Miller indices", "a replay has no Miller indices"},
        {NEEDS_PUMP, "the scene has no pump", "a replay does not say which shots were pumped"},
        {NEEDS_IDLE_PUMP, "a difference is planted; this takes --pump-signal 0", NULL},
        {NEEDS_EXPECTED, "the golden data has no expected signal", "a replay has no true signal"},
        {NEEDS_DRAWN, "the golden data has no true photon counts", "a replay has no true photon counts"},
        {NEEDS_GEOMETRY, "the golden data has no geometry",
         "a replay has no geometry without --geometry, or --photon-energy, --distance and --beam-pixel"},
        {NEEDS_PHOTON, "the golden data has no photon energy",
         "a replay has no photon energy without --photon-energy"},
        {NEEDS_NOISE, "the golden data lacks the photon energy or the read noise",
         "a replay's noise is unknown without --photon-energy and the detector's read noise"},
    };
    for (size_t i = 0; i < COUNT_OF(lacks); i++)
        if (needs & lacks[i].need & ~experiment->has)
            return experiment->setup.info->replayed && lacks[i].of_replay ? lacks[i].of_replay
                                                                          : lacks[i].of_scene;
    return NULL;
}

static unsigned needs_met(const struct metrics_setup *setup, const struct truth_info *truth)
{
    bool known = truth->synthetic, photon = truth->photon_kev > 0;
    bool sfx = known && truth->scene == SCENE_SFX, dark = known && truth->scene == SCENE_DARK;
    return (setup->error_bound > 0 ? NEEDS_BOUND : 0) | (setup->has_trigger ? NEEDS_TRIGGER : 0) |
           (photon ? NEEDS_PHOTON : 0) | (photon && truth->noise_kev[0] > 0 ? NEEDS_NOISE : 0) |
           (truth->has_geometry ? NEEDS_GEOMETRY : 0) | (truth->has_expected ? NEEDS_EXPECTED : 0) |
           (truth->has_photons ? NEEDS_DRAWN : 0) | (truth->delays ? NEEDS_PUMP : 0) |
           (truth->pump_signal == 0 ? NEEDS_IDLE_PUMP : 0) | (truth->has_indices ? NEEDS_INDICES : 0) |
           (sfx ? NEEDS_HITS : 0) | (dark ? 0 : NEEDS_SIGNAL) | (sfx || !known ? NEEDS_CRYSTALS : 0) |
           (truth->contrast > 0 || !known ? NEEDS_SPECKLE : 0);
}

static void allocate_panel(struct experiment *experiment, struct panel *panel)
{
    uint8_t **bytes[] = {&panel->good, &panel->ring, &panel->valid, &panel->range, &panel->drawn};
    float **floats[] = {&panel->correction, &panel->values[X], &panel->values[Y],
                        &panel->error,      &panel->variance,  &panel->expected};
    for (size_t i = 0; i < COUNT_OF(bytes); i++)
        *bytes[i] = experiment_allocate(experiment, experiment->pixels, 1);
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        *floats[i] = experiment_allocate(experiment, experiment->pixels, sizeof(float));
    for (int side = X; side < SIDES; side++)
        panel->photons[side] = experiment_allocate(experiment, experiment->pixels, sizeof(uint16_t));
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

static enum status make_rings(struct experiment *experiment, struct golden_truth *truth, struct error *error)
{
    struct panel *end = experiment->panels + experiment->panel_count;
    double lowest = INFINITY, highest = -INFINITY;
    for (struct panel *panel = experiment->panels; panel < end; panel++) {
        float *q = panel->error;
        TRY(golden_read_image(truth, TRUTH_Q, panel->index, q, error));
        TRY(golden_read_image(truth, TRUTH_CORRECTION, panel->index, panel->correction, error));
        for (size_t i = 0; i < experiment->pixels; i++)
            if (has_q(panel, q, i)) {
                lowest = fmin(lowest, q[i]);
                highest = fmax(highest, q[i]);
            }
    }
    double bins[RINGS] = {0};
    for (struct panel *panel = experiment->panels; panel < end; panel++)
        for (size_t i = 0; i < experiment->pixels; i++) {
            const float *q = panel->error;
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
    return STATUS_OK;
}

enum status experiment_open(struct experiment *experiment, struct golden_truth *truth, struct error *error)
{
    const struct golden_info *info = experiment->setup.info;
    experiment->has = needs_met(&experiment->setup, &experiment->truth);
    experiment->panel_count = info->panels;
    experiment->rows = info->rows;
    experiment->cols = info->cols;
    experiment->pixels = (size_t)info->rows * info->cols;
    experiment->identical = true;
    if (!(experiment->panels = experiment_allocate(experiment, info->panels, sizeof(struct panel))))
        return FAIL_NO_MEMORY(error);
    for (uint32_t i = 0; i < info->panels; i++) {
        experiment->panels[i].index = i;
        allocate_panel(experiment, &experiment->panels[i]);
        if (experiment->out_of_memory)
            return FAIL_NO_MEMORY(error);
        TRY(golden_read_mask(truth, i, experiment->panels[i].good, error));
    }
    return experiment_has(experiment, NEEDS_GEOMETRY) ? make_rings(experiment, truth, error) : STATUS_OK;
}

static void select_pixels(const struct experiment *experiment, struct panel *panel)
{
    const struct frame_pair *pair = experiment->pair;
    const struct word_layout layout = experiment->setup.info->word;
    const size_t pixels = experiment->pixels, first = panel->index * pixels;
    const float *original = pair->original + first, *decoded = pair->decoded + first;
    const uint16_t *words = pair->words + first;
    const uint8_t *boxes = experiment->setup.bound_in_boxes ? pair->boxes + first : NULL;
    const double bound = experiment->setup.error_bound;
    const struct panel to = *panel;
    size_t valid_count = 0, violations = 0, changed = 0;
    double largest = 0;
    float lowest = INFINITY, highest = -INFINITY;
    for (size_t i = 0; i < pixels; i++) {
        float x = original[i], y = decoded[i];
        /* Words without range bits are all of one range, whatever the file says of codes. */
        uint32_t code = words[i] >> layout.range_shift & ((1u << layout.range_bits) - 1);
        int32_t range = layout.range_bits ? layout.range_of_code[code] : 0;
        bool finite = isfinite(x) && isfinite(y);
        bool valid = finite && to.good[i] && range >= 0 && range < DETECTOR_MAX_RANGES;
        changed += !finite && bits_of_float(x) != bits_of_float(y);
        /* The bound is a promise about masked pixels too. */
        double size = finite ? fabs((double)y - x) : 0;
        largest = size > largest ? size : largest;
        violations += size > bound && (!boxes || boxes[i]);
        if (valid) {
            lowest = x < lowest ? x : lowest;
            highest = x > highest ? x : highest;
        } else {
            x = y = 0;
            range = 0;
            to.expected[i] = 0;
        }
        valid_count += to.valid[i] = valid;
        to.range[i] = (uint8_t)range;
        to.values[X][i] = x;
        to.values[Y][i] = y;
        to.error[i] = y - x;
    }
    panel->valid_count = (double)valid_count;
    panel->violations = (double)violations;
    panel->nonfinite_changed = (double)changed;
    panel->max_error = largest;
    panel->lowest = lowest;
    panel->highest = highest;
    panel->identical = !memcmp((const void *)original, (const void *)decoded, pixels * sizeof(float));
}

VECTORISED static void count_photons(const float *values, size_t count, double photon_kev, uint16_t *photons)
{
    for (size_t i = 0; i < count; i++) {
        double rounded = values[i] / photon_kev + 0.5;
        rounded = rounded > 0 ? rounded : 0;
        photons[i] = (uint16_t)(int32_t)(rounded < UINT16_MAX ? rounded : UINT16_MAX);
    }
}

static void guess_tile(const struct experiment *experiment, struct panel *panel, size_t top, size_t left)
{
    size_t cols = experiment->cols;
    size_t bottom = min_u64(top + TILE, experiment->rows), right = min_u64(left + TILE, cols);
    uint32_t photons = 0, valid = 0;
    for (size_t row = top; row < bottom; row++)
        for (size_t col = left; col < right; col++) {
            photons += panel->photons[X][row * cols + col];
            valid += panel->valid[row * cols + col];
        }
    float mean = valid ? (float)(experiment->truth.photon_kev * photons / valid) : 0;
    for (size_t row = top; row < bottom; row++)
        for (size_t col = left; col < right; col++)
            panel->expected[row * cols + col] = mean;
}

static void model_noise(const struct experiment *experiment, struct panel *panel)
{
    if (!experiment_has(experiment, NEEDS_EXPECTED))
        for (size_t top = 0; top < experiment->rows; top += TILE)
            for (size_t left = 0; left < experiment->cols; left += TILE)
                guess_tile(experiment, panel, top, left);
    float read[DETECTOR_MAX_RANGES], photon_kev = (float)experiment->truth.photon_kev;
    for (size_t range = 0; range < DETECTOR_MAX_RANGES; range++)
        read[range] = (float)square(experiment->truth.noise_kev[range]);
    for (size_t i = 0; i < experiment->pixels; i++)
        panel->variance[i] = panel->valid[i] ? read[panel->range[i]] + photon_kev * panel->expected[i] : 0;
}

static void prepare_panel(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct experiment *experiment = context;
    struct panel *panel = &experiment->panels[item];
    select_pixels(experiment, panel);
    for (int side = X; side < SIDES && experiment_has(experiment, NEEDS_PHOTON); side++)
        count_photons(panel->values[side], experiment->pixels, experiment->truth.photon_kev,
                      panel->photons[side]);
    if (experiment_has(experiment, NEEDS_NOISE))
        model_noise(experiment, panel);
}

enum status experiment_load(struct experiment *experiment, struct golden_truth *truth,
                            const struct frame_pair *pair, struct error *error)
{
    experiment->pair = pair;
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        if (experiment_has(experiment, NEEDS_EXPECTED))
            TRY(golden_read_expected(truth, pair->frame, i, experiment->panels[i].expected, error));
        if (experiment_has(experiment, NEEDS_DRAWN))
            TRY(golden_read_photons(truth, pair->frame, i, experiment->panels[i].drawn, error));
    }
    TRY(golden_read_shot(truth, pair->frame, &experiment->shot, error));
    workers_run(experiment->setup.workers, experiment->panel_count, prepare_panel, experiment);
    for (uint32_t i = 0; i < experiment->panel_count; i++) {
        experiment->identical &= experiment->panels[i].identical;
        experiment->valid_pixels += experiment->panels[i].valid_count;
    }
    return STATUS_OK;
}
