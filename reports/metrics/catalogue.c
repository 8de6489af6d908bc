#include "reports/metrics/family.h"

const char unit_of_values[] = "keV";

const struct family *const families[FAMILIES] = {
    &family_classes,  &family_pointwise, &family_correlation, &family_ssim,    &family_noise, &family_photons,
    &family_droplets, &family_rings,     &family_images,      &family_changes, &family_peaks, &family_merging,
    &family_veto,     &family_speckle,   &family_fourier,     &family_size,    &family_site,
};

const struct metric *catalogue_metric(size_t index)
{
    for (size_t i = 0; i < FAMILIES; i++)
        for (const struct metric *metric = families[i]->metrics; metric->name; metric++)
            if (!index--)
                return metric;
    return NULL;
}

size_t catalogue_index(const struct metric *metric)
{
    size_t index = 0;
    while (catalogue_metric(index) != metric)
        index++;
    return index;
}
