/* The hash sink keeps a sample where no two events have the same checksum. Written events are numbered from 0
 * and cut into stretches, and one event of each is kept. Stretches grow with the run, whose length the sink
 * does not know, so that a million events leave 272. */
#pragma once

#include <stdint.h>
#include <xxhash.h>

enum {
    SAMPLE_STRETCHES_PER_DOUBLING = 16
};

struct stretch {
    uint64_t first, length;
};

static inline struct stretch sample_stretch_of(uint64_t number)
{
    uint64_t length = UINT64_C(1) << (63 - __builtin_clzll(number / SAMPLE_STRETCHES_PER_DOUBLING | 1));
    return (struct stretch){number - number % length, length};
}

static inline uint64_t sample_pick(struct stretch stretch, uint64_t seed)
{
    return stretch.first +
           (XXH3_64bits_withSeed(&stretch.first, sizeof stretch.first, seed) & (stretch.length - 1));
}
