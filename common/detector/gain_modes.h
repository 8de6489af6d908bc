/* An ePix pixel is configured into a gain mode, which its words do not show. psana's constants have planes
 * for every mode, and a run's Configure says which of them each pixel takes. */
#pragma once

#include "common/base/text.h"
#include "common/detector/detector.h"

enum {
    GAIN_MOST_MODES = 8,
    GAIN_MOST_ASICS = 6,
    GAIN_NO_MODE = GAIN_MOST_MODES, /* a pixel's settings name none */
    GAIN_MOST_PLANES = 12,
};

struct gain_family;

/* gain_modes_begin() sets it up, and the caller frees it, also after a failure. */
struct gain_modes {
    const struct gain_family *family; /* NULL for a detector that has no modes */
    const struct detector *detector;
    uint32_t panels;

    /* These hold the settings as Configure gives them. A scan's step may give one of the two anew. */
    uint8_t *pixel_settings;
    uint8_t asic_settings[DETECTOR_MAX_PANELS][GAIN_MOST_ASICS];
    uint8_t given[DETECTOR_MAX_PANELS];

    /* gain_modes_settle() sets the rest. */
    uint8_t *of_pixel; /* (panels, rows, cols); NULL where the run does not say */
    uint64_t counts[GAIN_NO_MODE + 1];
    uint64_t
        signature; /* is the same for runs whose pixels are in the same modes, and 0 without `of_pixel` */
};

/* Says whether psana has the same class for these two types of XTC2. */
bool detector_types_agree(const char *a, const char *b);

/* `type` is the detector's in XTC2. `detector` must outlive the modes. */
void gain_modes_begin(struct gain_modes *modes, const char *type, const struct detector *detector,
                      uint32_t panels);

/* Takes one array of bytes from a panel's `config`, and passes over those that say nothing of gains. */
enum status gain_modes_take(struct gain_modes *modes, uint32_t panel, const char *field, const uint8_t *bytes,
                            uint64_t count, struct error *error);

/* Works out each pixel's mode from what has been taken so far. */
enum status gain_modes_settle(struct gain_modes *modes, struct error *error);

/* The copy has each pixel's mode, but not the settings. */
enum status gain_modes_copy(const struct gain_modes *modes, struct gain_modes *copy, struct error *error);

/* Names the modes, as "FL" or "AHL in 75%, FM in 25% of the pixels". */
struct short_text gain_modes_text(const struct gain_modes *modes);

/* Counts the pixels in the mode of this name. */
uint64_t gain_modes_count(const struct gain_modes *modes, const char *name);

/* Says whether constants with this many planes are psana's for these modes. */
bool gain_modes_fit_planes(const struct gain_modes *modes, uint64_t planes);

/* The ePixUHR's offsets have a plane for each mode that switches, which counts only once a pixel has
 * switched. For any other pixel the plane is negative. */
bool gain_modes_fit_offsets(const struct gain_modes *modes, uint64_t planes);
int gain_mode_offset_plane(const struct gain_modes *modes, uint8_t mode, uint32_t code);

/* Gives the plane, out of `planes`, for a pixel in `mode` whose range field holds `code`. */
uint32_t gain_mode_plane(const struct gain_modes *modes, uint8_t mode, uint32_t code, uint64_t planes);

/* Says whether every pixel is in the mode whose planes the detector's description names, if it names any. */
bool gain_modes_are_described(const struct gain_modes *modes);

/* Refuses a frame whose words have bits outside the detector's fields, since they are then of another form.
 */
enum status gain_modes_check_words(const struct gain_modes *modes, const uint16_t *words, size_t count,
                                   struct error *error);

void gain_modes_free(struct gain_modes *modes);
