/* Calibration constants as psana holds them, before any arithmetic. */
#pragma once

#include "common/detector.h"
#include "common/workers.h"

struct constants {
    uint32_t ranges, panels, rows, cols;
    float *pedestals;    /* (ranges, panels, rows, cols), ADU */
    float *pixel_gain;   /* the same, ADU/keV */
    float *pixel_offset; /* the same, ADU; or NULL */
    uint8_t *mask;       /* (panels, rows, cols), 1 = good; or NULL */
};

/* Reads the HDF5 file at `path`. An empty path gives the detector's nominal constants, which depend on
 * detector, range, panel and pixel alone, so every process makes the same ones. */
enum status constants_load(const char *path, const struct detector *detector, uint32_t panels,
                           struct workers *workers, struct constants *constants, struct error *error);

/* Drops all panels but `count` from `first` on. */
void constants_keep_panels(struct constants *constants, uint32_t first, uint32_t count);

/* Also safe on a zeroed struct, and after a failed load. */
void constants_free(struct constants *constants);
