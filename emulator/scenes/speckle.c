/* Photon correlation: faint speckle that forgets its past exponentially. Each grain has a complex Gaussian
 * field for each mode, so its intensity is a gamma variate and g2 follows the Siegert relation. */
#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "emulator/scenes/light.h"
#include "emulator/scenes/scene.h"

#define MEAN_PHOTONS 0.01

enum {
    GRAIN_PIXELS = 2 /* on each side */
};

struct speckle {
    const struct geometry *geometry;
    struct workers *workers;
    uint64_t seed;
    double flux;
    float memory;                         /* the field's correlation with the frame before */
    size_t parts, grain_rows, grain_cols; /* parts: real and imaginary, of every mode */
    float *mean;                          /* (panels, rows, cols) */
    float *fields;                        /* (panels, grain_rows, grain_cols, parts) */
    float *kicks;                         /* one row of those for each worker */

    uint64_t next_frame; /* the fields are those of the one before */
    float pulse_scale;
};

static size_t row_floats(const struct speckle *speckle)
{
    return speckle->grain_cols * speckle->parts;
}

static double mean_photons(const void *state, struct point point)
{
    const struct speckle *speckle = state;
    return beam_attenuate(&speckle->geometry->beam, point, speckle->flux * MEAN_PHOTONS);
}

static enum status speckle_open(const struct scene_settings *settings, const struct geometry *geometry,
                                struct workers *workers, void **state, struct source_truth *truth,
                                struct error *error)
{
    struct speckle *speckle = *state = malloc(sizeof *speckle);
    if (!speckle)
        return FAIL_NO_MEMORY(error);
    *speckle = (struct speckle){.geometry = geometry,
                                .workers = workers,
                                .seed = settings->seed,
                                .flux = settings->flux,
                                .memory = (float)exp(-1 / settings->speckle_time),
                                .parts = 2 * settings->speckle_modes,
                                .grain_rows = divide_up(geometry->rows, GRAIN_PIXELS),
                                .grain_cols = divide_up(geometry->cols, GRAIN_PIXELS)};
    speckle->fields = calloc(geometry->panels * speckle->grain_rows * row_floats(speckle), sizeof(float));
    speckle->kicks = calloc(workers_count(workers) * row_floats(speckle), sizeof(float));
    if (!speckle->fields || !speckle->kicks)
        return FAIL_NO_MEMORY(error);
    TRY(geometry_map(geometry, mean_photons, speckle, workers, &speckle->mean, error));
    truth->mean = speckle->mean;
    return STATUS_OK;
}

static void advance_row(void *context, size_t line, unsigned worker)
{
    const struct speckle *speckle = context;
    size_t count = row_floats(speckle);
    float *fields = speckle->fields + line * count, *kicks = speckle->kicks + worker * count;
    random_normals(&(struct random_stream){.seed = speckle->seed,
                                           .frame = speckle->next_frame,
                                           .purpose = RANDOM_SPECKLE,
                                           .panel = line / speckle->grain_rows,
                                           .row = line % speckle->grain_rows},
                   kicks, count);
    float kept = speckle->next_frame ? speckle->memory : 0, fresh = (float)sqrt(1 - (double)kept * kept);
    for (size_t i = 0; i < count; i++)
        fields[i] = kept * fields[i] + fresh * kicks[i];
}

static enum status speckle_shoot(void *state, uint64_t frame, struct frame_truth *truth, struct error *error)
{
    (void)error;
    struct speckle *speckle = state;
    /* A frame grows out of all before it, so going back means starting again. */
    if (frame + 1 < speckle->next_frame)
        speckle->next_frame = 0;
    for (; speckle->next_frame <= frame; speckle->next_frame++)
        workers_run(speckle->workers, speckle->geometry->panels * speckle->grain_rows, advance_row, speckle);
    speckle->pulse_scale = pulse_draw(speckle->seed, frame).scale;
    *truth = (struct frame_truth){.pulse_scale = speckle->pulse_scale};
    return STATUS_OK;
}

static void speckle_expect(const void *state, uint32_t panel, uint32_t row, float *photons)
{
    const struct speckle *speckle = state;
    size_t cols = speckle->geometry->cols;
    const float *mean = speckle->mean + ((size_t)panel * speckle->geometry->rows + row) * cols;
    const float *field =
        speckle->fields + (panel * speckle->grain_rows + row / GRAIN_PIXELS) * row_floats(speckle);
    float scale = speckle->pulse_scale / (float)speckle->parts;
    for (size_t col = 0; col < cols; field += speckle->parts) {
        float intensity = 0;
        for (size_t part = 0; part < speckle->parts; part++)
            intensity += field[part] * field[part];
        for (size_t end = min_u64(col + GRAIN_PIXELS, cols); col < end; col++)
            photons[col] = scale * intensity * mean[col];
    }
}

static void speckle_close(void *state)
{
    struct speckle *speckle = state;
    if (!speckle)
        return;
    free(speckle->mean);
    free(speckle->fields);
    free(speckle->kicks);
    free(speckle);
}

const struct scene scene_speckle = {.layout = LAYOUT_SMALL_ANGLE,
                                    .open = speckle_open,
                                    .shoot = speckle_shoot,
                                    .expect = speckle_expect,
                                    .close = speckle_close};
