/* The metrics say how far reduced frames are from the originals, in the terms of the science
 * (docs/reference/validation.md). They read no file: the caller streams pairs of frames through them, and
 * their memory does not grow with the number of frames. All images are (panels, rows, cols). */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/base/workers.h"
#include "common/detector/detector.h"
#include "common/detector/truth.h"
#include "common/io/hdf5.h"
#include "common/reduction/trigger.h"
#include "reports/metrics/limits.h"

struct metrics;

/* A simulation knows these besides its frames. No gate of the default sets depends on them. */
struct known_truth {
    bool has_expected, has_photons; /* each pair has `expected`, and each shot has `photons` */
    bool has_hits, has_indices;     /* each shot has `hit`, and spots with Miller indices */
    bool pump_is_idle;              /* pumped shots do not differ from the others */
    bool is_dark, lacks_crystals, lacks_speckle;
};

/* What is not known stays 0 or NULL, and a gate that needs it is then not judged. `limits`, `workers` and
 * `unit` must outlive the metrics; the images are copied. */
struct metrics_setup {
    const struct limits *limits;
    struct workers *workers;
    bool gates_only; /* skips the analyses that no limit needs, whatever the limits file says */

    uint32_t panels, rows, cols;
    const char *unit;                       /* of the values, and of all amounts below; NULL is keV */
    double photon;                          /* the signal of one photon */
    double read_noise[DETECTOR_MAX_RANGES]; /* by gain range; without it, the negative values give it */
    const uint8_t *good;                    /* 0 for a masked pixel */
    const float *q, *correction;            /* as in struct source_truth; give both or neither */
    uint32_t delays;                        /* bins of the pumped shots; 0 where shots do not say `pumped` */
    struct peak_settings peaks;

    bool has_bound; /* the reduction promises `error_bound`, of which 0 means exact */
    double error_bound;
    bool bound_in_boxes; /* it promises that only round peaks */
    bool has_veto;       /* it may drop events */
    struct known_truth truth;
    const char *altered;  /* says why the originals are not the untouched input, so that no gate is judged */
    const char *unscaled; /* says why their unit is in doubt, so that no gate may use the photon energy */
};

enum {
    NO_RANGE = UINT8_MAX
};

struct frame_pair {
    uint64_t event;        /* rises from pair to pair; its differences are the lags of g2 */
    const float *original; /* the untouched input */
    const float *decoded;  /* NULL for an event that the reduction dropped */

    /* The rest is optional. A measured shot has `pumped`, `delay`, and its monitor as `pulse_scale`. */
    struct frame_truth shot;
    const float *encoded;  /* what the codec was given, and its bound refers to, if that is not `original` */
    const uint8_t *ranges; /* each pixel's gain range, or NO_RANGE to leave it out of this frame */
    const uint8_t *boxes;  /* with bound_in_boxes: 1 inside them */
    const float *expected; /* the signal without noise */
    uint64_t frame;        /* its parity chooses the half set of a merge */
    bool prescaled;        /* the veto would have dropped it, but it was kept as a sample */
};

/* The ratios are taken from these; 0 bytes leave them without a value. */
struct run_size {
    double sent, written; /* events */
    double file_bytes;
};

/* The caller destroys the metrics after a failure too. */
enum status metrics_create(const struct metrics_setup *setup, struct metrics **metrics, struct error *error);

/* Give each frame once, dropped ones too, in the order of the events: a repeated frame repeats its noise. */
enum status metrics_add(struct metrics *metrics, const struct frame_pair *pair, struct error *error);

/* Sets `altered` and `unscaled` of the setup, for reasons that show only in the frames. */
void metrics_withhold(struct metrics *metrics, const char *altered, const char *unscaled);

/* Makes the objects `metrics` and `fidelity` of result.json, which the caller releases. Call it once. The
 * science passes if `fidelity` has the verdict "pass". */
void metrics_finish(struct metrics *metrics, struct run_size size, json_t **judged, json_t **fidelity);

/* Adds the group `worst`: the panel with the largest RMS error, if any pixel was measured. */
enum status metrics_write_worst(const struct metrics *metrics, hid_t file, struct error *error);

void metrics_destroy(struct metrics *metrics);
