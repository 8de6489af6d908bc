/* Where frames come from: a synthetic scene, or a user's file. */
#pragma once

#include <jansson.h>

#include "common/cli/options.h"
#include "common/detector/constants.h"
#include "common/detector/truth.h"
#include "common/link/packets/counts.h"

struct source;

struct source_extent {
    uint32_t panels; /* --panels, else the file's, else 1 */
    uint64_t frames; /* in the file, counted as far as the run needs; 0 for a scene, which never runs out */
    struct packet_counts packets; /* of a capture; else none is placed */
};

/* Checks the source options against the detector without making a frame. */
enum status source_inspect(const struct options *options, const struct detector *detector,
                           struct source_extent *extent, struct error *error);

/* `detector`, `constants` and `workers` must outlive the source. The panels are those of `constants`, to
 * whose mask a replay in keV or photons adds its gaps and bad pixels. */
enum status source_open(const struct options *options, const struct detector *detector,
                        struct constants *constants, struct workers *workers, struct source **source,
                        struct error *error);

/* What the frames share; it lasts as long as the source. Call it once at most: from then on a scene's frames
 * come with their photons. */
enum status source_describe(struct source *source, const struct options *options,
                            const struct detector *detector, const struct source_truth **truth,
                            struct error *error);

/* Fills (panels, rows, cols) raw words. A scene's panel depends on seed, frame and panel alone. What `truth`
 * points to lasts until the next call. */
enum status source_frame(struct source *source, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                         struct error *error);

/* What a replay has made of its file so far; NULL for a scene. */
json_t *source_report(const struct source *source);

void source_close(struct source *source);
