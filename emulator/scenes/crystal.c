#include "emulator/scenes/crystal.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random_blocks.h"
#include "common/base/steady_math.h"

#define FINEST_SPACING 1.2

/* The reflections' widths: from crystal size in 1/angstrom, from mosaic spread and bandwidth as fractions. */
#define WIDTH_FROM_SIZE 2e-4
#define MOSAIC_SPREAD 5e-4
#define BANDWIDTH 1e-3

#define MEAN_SPOT_PHOTONS 2000.0
#define FAINTEST_SPOT_PHOTONS 1.0

/* A reflection that misses the Ewald sphere by more of its widths than this is dark. */
#define FARTHEST_MISS 5.0

enum {
    LARGEST_H = 65, /* CELL_A / FINEST_SPACING, which is 65.96 */
    LINES = 2 * LARGEST_H + 1,
};

/* z runs along the beam. */
struct vector {
    double x, y, z;
};

struct crystal {
    struct vector a, b, c; /* the reciprocal axes */
    double photons;
    double b_factor, anomalous;
};

static double square(double value)
{
    return value * value;
}

static struct crystal draw_crystal(const struct scene_settings *scene, uint64_t frame, double brightness)
{
    /* Four normal variates, as a quaternion, give every rotation the same chance. */
    float normals[5];
    random_normals(&(struct random_stream){.seed = scene->seed, .frame = frame, .purpose = RANDOM_CRYSTAL},
                   normals, COUNT_OF(normals));
    double w = normals[0], x = normals[1], y = normals[2], z = normals[3], size = normals[4];
    double norm = w * w + x * x + y * y + z * z, a = 1 / (CELL_A * norm), c = 1 / (CELL_C * norm);
    return (struct crystal){
        .a = {a * (w * w + x * x - y * y - z * z), a * 2 * (x * y + w * z), a * 2 * (x * z - w * y)},
        .b = {a * 2 * (x * y - w * z), a * (w * w - x * x + y * y - z * z), a * 2 * (y * z + w * x)},
        .c = {c * 2 * (x * z + w * y), c * 2 * (y * z - w * x), c * (w * w - x * x - y * y + z * z)},
        .photons = MEAN_SPOT_PHOTONS * steady_exp(size) * brightness,
        .b_factor = scene->b_factor,
        .anomalous = scene->anomalous};
}

/* A unit exponential that belongs to the molecule: equal for reflections related by symmetry, whatever the
 * seed, and 0 where the screw axes forbid one. The amplitudes of Friedel mates differ by a normal variate
 * whose rms is `anomalous`. */
static double structure_factor(int h, int k, int l, double anomalous)
{
    uint32_t major = max_u64(abs(h), abs(k)), minor = min_u64(abs(h), abs(k));
    if ((major == 0 && (l == 0 || l % 4)) || (minor == 0 && l == 0 && major % 2))
        return 0;
    const struct random_stream stream = {.purpose = RANDOM_STRUCTURE_FACTOR, .row = reflection_key(h, k, l)};
    const double mean = -steady_log(uniform_of_word(random_block(&stream, 0).v[0]));
    /* This product is the same under the rotations of 422, changes its sign under inversion, and is 0 for the
     * centric reflections. */
    const double hand = (double)h * k * l * (h * h - k * k);
    if (hand == 0 || anomalous == 0)
        return mean;
    return square(sqrt(mean) + copysign(anomalous / 2, hand) * normal_of_word(random_block(&stream, 1).v[0]));
}

/* `g2` is the square of the reflection's 1/d. */
static double squared_width(double g2, double wavelength)
{
    return square(WIDTH_FROM_SIZE) + square(MOSAIC_SPREAD) * g2 + square(BANDWIDTH * wavelength * g2 / 2);
}

static enum status append(struct spot_list *list, const struct bragg_spot *spot, struct error *error)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        struct bragg_spot *spots = realloc(list->spots, capacity * sizeof *spots);
        if (!spots)
            return FAIL_NO_MEMORY(error);
        list->spots = spots;
        list->capacity = capacity;
    }
    list->spots[list->count++] = *spot;
    return STATUS_OK;
}

static bool reflect(const struct crystal *crystal, const struct geometry *geometry, int h, int k, int l,
                    struct bragg_spot *spot)
{
    struct vector g = {h * crystal->a.x + k * crystal->b.x + l * crystal->c.x,
                       h * crystal->a.y + k * crystal->b.y + l * crystal->c.y,
                       h * crystal->a.z + k * crystal->b.z + l * crystal->c.z};
    const double wavelength = geometry->beam.wavelength, forward = g.z + 1 / wavelength;
    const double g2 = square(g.x) + square(g.y) + square(g.z), width2 = squared_width(g2, wavelength);
    const double miss = sqrt(g2 + 2 * g.z / wavelength + 1 / square(wavelength)) - 1 / wavelength;
    if (g2 > 1 / square(FINEST_SPACING) || square(miss) > square(FARTHEST_MISS) * width2 || forward <= 0)
        return false;
    struct point point = {geometry->beam.distance * g.x / forward, geometry->beam.distance * g.y / forward};
    if (!geometry_find(geometry, point, &spot->panel, &spot->row, &spot->col))
        return false;
    const double partiality = steady_exp(-square(miss) / (2 * width2));
    const double intensity =
        structure_factor(h, k, l, crystal->anomalous) * steady_exp(-crystal->b_factor * g2 / 2);
    spot->photons = (float)(crystal->photons * intensity * partiality);
    spot->h = (int16_t)h;
    spot->k = (int16_t)k;
    spot->l = (int16_t)l;
    spot->resolution = (float)sqrt(g2);
    spot->intensity = (float)intensity;
    spot->partiality = (float)partiality;
    return spot->photons >= FAINTEST_SPOT_PHOTONS;
}

