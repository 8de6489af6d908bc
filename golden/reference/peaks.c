/* The peak finder as docs/reference/triggers.md defines it, step by step. */
#include <math.h>
#include <stdlib.h>

#include "golden/reference/triggers.h"

enum {
    GROUP = 16,
    CORE = 1,
    BOX = 2,
    RING = 4,
    LEVELS = 256, /* to the keV */
};

struct image {
    const float *values;
    int rows, cols;
};

/* Of the pixels at some distances from a place. */
struct sums {
    int pixels;
    int64_t levels, squares, lowest, highest;
};

static float sum_of_eight(const float *v)
{
    float a = v[0] + v[1], b = v[2] + v[3], c = v[4] + v[5], d = v[6] + v[7];
    return (a + b) + (c + d);
}

/* Returns whether there is any. */
static bool find_seeds(const struct peak_settings *settings, const float group[GROUP], bool seeds[GROUP])
{
    float background = fminf(sum_of_eight(group), sum_of_eight(group + 8)) / 8;
    float noise = sqrtf(settings->noise_floor * fmaxf(settings->noise_floor, background));
    float limit = 2 * background + settings->snr * noise;
    int any = 0;
#pragma GCC unroll 1
    for (int i = 1; i < GROUP; i++)
        any |= group[i - 1] + group[i] > limit;
    for (int i = 1; any && i < GROUP; i++) {
        if (group[i - 1] + group[i] > limit)
            seeds[i - 1] = seeds[i] = true;
    }
    return any;
}

/* Returns whether there is such a pixel. */
static bool read_level(const struct image *image, int row, int col, int64_t *level)
{
    if (row < 0 || row >= image->rows || col < 0 || col >= image->cols)
        return false;
    double kev = image->values[(size_t)row * image->cols + col];
    if (!isfinite(kev))
        return false;
    *level = (int64_t)(LEVELS * (fabs(kev) > 0x1p19 ? copysign(0x1p19, kev) : kev));
    return true;
}

static bool tops_its_box(const struct image *image, int row, int col, int64_t top)
{
    for (int r = row - BOX; r <= row + BOX; r++) {
        for (int c = col - BOX; c <= col + BOX; c++) {
            int64_t level;
            bool earlier = r < row || (r == row && c < col);
            if (read_level(image, r, c, &level) && (level > top || (level == top && earlier)))
                return false;
        }
    }
    return true;
}

static struct sums sum_around(const struct image *image, int row, int col, int nearest, int farthest)
{
    struct sums sums = {.lowest = INT64_MAX, .highest = INT64_MIN};
    for (int r = row - farthest; r <= row + farthest; r++) {
        for (int c = col - farthest; c <= col + farthest; c++) {
            int64_t level;
            if ((abs(r - row) < nearest && abs(c - col) < nearest) || !read_level(image, r, c, &level))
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

static double signal_of(struct sums sums, double background)
{
    return (double)sums.levels - sums.pixels * background;
}

static bool test_seed(const struct peak_settings *settings, const struct image *image, int row, int col,
                      struct peak *peak)
{
    int64_t top;
    if (!read_level(image, row, col, &top) || !tops_its_box(image, row, col, top))
        return false;

    struct sums ring = sum_around(image, row, col, BOX + 1, RING);
    if (ring.pixels < 8)
        return false;
    ring.pixels -= 2;
    ring.levels -= ring.lowest + ring.highest;
    ring.squares -= ring.lowest * ring.lowest + ring.highest * ring.highest;
    double background = (double)ring.levels / ring.pixels;
    double noise_floor = LEVELS * (double)settings->noise_floor;
    double variance = fmax((double)ring.squares / ring.pixels - background * background,
                           noise_floor * fmax(noise_floor, background));

    struct sums core = sum_around(image, row, col, 0, CORE);
    struct sums neighbours = sum_around(image, row, col, 1, CORE);
    double snr = signal_of(core, background) / sqrt(core.pixels * variance);
    double intensity = signal_of(sum_around(image, row, col, 0, BOX), background) / LEVELS;
    *peak = (struct peak){(uint32_t)row, (uint32_t)col, (float)intensity, (float)snr};
    return snr >= settings->snr &&
           3 * signal_of(neighbours, background) > 2.0 * settings->snr * sqrt(neighbours.pixels * variance);
}

enum status reference_peaks(const struct peak_settings *settings, const float *image, uint32_t rows,
                            uint32_t cols, struct peak peaks[PEAKS_MAX], uint32_t *count, struct error *error)
{
    (void)error;
    const struct image whole = {image, (int)rows, (int)cols};
    const uint32_t pixels = rows * cols;
    *count = 0;
    for (uint32_t first = 0; first < pixels; first += GROUP) {
        const float *group = image + first;
        float last[GROUP];
        if (first + GROUP > pixels) {
            for (uint32_t i = 0; i < GROUP; i++)
                last[i] = first + i < pixels ? group[i] : 0;
            group = last;
        }
        bool seeds[GROUP] = {false};
        if (!find_seeds(settings, group, seeds))
            continue;
        for (uint32_t pixel = first; pixel < first + GROUP; pixel++) {
            struct peak peak;
            if (!seeds[pixel - first] ||
                !test_seed(settings, &whole, (int)(pixel / cols), (int)(pixel % cols), &peak))
                continue;
            if (*count < PEAKS_MAX)
                peaks[*count] = peak;
            ++*count;
        }
    }
    return STATUS_OK;
}
