/* The peak finder as docs/reference/triggers.md defines it, step by step. */
#pragma once

#include <math.h>
#include <stdlib.h>

#include "common/base/portable.h"
#include "common/reduction/trigger.h"

enum {
    FINDER_GROUP = 16,
    FINDER_CORE = 1,
    FINDER_BOX = 2,
    FINDER_RING = 4,
    FINDER_LEVELS = 256, /* to the keV */
};

struct finder_image {
    const float *values;
    int rows, cols;
};

/* Of the pixels at some distances from a place. */
struct finder_sums {
    int pixels;
    int64_t levels, squares, lowest, highest;
};

PORTABLE float finder_sum_of_eight(const float *v)
{
    float a = v[0] + v[1], b = v[2] + v[3], c = v[4] + v[5], d = v[6] + v[7];
    return (a + b) + (c + d);
}

/* Gives a bit for each pixel that is a seed. */
PORTABLE uint32_t finder_find_seeds(const struct peak_settings *settings, const float group[FINDER_GROUP])
{
    float background = fminf(finder_sum_of_eight(group), finder_sum_of_eight(group + 8)) / 8;
    float noise = sqrtf(settings->noise_floor * fmaxf(settings->noise_floor, background));
    float limit = 2 * background + settings->snr * noise;
    uint32_t seeds = 0;
    UNROLLED
    for (uint32_t i = 1; i < FINDER_GROUP; i++)
        seeds |= group[i - 1] + group[i] > limit ? 3u << (i - 1) : 0;
    return seeds;
}

/* Returns whether there is such a pixel. */
PORTABLE bool finder_read_level(const struct finder_image *image, int row, int col, int64_t *level)
{
    if (row < 0 || row >= image->rows || col < 0 || col >= image->cols)
        return false;
    double kev = image->values[(size_t)row * image->cols + col];
    if (!isfinite(kev))
        return false;
    *level = (int64_t)(FINDER_LEVELS * (fabs(kev) > 0x1p19 ? copysign(0x1p19, kev) : kev));
    return true;
}

PORTABLE bool finder_tops_its_box(const struct finder_image *image, int row, int col, int64_t top)
{
    ROLLED
    for (int r = row - FINDER_BOX; r <= row + FINDER_BOX; r++) {
        ROLLED
        for (int c = col - FINDER_BOX; c <= col + FINDER_BOX; c++) {
            int64_t level;
            bool earlier = r < row || (r == row && c < col);
            if (finder_read_level(image, r, c, &level) && (level > top || (level == top && earlier)))
                return false;
        }
    }
    return true;
}

PORTABLE struct finder_sums finder_sum_around(const struct finder_image *image, int row, int col, int nearest,
                                              int farthest)
{
    struct finder_sums sums = {0, 0, 0, INT64_MAX, INT64_MIN};
    ROLLED
    for (int r = row - farthest; r <= row + farthest; r++) {
        ROLLED
        for (int c = col - farthest; c <= col + farthest; c++) {
            int64_t level;
            if ((abs(r - row) < nearest && abs(c - col) < nearest) || !finder_read_level(image, r, c, &level))
                continue;
            sums.pixels++;
            sums.levels += level;
            sums.squares += level * level;
            sums.lowest = level < sums.lowest ? level : sums.lowest;
            sums.highest = level > sums.highest ? level : sums.highest;
        }
    }
    return sums;
}

PORTABLE double finder_signal_of(struct finder_sums sums, double background)
{
    return (double)sums.levels - sums.pixels * background;
}

PORTABLE bool finder_test_seed(const struct peak_settings *settings, const struct finder_image *image,
                               int row, int col, struct peak *peak)
{
    int64_t top;
    if (!finder_read_level(image, row, col, &top) || !finder_tops_its_box(image, row, col, top))
        return false;

    struct finder_sums ring = finder_sum_around(image, row, col, FINDER_BOX + 1, FINDER_RING);
    if (ring.pixels < 8)
        return false;
    ring.pixels -= 2;
    ring.levels -= ring.lowest + ring.highest;
    ring.squares -= ring.lowest * ring.lowest + ring.highest * ring.highest;
    double background = (double)ring.levels / ring.pixels;
    double noise_floor = FINDER_LEVELS * (double)settings->noise_floor;
    double variance = fmax((double)ring.squares / ring.pixels - background * background,
                           noise_floor * fmax(noise_floor, background));

    struct finder_sums core = finder_sum_around(image, row, col, 0, FINDER_CORE);
    struct finder_sums neighbours = finder_sum_around(image, row, col, 1, FINDER_CORE);
    double snr = finder_signal_of(core, background) / sqrt(core.pixels * variance);
    double intensity =
        finder_signal_of(finder_sum_around(image, row, col, 0, FINDER_BOX), background) / FINDER_LEVELS;
    const struct peak found = {(uint32_t)row, (uint32_t)col, (float)intensity, (float)snr};
    *peak = found;
    return snr >= settings->snr && 3 * finder_signal_of(neighbours, background) >
                                       2.0 * settings->snr * sqrt(neighbours.pixels * variance);
}
