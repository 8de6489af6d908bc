/* The peak finder's arithmetic, for both back ends (docs/reference/triggers.md). A screen of every group of
 * 16 pixels leaves a few seeds, and only those are looked at in two dimensions. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "common/reduction/trigger.h"
#include "pipeline/calibrate/frames.h"

/* Distances from a peak, along rows or columns. The ring is what lies outside the box. */
enum {
    CORE_REACH = 1,
    BOX_REACH = 2,
    RING_REACH = 4,
    BOX_SIDE = 2 * BOX_REACH + 1,
    WINDOW_SIDE = 2 * RING_REACH + 1,
    RING_LEAST_PIXELS = 8,
};

/* Windows are summed in whole levels, so that no order matters. A ring's squares fit 63 bits. */
enum {
    LEVELS_PER_KEV = 256,
    LEVEL_MOST = 1 << 27,
    LEVEL_ABSENT = -LEVEL_MOST - 1, /* off the panel, or not finite */
};

struct panel_view {
    const struct frames *frames;
    uint32_t event, panel;
};

PORTABLE float half_group_sum(const float *v)
{
    return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
}

/* What two neighbours must add up to. The darker half is the background, so that a spot, a hot pixel or a NaN
 * in the other does no harm. */
PORTABLE float pair_limit(const struct peak_settings *settings, const float values[GROUP_VALUES])
{
    float front = half_group_sum(values), back = half_group_sum(values + GROUP_VALUES / 2);
    float background = ((front < back) | (back != back) ? front : back) * (2.0f / GROUP_VALUES);
    float least = settings->noise_floor;
    return 2 * background + settings->snr * sqrtf(least * (background > least ? background : least));
}

PORTABLE bool group_has_seeds(const struct peak_settings *settings, const float values[GROUP_VALUES])
{
    float brightest = -INFINITY;
    for (int i = 0; i < GROUP_VALUES - 1; i++) {
        float pair = values[i] + values[i + 1];
#ifdef __CUDA_ARCH__
        brightest = fmaxf(pair, brightest);
#else
        brightest = pair > brightest ? pair : brightest; /* the same, in the form that vectorises */
#endif
    }
    return brightest > pair_limit(settings, values);
}

/* A bit for each pixel. */
PORTABLE uint32_t group_seeds(const struct peak_settings *settings, struct panel_view view, uint32_t group)
{
    float values[GROUP_VALUES];
    for (uint32_t i = 0; i < GROUP_VALUES; i++)
        values[i] = frames_value(view.frames, view.event, view.panel, group * GROUP_VALUES + i);
    float limit = pair_limit(settings, values);
    uint32_t seeds = 0;
    for (int i = 0; i < GROUP_VALUES - 1; i++)
        seeds |= values[i] + values[i + 1] > limit ? 3u << i : 0;
    return seeds;
}

PORTABLE int32_t level_of(float kev)
{
    float level = kev * LEVELS_PER_KEV;
    level = level < (float)LEVEL_MOST ? level : (float)LEVEL_MOST;
    level = level > (float)-LEVEL_MOST ? level : (float)-LEVEL_MOST;
    return fabsf(kev) < INFINITY ? (int32_t)level : (int32_t)LEVEL_ABSENT;
}

/* `count` levels of a row, from `col` on. A place before the panel's first has wrapped round. The first loop
 * has no branch, so that a GPU thread has all its loads under way together. */
PORTABLE void read_levels(struct panel_view view, uint32_t row, uint32_t col, uint32_t count, int32_t *levels)
{
    const struct frames *frames = view.frames;
    bool inside[WINDOW_SIDE];
    float kev[WINDOW_SIDE];
    for (uint32_t i = 0; i < count; i++) {
        inside[i] = (row < frames->rows) & (col + i < frames->cols);
        kev[i] = frames_value(frames, view.event, view.panel, inside[i] ? row * frames->cols + col + i : 0);
    }
    for (uint32_t i = 0; i < count; i++)
        levels[i] = level_of(inside[i] ? kev[i] : NAN);
}

/* Whether a pixel is the brightest of its box. Of equals, the first is. */
PORTABLE bool is_summit(struct panel_view view, uint32_t pixel)
{
    uint32_t row = pixel / view.frames->cols, col = pixel % view.frames->cols;
    int32_t top = LEVEL_ABSENT;
    bool summit = true;
    /* Rows 0, -1, 1, -2, 2: the nearest are the likeliest to end it. */
    for (int turn = 0; summit && turn < BOX_SIDE; turn++) {
        int down = turn % 2 ? -(turn + 1) / 2 : turn / 2;
        int32_t levels[BOX_SIDE];
        read_levels(view, row + down, col - BOX_REACH, BOX_SIDE, levels);
        top = down ? top : levels[BOX_REACH];
        for (int i = 0; i < BOX_SIDE; i++) {
            bool earlier = down * BOX_SIDE + i < BOX_REACH;
            summit &= levels[i] + earlier <= top; /* never so for an absent top */
        }
    }
    return summit;
}

