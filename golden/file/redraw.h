/* The reader makes the frames that a golden file does not store with a drawer, which its caller hands in
 * since golden/ may not use the emulator. The last few stay in memory. One thread at a time may call these.
 */
#pragma once

#include "common/detector/truth.h"
#include "golden/reference/frame.h"

struct golden_drawer {
    struct calibrator calibrator; /* with workers that nobody else uses */
    void *context;

    /* This fills the words of (panels, rows, cols), and fails where they do not have the frame's hash. What
     * `truth` points to lasts until the next call. */
    enum status (*draw)(void *context, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                        struct error *error);
    void (*close)(void *context);
};

enum frame_image {
    IMAGE_WORDS,
    IMAGE_VALUES,
    IMAGE_INPUT,
    IMAGE_PHOTONS,
    FRAME_IMAGES,
};

struct redraw;

/* Takes the drawer over, after failure too. */
enum status redraw_create(const struct golden_drawer *drawer, struct redraw **redraw, struct error *error);

void redraw_keep_more(struct redraw *redraw, uint32_t frames);

enum status redraw_read_panel(struct redraw *redraw, uint64_t frame, enum frame_image image, uint32_t panel,
                              void *pixels, struct error *error);

/* The spots last until the next call. The images are NULL. */
enum status redraw_read_shot(struct redraw *redraw, uint64_t frame, struct frame_truth *shot,
                             struct error *error);

/* It accepts NULL. */
void redraw_destroy(struct redraw *redraw);
