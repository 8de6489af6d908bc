/* Solution scattering from spheres, pumped in every other shot. */
#include <math.h>
#include <stdlib.h>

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
    const struct geometry *geometry;
    uint64_t seed, delays;
    double sphere_scale, solvent_scale, pump_signal;
    float *mean, *change; /* (panels, rows, cols) */

    float pulse_scale, pump_scale;
};

/* The mean of (sin qR - qR cos qR)^2 / q^6 over normal radii, from the moments of exp(2iqR). */
static double sphere_intensity(double q)
{
    /* Below this the terms cancel in rounding, and the curve is level. */
    q = fmax(q, 0.02 / MEAN_RADIUS);
    double x = q * MEAN_RADIUS, variance = q * q * RADIUS_SPREAD * RADIUS_SPREAD;
    double with_cosine = x * x - 1 - 3 * variance - 4 * variance * variance;
    double with_sine = 2 * x * (1 + 2 * variance);
    double ripple = exp(-2 * variance) * (with_cosine * cos(2 * x) - with_sine * sin(2 * x));
    return (1 + x * x + variance + ripple) / (2 * pow(q, 6));
}

static double sphere_photons(const struct beam *beam, struct point point)
{
    return beam_attenuate(beam, point, sphere_intensity(beam_q(beam, point)));
}

static double mean_photons(const void *state, struct point point)
{
    const struct saxs *saxs = state;
    const struct beam *beam = &saxs->geometry->beam;
    if (hypot(point.x, point.y) < BEAM_STOP_MM)
        return 0;
    return saxs->sphere_scale * sphere_photons(beam, point) +
           saxs->solvent_scale * solvent_intensity(beam, point);
}

static double pump_change(const void *state, struct point point)
{
    const struct saxs *saxs = state;
    return saxs->pump_signal * cos(PUMPED_DISTANCE * beam_q(&saxs->geometry->beam, point));
}

static enum status saxs_open(const struct scene_settings *settings, const struct geometry *geometry,
                             struct workers *workers, void **state, struct source_truth *truth,
                             struct error *error)
{
    struct saxs *saxs = *state = malloc(sizeof *saxs);
    if (!saxs)
        return FAIL_NO_MEMORY(error);
    double at_stop = sphere_photons(&geometry->beam, (struct point){0, BEAM_STOP_MM});
    *saxs = (struct saxs){.geometry = geometry,
                          .seed = settings->seed,
                          .delays = settings->delays,
                          .sphere_scale = settings->flux * STOP_PHOTONS / at_stop,
                          .solvent_scale =
                              settings->flux * settings->background * RING_PHOTONS / solvent_ring_intensity(),
                          .pump_signal = settings->pump_signal};
    TRY(geometry_map(geometry, mean_photons, saxs, workers, &saxs->mean, error));
    TRY(geometry_map(geometry, pump_change, saxs, workers, &saxs->change, error));
    truth->mean = saxs->mean;
    truth->pump_change = saxs->change;
    return STATUS_OK;
}

static enum status saxs_shoot(void *state, uint64_t frame, struct frame_truth *truth, struct error *error)
{
    (void)error;
    struct saxs *saxs = state;
    *truth = (struct frame_truth){.pulse_scale = pulse_draw(saxs->seed, frame).scale, .pumped = frame % 2};
    if (truth->pumped) {
        truth->delay = (uint16_t)(frame / 2 % saxs->delays);
        truth->pump_scale = (float)exp(-truth->delay / (double)saxs->delays);
    }
    saxs->pulse_scale = truth->pulse_scale;
    saxs->pump_scale = truth->pump_scale;
    return STATUS_OK;
}

static void saxs_expect(const void *state, uint32_t panel, uint32_t row, float *photons)
{
    const struct saxs *saxs = state;
    size_t cols = saxs->geometry->cols, first = ((size_t)panel * saxs->geometry->rows + row) * cols;
    const float *mean = saxs->mean + first, *change = saxs->change + first;
    for (size_t col = 0; col < cols; col++)
        photons[col] = saxs->pulse_scale * mean[col] * (1 + saxs->pump_scale * change[col]);
}

static void saxs_close(void *state)
{
    struct saxs *saxs = state;
    if (!saxs)
        return;
    free(saxs->mean);
    free(saxs->change);
    free(saxs);
}

const struct scene scene_saxs = {.layout = LAYOUT_SMALL_ANGLE,
                                 .beam_stop = BEAM_STOP_MM,
                                 .open = saxs_open,
                                 .shoot = saxs_shoot,
                                 .expect = saxs_expect,
                                 .close = saxs_close};