struct level_sum {
    int64_t sum;
    int32_t pixels;
};

struct window {
    struct level_sum core, box, ring;
    int64_t ring_squares;
    int32_t ring_lowest, ring_highest, top;
};

PORTABLE void level_sum_add(struct level_sum *total, int32_t level, bool counts)
{
    total->sum += counts ? level : 0;
    total->pixels += counts;
}

PORTABLE struct window window_sums(struct panel_view view, uint32_t row, uint32_t col)
{
    struct window window = {{0, 0}, {0, 0}, {0, 0}, 0, LEVEL_MOST, -LEVEL_MOST, 0};
    for (int down = -RING_REACH; down <= RING_REACH; down++) {
        int32_t levels[WINDOW_SIDE];
        read_levels(view, row + down, col - RING_REACH, WINDOW_SIDE, levels);
        window.top = down ? window.top : levels[RING_REACH];
        for (int across = -RING_REACH; across <= RING_REACH; across++) {
            int32_t level = levels[RING_REACH + across];
            int distance = abs(down) > abs(across) ? abs(down) : abs(across);
            bool present = level != LEVEL_ABSENT, in_ring = present & (distance > BOX_REACH);
            level_sum_add(&window.core, level, present & (distance <= CORE_REACH));
            level_sum_add(&window.box, level, present & (distance <= BOX_REACH));
            level_sum_add(&window.ring, level, in_ring);
            window.ring_squares += (int64_t)level * (in_ring ? level : 0);
            window.ring_lowest = in_ring & (level < window.ring_lowest) ? level : window.ring_lowest;
            window.ring_highest = in_ring & (level > window.ring_highest) ? level : window.ring_highest;
        }
    }
    return window;
}

/* Whether a summit is a peak. */
PORTABLE bool measure_peak(const struct peak_settings *settings, struct panel_view view, uint32_t pixel,
                           struct peak *peak)
{
    uint32_t row = pixel / view.frames->cols, col = pixel % view.frames->cols;
    const struct window window = window_sums(view, row, col);
    if (window.ring.pixels < RING_LEAST_PIXELS)
        return false;

    /* Without its two extremes, the ring can hold a hot pixel and a dead one. */
    int64_t low = window.ring_lowest, high = window.ring_highest;
    double pixels = window.ring.pixels - 2;
    double background = (double)(window.ring.sum - low - high) / pixels;
    double scatter =
        (double)(window.ring_squares - low * low - high * high) / pixels - background * background;
    double least = (double)settings->noise_floor * LEVELS_PER_KEV;
    double variance = fmax(scatter, least * fmax(least, background));

    double core = window.core.pixels, rest = core - 1;
    double snr = ((double)window.core.sum - core * background) / sqrt(core * variance);
    double rest_signal = (double)(window.core.sum - window.top) - rest * background;
    peak->row = row;
    peak->col = col;
    peak->intensity = (float)(((double)window.box.sum - window.box.pixels * background) / LEVELS_PER_KEV);
    peak->snr = (float)snr;
    return snr >= settings->snr && 3 * rest_signal > 2.0 * settings->snr * sqrt(rest * variance);
}

PORTABLE uint32_t lowest_bit(uint32_t bits)
{
#ifdef __CUDA_ARCH__
    return __ffs(bits) - 1;
#else
    return (uint32_t)__builtin_ctz(bits);
#endif
}

/* A bit for each pixel. The steps are two loops, so that the threads of a warp measure at the same time. */
PORTABLE uint32_t group_peaks(const struct peak_settings *settings, struct panel_view view, uint32_t group)
{
    uint32_t first = group * GROUP_VALUES, summits = 0, peaks = 0;
    for (uint32_t left = group_seeds(settings, view, group); left; left &= left - 1)
        summits |= (uint32_t)is_summit(view, first + lowest_bit(left)) << lowest_bit(left);
    for (uint32_t left = summits; left; left &= left - 1) {
        struct peak peak;
        peaks |= (uint32_t)measure_peak(settings, view, first + lowest_bit(left), &peak) << lowest_bit(left);
    }
    return peaks;
}
