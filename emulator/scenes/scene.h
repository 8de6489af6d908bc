/* A scene says how many photons each pixel expects in a shot. The sensor turns that into raw words. */
#pragma once

#include "common/base/workers.h"
#include "common/detector/settings.h"
#include "common/detector/truth.h"
#include "emulator/scenes/geometry.h"

/* These images are (panels, rows, cols), and mean what they do in struct source_truth. */
struct scene_maps {
    float *mean, *pump_change;
};

/* The caller frees `spots`. */
struct spot_list {
    struct bragg_spot *spots;
    size_t count, capacity;
};

/* A scene without `map` is dark, unless it is the test pattern, which has no sensor between. */
struct scene {
    enum layout layout;
    double beam_stop; /* its radius in mm, or 0 */
    bool has_crystals, has_speckle, is_pattern;

    /* The caller frees the maps, after a failure too. */
    enum status (*map)(const struct scene_settings *settings, const struct geometry *geometry,
                       struct workers *workers, struct scene_maps *maps, struct error *error);

    /* This adds what is the scene's own to a shot that has its pulse, or is NULL. Many threads call it at
     * once, each with an empty list. */
    enum status (*shoot)(const struct scene_settings *settings, const struct geometry *geometry,
                         uint64_t frame, struct frame_truth *truth, struct spot_list *list,
                         struct error *error);
};

extern const struct scene scene_sfx, scene_saxs, scene_speckle;
