/* The beam, and where the panels stand in it. Lengths are in mm, with x along a row and y along a column. */
#pragma once

#include "common/detector.h"

/* Of the solvent ring, in 1/angstrom. */
#define SOLVENT_RING_Q 2.0

struct point {
    double x, y; /* from the beam */
};

struct geometry {
    double photon_kev, wavelength; /* angstrom */
    double distance, pitch;
    uint32_t panels, rows, cols;
    struct point first_pixel[DETECTOR_MAX_PANELS]; /* the centre of each panel's pixel (0, 0) */
};

/* A panel's place does not depend on how many there are. */
void geometry_init(struct geometry *geometry, const struct detector *detector, uint32_t panels);

/* The distance from the beam at which photons with this momentum transfer land. */
double geometry_radius_of_q(const struct geometry *geometry, double q);

/* The panel under `point`, and the point in its pixels. False in a gap. */
bool geometry_find(const struct geometry *geometry, struct point point, uint32_t *panel, float *row,
                   float *col);
