/* The experiment is the frame at hand, panel by panel, with what is known of all frames. Kernels include
 * this, so it names no library. */
#pragma once

#include <float.h>
#include <math.h>

#include "common/base/portable.h"
#include "reports/metrics/setup.h"

#ifdef __cplusplus
#define restrict __restrict__
#endif

enum {
    RINGS = 64,
    NO_RING = RINGS,
    SPARE_COUNTS = 16, /* that may be read after the last panel's photons */
    BANDS = 8,         /* runs of rings, of about equal population */
};

/* A pixel is lit if it is this many times the read noise. */
#define LIT_SIGMAS 4

/* The two sides of every comparison. */
enum side {
    X, /* original */
    Y, /* decoded */
    SIDES,
};

enum need {
    NEEDS_BOUND = 1 << 0,
    NEEDS_PROMISE = 1 << 1, /* a bound, or exactness */
    NEEDS_PHOTON = 1 << 2,
    NEEDS_GEOMETRY = 1 << 3,
    NEEDS_EXPECTED = 1 << 4,
    NEEDS_DRAWN = 1 << 5,
    NEEDS_PUMP = 1 << 6,
    NEEDS_CRYSTALS = 1 << 7,
    NEEDS_INDICES = 1 << 8,
    NEEDS_SPECKLE = 1 << 9,
    NEEDS_VETO = 1 << 10,
    NEEDS_HITS = 1 << 11,
    NEEDS_SIGNAL = 1 << 12,
    NEEDS_IDLE_PUMP = 1 << 13,
    NEEDS_BYTES = 1 << 14,
};

/* These are sums over pairs of numbers. */
struct moments {
    double count, a, b, aa, bb, ab;
};

/* This is one panel of the frame at hand. Where `valid` is 0, so is every image of numbers. On a GPU the
 * images of the frame stay there, and only the sums below them are filled in. */
struct panel {
    uint32_t index;
    uint32_t lane;     /* The panels of a lane are measured in turn, and so can share their scratch. */
    uint8_t *good;     /* the mask; this and the next two never change */
    uint8_t *ring;     /* NEEDS_GEOMETRY; NO_RING where masked or behind the beam stop */
    float *correction; /* NEEDS_GEOMETRY */

    uint8_t *valid, *range;
    float *values[SIDES], *error;
    uint16_t *photons[SIDES]; /* NEEDS_PHOTON, and a family that `counts_photons`; the next panel's follow */

    struct moments moments; /* of X and the error, with a count of all pixels */
    double good_count, valid_count, max_error, violations, nonfinite_changed;
    double read_noise;     /* as the negative values of X show it; 0 where they are too few */
    float lowest, highest; /* of X */
    bool identical, counts_identical;
};

struct experiment {
    struct metrics_setup setup;
    unsigned has;        /* the needs that it meets */
    bool counts_photons; /* some family that runs reads the panels' `photons` */
    bool gates_only;
    uint32_t panel_count, lanes, rows, cols;
    size_t pixels; /* of a panel */
    struct panel *panels;
    double ring_edges[RINGS + 1], ring_pixels[RINGS]; /* the last rings may be unused, and empty */
    uint8_t band_of_ring[RINGS];
    struct run_size size; /* known at the end */

    uint64_t frames, dropped; /* before this one: those measured, and those that the reduction dropped */
    double valid_pixels;
    bool identical;        /* all frames are equal bit for bit */
    bool counts_identical; /* all their photon counts are equal */
    bool holds_photon;     /* some count of the originals is not 0 */
    const struct frame_pair *pair;

    struct gpu *gpu; /* NULL where the CPU measures */
    struct allocation *allocations;
    bool out_of_memory;
};

/* The memory is zeroed, and is freed with the experiment. A failure sets `out_of_memory`, which the caller of
 * open() checks. */
void *experiment_allocate(struct experiment *experiment, size_t count, size_t size);

static inline bool experiment_has(const struct experiment *experiment, unsigned needs)
{
    return (experiment->has & needs) == needs;
}

static inline double ring_q(const struct experiment *experiment, size_t ring)
{
    return (experiment->ring_edges[ring] + experiment->ring_edges[ring + 1]) / 2;
}

/* What an intensity monitor would read; 1 without one. */
static inline double shot_monitor(const struct experiment *experiment)
{
    return experiment->pair->shot.pulse_scale > 0 ? experiment->pair->shot.pulse_scale : 1;
}

/* The detector's description is taken where there is one, since bright frames show no read noise. */
static inline double read_variance(const struct experiment *experiment, const struct panel *panel,
                                   size_t range)
{
    const double *described = experiment->setup.read_noise;
    double noise = described[0] > 0 ? described[range] : panel->read_noise;
    return noise * noise;
}

static inline double planned_events(const struct experiment *experiment)
{
    uint64_t planned = experiment->setup.limits->planned_events;
    return (double)(planned ? planned : experiment->frames);
}

struct magnitudes {
    uint64_t count, bits;
};

PORTABLE double square(double value)
{
    return value * value;
}

/* An element without a value is not judged. So where decoding has destroyed one, it gets a value that fails.
 */
PORTABLE double finite_or(double value, double destroyed)
{
    return isfinite(value) ? value : destroyed;
}

PORTABLE bool both_finite(float a, float b)
{
    return (fabsf(a) <= FLT_MAX) & (fabsf(b) <= FLT_MAX);
}

/* Words without range bits are all of one range, whatever the layout says of codes. */
PORTABLE uint8_t range_of_word(struct word_layout layout, uint16_t word)
{
    const uint32_t code = word >> layout.range_shift & ((1u << layout.range_bits) - 1);
    int32_t range = 0;
    for (uint32_t known = 0; known < DETECTOR_MAX_RANGES; known++)
        range = (layout.range_bits > 0) & (code == known) ? layout.range_of_code[known] : range;
    return (range >= 0) & (range < DETECTOR_MAX_RANGES) ? (uint8_t)range : (uint8_t)NO_RANGE;
}

/* Gives the error that a bound is a promise about. */
PORTABLE double promised_error(float encoded, float decoded)
{
    return both_finite(encoded, decoded) ? fabs((double)decoded - encoded) : 0;
}

PORTABLE bool changes_nonfinite(float original, float decoded)
{
    return !both_finite(original, decoded) & (bits_of_float(original) != bits_of_float(decoded));
}

/* The excess is far below a float's last bit, and rounds exactly half a photon up as a division would. */
static inline double photons_per_unit(const struct experiment *experiment)
{
    return (1 + 1e-14) / experiment->setup.photon;
}

PORTABLE uint16_t photons_in(float value, double per_unit)
{
    double rounded = value * per_unit + 0.5;
    rounded = rounded > 0 ? rounded : 0;
    return (uint16_t)(int32_t)(rounded < UINT16_MAX ? rounded : UINT16_MAX);
}
