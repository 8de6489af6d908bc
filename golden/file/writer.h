/* The writer makes golden.h5 (docs/reference/formats.md) in constant memory. */
#pragma once

#include "common/detector/constants.h"
#include "common/detector/settings.h"
#include "common/detector/truth.h"
#include "golden/file/faults.h"
#include "golden/file/plan.h"
#include "golden/file/recipe.h"

struct golden_writer;

/* This says where the frames come from. */
struct golden_origin {
    const struct detector_settings *detector;
    const struct source_settings *source;
    uint64_t prescale;
    const struct golden_recipe *recipe; /* NULL stores every frame */
    uint64_t stored_frames;             /* with a recipe: the first so many */
};

/* `detector`, `constants` and `workers` must outlive the writer. */
enum status golden_create(const char *path, const struct golden_origin *origin,
                          const struct detector *detector, const struct constants *constants,
                          const struct source_truth *truth, struct workers *workers,
                          struct golden_writer **writer, struct error *error);

/* Appends a frame's hash and truth, and while frames are stored its words and their reference calibration.
 * With a scene's recipe, events may also name frames that were never added. */
enum status golden_add_frame(struct golden_writer *writer, const uint16_t *words,
                             const struct frame_truth *truth, struct error *error);

/* Events are buffered, so this is cheap enough to call between two triggers. */
enum status golden_add_event(struct golden_writer *writer, const struct event_truth *event,
                             struct error *error);

enum status golden_add_transition(struct golden_writer *writer, const struct transition_row *row,
                                  struct error *error);

enum status golden_add_faults(struct golden_writer *writer, const struct golden_faults *faults,
                              struct error *error);

#define GOLDEN_REPLAY_REPORT "replay_report"

/* Keeps, in the attribute of that name, what a replay made of its file. */
enum status golden_describe_replay(struct golden_writer *writer, const char *json, struct error *error);

/* Starts another run over the same frames. */
enum status golden_forget_events(struct golden_writer *writer, struct error *error);

/* Records the plan and the triggers lost to dead time, and marks the file complete. Readers refuse one that
 * is not. */
enum status golden_finish(struct golden_writer *writer, const struct golden_plan *plan, uint64_t withheld,
                          struct error *error);

void golden_writer_close(struct golden_writer *writer);
