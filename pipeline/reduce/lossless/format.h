/* The two back ends' encoders of `lossless` add this to `pack`. docs/reference/codecs.md is the
 * specification. */
#pragma once

#include "pipeline/reduce/pack/format.h"

struct lossless_prediction {
    const uint16_t *words; /* (panel, padded pixels) */
};

PORTABLE int32_t lossless_biased_bin(uint32_t word, uint32_t adc_shift, uint32_t predicted)
{
    return PACK_BIN_ZERO + (int16_t)((word * 0x10001 >> adc_shift) - predicted);
}
