/* Random numbers are counter-based: a word depends on its stream and its place in it, never on earlier
 * calls. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Each use of random numbers has a stream of its own. Add new uses at the end, so that the frames of the
 * others stay the same. */
enum random_purpose {
    RANDOM_PEDESTAL,
    RANDOM_GAIN,
    RANDOM_BAD_PIXEL,
    RANDOM_READ_NOISE,
    RANDOM_BANK_MODE,
    RANDOM_ROW_MODE,
    RANDOM_PHOTON_COUNT,
    RANDOM_PHOTON_PLACE,
    RANDOM_PULSE,
    RANDOM_CRYSTAL,
    RANDOM_STRUCTURE_FACTOR,
    RANDOM_SPECKLE,
    RANDOM_FAULT_EVENT,
    RANDOM_FAULT_PLACE,
};

struct random_stream {
    uint64_t seed, frame;
    enum random_purpose purpose;
    uint32_t panel, row;
};

/* Gives the first `count` words of the stream. */
void random_words(const struct random_stream *stream, uint32_t *words, size_t count);

/* Gives the same words as standard normal variates, the largest of which is 6.3. */
void random_normals(const struct random_stream *stream, float *values, size_t count);
float normal_of_word(uint32_t word);

/* The result lies between 0 and 1, and is never either. */
static inline double uniform_of_word(uint32_t word)
{
    return (word + 0.5) * 0x1p-32;
}
