/* A layout is what a file's convention keeps beside its frames: masks, units, factors, timestamps and the
 * marks of bad events. docs/reference/replay.md lists the conventions. Any other is read through Python, and
 * not here. */
#pragma once

#include "emulator/replay/frame_field.h"

enum {
    LAYOUT_MOST_MASKS = 8
};

struct layout_mask {
    struct frame_field field;
    struct mask_sense sense;
};

/* The caller zeroes it, sets the first group, and always closes it. */
struct hdf5_layout {
    hid_t file;
    const struct replay_request *request;
    struct replay_contents *contents;
    const char *frames;       /* the path of the dataset, or of a series' first */
    const char *channel_name; /* that the user chose; or empty */
    const struct dataset *dataset;

    char group[PATH_MAX], entry[PATH_MAX]; /* that hold the frames, and the top one; without a last '/' */
    bool has_channels;                     /* on the second axis, of which `channel` is read */
    uint64_t channel;
    bool is_ours;       /* so every frame in it is one */
    bool is_small_data; /* psana's, with its fill values */

    size_t mask_count;
    struct layout_mask masks[LAYOUT_MOST_MASKS];
    struct frame_field scale, offset, timestamps;
    struct frame_field good_flags, gain_flags; /* SwissFEL's */
    struct frame_field packets;                /* that slsReceiver caught */
    double all_packets;
};

/* Fills in the layout, and what it says of the contents. */
enum status layout_open(struct hdf5_layout *layout, struct error *error);

/* Says whether FILE:`name` means a channel of the file's detector. */
bool layout_names_channel(hid_t file, const char *name);

/* Finds out whether the file marks an event as bad. */
enum status layout_judge_event(struct hdf5_layout *layout, uint64_t event, struct replay_frame *frame,
                               struct error *error);

/* Gives a frame its timestamp and factors. */
enum status layout_describe_frame(struct hdf5_layout *layout, uint64_t event, struct replay_frame *frame,
                                  struct error *error);

/* Marks in `bad` what the masks for each event do, or else what those for all events do. */
enum status layout_mask_frame(struct hdf5_layout *layout, bool by_event, uint64_t event, uint8_t *bad,
                              struct error *error);

void layout_close(struct hdf5_layout *layout);

/* The rest is shared with hdf5_nexus.c. */

struct object_path {
    char text[2 * PATH_MAX];
};

struct object_path path_in(const char *group, const char *name);

/* Adds the mask at `name` if there is one, unless the geometry gives its sense. */
enum status layout_add_mask(struct hdf5_layout *layout, const char *name, struct mask_sense sense,
                            struct error *error);

/* Opens the field at `name` if there is one. */
enum status layout_add_field(const struct hdf5_layout *layout, const char *name, enum field_kind kind,
                             struct frame_field *field, struct error *error);

enum status layout_read_nexus(struct hdf5_layout *layout, struct error *error);
