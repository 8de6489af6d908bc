/* Raw frames from a user's HDF5 file or capture, with their bits untouched. */
#pragma once

#include "common/detector.h"
#include "common/hdf5.h"
#include "emulator/network/capture_replay.h"

struct replay {
    hid_t file;
    struct dataset dataset;
    struct capture_replay *capture; /* in place of those two */
    struct packet_counts packets;
    uint64_t frames, panels;
    size_t pixels; /* of one panel */
};

/* --replay is FILE or FILE:DATASET. */
enum status replay_open(const struct options *options, const struct detector *detector, struct replay *replay,
                        struct error *error);

/* Frames and panels past the file's last start again at its first. */
enum status replay_read(const struct replay *replay, uint64_t frame, uint32_t panels, uint16_t *words,
                        bool *incomplete, struct error *error);

/* Also safe on a zeroed struct, and after a failed open. */
void replay_close(struct replay *replay);
