/* A recipe is what golden.h5 needs to make its frames again: the scenario's keys for them, the detector's
 * description, and its own constants. This file joins golden/ to the emulator, which golden/ may not use. */
#pragma once

#include "golden/file/reader.h"
#include "harness/run/plan.h"

/* The caller zeroes `recipe` first, and frees it after failure too. */
enum status recipe_make(const struct plan *plan, struct golden_recipe *recipe, struct error *error);

struct recipe_drawer;

/* Gives the reader of the file at `path` a drawer with `threads` of its own, unless the file stores every
 * frame. Where `moved` is not NULL, its paths replace those of a replay and its geometry. *drawer lasts as
 * long as the reader, and stays NULL where there is none. */
enum status recipe_attach(struct golden_reader *reader, const struct golden_info *info, const char *path,
                          const struct replay_settings *moved, unsigned threads,
                          struct recipe_drawer **drawer, struct error *error);

struct calibrator recipe_calibrator(const struct recipe_drawer *drawer);

/* Prepares to draw up to `most_frames` of a scene at once. The reader must be closed before the device. */
enum status recipe_use_gpu(struct recipe_drawer *drawer, struct device *device, uint32_t most_frames,
                           struct error *error);

/* A replay's frames come only through the reader. */
bool recipe_can_draw_on_gpu(const struct recipe_drawer *drawer);

/* Draws (count, panels, rows, cols) words into the device's memory, waits for them, and checks their hashes.
 * No other thread may use the reader meanwhile. */
enum status recipe_draw_on_gpu(struct recipe_drawer *drawer, struct device_queue *queue, uint64_t first,
                               uint32_t count, uint16_t *words, struct error *error);
