/* The lossy codecs round values into bins. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base/portable.h"

struct quantiser {
    float bound, step, inverse_step;
};

/* This is LC's rule, which PFPL shares and which suits SZ3's decoder. It fails a value that is not finite, is
 * `radius` bins or more from 0, or would miss the bound. */
PORTABLE bool quantise(struct quantiser quantiser, float value, float radius, int32_t *bin)
{
    float scaled = value * quantiser.inverse_step;
    bool in_range = fabsf(scaled) < radius - 0.5f;
    /* roundf: with the float just below a half, no sum rounds up across a whole number. */
    float nudged = scaled + copysignf(0x1.fffffep-2f, scaled);
    uint32_t bits;
    memcpy(&bits, &nudged, sizeof bits);
    bits &= -(uint32_t)in_range; /* a branch would keep the CPU's loops from vectorising */
    memcpy(&nudged, &bits, sizeof bits);
    *bin = (int32_t)nudged;
    return in_range & (fabsf(value - (float)*bin * quantiser.step) <= quantiser.bound);
}
