/* Photon correlation: faint speckle that forgets its past exponentially. Each grain has a complex Gaussian
 * field for each mode, so its intensity is a gamma variate and g2 follows the Siegert relation. The sensor
 * keeps the fields. */
#include "emulator/scenes/scene.h"

#define MEAN_PHOTONS 0.01

struct glow {
    const struct beam *beam;
    double photons;
};

static double mean_photons(const void *context, struct point point)
{
    const struct glow *glow = context;
    return beam_attenuate(glow->beam, point, glow->photons);
}

static enum status speckle_map(const struct scene_settings *settings, const struct geometry *geometry,
                               struct workers *workers, struct scene_maps *maps, struct error *error)
{
    const struct glow glow = {&geometry->beam, settings->flux * MEAN_PHOTONS};
    return geometry_map(geometry, mean_photons, &glow, workers, &maps->mean, error);
}

const struct scene scene_speckle = {.layout = LAYOUT_SMALL_ANGLE, .has_speckle = true, .map = speckle_map};
