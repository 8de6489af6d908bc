/* The metrics say how far reduced frames are from the originals, in the terms of the science
 * (docs/reference/validation.md). They read no file: the caller streams pairs of frames through them, and
 * their memory does not grow with the number of frames. All images are (panels, rows, cols). */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/io/hdf5.h"
#include "reports/metrics/setup.h"

struct metrics;

/* The caller destroys the metrics after a failure too. */
enum status metrics_create(const struct metrics_setup *setup, struct metrics **metrics, struct error *error);

/* Give each frame once, dropped ones too, in the order of the events: a repeated frame repeats its noise. The
 * pair's images must be complete, and are free again on return. */
enum status metrics_add(struct metrics *metrics, const struct frame_pair *pair, struct error *error);

/* Says whether the CPU will read the next pair. Only then are `expected` and the shot's `photons` needed. */
bool metrics_measure_on_host(const struct metrics *metrics);

/* Sets `altered` and `unscaled` of the setup, for reasons that show only in the frames. */
void metrics_withhold(struct metrics *metrics, const char *altered, const char *unscaled);

/* Makes the objects `metrics` and `fidelity` of result.json, which the caller releases. Call it once. The
 * science passes if `fidelity` has the verdict "pass". */
void metrics_finish(struct metrics *metrics, struct run_size size, json_t **judged, json_t **fidelity);

/* Adds the group `worst`: the panel with the largest RMS error, if any pixel was measured. */
enum status metrics_write_worst(const struct metrics *metrics, hid_t file, struct error *error);

void metrics_destroy(struct metrics *metrics);
