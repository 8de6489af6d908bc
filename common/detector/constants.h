/* Calibration constants are kept as psana holds them, before any arithmetic. */
#pragma once

#include "common/base/text.h"
#include "common/base/workers.h"
#include "common/detector/detector.h"

struct constants {
    uint32_t ranges, panels, rows, cols;
    float *pedestals;    /* (ranges, panels, rows, cols), ADU */
    float *pixel_gain;   /* the same, ADU/keV */
    float *pixel_offset; /* the same, ADU; or NULL */
    uint8_t *mask;       /* (panels, rows, cols), 1 = good; or NULL */

    uint32_t nominal_pedestals, nominal_gains; /* a bit for each range that was not measured */
    uint64_t gain_modes; /* the signature of those for which the ranges' planes were chosen; or 0 */
};

struct gain_modes;

/* A run tells which parts of the whole detector's constants are its own. */
struct constants_choice {
    uint32_t segment_count;         /* 0 where the panels have no numbers but their own */
    const uint32_t *segments;       /* rising; the panels are the first of them */
    const struct gain_modes *modes; /* or NULL */
    bool is_high_gain;              /* Jungfrau's mode, whose planes follow the usual ones in PSI's files */
};

static inline size_t constants_plane_pixels(const struct constants *constants)
{
    return (size_t)constants->panels * constants->rows * constants->cols;
}

/* Reads the file or folder at `path`. An empty path gives the detector's nominal constants, which depend on
 * detector, range, panel and pixel alone, so every process makes the same ones. */
enum status constants_load(const char *path, const struct detector *detector, uint32_t panels,
                           struct workers *workers, struct constants *constants, struct error *error);

enum status constants_load_chosen(const char *path, const struct detector *detector, uint32_t panels,
                                  struct constants_choice choice, struct workers *workers,
                                  struct constants *constants, struct error *error);

/* Gives every pixel the detector's mean pedestals and gains. */
enum status constants_make_flat(const struct detector *detector, uint32_t panels, struct constants *constants,
                                struct error *error);

/* Constants that have no mask yet get one in which every pixel is good. */
enum status constants_need_mask(struct constants *constants, struct error *error);

/* Fails if every word of every pixel would calibrate to 0 or to no number. The message begins with `name`. */
enum status constants_check_live(const struct constants *constants, const char *name, struct error *error);

/* Names the constants that are nominal, as in "pedestals of G1, G2; gains". The text is empty where none
 * is. */
struct short_text constants_nominal_text(const struct constants *constants, const struct detector *detector);

/* This notes whether values that come from a source's words rest on constants that nobody measured. The
 * caller zeroes it first. */
struct nominal_use {
    bool has_begun, words_are_emulated;
    bool of_pedestals, of_gains;
};

/* Takes one frame of (panels, rows, cols) words. */
void constants_note_use(const struct constants *constants, const struct detector *detector,
                        const uint16_t *words, struct nominal_use *use);

/* No gate is judged on nominal pedestals. Nominal gains only scale the values, which matters to the gates
 * that use the photon energy. This is the reason that both give. */
#define NOMINAL_BASIS "the values rest on nominal constants; give the detector's own with --constants"

/* Says what a user's constants lack and what was assumed, each after a comma, as in ", no mask". */
struct short_text constants_notes(const struct constants *constants, const struct detector *detector);

/* Drops all panels but `count` from `first` on. */
void constants_keep_panels(struct constants *constants, uint32_t first, uint32_t count);

/* Freeing is also safe on a zeroed struct, and after a failed load. */
void constants_free(struct constants *constants);
