/* A correction stands between a reader and all who take its frames. It applies the factors and the range of
 * valid values that the file states, and the rules of a CrystFEL geometry. */
#pragma once

#include "emulator/replay/crystfel_rules.h"
#include "emulator/replay/frame_field.h"

/* The caller zeroes it first, loads the rules if there are any, and always closes it. */
struct correction {
    struct crystfel_rules *rules;
    const struct replay_contents *contents;
    struct number_type stored_type;

    hid_t files[RULES_MOST_MASKS + 1]; /* of each mask, and last the frames' own; 0 where not open */
    struct frame_field *masks;         /* one for each of the rules'; not open where it does not apply */
    bool masks_pixels, checks_values;

    double scale;   /* of all pixels, besides the reader's */
    double *scales; /* in its place, where panels differ */
    bool panels_differ;

    void *stored;
    uint8_t *always_bad, *bad;
};

/* This follows the reader's open(), and settles the contents' type, units and mask. */
enum status correction_open(struct correction *correction, const struct replay_request *request, bool is_hdf5,
                            struct replay_contents *contents, struct error *error);

/* Reads one event as the reader's read() does, but corrected. */
enum status correction_read(struct correction *correction, const struct reader *reader, void *state,
                            uint64_t event, struct replay_frame *frame, struct error *error);

void correction_close(struct correction *correction);
