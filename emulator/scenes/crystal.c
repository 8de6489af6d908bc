#include "emulator/scenes/crystal.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"

#define FINEST_SPACING 1.2

/* The reflections' widths: from crystal size in 1/angstrom, from mosaic spread and bandwidth as fractions. */
#define WIDTH_FROM_SIZE 2e-4
#define MOSAIC_SPREAD 5e-4
#define BANDWIDTH 1e-3

#define MEAN_SPOT_PHOTONS 2000.0
#define FAINTEST_SPOT_PHOTONS 1.0

/* In pixels, which is also in sigmas. */
#define SPOT_REACH 6.0f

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
        .photons = MEAN_SPOT_PHOTONS * exp(size) * brightness,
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
    uint32_t words[2];
    random_words(&(struct random_stream){.purpose = RANDOM_STRUCTURE_FACTOR, .row = reflection_key(h, k, l)},
                 words, COUNT_OF(words));
    /* This product is the same under the rotations of 422, changes its sign under inversion, and is 0 for the
     * centric reflections. */
    double mean = -log(uniform_of_word(words[0])), hand = (double)h * k * l * (h * h - k * k);
    if (hand == 0 || anomalous == 0)
        return mean;
    return square(sqrt(mean) + copysign(anomalous / 2, hand) * normal_of_word(words[1]));
}

/* How much of a reflection meets the Ewald sphere, times its fall-off with resolution. */
static double excitation(struct vector g, double wavelength, double b_factor)
{
    double g2 = square(g.x) + square(g.y) + square(g.z);
    double miss = sqrt(g2 + 2 * g.z / wavelength + 1 / square(wavelength)) - 1 / wavelength;
    double width2 =
        square(WIDTH_FROM_SIZE) + square(MOSAIC_SPREAD) * g2 + square(BANDWIDTH * wavelength * g2 / 2);
    return square(miss) > 25 * width2 ? 0 : exp(-square(miss) / (2 * width2) - b_factor * g2 / 2);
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
    double excited = excitation(g, geometry->beam.wavelength, crystal->b_factor),
           forward = g.z + 1 / geometry->beam.wavelength;
    if (excited == 0 || forward <= 0)
        return false;
    struct point point = {geometry->beam.distance * g.x / forward, geometry->beam.distance * g.y / forward};
    if (!geometry_find(geometry, point, &spot->panel, &spot->row, &spot->col))
        return false;
    double factor = structure_factor(h, k, l, crystal->anomalous);
    spot->photons = (float)(crystal->photons * factor * excited);
    double g2 = square(g.x) + square(g.y) + square(g.z), fall_off = exp(-crystal->b_factor * g2 / 2);
    spot->h = (int16_t)h;
    spot->k = (int16_t)k;
    spot->l = (int16_t)l;
    spot->resolution = (float)sqrt(g2);
    spot->intensity = (float)(factor * fall_off);
    spot->partiality = (float)(excited / fall_off);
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

static enum status diffract_line(const struct crystal *crystal, const struct geometry *geometry, int h, int k,
                                 struct spot_list *list, struct error *error)
{
    double line_g2 = (h * h + k * k) / square(CELL_A), line_z = h * crystal->a.z + k * crystal->b.z;
    double room = 1 / square(FINEST_SPACING) - line_g2;
    if (room < 0)
        return STATUS_OK;
    for (int last = (int)(CELL_C * sqrt(room)), l = -last; l <= last; l++) {
        /* This is the miss to first order, and it rules out nearly all of the lattice. */
        double g2 = line_g2 + l * l * (1 / square(CELL_C));
        if (fabs(line_z + l * crystal->c.z + g2 * geometry->beam.wavelength / 2) > 0.01)
            continue;
        struct bragg_spot spot;
        if (reflect(crystal, geometry, h, k, l, &spot))
            TRY(append(list, &spot, error));
    }
    return STATUS_OK;
}

enum status crystal_diffract(const struct geometry *geometry, const struct scene_settings *scene,
                             uint64_t frame, double brightness, struct spot_list *list, struct error *error)
{
    struct crystal crystal = draw_crystal(scene, frame, brightness);
    int last = (int)(CELL_A / FINEST_SPACING);
    list->count = 0;
    list->crystal_scale = (float)crystal.photons;
    for (int h = -last; h <= last; h++)
        for (int k = -last; k <= last; k++)
            TRY(diffract_line(&crystal, geometry, h, k, list, error));
    if (list->count)
        qsort(list->spots, list->count, sizeof *list->spots, compare_spots);
    return STATUS_OK;
}

void crystal_draw_row(const struct spot_list *list, uint32_t panel, uint32_t row, uint32_t cols,
                      float *photons)
{
    for (size_t i = 0; i < list->count && list->spots[i].panel <= panel; i++) {
        const struct bragg_spot *spot = &list->spots[i];
        float down = (float)row - spot->row;
        if (spot->panel != panel || fabsf(down) > SPOT_REACH)
            continue;
        uint64_t end = min_u64((uint64_t)(spot->col + SPOT_REACH) + 1, cols);
        for (uint64_t col = (uint64_t)fmaxf(spot->col - SPOT_REACH, 0); col < end; col++) {
            float across = (float)col - spot->col;
            photons[col] += spot->photons * expf(-(down * down + across * across) / 2) / (float)(2 * M_PI);
        }
    }
}
