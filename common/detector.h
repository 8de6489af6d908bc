/* A detector as its YAML file describes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

enum {
    DETECTOR_NAME_SIZE = 128,
    DETECTOR_MAX_RANGES = 4,
    DETECTOR_MAX_TILES = 64,
    DETECTOR_MAX_PANELS = 250,     /* XTC2 has 8 bits to tell them apart, less the ones it reserves */
    DETECTOR_MAX_PIXELS = 1 << 24, /* of one panel */
};

/* The fields of a 16-bit pixel word. */
struct word_layout {
    uint32_t adc_shift, adc_bits;
    uint32_t range_shift, range_bits;           /* 0 to 2 bits */
    int32_t range_of_code[DETECTOR_MAX_RANGES]; /* the plane of the constants; -1 for an invalid code */
};

/* Ranges are listed from the most sensitive one down. */
struct gain_range {
    char name[DETECTOR_NAME_SIZE];
    uint32_t code;
    double gain, gain_spread;         /* ADU/keV, signed; relative rms over pixels */
    double pedestal, pedestal_spread; /* ADU */
    double noise;                     /* ADU rms */
    double switch_kev;                /* above it a pixel takes the next range; unused in the last */
};

/* One ASIC's place in the panel image, and whether its stored rows or columns run backwards. */
struct tile {
    uint32_t row, col;
    uint32_t flip_rows, flip_cols;
};

/* The order of a panel's raw words in XTC2: tile after tile, each row by row. */
struct tiling {
    uint32_t count, rows, cols; /* of one tile; a panel stored as it looks is one tile */
    struct tile tiles[DETECTOR_MAX_TILES];
};

/* What psana needs to choose its class for raw data. */
struct xtc2_identity {
    char name[DETECTOR_NAME_SIZE], type[DETECTOR_NAME_SIZE];
    uint32_t raw_version; /* major << 16 | minor << 8 | micro */
    uint32_t raw_rank, raw_shape[4];
};

struct detector {
    char name[DETECTOR_NAME_SIZE];
    uint32_t rows, cols; /* of one panel */
    double pitch_um;
    uint32_t bank_rows, bank_cols; /* pixels that share a common mode */
    struct word_layout word;
    uint32_t range_count;
    struct gain_range ranges[DETECTOR_MAX_RANGES];
    struct tiling tiling;
    struct xtc2_identity xtc2;
};

/* A built-in detector by name, or a YAML file by path. */
enum status detector_load(const char *name_or_path, struct detector *detector, struct error *error);

static inline size_t detector_pixels(const struct detector *detector)
{
    return (size_t)detector->rows * detector->cols;
}
