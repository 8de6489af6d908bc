/* A drawing is a scene in front of a detector: all that is worked out once, on the host. */
#pragma once

#include "common/detector/constants.h"
#include "emulator/scenes/pixel.h"
#include "emulator/scenes/scene.h"

struct drawing {
    const struct scene *scene;
    const struct scene_settings *settings;
    const struct detector *detector;
    const struct geometry *geometry;
    struct workers *workers;
    struct scene_maps maps; /* a dark scene's mean is 0, and the test pattern has none */
    struct sensor_tables tables;
    uint8_t *kinds;
    float *bases; /* where the constants have offsets */
    struct stage stage;
};

const struct scene *scene_of(enum scene_kind kind);

/* The arguments must outlive the drawing, and stay as they are. The caller closes it after a failure too. */
enum status drawing_open(struct drawing *drawing, const struct scene_settings *settings,
                         const struct detector *detector, const struct geometry *geometry,
                         const struct constants *constants, struct workers *workers, struct error *error);

/* Any thread may call these two. The truth's spots are those of `list`, which is emptied first. */
bool drawing_is_hit(const struct drawing *drawing, uint64_t frame);
enum status drawing_shoot(const struct drawing *drawing, uint64_t frame, struct frame_truth *truth,
                          struct spot_list *list, struct error *error);

/* This is also safe on a zeroed struct. */
void drawing_close(struct drawing *drawing);
