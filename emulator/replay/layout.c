#include "emulator/replay/layout.h"

#include <math.h>

void layout_of_geometry(const struct geometry *geometry, const struct detector *detector,
                        struct pixel_layout *layout)
{
    layout->request = (struct placement_request){
        .detector = detector,
        .slab = slab_of(detector, geometry->panels * geometry->rows, geometry->cols),
        .plane_rows = geometry->rows,
        .panels = geometry->panels,
        .photon_kev = geometry->beam.photon_kev};
    layout->placement.count = geometry->panels;
    for (uint32_t i = 0; i < geometry->panels; i++)
        layout->placement.patches[i] = (struct patch){
            .plane = i,
            .rows = {.count = geometry->rows, .step.y = geometry->pitch},
            .cols = {.count = geometry->cols, .step.x = geometry->pitch},
            .origin = {geometry->first_pixel[i].x, geometry->first_pixel[i].y, geometry->beam.distance}};
}

/* CrystFEL's panels are even grids, so a patch is cut at its seams. A stretch lies between two of them. */
struct stretch {
    uint32_t first, last;
    double corner_steps; /* from the centre of the patch's first pixel to the stretch's outer edge */
};

static uint32_t stretch_length(const struct patch_axis *axis)
{
    return axis->asic ? axis->asic : axis->count;
}

static struct stretch stretch_from(const struct patch_axis *axis, uint32_t start)
{
    const uint32_t seams = start / stretch_length(axis),
                   end = min_u64(start + stretch_length(axis), axis->count);
    return (struct stretch){axis->first + start, axis->first + end - 1, start + seams * axis->seam - 0.5};
}

static void print_direction(size_t panel, const char *key, struct vector step, double pitch, FILE *to)
{
    fprintf(to, "p%zu/%s = %+.9fx %+.9fy %+.9fz\n", panel, key, step.x / pitch, step.y / pitch,
            step.z / pitch);
}

static void print_panel(size_t panel, const struct patch *patch, uint32_t top, struct stretch rows,
                        struct stretch cols, double distance, FILE *to)
{
    const struct vector across = patch->cols.step, down = patch->rows.step;
    const struct vector corner =
        vector_add(vector_add(patch->origin, cols.corner_steps, across), rows.corner_steps, down);
    const double pitch = sqrt(across.x * across.x + across.y * across.y + across.z * across.z);
    fprintf(to, "\np%zu/min_fs = %u\np%zu/max_fs = %u\n", panel, cols.first, panel, cols.last);
    fprintf(to, "p%zu/min_ss = %u\np%zu/max_ss = %u\n", panel, top + rows.first, panel, top + rows.last);
    fprintf(to, "p%zu/res = %.10g\n", panel, 1000 / pitch);
    print_direction(panel, "fs", across, pitch, to);
    print_direction(panel, "ss", down, pitch, to);
    fprintf(to, "p%zu/corner_x = %.6f\np%zu/corner_y = %.6f\n", panel, corner.x / pitch, panel,
            corner.y / pitch);
    fprintf(to, "p%zu/coffset = %.9f\n", panel, (corner.z - distance) / 1000);
}

void layout_print_crystfel(const struct pixel_layout *layout, FILE *to)
{
    const struct placement *placement = &layout->placement;
    const struct placement_request *request = &layout->request;
    const double own = placement_mean_distance(placement);
    size_t panel = 0;
    fprintf(to, "photon_energy = %.10g eV\nclen = %.10g m\n", request->photon_kev * 1000,
            (request->distance > 0 ? request->distance : own) / 1000);
    for (const struct patch *patch = placement->patches; patch < placement->patches + placement->count;
         patch++)
        for (uint32_t row = 0; row < patch->rows.count; row += stretch_length(&patch->rows))
            for (uint32_t col = 0; col < patch->cols.count; col += stretch_length(&patch->cols))
                print_panel(panel++, patch, patch->plane * request->plane_rows,
                            stretch_from(&patch->rows, row), stretch_from(&patch->cols, col), own, to);
}
