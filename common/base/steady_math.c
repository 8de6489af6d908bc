#include "common/base/steady_math.h"

#include <math.h>

#include "common/base/util.h"

/* The high parts end in so many zeros that their whole multiples are exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define HALF_PI_HIGH 0x1.921fb544p0
#define HALF_PI_LOW 0x1.0b4611a626331p-34

enum {
    FRACTION_BITS = 52,
    EXPONENT_BIAS = 1023,
};

static const double inverse_factorials[] = {1.0,
                                            1.0,
                                            1.0 / 2,
                                            1.0 / 6,
                                            1.0 / 24,
                                            1.0 / 120,
                                            1.0 / 720,
                                            1.0 / 5040,
                                            1.0 / 40320,
                                            1.0 / 362880,
                                            1.0 / 3628800,
                                            1.0 / 39916800,
                                            1.0 / 479001600,
                                            1.0 / 6227020800,
                                            1.0 / 87178291200,
                                            1.0 / 1307674368000,
                                            1.0 / 20922789888000};

static int nearest_whole(double x)
{
    return (int)(x + copysign(0.5, x));
}

static double power_of_two(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + EXPONENT_BIAS) << FRACTION_BITS;
    return load_f64(&bits);
}

/* Sums every other term of the exponential's series, from `last` down, as a polynomial in `square`. */
static double half_series(int last, double square)
{
    double sum = inverse_factorials[last];
    for (int order = last - 2; order >= 0; order -= 2)
        sum = inverse_factorials[order] + sum * square;
    return sum;
}

double steady_exp(double x)
{
    if (x < -700)
        return 0;
    const int twos = nearest_whole(x * M_LOG2E);
    const double rest = x - twos * LN2_HIGH - twos * LN2_LOW;
    return (half_series(12, rest * rest) + rest * half_series(13, rest * rest)) * power_of_two(twos);
}

/* log x = 2 atanh((x - 1) / (x + 1)), whose series is short once x is near 1. */
double steady_log(double x)
{
    const double scaled = x * M_SQRT2;
    const int twos = (int)(load_u64(&scaled) >> FRACTION_BITS) - EXPONENT_BIAS;
    const double near_one = x * power_of_two(-twos), ratio = (near_one - 1) / (near_one + 1);
    double sum = 0;
    for (int order = 21; order > 0; order -= 2)
        sum = 1.0 / order + sum * (ratio * ratio);
    return twos * LN2_HIGH + (twos * LN2_LOW + 2 * ratio * sum);
}

void steady_sincos(double angle, double *sine, double *cosine)
{
    const int quarters = nearest_whole(angle * M_2_PI);
    const double rest = angle - quarters * HALF_PI_HIGH - quarters * HALF_PI_LOW;
    const double odd = rest * half_series(15, -rest * rest), even = half_series(16, -rest * rest);
    const double turned[4] = {odd, even, -odd, -even};
    *sine = turned[(unsigned)quarters % 4];
    *cosine = turned[(unsigned)(quarters + 1) % 4];
}

/* This sums erf's series near 0, and Laplace's continued fraction further out. */
double steady_erfc(double x)
{
    const double density = M_2_SQRTPI * steady_exp(-x * x);
    if (x < 2) {
        double sum = 0, term = x;
        for (int order = 3; sum + term != sum; order += 2) {
            sum += term;
            term *= 2 * x * x / order;
        }
        return 1 - density * sum;
    }
    double fraction = x;
    for (int depth = 10 + (int)(200 / (x * x)); depth > 0; depth--)
        fraction = x + depth * 0.5 / fraction;
    return density / (2 * fraction);
}
