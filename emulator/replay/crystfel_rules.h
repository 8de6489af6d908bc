/* Besides placing pixels, a CrystFEL geometry says what the frames' numbers mean: where they are, in which
 * unit, and which of them are bad. These are those rules. */
#pragma once

#include "common/detector/settings.h"
#include "emulator/replay/placement.h"

enum {
    RULES_PANEL_MASKS = 8, /* mask0 to mask7 */
    RULES_PANEL_FLAGS = 16,
    RULES_MOST_MASKS = 256,
    RULES_MOST_REGIONS = 1024,
    RULES_NAME_SIZE = 512,
};

struct mask_place {
    char file[RULES_NAME_SIZE]; /* empty for the frames' own */
    char dataset[RULES_NAME_SIZE];
};

struct panel_mask {
    bool is_used;
    uint16_t place; /* among the rules' masks */
    uint32_t good_bits, bad_bits;
};

struct panel_rules {
    bool is_bad, is_turned; /* no_index; and its fast scan runs down the rows */
    double pitch;           /* mm */
    uint32_t edge;          /* pixels that are masked along each side */

    enum units units; /* UNITS_AUTO where it gives neither adu_per_eV nor adu_per_photon */
    double scale;     /* takes a stored number to those units */

    struct panel_mask masks[RULES_PANEL_MASKS];

    float lowest, highest; /* of the values that are not flagged */
    uint32_t flag_count;
    float flagged[RULES_PANEL_FLAGS];
};

/* Its bounds are min_x to max_y in pixels from the beam, or min_fs to max_ss in the image of its panel. */
struct bad_region {
    char name[PLACEMENT_NAME_SIZE], panel_name[PLACEMENT_NAME_SIZE];
    bool is_in_image;
    double bounds[4];
    unsigned given; /* a bit for each */
    size_t panel;   /* SIZE_MAX for all */
};

/* A quantity that a geometry leaves to a dataset of the frames' file. */
struct named_quantity {
    char dataset[RULES_NAME_SIZE]; /* or empty */
    double scale;                  /* to mm, keV or angstrom */
};

struct crystfel_rules {
    struct placement placement;
    struct panel_rules panels[PLACEMENT_MOST_PIECES]; /* one for each patch */
    char data[RULES_NAME_SIZE];                       /* the frames' dataset; or empty */
    bool has_many_datasets, has_other_event_axis;

    size_t mask_count, region_count;
    struct mask_place masks[RULES_MOST_MASKS];
    struct bad_region regions[RULES_MOST_REGIONS];

    struct vector shift;             /* that it gives as numbers, and that `placement` lacks */
    struct named_quantity shifts[3]; /* detector_shift_x, detector_shift_y and clen */
    struct named_quantity photon_energy, wavelength;
};

/* Leaves *rules NULL for a geometry of psana's. The caller frees them, also after a failure. */
enum status crystfel_rules_load(const char *path, struct crystfel_rules **rules, struct error *error);

/* This fills zeroed rules. */
enum status crystfel_rules_parse(FILE *file, struct crystfel_rules *rules, struct error *error);
