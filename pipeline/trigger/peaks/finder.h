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
    WINDOW_SIDE = 2 * RING_REACH + 1,
    RING_LEAST_PIXELS = 8,
};

/* Windows are summed in whole levels, so that no order matters. A row's sum fits 31 bits, and a ring's
 * squares 63. */
enum {
    LEVELS_PER_KEV = 256,
    LEVEL_MOST = 1 << 27,
    LEVEL_ABSENT = -LEVEL_MOST - 1, /* off the panel, or not finite */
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

PORTABLE int32_t level_of(float kev)
{
    float level = kev * LEVELS_PER_KEV;
    level = level < (float)LEVEL_MOST ? level : (float)LEVEL_MOST;
    level = level > (float)-LEVEL_MOST ? level : (float)-LEVEL_MOST;
    return fabsf(kev) < INFINITY ? (int32_t)level : (int32_t)LEVEL_ABSENT;
}

/* Gives a bit for each seed of the group that no neighbour within the group keeps from being a summit. */
PORTABLE uint32_t group_candidates(const struct peak_settings *settings, const struct frames *frames,
                                   uint32_t group, const float values[GROUP_VALUES])
{
    const float limit = pair_limit(settings, values);
    int32_t levels[GROUP_VALUES];
    uint32_t seeds = 0, beaten = 0;
    for (int i = 0; i < GROUP_VALUES; i++)
        levels[i] = level_of(values[i]);
    for (int i = 0; i < GROUP_VALUES - 1; i++)
        seeds |= values[i] + values[i + 1] > limit ? 3u << i : 0;
    for (int distance = 1; distance <= BOX_REACH; distance++)
        for (int i = distance; i < GROUP_VALUES; i++)
            beaten |= levels[i] > levels[i - distance] ? 1u << (i - distance) : 1u << i;
    const bool in_one_row = group * GROUP_VALUES % frames->cols + GROUP_VALUES <= frames->cols;
    return in_one_row ? seeds & ~beaten : seeds;
}

/* A place before the panel's first row or column has wrapped round. */
PORTABLE bool is_on_panel(const struct frames *frames, uint32_t row, uint32_t col)
{
    return (row < frames->rows) & (col < frames->cols);
}

struct level_sum {
    int64_t sum;
    int32_t pixels;
};

struct window {
    struct level_sum core, box, ring;
    int64_t ring_squares;
    int32_t ring_lowest, ring_highest, top;
    bool is_summit; /* so far, its centre is the brightest of its box, or the first of equals */
};

PORTABLE struct window window_start(void)
{
    const struct window window = {{0, 0}, {0, 0}, {0, 0}, 0, LEVEL_MOST, -LEVEL_MOST, 0, true};
    return window;
}

/* The rows are taken in the order 0, -1, 1, -2, 2 and so on, since the nearest are the likeliest to show that
 * the centre is no summit. */
PORTABLE int window_row(int turn)
{
    return turn % 2 ? -(turn + 1) / 2 : turn / 2;
}

PORTABLE void window_add_row(struct window *window, int down, const int32_t levels[WINDOW_SIDE])
{
    int32_t core = 0, box = 0, ring = 0;
    window->top = down ? window->top : levels[RING_REACH];
    for (int across = -RING_REACH; across <= RING_REACH; across++) {
        const int32_t level = levels[RING_REACH + across];
        const int distance = abs(down) > abs(across) ? abs(down) : abs(across);
        const bool present = level != LEVEL_ABSENT, earlier = down < 0 || (down == 0 && across < 0);
        const int32_t counted = present ? level : 0;
        if (distance <= CORE_REACH) {
            core += counted;
            window->core.pixels += present;
        }
        if (distance <= BOX_REACH) {
            box += counted;
            window->box.pixels += present;
            window->is_summit &= level + earlier <= window->top; /* never so for an absent top */
            continue;
        }
        ring += counted;
        window->ring.pixels += present;
        window->ring_squares += (int64_t)counted * counted;
        window->ring_lowest = present & (level < window->ring_lowest) ? level : window->ring_lowest;
        window->ring_highest = level > window->ring_highest ? level : window->ring_highest;
    }
    window->core.sum += core;
    window->box.sum += box;
    window->ring.sum += ring;
}

/* Tells whether a summit with this whole window is a peak. */
PORTABLE bool window_holds_peak(const struct peak_settings *settings, struct window window, struct peak *peak)
{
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

/* One thread tells whether a candidate is a peak. */
PORTABLE bool measure_peak(const struct peak_settings *settings, const struct frames *frames,
                           struct frame_view view, uint32_t pixel, struct peak *peak)
{
    struct window window = window_start();
    peak->row = pixel / frames->cols;
    peak->col = pixel % frames->cols;
    for (int turn = 0; window.is_summit && turn < WINDOW_SIDE; turn++) {
        int32_t levels[WINDOW_SIDE];
        for (uint32_t i = 0; i < WINDOW_SIDE; i++) {
            const uint32_t row = peak->row + window_row(turn), col = peak->col - RING_REACH + i;
            levels[i] =
                is_on_panel(frames, row, col)
                    ? level_of(view_value(frames, frames_kind_of(frames), view, row * frames->cols + col))
                    : LEVEL_ABSENT;
        }
        window_add_row(&window, window_row(turn), levels);
    }
    return window.is_summit && window_holds_peak(settings, window, peak);
}
