/* HDF5 cannot close a file on a full disk, which loses all of it. So room is taken ahead of the library. */
#pragma once

#include <limits.h>

#include "common/io/hdf5.h"

/* The caller zeroes it before disk_room_open(). */
struct disk_room {
    char path[PATH_MAX];
    bool is_open;
    int descriptor;
    uint64_t end; /* of what has been taken */
};

enum status disk_room_open(struct disk_room *room, const char *path, struct error *error);

/* Makes sure that `file` can grow by `bytes`, on file systems that can promise that. */
enum status disk_room_take(struct disk_room *room, hid_t file, uint64_t bytes, struct error *error);

/* Gives back the room that the file did not need. Call it once the file is closed. */
void disk_room_close(struct disk_room *room);
