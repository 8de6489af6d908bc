/* A source gives frames: those of a synthetic scene, or of a user's file. */
#pragma once

#include <jansson.h>

#include "common/cli/scenario.h"
#include "common/detector/constants.h"
#include "common/detector/truth.h"
#include "common/link/packets/counts.h"
#include "emulator/replay/layout.h"
#include "emulator/replay/reader.h"
#include "emulator/scenes/drawer.h"

/* Golden data by recipe names the drawing that made its frames. Whatever changes a word of a scene's frame,
 * or its truth, needs a new number. */
enum {
    SCENE_DRAWING_VERSION = 1
};

struct source;

struct source_extent {
    uint32_t panels;   /* --panels, else the file's, else 1 */
    uint64_t frames;   /* in the file, counted as far as the run needs; 0 for a scene, which never runs out */
    bool adds_to_mask; /* a replay does, with its own mask, gaps and bad pixels */
    bool chooses_constants;       /* by its segments and gain modes, which drp-gpu cannot know */
    double photon_kev;            /* 0 where it is not known, or the caller does not describe the source */
    struct packet_counts packets; /* of a capture; else none is placed */
};

struct replay_input source_replay_input(const struct scenario *scenario);

/* This loads the detector, which it may choose for a replay, and checks the source against that without
 * making a frame. A caller that `describes` it later has the geometry checked too. */
enum status source_inspect(struct scenario *scenario, bool describes, struct detector *detector,
                           struct source_extent *extent, struct error *error);

/* Finds where the pixels of an inspected source stand. It leaves *layout NULL for a replay without a
 * geometry, and otherwise the caller frees it. */
enum status source_locate(const struct scenario *scenario, const struct detector *detector,
                          struct pixel_layout **layout, struct error *error);

/* `scenario`, `detector`, `constants` and `workers` must outlive the source, which is closed after a failure
 * too. It loads `constants`, which the caller frees. A replay adds its gaps and bad pixels to their mask. */
enum status source_open(const struct scenario *scenario, const struct detector *detector, uint32_t panels,
                        struct workers *workers, struct constants *constants, struct source **source,
                        struct error *error);

/* Opens a source with the constants that an earlier source_open() has left, to make its frames again. They
 * come with their photons or input, as after source_describe(). */
enum status source_reopen(const struct scenario *scenario, const struct detector *detector,
                          struct workers *workers, struct constants *constants, struct source **source,
                          struct error *error);

/* Loads the constants of an inspected source as source_open() does, but adds nothing to their mask. It loads
 * none where psana has already applied them. */
enum status source_load_constants(const struct scenario *scenario, const struct detector *detector,
                                  const struct source_extent *extent, struct constants *constants,
                                  struct error *error);

/* `truth` is what the frames share, and lasts as long as the source. The caller asks once at most: from then
 * on a scene's frames come with their photons. */
enum status source_describe(struct source *source, const struct detector *detector,
                            const struct source_truth **truth, struct error *error);

/* This fills (panels, rows, cols) raw words. A scene's panel depends on seed, frame and panel alone. What
 * `truth` points to lasts until the next call. */
enum status source_frame(struct source *source, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                         struct error *error);

/* Gives a scene's truth without drawing the frame, and so without photons. Its spots last until the next
 * call. */
enum status source_shoot(struct source *source, uint64_t frame, struct frame_truth *truth,
                         struct error *error);

/* This draws nothing, and any thread may call it. A replay has no hits. */
bool source_is_hit(const struct source *source, uint64_t frame);

/* Opens a drawer of the scene's frames, as drawer_open() does. It shares the source's workers. */
enum status source_open_drawer(const struct source *source, struct device *device, uint32_t most_frames,
                               struct drawer **drawer, struct error *error);

/* From the first of these to the second, source_frame() has the device draw a scene's frames ahead, up to
 * frame `frames`. The device stays open meanwhile. */
enum status source_use_device(struct source *source, struct device *device, uint64_t frames,
                              struct error *error);
void source_leave_device(struct source *source);

/* The report says what a replay has made of its file so far. It is NULL for a scene. */
json_t *source_report(struct source *source);

void source_close(struct source *source);

/* This says where the pixels of a user's frames stand in the beam. What is not known is 0 or NULL. */
struct beam_map {
    double photon_kev;
    float *q, *correction; /* as in struct source_truth */
    struct pixel_layout *layout;
    uint64_t unplaced; /* pixels to which --geometry gives no place */
};

/* Maps frames as a replay does, for a caller that reads them itself and cuts them into the panels of `grid`.
 * The caller frees the map after a failure too. */
enum status source_map_frames(const struct source_settings *settings, const struct replay_contents *contents,
                              enum units units, const struct detector *grid, struct beam_map *map,
                              struct workers *workers, struct error *error);
void beam_map_free(struct beam_map *map);
