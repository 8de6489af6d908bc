/* This is all the arithmetic between a shot and a pixel's word. The CPU and the GPU both compile it, and
 * differ only in the order in which they visit the pixels. It uses integers and exactly rounded operations,
 * so both get the same bytes. A change to what it gives needs a new SCENE_DRAWING_VERSION. */
#pragma once

#include <math.h>

#include "common/base/random_blocks.h"
#include "common/detector/detector.h"
#include "common/detector/truth.h"

/* Above this many expected photons a pixel is bright, and is not followed photon by photon. */
#define BRIGHT_PHOTONS 16.0f

/* In pixels, which is also in sigmas. */
#define SPOT_REACH 6.0f

/* In units of the read noise. */
#define COMMON_MODE 0.3f
#define NOISY_PIXEL_NOISE 5.0f

enum {
    MOST_PHOTONS = 64, /* in a pixel that is not bright */
    PLACE_BITS = 10,
    PLACES = 1 << PLACE_BITS, /* across a pixel, at which a photon can land */
    CHARGE_BITS = 15,
    PHOTON_CHARGE = 1 << CHARGE_BITS, /* Charge is whole numbers, so that it adds up alike in any order. */
    GRAIN_PIXELS = 2,                 /* on each side of a speckle's grain */
    RAMP_ROW_STEP = 3,
    RAMP_PANEL_STEP = 101,
};

enum pixel_kind {
    PIXEL_DISABLED, /* with its tile */
    PIXEL_STUCK,
    PIXEL_NOISY,
    PIXEL_GOOD,
};

struct sensor_tables {
    float quantiles[QUANTILE_STEPS];
    float reciprocals[MOST_PHOTONS + 1];
    uint32_t before_edge[PLACES]; /* by a photon's place: its charge on the lower side of the nearer edge */
};

struct sensor_range {
    float noise;     /* ADU rms */
    float threshold; /* photons above which a pixel takes this range; unused in the first */
    uint32_t field;  /* in the word */
};

/* The stage is all that stays the same from frame to frame. Its images are (panels, rows, cols), and lie in
 * the memory of whichever side draws. */
struct stage {
    uint64_t seed;
    uint32_t panels, rows, cols, bank_rows, bank_cols;
    uint32_t adc_shift, largest_adc, range_count;
    struct sensor_range ranges[DETECTOR_MAX_RANGES];
    float photon_kev;
    float mean_leak; /* the share of a pixel's photons that crosses each edge */
    bool is_pattern;

    uint32_t parts; /* of a grain's field: real and imaginary, of every mode; 0 without speckle */
    uint32_t grain_rows, grain_cols;
    float memory, freshness; /* the weights of the last frame's field and of the new kick */

    const struct sensor_tables *tables;
    const uint8_t *kinds;            /* enum pixel_kind */
    const float *mean, *pump_change; /* or NULL */
    const float *bases, *gains;      /* an image for each range; a base is a pedestal plus its offset */
};

/* A shot is what the panels of one frame share. */
struct shot {
    uint64_t frame;
    float pulse_scale, pump_scale;
    const struct bragg_spot *spots; /* sorted by panel and row */
    uint32_t spot_count;
};

/* Gives exp(-x), within 3 parts in a million up to BRIGHT_PHOTONS, and within 1% up to a spot's corners. */
PORTABLE float decay(float x)
{
    float small = -x / 32, left = 1;
    for (int order = 8; order > 0; order--)
        left = 1 + left * (small * (1 / (float)order));
    for (int i = 0; i < 5; i++)
        left *= left;
    return left;
}

/* Each scene's smooth light is one of these three. */
PORTABLE float plain_light(const struct shot *shot, float mean)
{
    return shot->pulse_scale * mean;
}

PORTABLE float pumped_light(const struct shot *shot, float mean, float change)
{
    return plain_light(shot, mean) * (1 + shot->pump_scale * change);
}

