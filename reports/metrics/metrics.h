/* How far decoded frames are from the originals, in the terms of the science (docs/reference/validation.md).
 * Frames stream through, and memory does not grow with their number. */
#pragma once

#include <jansson.h>

#include "common/base/workers.h"
#include "common/io/hdf5.h"
#include "common/reduction/trigger.h"
#include "golden/file/reader.h"
#include "reports/metrics/limits.h"

struct metrics;

/* What it points to must outlive the metrics. */
struct metrics_setup {
    struct golden_reader *golden;
    const struct golden_info *info;
    const struct limits *limits;
    struct workers *workers;
    double error_bound; /* 0: exact */
    struct peak_settings peaks;
    bool has_trigger;
    bool bound_in_boxes; /* the codec bounds only the pixels round peaks */
};

struct run_size {
    double sent, written; /* events */
    double file_bytes;
};

/* Images are (panels, rows, cols). */
struct frame_pair {
    uint64_t event, frame;
    const uint16_t *words;
    const float *original, *decoded;
    const uint8_t *boxes; /* with bound_in_boxes: 1 inside them */
};

/* Destroy it after failure too. */
enum status metrics_create(const struct metrics_setup *setup, struct metrics **metrics, struct error *error);

/* Give each frame once, in the order of the events: a repeated frame repeats its noise. */
enum status metrics_add(struct metrics *metrics, const struct frame_pair *pair, struct error *error);
enum status metrics_add_decision(struct metrics *metrics, uint64_t frame, bool hit, bool keep,
                                 struct error *error);

/* The objects `metrics` and `fidelity` of result.json, which the caller releases. Call it once. */
void metrics_finish(struct metrics *metrics, struct run_size size, json_t **judged, json_t **fidelity);

/* Adds the group `worst`: the panel with the largest RMS error, if any pixel was measured. */
enum status metrics_write_worst(const struct metrics *metrics, hid_t file, struct error *error);

void metrics_destroy(struct metrics *metrics);
