/* A field is a dataset beside the frames that says something of them: one number or one for each pixel, for
 * all events or for each. */
#pragma once

#include "common/io/hdf5_survey.h"
#include "emulator/replay/reader.h"

enum {
    /* A virtual dataset keeps every source open, and reads fill values once it cannot open more. */
    READS_PER_OPENING = 128
};

/* The caller zeroes it first, and always closes it. Its dataset's id is 0 until it is open. */
struct frame_field {
    hid_t file;
    char *name;
    struct dataset dataset;
    struct survey survey;
    bool by_event, by_pixel;
    uint64_t count, reads;
    double *values; /* `count` of them, from the last field_read() */
};

enum field_kind {
    FIELD_OF_PIXELS = 1,
    FIELD_OF_FRAMES = 2,
    FIELD_OF_EITHER = FIELD_OF_PIXELS | FIELD_OF_FRAMES,
    FIELD_OF_PARTS = 4, /* a few numbers for each event, as one for each module */
};

/* `frames` has the number of events, or UINT64_MAX. A dataset of another shape is refused. */
enum status field_open(struct frame_field *field, hid_t file, const char *name, enum field_kind kind,
                       const struct replay_contents *frames, struct error *error);

enum status field_read(struct frame_field *field, uint64_t event, struct error *error);

/* Reads a field of frames that a double could not hold, such as a timestamp. */
enum status field_read_whole(struct frame_field *field, uint64_t event, uint64_t *value, struct error *error);

void field_close(struct frame_field *field);

/* Gives the first number of a dataset that is neither 0 nor NaN, as the first shots may lack theirs. False if
 * there is no such dataset or it holds no number. */
bool hdf5_first_number(hid_t file, const char *name, double *value);

/* A pixel is bad if its number in a mask lacks one of `good_bits` or has one of `bad_bits`. */
struct mask_sense {
    uint32_t good_bits, bad_bits;
    bool zero_is_bad;
};

/* Marks the bad ones among `count` pixels from `first` on, by a mask that has been read. */
void mask_apply(const struct frame_field *mask, struct mask_sense sense, size_t first, size_t count,
                uint8_t *bad);