PORTABLE float speckled_light(float mean, float grain)
{
    return grain * mean;
}

/* A frame's speckle grows out of all before it, so going back means starting again. The fields are those of
 * the frame before `next_frame`, and this gives the first frame that they must yet go through. */
PORTABLE uint64_t speckle_start(uint64_t frame, uint64_t next_frame)
{
    return frame + 1 < next_frame ? 0 : next_frame;
}

PORTABLE float advance_field(const struct stage *stage, uint64_t frame, float field, float kick)
{
    return frame ? stage->memory * field + stage->freshness * kick : kick;
}

/* Gives a grain's light as a multiple of the mean. */
PORTABLE float grain_light(const struct shot *shot, const float *field, uint32_t parts)
{
    float intensity = 0;
    for (uint32_t part = 0; part < parts; part++)
        intensity += field[part] * field[part];
    return shot->pulse_scale / (float)parts * intensity;
}

struct spot_span {
    const struct bragg_spot *first, *end;
};

/* Finds the spots that reach a row. Their light is added in this order. */
PORTABLE struct spot_span spots_of_row(const struct shot *shot, uint32_t panel, uint32_t row)
{
    struct spot_span span = {shot->spots, shot->spots};
    uint32_t low = 0, high = shot->spot_count;
    if (!high)
        return span;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        const struct bragg_spot *spot = &shot->spots[middle];
        if (spot->panel < panel || (spot->panel == panel && (float)row - spot->row > SPOT_REACH))
            low = middle + 1;
        else
            high = middle;
    }
    while (high < shot->spot_count && shot->spots[high].panel == panel &&
           shot->spots[high].row - (float)row <= SPOT_REACH)
        high++;
    span.first += low;
    span.end += high;
    return span;
}

/* A spot lights the columns from the first of these to the second, which may lie beyond the panel. */
PORTABLE uint32_t spot_first_col(const struct bragg_spot *spot)
{
    return spot->col > SPOT_REACH ? (uint32_t)(spot->col - SPOT_REACH) : 0;
}

PORTABLE uint32_t spot_last_col(const struct bragg_spot *spot)
{
    return (uint32_t)(spot->col + SPOT_REACH);
}

PORTABLE float spot_light(const struct bragg_spot *spot, uint32_t row, uint32_t col)
{
    const float down = (float)(int32_t)row - spot->row, across = (float)(int32_t)col - spot->col;
    return spot->photons * decay((down * down + across * across) / 2) * (float)(1 / (2 * M_PI));
}

/* A search inverts the Poisson distribution. It finds no photon in a bright pixel. */
struct poisson_search {
    float mean, term, left;
};

PORTABLE struct poisson_search poisson_begin(float expected, uint32_t word)
{
    const float mean = float_of_bits(bits_of_float(expected) & -(uint32_t)(expected <= BRIGHT_PHOTONS));
    const struct poisson_search search = {mean, decay(mean), (float)(int32_t)(word >> 8) * 0x1p-24f};
    return search;
}

/* Step n takes 1 / n, and gives 1 if there are n photons or more. After a 0 it gives only 0. */
PORTABLE int32_t poisson_step(float mean, float *term, float *left, float reciprocal)
{
    *left -= *term;
    *term *= mean * reciprocal;
    /* Rounding can leave a remainder that the vanishing terms never use up. */
    return (*left >= 0) & (*term > 1e-8f);
}

/* The count is a normal variate with Poisson's skew (Cornish-Fisher). */
PORTABLE float bright_count(const float *quantiles, float expected, uint32_t word)
{
    const float z = interpolate_normal(quantiles, word);
    const float count = rintf(expected + sqrtf(expected) * z + (z * z - 1) * (1.0f / 6));
    return count > 0 ? count : 0;
}

