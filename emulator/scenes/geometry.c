#include "emulator/scenes/geometry.h"

#include <math.h>

#define PHOTON_KEV 9.5
#define KEV_TIMES_ANGSTROM 12.398420
#define DISTANCE_MM 120.0
#define PANEL_GAP_MM 1.0

double geometry_radius_of_q(const struct geometry *geometry, double q)
{
    return geometry->distance * tan(2 * asin(q * geometry->wavelength / (4 * M_PI)));
}

/* The quadrants stand back from the beam until the ring crosses their first panel, however small that is. */
static struct point quadrant_corner(const struct geometry *geometry, struct point size)
{
    double diagonal = hypot(size.x, size.y);
    double back = fmax(geometry_radius_of_q(geometry, SOLVENT_RING_Q) - 0.75 * diagonal, PANEL_GAP_MM);
    return (struct point){back * size.x / diagonal, back * size.y / diagonal};
}

/* The corner of the free grid cell nearest to the beam. `filled` counts the cells taken in each grid row. */
static struct point take_nearest_cell(struct point corner, struct point size,
                                      uint32_t filled[DETECTOR_MAX_PANELS])
{
    struct point best = {INFINITY, INFINITY};
    uint32_t best_row = 0;
    for (uint32_t row = 0; row < DETECTOR_MAX_PANELS; row++) {
        struct point cell = {corner.x + filled[row] * (size.x + PANEL_GAP_MM),
                             corner.y + row * (size.y + PANEL_GAP_MM)};
        if (hypot(cell.x + size.x / 2, cell.y + size.y / 2) <
            hypot(best.x + size.x / 2, best.y + size.y / 2)) {
            best = cell;
            best_row = row;
        }
    }
    filled[best_row]++;
    return best;
}

void geometry_init(struct geometry *geometry, const struct detector *detector, uint32_t panels)
{
    *geometry = (struct geometry){.photon_kev = PHOTON_KEV,
                                  .wavelength = KEV_TIMES_ANGSTROM / PHOTON_KEV,
                                  .distance = DISTANCE_MM,
                                  .pitch = detector->pitch_um / 1000,
                                  .panels = panels,
                                  .rows = detector->rows,
                                  .cols = detector->cols};
    struct point size = {detector->cols * geometry->pitch, detector->rows * geometry->pitch};
    struct point corner = quadrant_corner(geometry, size), cell = corner;
    uint32_t filled[DETECTOR_MAX_PANELS] = {0};
    for (uint32_t panel = 0; panel < panels; panel++) {
        /* Four panels in turn take the same cell, mirrored into each quadrant. */
        if (panel % 4 == 0)
            cell = take_nearest_cell(corner, size, filled);
        geometry->first_pixel[panel].x = (panel & 1 ? -cell.x - size.x : cell.x) + geometry->pitch / 2;
        geometry->first_pixel[panel].y = (panel & 2 ? -cell.y - size.y : cell.y) + geometry->pitch / 2;
    }
}

bool geometry_find(const struct geometry *geometry, struct point point, uint32_t *panel, float *row,
                   float *col)
{
    for (*panel = 0; *panel < geometry->panels; ++*panel) {
        *col = (float)((point.x - geometry->first_pixel[*panel].x) / geometry->pitch);
        *row = (float)((point.y - geometry->first_pixel[*panel].y) / geometry->pitch);
        if (*col > -0.5 && *col < geometry->cols - 0.5 && *row > -0.5 && *row < geometry->rows - 0.5)
            return true;
    }
    return false;
}
