/* Floats with no stated unit are taken as keV. This tells from one frame where that cannot be: photons that
 * passed for keV would be erased by a codec that counts them, and too faint for any gate that does. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The caller sets the photon's energy in keV, and zeroes the rest. */
struct assumed_kev {
    double photon;
    double last[2], noise;
    uint64_t values, pairs, lit, near_one, beside_one;
};

/* Takes the frame's values in their order, with NaN for a pixel that has none. */
void assumed_kev_add(struct assumed_kev *frame, double value);

/* Says why the values are not keV, in words that follow "has", or gives NULL. */
const char *assumed_kev_objection(const struct assumed_kev *frame);
