/* The geometry places the panels in the beam. Lengths are in mm, with x along a row and y along a column. */
#pragma once

#include "common/base/workers.h"
#include "common/detector/detector.h"
#include "common/detector/settings.h"

#define KEV_TIMES_ANGSTROM 12.398420

/* The solvent ring lies at this momentum transfer, in 1/angstrom. */
#define SOLVENT_RING_Q 2.0

struct point {
    double x, y; /* from the beam */
};

/* Unlike hypot(), this gives the same bits with any C library. */
double point_radius(struct point point);

struct beam {
    double photon_kev, wavelength; /* angstrom */
    double distance;               /* to the detector */
};

/* Layouts and photon levels are set in this beam, so that another one moves neither panels nor scales. */
extern const struct beam usual_beam;

struct geometry {
    struct beam beam;
    double pitch;
    uint32_t panels, rows, cols;
    struct point first_pixel[DETECTOR_MAX_PANELS]; /* the centre of each panel's pixel (0, 0) */
};

enum layout {
    LAYOUT_WIDE_ANGLE,  /* the solvent ring crosses panel 0 */
    LAYOUT_SMALL_ANGLE, /* the panels close in on the beam */
};

/* A panel's place does not depend on how many there are. */
enum status geometry_init(struct geometry *geometry, const struct beam_settings *asked,
                          const struct detector *detector, uint32_t panels, enum layout layout,
                          struct error *error);

/* These convert between where photons land and their momentum transfer. */
double beam_q(const struct beam *beam, struct point point);
double beam_radius_of_q(const struct beam *beam, double q);

/* `intensity` is scaled by a pixel's solid angle and the polarisation factor, both 1 on the beam. */
double beam_attenuate(const struct beam *beam, struct point point, double intensity);

/* This finds the panel under `point`, and the point in its pixels. It gives false in a gap. */
bool geometry_find(const struct geometry *geometry, struct point point, uint32_t *panel, float *row,
                   float *col);

/* No point on a panel has a larger momentum transfer. */
double geometry_largest_q(const struct geometry *geometry);

typedef double pixel_function(const void *context, struct point point);

/* *image gets (panels, rows, cols) values of `function`, and the caller frees it. */
enum status geometry_map(const struct geometry *geometry, pixel_function *function, const void *context,
                         struct workers *workers, float **image, struct error *error);
