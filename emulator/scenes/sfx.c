/* Serial crystallography: solvent scattering in every shot, and a crystal in some. */
#include <math.h>
#include <stdlib.h>

#include "common/random.h"
#include "common/util.h"
#include "emulator/scenes/crystal.h"
#include "emulator/scenes/scene.h"

#define RING_PHOTONS 2.0

/* A gamma variate of this shape and mean 1 has an rms of 0.2. */
enum {
    PULSE_SHAPE = 25
};

struct sfx {
    const struct geometry *geometry;
    uint64_t seed;
    double hit_fraction;
    double solvent_scale, crystal_scale;
    float *solvent; /* (panels, rows, cols) photons in a mean pulse */

    float pulse_scale;
    struct spot_list spots;
};

/* Measured on a shot at MFX, with solid angle and polarisation divided out. Level beyond its ends. */
static double solvent_profile(double q)
{
    static const struct {
        double q, intensity;
    } points[] = {{0.6, 0.52}, {1.0, 0.51}, {1.4, 0.59}, {1.6, 0.71}, {1.8, 0.88}, {SOLVENT_RING_Q, 1},
                  {2.2, 0.94}, {2.4, 0.78}, {2.6, 0.66}, {3.0, 0.53}, {3.4, 0.39}, {4.0, 0.34}};
    if (q <= points[0].q)
        return points[0].intensity;
    for (size_t i = 1; i < COUNT_OF(points); i++) {
        if (q < points[i].q) {
            double within = (q - points[i - 1].q) / (points[i].q - points[i - 1].q);
            return points[i - 1].intensity + within * (points[i].intensity - points[i - 1].intensity);
        }
    }
    return points[COUNT_OF(points) - 1].intensity;
}

static double solvent_intensity(const struct geometry *geometry, double x, double y)
{
    double path2 = x * x + y * y + geometry->distance * geometry->distance;
    double cos_2theta = geometry->distance / sqrt(path2);
    double q = 4 * M_PI * sqrt((1 - cos_2theta) / 2) / geometry->wavelength;
    double solid_angle = cos_2theta * cos_2theta * cos_2theta, polarisation = 1 - x * x / path2;
    return solvent_profile(q) * solid_angle * polarisation;
}

static void make_solvent_row(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct sfx *sfx = context;
    const struct geometry *geometry = sfx->geometry;
    struct point first = geometry->first_pixel[item / geometry->rows];
    double y = first.y + (double)(item % geometry->rows) * geometry->pitch;
    double scale = sfx->solvent_scale * RING_PHOTONS /
                   solvent_intensity(geometry, 0, geometry_radius_of_q(geometry, SOLVENT_RING_Q));
    for (uint32_t col = 0; col < geometry->cols; col++)
        sfx->solvent[item * geometry->cols + col] =
            (float)(scale * solvent_intensity(geometry, first.x + col * geometry->pitch, y));
}

static enum status sfx_open(const struct options *options, const struct geometry *geometry,
                            struct workers *workers, void **state, struct error *error)
{
    struct sfx *sfx = *state = malloc(sizeof *sfx);
    if (!sfx)
        return FAIL_NO_MEMORY(error);
    size_t lines = (size_t)geometry->panels * geometry->rows;
    *sfx = (struct sfx){.geometry = geometry,
                        .seed = options->seed,
                        .hit_fraction = options->hit_fraction,
                        .solvent_scale = options->flux * options->background,
                        .crystal_scale = options->flux * options->crystal_strength,
                        .solvent = malloc(lines * geometry->cols * sizeof(float))};
    if (!sfx->solvent)
        return FAIL_NO_MEMORY(error);
    workers_run(workers, lines, make_solvent_row, sfx);
    return STATUS_OK;
}

static enum status sfx_shoot(void *state, uint64_t frame, struct frame_truth *truth, struct error *error)
{
    struct sfx *sfx = state;
    uint32_t words[PULSE_SHAPE + 1];
    random_words(&(struct random_stream){.seed = sfx->seed, .frame = frame, .purpose = RANDOM_PULSE}, words,
                 COUNT_OF(words));
    double exponentials = 0;
    for (size_t i = 0; i < PULSE_SHAPE; i++)
        exponentials -= log(uniform_of_word(words[i]));
    sfx->pulse_scale = (float)(exponentials / PULSE_SHAPE);

    bool hit = uniform_of_word(words[PULSE_SHAPE]) < sfx->hit_fraction;
    sfx->spots.count = 0;
    if (hit)
        TRY(crystal_diffract(sfx->geometry, sfx->seed, frame, sfx->crystal_scale * sfx->pulse_scale,
                             &sfx->spots, error));
    *truth = (struct frame_truth){.hit = hit,
                                  .pulse_scale = sfx->pulse_scale,
                                  .spot_count = sfx->spots.count,
                                  .spots = sfx->spots.spots};
    return STATUS_OK;
}

static void sfx_expect(const void *state, uint32_t panel, uint32_t row, float *photons)
{
    const struct sfx *sfx = state;
    uint32_t cols = sfx->geometry->cols;
    const float *solvent = sfx->solvent + ((size_t)panel * sfx->geometry->rows + row) * cols;
    for (uint32_t col = 0; col < cols; col++)
        photons[col] = sfx->pulse_scale * solvent[col];
    crystal_draw_row(&sfx->spots, panel, row, cols, photons);
}

static void sfx_close(void *state)
{
    struct sfx *sfx = state;
    if (!sfx)
        return;
    free(sfx->solvent);
    free(sfx->spots.spots);
    free(sfx);
}

const struct scene scene_sfx = {
    .open = sfx_open, .shoot = sfx_shoot, .expect = sfx_expect, .close = sfx_close};
