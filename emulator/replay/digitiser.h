/* The digitiser turns images in keV or photons into the raw words that calibrate to them. */
#pragma once

#include <stdatomic.h>

#include "common/detector/constants.h"
#include "common/io/hdf5.h"
#include "emulator/replay/slab.h"

struct digitiser {
    const struct detector *detector;
    const struct constants *constants;
    struct workers *workers;
    struct slab slab;
    struct number_type type;
    double kev_per_unit;

    /* The rest starts at 0. */
    float *
        input; /* if the caller sets it: each pixel's keV before rounding and clipping; 0 where it has none */
    uint8_t *seen;                    /* by pixel of the panels: was no marker in some surveyed frame */
    uint64_t padding, masked;         /* pixels of a frame: beyond the image, and markers in it */
    _Atomic uint64_t marked, clipped; /* readings of unmasked pixels */
    _Atomic uint32_t rounding_bits;   /* of the largest error in the others, a float in keV */
};

/* Nominal gains scatter, which would clip some pixels' values within the range that the detector's
 * description gives. This lowers those gains. */
void digitiser_widen_nominal(const struct detector *detector, struct constants *constants);

/* `bad` may be NULL, and so may `values`, of raw words that hold no markers. The caller frees `seen`. */
enum status digitiser_survey(struct digitiser *digitiser, const void *values, const uint8_t *bad,
                             struct error *error);

/* Says whether a further frame could unmask a pixel. Both masks hold for every frame, and may be NULL. */
bool digitiser_has_doubts(const struct digitiser *digitiser, const uint8_t *bad, const uint8_t *also_bad);

/* The pixels that no surveyed frame gave a value are masked. `constants` are the digitiser's. */
enum status digitiser_mask(struct digitiser *digitiser, struct constants *constants, struct error *error);

void digitiser_convert(struct digitiser *digitiser, const void *values, const uint8_t *bad, bool counts,
                       uint16_t *words);
