/* These structs hold a detector as its YAML file describes it. */
#pragma once

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"

enum {
    DETECTOR_NAME_SIZE = 128,
    DETECTOR_MAX_RANGES = 4,
    DETECTOR_MAX_PLANES = 8, /* in psana's constants */
    DETECTOR_MAX_TILES = 64,
    DETECTOR_MAX_PANELS = 250,           /* XTC2 has 8 bits to tell them apart, less the ones it reserves */
    DETECTOR_MAX_PIXELS = 1 << 24,       /* of one panel */
    DETECTOR_MAX_FRAME_PIXELS = 1 << 27, /* of all panels together */
};

/* A 16-bit pixel word has a field for the ADC's value and one for the gain range. */
struct word_layout {
    uint32_t adc_shift, adc_bits;
    uint32_t range_shift, range_bits;           /* 0 to 2 bits */
    int32_t range_of_code[DETECTOR_MAX_RANGES]; /* the plane of the constants; -1 for an invalid code */
};

/* Ranges are listed from the most sensitive one down. */
struct gain_range {
    char name[DETECTOR_NAME_SIZE];
    uint32_t code;
    uint32_t plane;                   /* in constants that have one for every gain mode */
    double gain, gain_spread;         /* ADU/keV, signed; relative rms over pixels */
    double pedestal, pedestal_spread; /* ADU */
    double noise;                     /* ADU rms */
    double switch_kev;                /* above it a pixel takes the next range; unused in the last */
};

/* A tile is one ASIC's place in the panel image. Its stored rows or columns may run backwards. */
struct tile {
    uint32_t row, col;
    uint32_t flip_rows, flip_cols;
};

enum packing {
    PACKING_WORDS, /* 16 bits each, row by row */
    PACKING_UHR12, /* 12 bits each, in the order of the ePixUHR's serial lanes */
};

extern const char *const packing_names[];

/* In XTC2 and in a batch, a panel's raw words lie tile after tile. */
struct tiling {
    uint32_t count, rows, cols; /* of one tile; a panel stored as it looks is one tile */
    struct tile tiles[DETECTOR_MAX_TILES];
    enum packing packing;
};

/* All fields are 0 for plain framing, where the image follows the timing header. Otherwise a frame is a
 * batch. */
struct framing {
    uint32_t line_bytes;
    uint32_t first_stream;  /* of the tiles, which have one each */
    uint32_t side_bytes;    /* that the emulator sends on each stream between 0 and that one */
    uint32_t trailer_bytes; /* that it sends on the stream after the pixels */
    bool has_packets;       /* the one tile is itself a batch, of Jungfrau's packets */
    bool is_wrapped;        /* the emulator sends each batch within another */
    uint64_t disabled;      /* a bit for each tile that the camera does not send */
};

/* psana chooses its class for the raw data by this identity. */
struct xtc2_identity {
    char name[DETECTOR_NAME_SIZE], type[DETECTOR_NAME_SIZE];
    uint32_t raw_version;            /* major << 16 | minor << 8 | micro */
    uint32_t raw_rank, raw_shape[4]; /* in words, or in bytes where they are packed */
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
    struct framing framing;
    struct xtc2_identity xtc2;
};

/* Loads a built-in detector by its name, or a YAML file by its path. */
enum status detector_load(const char *name_or_path, struct detector *detector, struct error *error);

/* Loads a description from its text. Messages call that `name`. */
enum status detector_parse(const char *text, const char *name, struct detector *detector,
                           struct error *error);

/* Writes a description in which no default is left out. */
void detector_describe(const struct detector *detector, FILE *to);

enum {
    DETECTOR_MAX_BUILT_INS = 64
};

struct built_in_detectors {
    char folder[PATH_MAX];
    const char *names[DETECTOR_MAX_BUILT_INS + 1]; /* sorted, and ended by NULL */
    char text[DETECTOR_MAX_BUILT_INS][NAME_MAX + 1];
};

enum status detector_list_built_ins(struct built_in_detectors *list, struct error *error);

/* Fails with `status` where the panels together pass the limit. */
enum status detector_check_frame(uint64_t panels, uint64_t rows, uint64_t cols, enum status status,
                                 struct error *error);

/* Returns the energy that fills a range, in keV, at the nominal pedestal and gain. */
double detector_full_scale(const struct detector *detector, const struct gain_range *range);

/* Returns the plane of the constants that a word is in, or -1 for an invalid code. */
static inline int32_t word_range(const struct word_layout *layout, uint16_t word)
{
    return layout->range_of_code[word >> layout->range_shift & ((1u << layout->range_bits) - 1)];
}

static inline double range_noise_kev(const struct gain_range *range)
{
    return range->noise / fabs(range->gain);
}

static inline size_t detector_pixels(const struct detector *detector)
{
    return (size_t)detector->rows * detector->cols;
}
