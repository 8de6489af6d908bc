/* A lookahead has a GPU draw a scene's frames in batches, for a caller that wants them on the host one by one
 * and mostly in order. A second process waits for its turn on a busy GPU, so single frames would not pay. */
#pragma once

#include "common/device/device.h"
#include "emulator/scenes/drawing.h"

struct lookahead;

/* It draws no frame from `frames` on unless that is asked for. The drawing and the device must outlive it,
 * and the caller closes it after a failure too. */
enum status lookahead_open(const struct drawing *drawing, struct device *device, uint64_t frames,
                           struct lookahead **lookahead, struct error *error);

/* Works as source_frame(). `photons` may be NULL. */
enum status lookahead_take(struct lookahead *lookahead, uint64_t frame, uint16_t *words, uint8_t *photons,
                           struct frame_truth *truth, struct error *error);

void lookahead_close(struct lookahead *lookahead);
