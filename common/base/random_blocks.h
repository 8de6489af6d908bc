/* This is the generator behind random.h, for kernels and for callers that want a word or two. A stream is cut
 * into groups of 64 words. Each of a group's 16 lanes makes one block, which has its words lane, lane + 16,
 * lane + 32 and lane + 48. C++ includes this outside extern "C". */
#pragma once

#include "common/base/random123_setup.h"

#include <Random123/threefry.h>

#include "common/base/random.h"
#include "common/base/util.h"

enum {
    RANDOM_ROUNDS = 13, /* Threefry-4x32 passes BigCrush from 12 on */
    RANDOM_LANES = 16,
    RANDOM_BLOCK_WORDS = 4,
    RANDOM_GROUP_WORDS = RANDOM_BLOCK_WORDS * RANDOM_LANES,
    /* The quantile table is indexed by the leading bits of a float: 32 steps to each power of two. */
    QUANTILE_STEP_BITS = 18,
    QUANTILE_FIRST_STEP = (127 - 1) << (23 - QUANTILE_STEP_BITS),
    QUANTILE_STEPS = (32 << (23 - QUANTILE_STEP_BITS)) + 2,
};

/* `block` is 16 x group + lane. */
PORTABLE threefry4x32_ctr_t random_block(const struct random_stream *stream, uint32_t block)
{
    const threefry4x32_key_t key = {{(uint32_t)stream->seed, (uint32_t)(stream->seed >> 32),
                                     (uint32_t)stream->frame, (uint32_t)(stream->frame >> 32)}};
    const threefry4x32_ctr_t counter = {{block, stream->row, stream->panel, (uint32_t)stream->purpose}};
    return threefry4x32_R(RANDOM_ROUNDS, counter, key);
}

/* Threefry needs no multiplication, so the lanes vectorise at any width. */
static inline void random_group(struct random_stream stream, size_t group, uint32_t words[RANDOM_GROUP_WORDS])
{
    for (uint32_t lane = 0; lane < RANDOM_LANES; lane++) {
        const threefry4x32_ctr_t block = random_block(&stream, (uint32_t)group * RANDOM_LANES + lane);
        for (uint32_t i = 0; i < RANDOM_BLOCK_WORDS; i++)
            words[i * RANDOM_LANES + lane] = block.v[i];
    }
}

/* Gives QUANTILE_STEPS values, which last as long as the process. */
const float *random_quantiles(void);

PORTABLE float interpolate_normal(const float *quantiles, uint32_t word)
{
    const uint32_t rank = bits_of_float((float)(int32_t)(word >> 1) + 0.5f);
    const int32_t step = (int32_t)(rank >> QUANTILE_STEP_BITS) - QUANTILE_FIRST_STEP;
    const float within =
        (float)(int32_t)(rank & ((1u << QUANTILE_STEP_BITS) - 1)) / (1 << QUANTILE_STEP_BITS);
    const float size = quantiles[step] + within * (quantiles[step + 1] - quantiles[step]);
    return float_of_bits(bits_of_float(size) ^ word << 31);
}
