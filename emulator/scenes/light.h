/* Several scenes share the pulse and the solvent's scattering. */
#pragma once

#include "emulator/scenes/geometry.h"

struct pulse {
    float scale;   /* a gamma variate of mean 1 and rms 0.2 */
    double chance; /* uniform, for the scene to decide whether the shot hits */
};

struct pulse pulse_draw(uint64_t seed, uint64_t frame);

/* The first includes solid angle and polarisation. The second is it on the ring, above the usual beam. */
double solvent_intensity(const struct beam *beam, struct point point);
double solvent_ring_intensity(void);
