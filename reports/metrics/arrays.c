#include "common/base/util.h"
#include "reports/metrics/family.h"

/* Separate sums, which the compiler may keep in vectors without reordering any addition. */
enum {
    LANES = 16
};

static double sum_of_lanes(const double lanes[LANES])
{
    double sum = 0;
    for (size_t lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

VECTORISED double array_sum(const float *values, size_t count)
{
    double lanes[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += values[i + lane];
    double sum = sum_of_lanes(lanes);
    for (; i < count; i++)
        sum += values[i];
    return sum;
}

VECTORISED double array_dot(const float *a, const float *b, size_t count)
{
    double lanes[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] += (double)a[i + lane] * b[i + lane];
    double sum = sum_of_lanes(lanes);
    for (; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

VECTORISED void array_add_moments(struct moments *moments, const float *a, const float *b, size_t count)
{
    double as[LANES] = {0}, bs[LANES] = {0}, aa[LANES] = {0}, bb[LANES] = {0}, ab[LANES] = {0};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 1
        for (size_t lane = 0; lane < LANES; lane++) {
            double first = a[i + lane], second = b[i + lane];
            as[lane] += first;
            bs[lane] += second;
            aa[lane] += first * first;
            bb[lane] += second * second;
            ab[lane] += first * second;
        }
    moments->count += (double)i;
    moments->a += sum_of_lanes(as);
    moments->b += sum_of_lanes(bs);
    moments->aa += sum_of_lanes(aa);
    moments->bb += sum_of_lanes(bb);
    moments->ab += sum_of_lanes(ab);
    for (; i < count; i++)
        moments_add(moments, a[i], b[i]);
}

VECTORISED double array_count_both(const uint8_t *a, const uint8_t *b, size_t count)
{
    uint32_t both = 0;
    for (size_t i = 0; i < count; i++)
        both += a[i] & b[i];
    return both;
}

VECTORISED void array_add_pairs(struct pairs *pairs, const float *a, const uint8_t *a_valid, const float *b,
                                const uint8_t *b_valid, size_t count)
{
    /* A piece at a time, which stays in the cache. */
    float sums[1024];
    for (size_t first = 0; first < count; first += COUNT_OF(sums)) {
        size_t size = min_u64(COUNT_OF(sums), count - first);
        for (size_t i = first; i < first + size; i++)
            sums[i - first] = (float)(a_valid[i] & b_valid[i]) * (a[i] + b[i]);
        pairs->count += array_count_both(a_valid + first, b_valid + first, size);
        pairs->sums += array_sum(sums, size);
        pairs->products += array_dot(a + first, b + first, size);
    }
}

VECTORISED void array_add_negatives(struct magnitudes *magnitudes, const float *values, size_t count)
{
    uint64_t bits = 0;
    uint32_t found = 0;
    for (size_t i = 0; i < count; i++) {
        float value = -values[i];
        bits += value > 0 ? bits_of_float(value) : 0;
        found += value > 0;
    }
    magnitudes->count += found;
    magnitudes->bits += bits;
}

/* A float's bits rise with its logarithm, so their mean gives the geometric mean without one. */
double magnitudes_typical(const struct magnitudes *magnitudes)
{
    return magnitudes->count ? float_of_bits((uint32_t)(magnitudes->bits / magnitudes->count)) : 0;
}

void moments_add(struct moments *moments, double a, double b)
{
    moments->count++;
    moments->a += a;
    moments->b += b;
    moments->aa += a * a;
    moments->bb += b * b;
    moments->ab += a * b;
}

static struct moments central(const struct moments *raw)
{
    return (struct moments){.count = raw->count,
                            .aa = raw->aa - raw->a * raw->a / raw->count,
                            .bb = raw->bb - raw->b * raw->b / raw->count,
                            .ab = raw->ab - raw->a * raw->b / raw->count};
}

double moments_pearson(const struct moments *moments)
{
    struct moments about_mean = central(moments);
    return about_mean.ab / sqrt(about_mean.aa * about_mean.bb);
}

double moments_slope(const struct moments *moments)
{
    struct moments about_mean = central(moments);
    return moments->count > 2 ? about_mean.ab / about_mean.aa : NAN;
}

double moments_slope_error(const struct moments *moments)
{
    struct moments about_mean = central(moments);
    double residue = fmax(about_mean.bb - square(about_mean.ab) / about_mean.aa, 0);
    return sqrt(residue / (moments->count - 2) / about_mean.aa);
}
