/* What the user asks of the detector and of the frames that it sends. A count of 0 or an empty text stands
 * for "not given". */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    COMMON_MODE_ROWS = 1,
    COMMON_MODE_COLUMNS = 2,
    COMMON_MODE_BANKS = 4,
};

/* These are psana's parameters. */
struct common_mode_settings {
    uint32_t passes; /* COMMON_MODE_ bits; 0 is off */
    uint32_t least_pixels;
    float largest; /* correction, ADU */
};

struct detector_settings {
    char name[PATH_MAX]; /* or a description's path */
    bool is_named;       /* by the user; otherwise a replay may take another that fits it */
    uint64_t panels;
    char constants[PATH_MAX];
    struct common_mode_settings common_mode;
};

enum scene_kind {
    SCENE_DARK,
    SCENE_SFX,
    SCENE_SAXS,
    SCENE_SPECKLE,
    SCENE_RAMP,
};

struct scene_settings {
    enum scene_kind kind;
    uint64_t seed; /* which also places the faults and draws the hash sink's sample */
    double hit_fraction, flux, background, crystal_strength;
    double b_factor, anomalous; /* of the crystals: in square angstrom, and rms |F+| - |F-| over rms |F| */
    double pump_signal, speckle_time;
    uint64_t delays, speckle_modes;
};

enum units {
    UNITS_AUTO,
    UNITS_RAW,
    UNITS_KEV,
    UNITS_PHOTONS
};

struct replay_settings {
    char path[PATH_MAX]; /* FILE or FILE:PART */
    bool is_code;        /* --frames-from gave the path, which no scenario can do */
    enum units units;
    char geometry[PATH_MAX];
};

#define PSANA_PREFIX "psana:"

static inline bool place_is_psanas(const char *place)
{
    return !strncmp(place, PSANA_PREFIX, strlen(PSANA_PREFIX));
}

struct beam_settings {
    double photon_kev, distance; /* mm */
    char pixel[PATH_MAX];        /* ROW,COL */
};

/* Frames come from the replay if it has a path, and from the scene otherwise. */
struct source_settings {
    struct scene_settings scene;
    struct replay_settings replay;
    struct beam_settings beam;
};

/* These follow the order of their enums, and end with NULL. */
extern const char *const scene_names[], *const units_names[];
