/* What the metrics are given. Kernels include this, so it names no library. */
#pragma once

#include "common/base/util.h"
#include "common/base/workers.h"
#include "common/detector/detector.h"
#include "common/detector/truth.h"
#include "common/device/device.h"
#include "common/reduction/trigger.h"
#include "reports/metrics/limits.h"

/* The CPU measures this many pixels in a few seconds, so no fewer are worth starting CUDA for. */
#define METRICS_SAMPLE_PIXELS (128 * MIB)

/* A GPU takes some tenths of a millisecond for any frame, in which the CPU measures a smaller one than this.
 */
#define METRICS_LEAST_GPU_FRAME (64 * KIB)

/* This is the rule of `--backend auto`. */
static inline bool metrics_gain_from_gpu(uint64_t frame_pixels, uint64_t frames)
{
    return frame_pixels >= METRICS_LEAST_GPU_FRAME && frames > METRICS_SAMPLE_PIXELS / frame_pixels;
}

/* A simulation knows these besides its frames. No gate of the default sets depends on them. */
struct known_truth {
    bool has_expected, has_photons; /* each pair has `expected`, and each shot has `photons` */
    bool has_hits, has_indices;     /* each shot has `hit`, and spots with Miller indices */
    bool pump_is_idle;              /* pumped shots do not differ from the others */
    bool is_dark, lacks_crystals, lacks_speckle;
};

/* What is not known stays 0 or NULL, and a gate that needs it is then not judged. `limits`, `workers` and
 * `unit` must outlive the metrics; the images, which are the host's, are copied. */
struct metrics_setup {
    const struct limits *limits;
    struct workers *workers;
    /* If this is a CUDA device, the metrics are measured on it, unless a gate needs one that has no kernel.
     * Those without a kernel or a gate then see only the first `sample_pixels`, or for 0
     * METRICS_SAMPLE_PIXELS. */
    const struct device *gpu;
    uint64_t sample_pixels;
    bool gates_only; /* skips the analyses that no limit needs, whatever the limits file says */

    uint32_t panels, rows, cols;
    const char *unit;                       /* of the values, and of all amounts below; NULL is keV */
    double photon;                          /* the signal of one photon */
    double read_noise[DETECTOR_MAX_RANGES]; /* by gain range; without it, the negative values give it */
    const uint8_t *good;                    /* 0 for a masked pixel */
    const float *q, *correction;            /* as in struct source_truth; give both or neither */
    uint32_t delays;                        /* bins of the pumped shots; 0 where shots do not say `pumped` */
    struct peak_settings peaks;
    struct word_layout word; /* of the pairs' `words` */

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
    const uint16_t *words; /* the raw ones, which may say that in its place */
    const uint8_t *boxes;  /* with bound_in_boxes: 1 inside them */
    const float *expected; /* the signal without noise */
    uint64_t frame;        /* its parity chooses the half set of a merge */
    bool prescaled;        /* the veto would have dropped it, but it was kept as a sample */
    bool on_gpu;           /* all images, with the shot's `photons`, are in the memory of the setup's `gpu` */
};

/* The ratios are taken from these; 0 bytes leave them without a value. */
struct run_size {
    double sent, written; /* events */
    double file_bytes;
};
