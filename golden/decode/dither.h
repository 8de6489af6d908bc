/* `dither` and `photon` draw their dither from Philox-4x32-7, by a stream's origin. */
#pragma once

#include "common/base/random123_setup.h"

#ifdef __CUDACC__
extern "C++" {
#include <Random123/philox.h>
}
#else
#include <Random123/philox.h>
#endif

#include "golden/decode/parts.h"

PORTABLE philox4x32_ctr_t dither_words(const struct stream_claims *origin, uint32_t number)
{
    const philox4x32_ctr_t counter = {{number, origin->panel, 0, 0}};
    const philox4x32_key_t key = {{(uint32_t)origin->timestamp, (uint32_t)(origin->timestamp >> 32)}};
    return philox4x32_R(7, counter, key);
}
