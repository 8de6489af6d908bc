/* These read what CrystFEL's programs write: streams, and lists of merged reflections. */
#pragma once

#include "common/base/files.h"
#include "common/base/text.h"

enum analysed {
    ORIGINAL,
    REDUCED,
    BOTH_ANALYSED,
};

/* These bits say how far a frame got. */
enum {
    FRAME_GIVEN = 1,
    FRAME_READ = 2,
    FRAME_HIT = 4,
    FRAME_INDEXED = 8,
};

struct frame_fate {
    uint8_t bits[BOTH_ANALYSED];
};

struct stream_header {
    struct short_text version;
    double lengths[3], angles[3]; /* of the cell, in angstrom and degrees */
};

enum status stream_read_header(const char *path, struct stream_header *header, struct error *error);

/* Notes what became of each frame, whose file is named by its number, and appends the stream to `copy`. */
enum status stream_read_fates(const char *path, enum analysed side, struct frame_fate *fates, size_t frames,
                              FILE *copy, struct error *error);

enum half_set {
    FIRST_HALF,
    SECOND_HALF,
    HALF_SETS,
};

struct merged {
    int indices[3];
    double intensity;
    enum analysed side;
    enum half_set set;
    int64_t family; /* is left for the caller */
};

/* A list starts zeroed, and the caller frees `items`. */
struct merged_list {
    struct merged *items;
    size_t count, room;
};

/* Adds the reflections of a .hkl file to the list. */
enum status merged_read(const char *path, enum analysed side, enum half_set set, struct merged_list *list,
                        struct error *error);
