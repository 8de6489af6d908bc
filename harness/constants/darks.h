/* Pedestals, noise and status of one gain range from its dark frames, as psana makes them
 * (docs/reference/constants.md). */
#pragma once

#include "common/detector/detector.h"

enum {
    DARKS_FEWEST_FRAMES = 3
};

enum dark_status {
    DARK_RMS_HIGH = 1,
    DARK_RMS_LOW = 2,
    DARK_OFTEN_HIGH = 4,
    DARK_OFTEN_LOW = 8,
    DARK_PEDESTAL_HIGH = 16,
    DARK_PEDESTAL_LOW = 32,
    DARK_INVALID_CODE = 64,
};

/* The caller sets `layout` and `pixels`, and zeroes the rest. */
struct darks {
    const struct word_layout *layout;
    size_t pixels;
    uint64_t frames;
    uint16_t *first_frames; /* until they have set the gates */
    struct dark_pixel *sums;
};

enum status darks_add(struct darks *darks, const uint16_t *words, struct error *error);

/* Fills a value for each pixel. It needs DARKS_FEWEST_FRAMES. */
enum status darks_finish(struct darks *darks, float *pedestals, float *rms, uint8_t *status,
                         struct error *error);

void darks_free(struct darks *darks);
