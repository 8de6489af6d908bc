#include "common/base/random.h"

#include <math.h>
#include <pthread.h>

#include "common/base/random_blocks.h"
#include "common/base/steady_math.h"

static float quantiles[QUANTILE_STEPS];
static pthread_once_t quantiles_once = PTHREAD_ONCE_INIT;

VECTORISED static void fill_words(const struct random_stream *stream, uint32_t *words, size_t count)
{
    size_t done = 0;
    for (; done + RANDOM_GROUP_WORDS <= count; done += RANDOM_GROUP_WORDS)
        random_group(*stream, done / RANDOM_GROUP_WORDS, words + done);
    if (done == count)
        return;
    uint32_t last[RANDOM_GROUP_WORDS];
    random_group(*stream, done / RANDOM_GROUP_WORDS, last);
    memcpy(words + done, last, (count - done) * sizeof *words);
}

void random_words(const struct random_stream *stream, uint32_t *words, size_t count)
{
    fill_words(stream, words, count);
}

/* Solves P(|z| > x) = rank / 2^31 by Newton's method, from the most likely rank down. */
static void make_quantiles(void)
{
    double x = 0;
    for (uint32_t step = QUANTILE_STEPS; step-- > 0;) {
        double tail = float_of_bits((QUANTILE_FIRST_STEP + step) << QUANTILE_STEP_BITS) * 0x1p-31;
        for (int i = 0; i < 4; i++)
            x += (steady_erfc(x * M_SQRT1_2) - tail) * steady_exp(x * x / 2) * sqrt(M_PI_2);
        quantiles[step] = (float)x;
    }
}

const float *random_quantiles(void)
{
    pthread_once(&quantiles_once, make_quantiles);
    return quantiles;
}

float normal_of_word(uint32_t word)
{
    return interpolate_normal(random_quantiles(), word);
}

VECTORISED static void fill_normals(const struct random_stream *stream, float *values, size_t count)
{
    for (size_t done = 0; done < count; done += RANDOM_GROUP_WORDS) {
        uint32_t words[RANDOM_GROUP_WORDS];
        float normals[RANDOM_GROUP_WORDS];
        random_group(*stream, done / RANDOM_GROUP_WORDS, words);
        for (size_t i = 0; i < RANDOM_GROUP_WORDS; i++)
            normals[i] = interpolate_normal(quantiles, words[i]);
        if (count - done >= RANDOM_GROUP_WORDS)
            memcpy(values + done, normals, sizeof normals);
        else
            memcpy(values + done, normals, (count - done) * sizeof *values);
    }
}

void random_normals(const struct random_stream *stream, float *values, size_t count)
{
    pthread_once(&quantiles_once, make_quantiles);
    fill_normals(stream, values, count);
}
