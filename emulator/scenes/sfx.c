/* Serial crystallography: solvent scattering in every shot, and a crystal in some. */
#include <stdlib.h>

#include "emulator/scenes/crystal.h"
#include "emulator/scenes/light.h"
#include "emulator/scenes/scene.h"

#define RING_PHOTONS 2.0

struct sfx {
    const struct geometry *geometry;
    struct scene_settings settings;
    double solvent_scale, crystal_scale;
    float *solvent; /* (panels, rows, cols) photons in a mean pulse */

    float pulse_scale;
    struct spot_list spots;
};

static double solvent_photons(const void *state, struct point point)
{
    const struct sfx *sfx = state;
    return sfx->solvent_scale * solvent_intensity(&sfx->geometry->beam, point);
}

static enum status sfx_open(const struct scene_settings *settings, const struct geometry *geometry,
                            struct workers *workers, void **state, struct source_truth *truth,
                            struct error *error)
{
    struct sfx *sfx = *state = malloc(sizeof *sfx);
    if (!sfx)
        return FAIL_NO_MEMORY(error);
    *sfx = (struct sfx){.geometry = geometry,
                        .settings = *settings,
                        .solvent_scale =
                            settings->flux * settings->background * RING_PHOTONS / solvent_ring_intensity(),
                        .crystal_scale = settings->flux * settings->crystal_strength};
    TRY(geometry_map(geometry, solvent_photons, sfx, workers, &sfx->solvent, error));
    truth->mean = sfx->solvent;
    return STATUS_OK;
}

static enum status sfx_shoot(void *state, uint64_t frame, struct frame_truth *truth, struct error *error)
{
    struct sfx *sfx = state;
    struct pulse pulse = pulse_draw(sfx->settings.seed, frame);
    bool hit = pulse.chance < sfx->settings.hit_fraction;
    sfx->pulse_scale = pulse.scale;
    sfx->spots.count = 0;
    if (hit)
        TRY(crystal_diffract(sfx->geometry, &sfx->settings, frame, sfx->crystal_scale * pulse.scale,
                             &sfx->spots, error));
    *truth = (struct frame_truth){.hit = hit,
                                  .pulse_scale = pulse.scale,
                                  .crystal_scale = hit ? sfx->spots.crystal_scale : 0,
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
