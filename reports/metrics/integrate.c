#include "reports/metrics/integrate.h"

#include "reports/metrics/gpu.h"

void spots_open(struct experiment *experiment, struct spots *spots)
{
    spots->places = experiment_allocate_shared(experiment, spots_room(experiment), sizeof *spots->places);
    spots->integrals =
        experiment_allocate_shared(experiment, spots_room(experiment), sizeof *spots->integrals);
}

enum status spots_integrate(const struct experiment *experiment, const struct spots *spots,
                            struct error *error)
{
    const double photon = experiment->setup.photon;
    if (experiment->gpu)
        return spots->count ? ON_GPU(gpu_integrate_spots(experiment->gpu, spots, photon, error)) : STATUS_OK;
    for (size_t i = 0; i < spots->count; i++)
        for (int side = X; side < SIDES; side++) {
            const struct spot_place place = spots->places[i];
            const struct panel *panel = &experiment->panels[place.panel];
            const struct spot_image image = {panel->values[side], panel->valid, (int)experiment->rows,
                                             (int)experiment->cols};
            spots->integrals[i][side] = integrate_spot(image, photon, place.row, place.col);
        }
    return STATUS_OK;
}
