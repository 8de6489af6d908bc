/* A scene says how many photons each pixel expects in a shot. The sensor turns that into raw words. */
#pragma once

#include "common/options.h"
#include "common/truth.h"
#include "common/workers.h"
#include "emulator/scenes/geometry.h"

/* One without functions is dark. */
struct scene {
    /* `geometry` outlives the state. The state is closed even after a failure. */
    enum status (*open)(const struct options *options, const struct geometry *geometry,
                        struct workers *workers, void **state, struct error *error);

    /* Decides what the panels of a frame share. */
    enum status (*shoot)(void *state, uint64_t frame, struct frame_truth *truth, struct error *error);

    /* One row of the last shot. Many threads call it at once. */
    void (*expect)(const void *state, uint32_t panel, uint32_t row, float *photons);

    void (*close)(void *state);
};

extern const struct scene scene_sfx;
