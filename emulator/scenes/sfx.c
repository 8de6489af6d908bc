/* Serial crystallography: solvent scattering in every shot, and a crystal in some. */
#include "emulator/scenes/crystal.h"
#include "emulator/scenes/light.h"

#define RING_PHOTONS 2.0

struct solvent {
    const struct beam *beam;
    double scale;
};

static double solvent_photons(const void *context, struct point point)
{
    const struct solvent *solvent = context;
    return solvent->scale * solvent_intensity(solvent->beam, point);
}

static enum status sfx_map(const struct scene_settings *settings, const struct geometry *geometry,
                           struct workers *workers, struct scene_maps *maps, struct error *error)
{
    const struct solvent solvent = {&geometry->beam, settings->flux * settings->background * RING_PHOTONS /
                                                         solvent_ring_intensity()};
    return geometry_map(geometry, solvent_photons, &solvent, workers, &maps->mean, error);
}

static enum status sfx_shoot(const struct scene_settings *settings, const struct geometry *geometry,
                             uint64_t frame, struct frame_truth *truth, struct spot_list *list,
                             struct error *error)
{
    if (!truth->hit)
        return STATUS_OK;
    TRY(crystal_diffract(geometry, settings, frame,
                         settings->flux * settings->crystal_strength * truth->pulse_scale, list,
                         &truth->crystal_scale, error));
    truth->spot_count = list->count;
    truth->spots = list->spots;
    return STATUS_OK;
}

const struct scene scene_sfx = {.has_crystals = true, .map = sfx_map, .shoot = sfx_shoot};
