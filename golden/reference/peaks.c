#include "golden/reference/peaks.h"

#include "common/base/util.h"
#include "golden/reference/triggers.h"

VECTORISED enum status reference_peaks(const struct peak_settings *settings, const float *image,
                                       uint32_t rows, uint32_t cols, struct peak peaks[PEAKS_MAX],
                                       uint32_t *count, struct error *error)
{
    (void)error;
    const struct finder_image whole = {image, (int)rows, (int)cols};
    const uint32_t pixels = rows * cols;
    *count = 0;
    for (uint32_t first = 0; first < pixels; first += FINDER_GROUP) {
        const float *group = image + first;
        float last[FINDER_GROUP];
        if (first + FINDER_GROUP > pixels) {
            for (uint32_t i = 0; i < FINDER_GROUP; i++)
                last[i] = first + i < pixels ? group[i] : 0;
            group = last;
        }
        const uint32_t seeds = finder_find_seeds(settings, group);
        for (uint32_t pixel = first; seeds >> (pixel - first); pixel++) {
            struct peak peak;
            if (!(seeds >> (pixel - first) & 1) ||
                !finder_test_seed(settings, &whole, (int)(pixel / cols), (int)(pixel % cols), &peak))
                continue;
            if (*count < PEAKS_MAX)
                peaks[*count] = peak;
            ++*count;
        }
    }
    return STATUS_OK;
}
