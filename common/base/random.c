#include "common/base/random.h"

#include <Random123/threefry.h>
#include <math.h>
#include <pthread.h>

#include "common/base/util.h"

enum {
    ROUNDS = 13, /* Threefry-4x32 passes BigCrush from 12 on */
    LANES = 16,
    GROUP_WORDS = 4 * LANES,
    /* The quantile table is indexed by the leading bits of a float: 32 steps to each power of two. */
    STEP_BITS = 18,
    FIRST_STEP = (127 - 1) << (23 - STEP_BITS),
    STEPS = (32 << (23 - STEP_BITS)) + 2,
};

static float quantiles[STEPS];
static pthread_once_t quantiles_once = PTHREAD_ONCE_INIT;

/* Threefry needs no multiplication, so the lanes vectorise at any width. */
static void make_group(const struct random_stream *stream, size_t group, uint32_t words[GROUP_WORDS])
{
    threefry4x32_key_t key = {{(uint32_t)stream->seed, (uint32_t)(stream->seed >> 32),
                               (uint32_t)stream->frame, (uint32_t)(stream->frame >> 32)}};
    threefry4x32_ctr_t first = {{(uint32_t)group * LANES, stream->row, stream->panel, stream->purpose}};
    for (uint32_t lane = 0; lane < LANES; lane++) {
        threefry4x32_ctr_t counter = first;
        counter.v[0] += lane;
        threefry4x32_ctr_t block = threefry4x32_R(ROUNDS, counter, key);
        for (uint32_t i = 0; i < 4; i++)
            words[i * LANES + lane] = block.v[i];
    }
}

VECTORISED static void fill_words(const struct random_stream *stream, uint32_t *words, size_t count)
{
    for (size_t done = 0; done < count; done += GROUP_WORDS) {
        uint32_t group[GROUP_WORDS];
        make_group(stream, done / GROUP_WORDS, group);
        memcpy(words + done, group, min_u64(GROUP_WORDS, count - done) * sizeof *words);
    }
}

void random_words(const struct random_stream *stream, uint32_t *words, size_t count)
{
    fill_words(stream, words, count);
}

/* Solves P(|z| > x) = rank / 2^31 by Newton's method, from the most likely rank down. */
static void make_quantiles(void)
{
    double x = 0;
    for (uint32_t step = STEPS; step-- > 0;) {
        double tail = float_of_bits((FIRST_STEP + step) << STEP_BITS) * 0x1p-31;
        for (int i = 0; i < 6; i++)
            x += (erfc(x * M_SQRT1_2) - tail) * exp(x * x / 2) * sqrt(M_PI_2);
        quantiles[step] = (float)x;
    }
}

static float interpolate_normal(uint32_t word)
{
    uint32_t rank = bits_of_float((float)(int32_t)(word >> 1) + 0.5f);
    int32_t step = (int32_t)(rank >> STEP_BITS) - FIRST_STEP;
    float within = (float)(int32_t)(rank & ((1u << STEP_BITS) - 1)) / (1 << STEP_BITS);
    float size = quantiles[step] + within * (quantiles[step + 1] - quantiles[step]);
    return float_of_bits(bits_of_float(size) ^ word << 31);
}

float normal_of_word(uint32_t word)
{
    pthread_once(&quantiles_once, make_quantiles);
    return interpolate_normal(word);
}

VECTORISED static void fill_normals(const struct random_stream *stream, float *values, size_t count)
{
    for (size_t done = 0; done < count; done += GROUP_WORDS) {
        uint32_t words[GROUP_WORDS];
        float normals[GROUP_WORDS];
        make_group(stream, done / GROUP_WORDS, words);
        for (size_t i = 0; i < GROUP_WORDS; i++)
            normals[i] = interpolate_normal(words[i]);
        memcpy(values + done, normals, min_u64(GROUP_WORDS, count - done) * sizeof *values);
    }
}

void random_normals(const struct random_stream *stream, float *values, size_t count)
{
    pthread_once(&quantiles_once, make_quantiles);
    fill_normals(stream, values, count);
}
