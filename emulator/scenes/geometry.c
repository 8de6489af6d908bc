#include "emulator/scenes/geometry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

#define USUAL_PHOTON_KEV 9.5
#define PANEL_GAP_MM 1.0
#define FARTHEST_BEAM_PIXEL 1e6

const struct beam usual_beam = {
    .photon_kev = USUAL_PHOTON_KEV, .wavelength = KEV_TIMES_ANGSTROM / USUAL_PHOTON_KEV, .distance = 120};

double point_radius(struct point point)
{
    return sqrt(point.x * point.x + point.y * point.y);
}

static double squared_path(const struct beam *beam, struct point point)
{
    return point.x * point.x + point.y * point.y + beam->distance * beam->distance;
}

double beam_q(const struct beam *beam, struct point point)
{
    double cos_2theta = beam->distance / sqrt(squared_path(beam, point));
    return 4 * M_PI * sqrt((1 - cos_2theta) / 2) / beam->wavelength;
}

double beam_radius_of_q(const struct beam *beam, double q)
{
    const double sine = q * beam->wavelength / (4 * M_PI); /* of half the angle */
    return beam->distance * 2 * sine * sqrt(1 - sine * sine) / (1 - 2 * sine * sine);
}

double beam_attenuate(const struct beam *beam, struct point point, double intensity)
{
    double path2 = squared_path(beam, point), cos_2theta = beam->distance / sqrt(path2);
    double solid_angle = cos_2theta * cos_2theta * cos_2theta, polarisation = 1 - point.x * point.x / path2;
    return intensity * solid_angle * polarisation;
}

/* At wide angles the quadrants stand back until the ring crosses their first panel, however small that is. */
static struct point quadrant_corner(enum layout layout, struct point size)
{
    double diagonal = point_radius(size), back = PANEL_GAP_MM;
    if (layout == LAYOUT_WIDE_ANGLE)
        back = fmax(beam_radius_of_q(&usual_beam, SOLVENT_RING_Q) - 0.75 * diagonal, back);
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
        if (point_radius((struct point){cell.x + size.x / 2, cell.y + size.y / 2}) <
            point_radius((struct point){best.x + size.x / 2, best.y + size.y / 2})) {
            best = cell;
            best_row = row;
        }
    }
    filled[best_row]++;
    return best;
}

static void lay_out_panels(struct geometry *geometry, enum layout layout)
{
    struct point size = {geometry->cols * geometry->pitch, geometry->rows * geometry->pitch};
    struct point corner = quadrant_corner(layout, size), cell = corner;
    uint32_t filled[DETECTOR_MAX_PANELS] = {0};
    for (uint32_t panel = 0; panel < geometry->panels; panel++) {
        /* Four panels in turn take the same cell, mirrored into each quadrant. */
        if (panel % 4 == 0)
            cell = take_nearest_cell(corner, size, filled);
        geometry->first_pixel[panel].x = (panel & 1 ? -cell.x - size.x : cell.x) + geometry->pitch / 2;
        geometry->first_pixel[panel].y = (panel & 2 ? -cell.y - size.y : cell.y) + geometry->pitch / 2;
    }
}

static enum status parse_pixel(const char *text, double *row, double *col, struct error *error)
{
    char copy[128], *rest;
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    const char *first = strtok_r(copy, "(), ", &rest), *second = strtok_r(NULL, "(), ", &rest);
    if (!second || strtok_r(NULL, "(), ", &rest))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not ROW,COL", text);
    TRY(parse_real(first, -FARTHEST_BEAM_PIXEL, FARTHEST_BEAM_PIXEL, row, error));
    return parse_real(second, -FARTHEST_BEAM_PIXEL, FARTHEST_BEAM_PIXEL, col, error);
}

/* Moves all panels alike. */
static enum status aim_beam(struct geometry *geometry, const char *pixel, struct error *error)
{
    double row, col;
    if (parse_pixel(pixel, &row, &col, error)) {
        error_prefix(error, "--beam-pixel");
        return STATUS_BAD_INPUT;
    }
    struct point origin = geometry->first_pixel[0];
    for (struct point *first = geometry->first_pixel; first < geometry->first_pixel + geometry->panels;
         first++)
        *first = (struct point){first->x - origin.x - col * geometry->pitch,
                                first->y - origin.y - row * geometry->pitch};
    return STATUS_OK;
}

enum status geometry_init(struct geometry *geometry, const struct beam_settings *asked,
                          const struct detector *detector, uint32_t panels, enum layout layout,
                          struct error *error)
{
    double photon_kev = asked->photon_kev > 0 ? asked->photon_kev : usual_beam.photon_kev;
    *geometry =
        (struct geometry){.beam = {.photon_kev = photon_kev,
                                   .wavelength = KEV_TIMES_ANGSTROM / photon_kev,
                                   .distance = asked->distance > 0 ? asked->distance : usual_beam.distance},
                          .pitch = detector->pitch_um / 1000,
                          .panels = panels,
                          .rows = detector->rows,
                          .cols = detector->cols};
    lay_out_panels(geometry, layout);
    return asked->pixel[0] ? aim_beam(geometry, asked->pixel, error) : STATUS_OK;
}

bool geometry_find(const struct geometry *geometry, struct point point, uint32_t *panel, float *row,
                   float *col)
{
    const double pitch = geometry->pitch, width = geometry->cols * pitch, height = geometry->rows * pitch;
    for (uint32_t i = 0; i < geometry->panels; i++) {
        const double x = point.x - geometry->first_pixel[i].x, y = point.y - geometry->first_pixel[i].y;
        /* One rough test spares most panels the divisions. */
        if (!((x > -pitch) & (x < width) & (y > -pitch) & (y < height)))
            continue;
        *panel = i;
        *col = (float)(x / pitch);
        *row = (float)(y / pitch);
        if (*col > -0.5 && *col < geometry->cols - 0.5 && *row > -0.5 && *row < geometry->rows - 0.5)
            return true;
    }
    return false;
}

double geometry_largest_q(const struct geometry *geometry)
{
    const double pitch = geometry->pitch;
    double largest = 0;
    for (const struct point *first = geometry->first_pixel; first < geometry->first_pixel + geometry->panels;
         first++) {
        const struct point corner = {fmax(pitch - first->x, first->x + geometry->cols * pitch),
                                     fmax(pitch - first->y, first->y + geometry->rows * pitch)};
        largest = fmax(largest, beam_q(&geometry->beam, corner));
    }
    return largest;
}

struct mapping {
    const struct geometry *geometry;
    pixel_function *function;
    const void *context;
    float *image;
};

static void map_row(void *context, size_t line, unsigned worker)
{
    (void)worker;
    const struct mapping *mapping = context;
    const struct geometry *geometry = mapping->geometry;
    struct point first = geometry->first_pixel[line / geometry->rows];
    double y = first.y + (double)(line % geometry->rows) * geometry->pitch;
    for (uint32_t col = 0; col < geometry->cols; col++)
        mapping->image[line * geometry->cols + col] =
            (float)mapping->function(mapping->context, (struct point){first.x + col * geometry->pitch, y});
}

enum status geometry_map(const struct geometry *geometry, pixel_function *function, const void *context,
                         struct workers *workers, float **image, struct error *error)
{
    size_t lines = (size_t)geometry->panels * geometry->rows;
    *image = malloc(lines * geometry->cols * sizeof(float));
    if (!*image)
        return FAIL_NO_MEMORY(error);
    workers_run(workers, lines, map_row, &(struct mapping){geometry, function, context, *image});
    return STATUS_OK;
}
