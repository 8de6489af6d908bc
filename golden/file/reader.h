/* The reader takes golden.h5 (docs/reference/formats.md) piece by piece. */
#pragma once

#include "common/detector/detector.h"
#include "common/detector/truth.h"
#include "golden/file/faults.h"
#include "golden/file/plan.h"
#include "golden/file/recipe.h"
#include "golden/file/redraw.h"

struct golden_reader;

struct golden_info {
    uint64_t frames, events, withheld;
    uint64_t stored_frames, hashed_frames; /* the first so many have their images, and their hash */
    const struct golden_recipe *recipe;    /* the reader's own; NULL where all frames are stored */
    uint64_t prescale;                     /* or 0 */
    bool replayed;                         /* so that nobody knows which events are hits */
    uint32_t panels, rows, cols;
    struct word_layout word;
    struct xtc2_identity xtc2; /* only name and raw_shape, each zero where the file does not say */

    /* A file of version 1 has none of these. */
    const struct golden_plan *plan; /* the reader's own */
    uint64_t transitions;
    uint64_t dead_values; /* in all of /calibrated: masked or not finite */
};

enum status golden_open(const char *path, struct golden_reader **reader, struct golden_info *info,
                        struct error *error);

/* Without a drawer, only the stored frames can be read. The reader takes it over, after failure too. */
enum status golden_set_drawer(struct golden_reader *reader, const struct golden_drawer *drawer,
                              struct error *error);

/* A caller that goes back to earlier frames says how many, so that none is drawn twice. */
void golden_keep_more_frames(struct golden_reader *reader, uint32_t frames);

/* Gives a frame's checksum_frame(): from the table, or beyond that from its words. */
enum status golden_read_hash(struct golden_reader *reader, uint64_t frame, uint64_t *hash,
                             struct error *error);

enum status golden_read_faults(struct golden_reader *reader, struct golden_faults *faults,
                               struct error *error);

/* It is cheap when called in order. The event's frame is below info.frames. */
enum status golden_read_event(struct golden_reader *reader, uint64_t index, struct event_truth *event,
                              struct error *error);

/* The index is below info.transitions. */
enum status golden_read_transition(struct golden_reader *reader, uint64_t index, struct transition_row *row,
                                   struct error *error);

/* Counts the triggers that the plan asks for and the emulator never came to. */
static inline uint64_t golden_triggers_left(const struct golden_info *info)
{
    const uint64_t reached = info->events + info->withheld;
    const uint64_t asked = info->plan ? info->plan->triggers + info->plan->stalled : 0;
    return asked > reached ? asked - reached : 0;
}

/* These read one panel of /raw, and of /calibrated, or draw it again. Threads may call them at once, while
 * none uses HDF5 otherwise. */
enum status golden_read_words(struct golden_reader *reader, uint64_t frame, uint32_t panel, uint16_t *words,
                              struct error *error);
enum status golden_read_values(struct golden_reader *reader, uint64_t frame, uint32_t panel, float *values,
                               struct error *error);

/* These serve truth.c for the frames that the file lacks, as redraw.h says. */
enum status golden_redraw_panel(struct golden_reader *reader, uint64_t frame, enum frame_image image,
                                uint32_t panel, void *pixels, struct error *error);
enum status golden_redraw_shot(struct golden_reader *reader, uint64_t frame, struct frame_truth *shot,
                               struct error *error);

void golden_reader_close(struct golden_reader *reader);
