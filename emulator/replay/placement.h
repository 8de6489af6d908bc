/* A placement says where the pixels of a replay stand in the beam, from a geometry file of psana or CrystFEL.
 * The parsers' messages leave the file's name to the caller. */
#pragma once

#include <stdio.h>

#include "emulator/replay/slab.h"

#define PLACEMENT_TEXT_NAME "psana's geometry"

enum {
    PLACEMENT_MOST_PIECES = 4096, /* segments and their parents in psana, panels in CrystFEL */
    PLACEMENT_LONGEST_LINE = 4095,
    PLACEMENT_MOST_LINES = 100000,
    PLACEMENT_NAME_SIZE = 64,
};

/* A vector is in mm from the sample: x is horizontal, and z along the beam. */
struct vector {
    double x, y, z;
};

/* An axis is one side of a patch. */
struct patch_axis {
    uint32_t first, count; /* in the frame's image; a count of 0 is for placement_fit() to fill in */
    struct vector step;    /* from one pixel to the next */
    uint32_t asic;         /* pixels between seams; 0 without seams */
    double seam;           /* extra steps at each */
    double edge;           /* steps by which the pixels next to a seam stand toward it */
};

/* A patch is a flat rectangle of pixels. */
struct patch {
    uint32_t plane;
    uint32_t panel; /* its number in a CrystFEL file */
    struct patch_axis rows, cols;
    struct vector origin; /* the centre of its first pixel */
};

struct placement {
    double photon_kev; /* 0 where the file gives none */
    bool lacks_distance, is_psanas;
    double whole_distance; /* of the mean pixel, before the patches of absent segments were dropped; or 0 */
    size_t count;
    struct patch patches[PLACEMENT_MOST_PIECES];
};

/* Both fill a zeroed placement. */
enum status placement_parse_psana(FILE *file, struct placement *placement, struct error *error);
enum status placement_parse_crystfel(FILE *file, struct placement *placement, struct error *error);

/* The file may be psana's or CrystFEL's. The caller frees *placement, also after a failure. */
enum status placement_load(const char *path, struct placement **placement, struct error *error);

void placement_move(struct placement *placement, struct vector shift);

/* The same for psana's text, which it does not change. */
enum status placement_load_text(char *text, struct placement **placement, struct error *error);

/* This is how far along the beam the mean pixel stands. */
double placement_mean_distance(const struct placement *placement);

struct placement_request {
    const struct detector *detector;
    struct slab slab;
    uint32_t plane_rows, panels;
    double photon_kev;
    double distance; /* of the mean pixel, in place of the file's; or 0 */
};

/* Call this once before mapping. It sizes the segments that take their size from the frames. Where the
 * geometry has more segments than the frames, it keeps those with the frames' numbers, if they have any. */
enum status placement_fit(struct placement *placement, const struct placement_request *request,
                          const uint32_t *segments, uint32_t segment_count, struct error *error);

/* The (panels, rows, cols) images are as in struct source_truth, with NaN and 0 where no patch lies. */
enum status placement_map(const struct placement *placement, const struct placement_request *request,
                          float *q, float *correction, struct error *error);

/* The parsers get each line that holds anything through `take`, without its comment and outer spaces. The
 * line's number is put before a failure's message. */
typedef enum status line_function(void *context, char *line, struct error *error);
enum status placement_read_lines(FILE *file, const char *comment_marks, line_function *take, void *context,
                                 struct error *error);

/* The centre of pixel `index` lies this many steps from that of the first. */
double patch_axis_steps(const struct patch_axis *axis, uint32_t index);

static inline struct vector vector_add(struct vector to, double times, struct vector step)
{
    return (struct vector){to.x + times * step.x, to.y + times * step.y, to.z + times * step.z};
}