/* A total order, so that a panel's spots add up alike whatever other panels there are. */
static int compare_spots(const void *first, const void *second)
{
    const struct bragg_spot *a = first, *b = second;
    if (a->panel != b->panel)
        return a->panel < b->panel ? -1 : 1;
    if (a->row != b->row)
        return a->row < b->row ? -1 : 1;
    return (a->col > b->col) - (a->col < b->col);
}

/* Only reflections within `reach` of the origin, and within `slack` of the Ewald sphere, can make a spot. */
struct search {
    double wavelength, reach, slack;
};

/* A line of the lattice passes through the sphere twice at most. These are the spans of l there, by k. */
struct crossings {
    int first[2][LINES], last[2][LINES];
};

static double at_least(double value, double least)
{
    return value > least ? value : least;
}

/* Rounds up the start of a span that is cut off at -limit and limit. With signs turned, it does the end. */
static int round_span_start(double l, double limit)
{
    const double within = at_least(-at_least(-l, -limit - 1), -limit);
    return LINES - (int)(LINES - within);
}

/* To first order the miss is g.z + g2 x wavelength / 2, which along a line is a parabola in l. */
VECTORISED static void find_crossings(const struct crystal *crystal, struct search search, int h, int last_k,
                                      struct crossings *restrict crossings)
{
    const double flatness = 2 * square(CELL_C) / search.wavelength, vertex = -crystal->c.z * flatness / 2;
    const double lowest_of_h = h * crystal->a.z - square(vertex) / flatness, step = crystal->b.z;
    for (int i = 0; i <= 2 * last_k; i++) {
        const int k = i - last_k;
        const double line_g2 = (h * h + k * k) * (1 / square(CELL_A));
        const double lowest = lowest_of_h + k * step + line_g2 * search.wavelength / 2;
        const double outer = sqrt(at_least((search.slack - lowest) * flatness, 0));
        const double inner = sqrt(at_least((-search.slack - lowest) * flatness, 0));
        const double limit = CELL_C * sqrt(at_least(square(search.reach) - line_g2, 0));
        const int last = -round_span_start(inner - vertex, limit),
                  first = round_span_start(vertex + inner, limit);
        crossings->first[0][i] = round_span_start(vertex - outer, limit);
        crossings->last[0][i] = last;
        crossings->first[1][i] = first > last ? first : last + 1;
        crossings->last[1][i] = -round_span_start(-vertex - outer, limit);
    }
}

static enum status diffract_plane(const struct crystal *crystal, const struct geometry *geometry,
                                  struct search search, int h, struct spot_list *list, struct error *error)
{
    const int last_k = (int)sqrt(at_least(square(search.reach * CELL_A) - h * h, 0));
    struct crossings crossings;
    struct bragg_spot spot = {0};
    find_crossings(crystal, search, h, last_k, &crossings);
    for (int side = 0; side < 2; side++)
        for (int i = 0; i <= 2 * last_k; i++)
            for (int l = crossings.first[side][i]; l <= crossings.last[side][i]; l++)
                if (reflect(crystal, geometry, h, i - last_k, l, &spot))
                    TRY(append(list, &spot, error));
    return STATUS_OK;
}

/* The search is wider than it need be by a part in ten thousand, so that its own rounding loses nothing. */
static struct search plan_search(const struct geometry *geometry)
{
    const double wavelength = geometry->beam.wavelength, finest = 1 / FINEST_SPACING;
    const double seen = geometry_largest_q(geometry) / (2 * M_PI);
    const double reach = fmin(seen + FARTHEST_MISS * sqrt(squared_width(square(finest), wavelength)), finest);
    const double miss = FARTHEST_MISS * sqrt(squared_width(square(reach), wavelength));
    return (struct search){wavelength, 1.0001 * reach, 1.0001 * (miss + square(miss) * wavelength / 2)};
}

enum status crystal_diffract(const struct geometry *geometry, const struct scene_settings *scene,
                             uint64_t frame, double brightness, struct spot_list *list, float *scale,
                             struct error *error)
{
    const struct crystal crystal = draw_crystal(scene, frame, brightness);
    const struct search search = plan_search(geometry);
    const int last_h = (int)(search.reach * CELL_A);
    *scale = (float)crystal.photons;
    for (int h = -last_h; h <= last_h; h++)
        TRY(diffract_plane(&crystal, geometry, search, h, list, error));
    if (list->count)
        qsort(list->spots, list->count, sizeof *list->spots, compare_spots);
    return STATUS_OK;
}
