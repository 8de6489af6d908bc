/* A spot is a disc round a pixel, less the background of a ring. */
#pragma once

#include "reports/metrics/panels.h"

/* The first three are CrystFEL's default radii. */
enum {
    DISC = 4,
    RING_INNER = 5,
    RING_OUTER = 7,
    FEWEST_IN_RING = 10,
    CENTROID_RADIUS = 2,
};

struct spot_image {
    const float *values;
    const uint8_t *valid;
    int rows, cols;
};

/* Too near an edge all are NaN, and so is the centroid where nothing is above the background. */
struct integral {
    double intensity, sigma;
    double centroid[2]; /* relative to the pixel */
};

/* It is of what is above the background. Negative weights could cancel the others, and throw it anywhere. */
PORTABLE void find_centroid(struct spot_image image, int row, int col, double background, double centroid[2])
{
    double weight = 0, moment[2] = {0, 0};
    for (int down = -CENTROID_RADIUS; down <= CENTROID_RADIUS; down++)
        for (int across = -CENTROID_RADIUS; across <= CENTROID_RADIUS; across++) {
            const int at = (row + down) * image.cols + col + across;
            const double value = image.valid[at] ? fmax(image.values[at] - background, 0.0) : 0;
            weight += value;
            moment[0] += value * down;
            moment[1] += value * across;
        }
    centroid[0] = moment[0] / weight;
    centroid[1] = moment[1] / weight;
}

PORTABLE struct integral integrate_spot(struct spot_image image, double photon, int row, int col)
{
    struct integral integral = {NAN, NAN, {NAN, NAN}};
    double disc_pixels = 0, disc = 0, ring_pixels = 0, ring = 0, ring_squares = 0;
    if (row < DISC || row >= image.rows - DISC || col < DISC || col >= image.cols - DISC)
        return integral;
    for (int r = row - RING_OUTER; r <= row + RING_OUTER; r++)
        for (int c = col - RING_OUTER; c <= col + RING_OUTER; c++) {
            const int distance2 = (r - row) * (r - row) + (c - col) * (c - col);
            if (r < 0 || r >= image.rows || c < 0 || c >= image.cols || !image.valid[r * image.cols + c])
                continue;
            const double value = image.values[r * image.cols + c];
            if (distance2 <= DISC * DISC) {
                disc_pixels++;
                disc += value;
            } else if (distance2 >= RING_INNER * RING_INNER && distance2 <= RING_OUTER * RING_OUTER) {
                ring_pixels++;
                ring += value;
                ring_squares += value * value;
            }
        }
    if (ring_pixels < (double)FEWEST_IN_RING)
        return integral;
    const double background = ring / ring_pixels,
                 variance = fmax(ring_squares / ring_pixels - square(background), 0.0);
    integral.intensity = disc - disc_pixels * background;
    integral.sigma = sqrt(photon * fmax(integral.intensity, 0.0) +
                          disc_pixels * variance * (1 + disc_pixels / ring_pixels));
    find_centroid(image, row, col, background, integral.centroid);
    return integral;
}

struct spot_place {
    uint32_t panel;
    int row, col;
};

/* A family lists up to spots_room() places of the frame at hand, and has them all integrated at once. */
struct spots {
    struct spot_place *places;
    struct integral (*integrals)[SIDES];
    size_t count;
};

static inline size_t spots_room(const struct experiment *experiment)
{
    return (size_t)experiment->panel_count * PEAKS_MAX;
}

void spots_open(struct experiment *experiment, struct spots *spots);
enum status spots_integrate(const struct experiment *experiment, const struct spots *spots,
                            struct error *error);
enum status gpu_integrate_spots(struct gpu *gpu, const struct spots *spots, double photon,
                                struct error *error);
