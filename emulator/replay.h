/* Raw frames from a user's HDF5 file, with their bits untouched. */
#pragma once

#include "common/detector.h"
#include "common/hdf5.h"

struct replay {
    hid_t file;
    struct dataset dataset;
    uint64_t frames, panels;
    size_t pixels; /* of one panel */
};

/* `place` is FILE or FILE:DATASET. */
enum status replay_open(const char *place, const struct detector *detector, struct replay *replay,
                        struct error *error);

/* Frames and panels past the file's last start again at its first. */
enum status replay_read(const struct replay *replay, uint64_t frame, uint32_t panels, uint16_t *words,
                        struct error *error);

/* Also safe on a zeroed struct, and after a failed open. */
void replay_close(struct replay *replay);
