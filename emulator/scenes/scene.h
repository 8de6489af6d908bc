/* A scene says how many photons each pixel expects in a shot. The sensor turns that into raw words. */
#pragma once

#include "common/base/workers.h"
#include "common/detector/settings.h"
#include "common/detector/truth.h"
#include "emulator/scenes/geometry.h"

/* A scene without `shoot`, `expect` and `draw` is dark. */
struct scene {
    enum layout layout;
    double beam_stop; /* its radius in mm, or 0 */

    /* This gives `truth` its mean image, and any other that is the scene's own. `geometry` outlives the
     * state, which is closed even after a failure. */
    enum status (*open)(const struct scene_settings *settings, const struct geometry *geometry,
                        struct workers *workers, void **state, struct source_truth *truth,
                        struct error *error);

    /* This decides what the panels of a frame share. */
    enum status (*shoot)(void *state, uint64_t frame, struct frame_truth *truth, struct error *error);

    /* This gives one row of the last shot. Many threads call it at once. */
    void (*expect)(const void *state, uint32_t panel, uint32_t row, float *photons);

    /* A test pattern has this alone. It gives one panel's words, with no sensor between. */
    void (*draw)(const struct detector *detector, uint64_t frame, uint32_t panel, uint16_t *words);

    void (*close)(void *state);
};

extern const struct scene scene_dark, scene_sfx, scene_saxs, scene_speckle, scene_ramp;
