/* Solution scattering from spheres, pumped in every other shot. */
#include <math.h>

#include "common/base/steady_math.h"
#include "emulator/scenes/light.h"
#include "emulator/scenes/scene.h"

#define BEAM_STOP_MM 1.5
#define STOP_PHOTONS 1000.0
#define RING_PHOTONS 10.0

/* In angstrom. */
#define MEAN_RADIUS 50.0
#define RADIUS_SPREAD 5.0
#define PUMPED_DISTANCE 10.0

struct saxs {
    const struct beam *beam;
    double sphere_scale, solvent_scale, pump_signal;
};

/* The mean of (sin qR - qR cos qR)^2 / q^6 over normal radii, from the moments of exp(2iqR). */
static double sphere_intensity(double q)
{
    /* Below this the terms cancel in rounding, and the curve is level. */
    q = fmax(q, 0.02 / MEAN_RADIUS);
    double x = q * MEAN_RADIUS, variance = q * q * RADIUS_SPREAD * RADIUS_SPREAD;
    double with_cosine = x * x - 1 - 3 * variance - 4 * variance * variance;
    double with_sine = 2 * x * (1 + 2 * variance);
    double sine, cosine, cube = q * q * q;
    steady_sincos(2 * x, &sine, &cosine);
    double ripple = steady_exp(-2 * variance) * (with_cosine * cosine - with_sine * sine);
    return (1 + x * x + variance + ripple) / (2 * cube * cube);
}

static double sphere_photons(const struct beam *beam, struct point point)
{
    return beam_attenuate(beam, point, sphere_intensity(beam_q(beam, point)));
}

static double mean_photons(const void *state, struct point point)
{
    const struct saxs *saxs = state;
    const struct beam *beam = saxs->beam;
    if (point_radius(point) < BEAM_STOP_MM)
        return 0;
    return saxs->sphere_scale * sphere_photons(beam, point) +
           saxs->solvent_scale * solvent_intensity(beam, point);
}

static double pump_change(const void *state, struct point point)
{
    const struct saxs *saxs = state;
    double sine, cosine;
    steady_sincos(PUMPED_DISTANCE * beam_q(saxs->beam, point), &sine, &cosine);
    return saxs->pump_signal * cosine;
}

static enum status saxs_map(const struct scene_settings *settings, const struct geometry *geometry,
                            struct workers *workers, struct scene_maps *maps, struct error *error)
{
    const double at_stop = sphere_photons(&geometry->beam, (struct point){0, BEAM_STOP_MM});
    const struct saxs saxs = {.beam = &geometry->beam,
                              .sphere_scale = settings->flux * STOP_PHOTONS / at_stop,
                              .solvent_scale = settings->flux * settings->background * RING_PHOTONS /
                                               solvent_ring_intensity(),
                              .pump_signal = settings->pump_signal};
    TRY(geometry_map(geometry, mean_photons, &saxs, workers, &maps->mean, error));
    return geometry_map(geometry, pump_change, &saxs, workers, &maps->pump_change, error);
}

static enum status saxs_shoot(const struct scene_settings *settings, const struct geometry *geometry,
                              uint64_t frame, struct frame_truth *truth, struct spot_list *list,
                              struct error *error)
{
    (void)geometry, (void)list, (void)error;
    truth->pumped = frame % 2;
    if (truth->pumped) {
        truth->delay = (uint16_t)(frame / 2 % settings->delays);
        truth->pump_scale = (float)steady_exp(-truth->delay / (double)settings->delays);
    }
    return STATUS_OK;
}

const struct scene scene_saxs = {
    .layout = LAYOUT_SMALL_ANGLE, .beam_stop = BEAM_STOP_MM, .map = saxs_map, .shoot = saxs_shoot};
