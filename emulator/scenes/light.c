#include "emulator/scenes/light.h"

#include "common/base/random.h"
#include "common/base/steady_math.h"
#include "common/base/util.h"

/* A gamma variate of this shape and mean 1 has an rms of 0.2. */
enum {
    PULSE_SHAPE = 25
};

struct pulse pulse_draw(uint64_t seed, uint64_t frame)
{
    uint32_t words[PULSE_SHAPE + 1];
    random_words(&(struct random_stream){.seed = seed, .frame = frame, .purpose = RANDOM_PULSE}, words,
                 COUNT_OF(words));
    /* A gamma variate is a sum of exponentials, and each of those the logarithm of a uniform variate. */
    double product = 1;
    for (size_t i = 0; i < PULSE_SHAPE; i++)
        product *= uniform_of_word(words[i]);
    return (struct pulse){(float)(-steady_log(product) / PULSE_SHAPE), uniform_of_word(words[PULSE_SHAPE])};
}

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

double solvent_intensity(const struct beam *beam, struct point point)
{
    return beam_attenuate(beam, point, solvent_profile(beam_q(beam, point)));
}

double solvent_ring_intensity(void)
{
    return solvent_intensity(&usual_beam, (struct point){0, beam_radius_of_q(&usual_beam, SOLVENT_RING_Q)});
}
