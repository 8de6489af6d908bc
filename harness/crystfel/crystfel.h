/* CrystFEL gives a second opinion on a reduction: the programs on PATH index and merge the original and the
 * reduced frames alike (docs/reference/compare.md). Frames stream through, and wait on disk only for their
 * batch. */
#pragma once

#include <jansson.h>

#include "common/cli/scenario.h"
#include "emulator/replay/layout.h"
#include "reports/metrics/metrics.h"

struct crystfel;

/* Refuses settings that do not fit together or with the frames, and starts nothing. `scene` is NULL for
 * frames from a file, and `layout` where they have no geometry. */
enum status crystfel_check(const struct crystfel_settings *settings, const struct scene_settings *scene,
                           const struct pixel_layout *layout, struct error *error);

/* Makes `folder`, and has CrystFEL try the geometry, the cell and the options there, before any frame is
 * made. `photon` is one photon's signal in the frames' unit. `settings` and the layout's detector must
 * outlive the result, which the caller closes after a failure too. */
enum status crystfel_open(const struct crystfel_settings *settings, const struct pixel_layout *layout,
                          double photon, unsigned threads, const char *folder, struct crystfel **opened,
                          struct error *error);

/* Takes what the metrics take. `good` is the mask of their setup, or NULL. */
enum status crystfel_add(struct crystfel *crystfel, const struct frame_pair *pair, const uint8_t *good,
                         struct error *error);

/* Merges, and makes the object `crystfel` of result.json, which the caller releases. Call it once. */
enum status crystfel_finish(struct crystfel *crystfel, json_t **report, struct error *error);

/* Prints the summary's lines "crystfel", or nothing where `report` is NULL. */
void crystfel_print(const json_t *report, FILE *to);

/* Accepts NULL. */
void crystfel_close(struct crystfel *crystfel);
