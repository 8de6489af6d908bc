/* The two back ends' encoders of `dither` add this to `pack`. docs/reference/codecs.md is the specification.
 */
#pragma once

#include "common/base/random123_setup.h"

#include <Random123/philox.h>
#include <string.h>

#include "pipeline/reduce/pack/format.h"

enum {
    DITHER_PANEL_OFFSET = 12,
    DITHER_KEY_OFFSET = 16,
    DITHER_PREFIX_BYTES = 24,
    DITHER_ROUNDS = 7,      /* Philox-4x32 passes BigCrush from 7 on */
    DITHER_DRAW_VALUES = 8, /* 16 bits each */
};

/* Draws the bits for the values from DITHER_DRAW_VALUES x `index` on. */
PORTABLE philox4x32_ctr_t dither_draw(uint64_t key, uint32_t panel, uint32_t index)
{
    const philox4x32_ctr_t counter = {{index, panel, 0, 0}};
    const philox4x32_key_t halves = {{(uint32_t)key, (uint32_t)(key >> 32)}};
    return philox4x32_R(DITHER_ROUNDS, counter, halves);
}

/* Does as pack_biased_bin() after adding (random + 1/2) / 2^16 - 1/2, which is made in the bits of 1.0. */
PORTABLE float dither_biased_bin(float value, float inverse_step, uint16_t random)
{
    const uint32_t bits = 0x3F800040u | (uint32_t)random << 7;
    float above_one;
    memcpy(&above_one, &bits, sizeof bits);
    return (value * inverse_step + (above_one - 1.5f)) + 0x1.8p23f;
}
