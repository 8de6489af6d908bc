/* An assembly puts constants together from the arrays in users' files. */
#pragma once

#include "common/detector/constants.h"
#include "common/io/hdf5.h"

#define CONSTANTS_ARRAY_SUFFIXES "npy|data|dat|txt|bin"

enum constant_kind {
    CONSTANT_PEDESTALS,
    CONSTANT_GAIN,
    CONSTANT_OFFSET,
    CONSTANT_STATUS, /* 0 = good */
    CONSTANT_STATUS_EXTRA,
    CONSTANT_MASK, /* 1 = good */
    CONSTANT_KINDS,
};

extern const char *const constant_names[CONSTANT_KINDS];

enum {
    CONSTANT_ALL = -1
};

/* A part says which of the constants one array holds. */
struct constant_part {
    enum constant_kind kind;
    int segment, range; /* or CONSTANT_ALL; the range counts only for an array of one plane */
    bool spare_planes;  /* may follow those of the ranges */
};

struct assembly {
    const struct detector *detector;
    struct constants *constants;
    struct constants_choice choice;
    bool given[CONSTANT_KINDS][DETECTOR_MAX_RANGES][DETECTOR_MAX_PANELS];
};

/* The caller frees `constants`, also after a failure of any of these functions. */
enum status assembly_begin(struct assembly *assembly, const struct detector *detector, uint32_t panels,
                           struct constants_choice choice, struct constants *constants, struct error *error);

static inline uint32_t assembly_segment(const struct assembly *assembly, uint32_t panel)
{
    return assembly->choice.segment_count ? assembly->choice.segments[panel] : panel;
}

/* An array with more numbers than this cannot be the part. */
uint64_t assembly_most_numbers(const struct assembly *assembly, struct constant_part part);

/* assembly_check_shape() is for use before an array is read. Its messages and those of assembly_add() leave
 * the array's place to the caller. */
enum status assembly_check_shape(const struct assembly *assembly, struct constant_part part,
                                 const struct shape *shape, struct error *error);
enum status assembly_add(struct assembly *assembly, struct constant_part part, const struct shape *shape,
                         const float *values, struct error *error);

enum status assembly_add_dataset(struct assembly *assembly, struct constant_part part, hid_t group,
                                 const char *name, struct error *error);

/* Takes the nominal pedestal or gain of each range that has none, and notes that. */
enum status assembly_finish(struct assembly *assembly, struct error *error);

/* Adds what a folder holds, or one file of the kinds that it may hold. */
enum status constants_gather(struct assembly *assembly, const char *path, struct error *error);

/* Says whether constants_gather() is the function that reads `path`. */
bool constants_can_gather(const char *path);