PORTABLE uint8_t truth_count(int32_t dim, float bright)
{
    return (uint8_t)(dim + (int32_t)(bright < TRUTH_MOST_PHOTONS ? bright : (float)TRUTH_MOST_PHOTONS));
}

/* A photon's cloud falls on the four pixels around the nearest corner of its own. */
struct cloud {
    uint32_t down, across; /* 0 or 1: from the pixel's top left corner to that one */
    uint32_t top_left, top_right, bottom_left, bottom_right; /* charge */
};

PORTABLE struct cloud photon_cloud(const struct sensor_tables *tables, uint32_t word)
{
    const int32_t down = (int32_t)(word % PLACES), across = (int32_t)(word >> (32 - PLACE_BITS));
    const uint32_t top = tables->before_edge[down], left = tables->before_edge[across];
    const uint32_t both = (top * left + PHOTON_CHARGE / 2) >> CHARGE_BITS;
    const struct cloud cloud = {
        (uint32_t)down / (PLACES / 2),    (uint32_t)across / (PLACES / 2), both, top - both, left - both,
        PHOTON_CHARGE - top - left + both};
    return cloud;
}

PORTABLE float dim_photons(uint32_t charge)
{
    return (float)(int32_t)charge / PHOTON_CHARGE;
}

PORTABLE float blur(float leak, float before, float own, float after)
{
    return (1 - 2 * leak) * own + leak * (before + after);
}

/* Bright pixels give their neighbours the mean share. The arguments point into three rows of counts. */
PORTABLE float bright_photons(float leak, const float *above, const float *own, const float *below)
{
    return blur(leak, blur(leak, above[-1], above[0], above[1]), blur(leak, own[-1], own[0], own[1]),
                blur(leak, below[-1], below[0], below[1]));
}

/* Both arguments are standard normal variates. */
PORTABLE float common_mode(float of_bank, float of_row)
{
    return COMMON_MODE * (of_bank + of_row);
}

/* The result is in units of the read noise. */
PORTABLE float pixel_noise(uint32_t kind, float normal, float mode)
{
    const float noise = normal * (kind == PIXEL_NOISY ? NOISY_PIXEL_NOISE : 1) + mode;
    return kind > PIXEL_STUCK ? noise : 0;
}

PORTABLE float pixel_photons(uint32_t kind, float photons)
{
    return kind > PIXEL_STUCK ? photons : 0;
}

PORTABLE uint32_t pixel_word(const struct stage *stage, struct sensor_range range, float base, float gain,
                             float photons, float noise)
{
    const float largest = (float)(int32_t)stage->largest_adc;
    float adc = base + gain * (stage->photon_kev * photons) + range.noise * noise + 0.5f;
    /* Written so that NaN, from a user's constants, reads 0. */
    adc = adc > 0 ? adc : 0;
    adc = adc < largest ? adc : largest;
    return (uint32_t)(int32_t)adc << stage->adc_shift | range.field;
}

/* A reader can check this pattern with no golden data. Rows do not run on into each other, since a row of
 * 1024 would then bring the same words back every few rows, and hide an exchange of packets. */
PORTABLE uint32_t ramp_word(const struct stage *stage, uint64_t frame, uint32_t panel, uint32_t row,
                            uint32_t col)
{
    const uint32_t value = (uint32_t)frame + RAMP_PANEL_STEP * panel + RAMP_ROW_STEP * row + col;
    return (value & stage->largest_adc) << stage->adc_shift | stage->ranges[0].field;
}

/* An exposure says where the panels of consecutive shots go. */
struct exposure {
    uint32_t first_panel, panels;
    uint16_t *words;
    uint8_t *photons;                  /* or NULL */
    size_t frame_stride, panel_stride; /* of both, in pixels */
    float *fields;                     /* of speckle: (panels, grain_rows, grain_cols, parts) */
    float *grains;                     /* its light: (shots, panels, grain_rows, grain_cols) */
    uint64_t next_frame;               /* the fields are those of the one before */
};
