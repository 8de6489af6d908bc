/* The hash sink keeps a sample where no two events have the same checksum. Written events are numbered from 0
 * and cut into stretches, and one event of each is kept. Stretches grow with the run, whose length the sink
 * does not know, so that a million events leave 272. */
#pragma once

#include <stdint.h>

enum {
    SAMPLE_STRETCHES_PER_DOUBLING = 16
};

struct stretch {
    uint64_t first, length;
};

static inline struct stretch sample_stretch_of(uint64_t number)
{
    uint64_t length = 1;
    while (number / length / 2 >= SAMPLE_STRETCHES_PER_DOUBLING)
        length *= 2;
    return (struct stretch){number - number % length, length};
}
