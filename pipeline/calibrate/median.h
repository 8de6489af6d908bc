/* Both back ends find a median by counting the values under a pivot, again and again. Unlike a partition,
 * that vectorises. The pivots decide only how long it takes: interpolated from a guess, about five do. A
 * search goes in rounds:
 *
 *     do {
 *         for (int probe = 0; probe < MEDIAN_PROBES && median_wants_probe(&search); probe++)
 *             median_take_miss(&search, probe, the number under search.pivot, less half of all);
 *     } while (!median_conclude(&search, the least not under search.low, the greatest under search.high));
 */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base/portable.h"

enum {
    MEDIAN_PROBES = 12 /* at most, in a round */
};

/* Keys are in the order of their values. */
PORTABLE uint32_t median_key(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ (bits >> 31 ? 0xFFFFFFFFu : 0x80000000u);
}

PORTABLE float median_value(uint32_t key)
{
    const uint32_t bits = key ^ (key >> 31 ? 0x80000000u : 0xFFFFFFFFu);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* One search leaves this for the next, of similar values. */
struct median_guess {
    float median;
    float spacing; /* of neighbouring values near it */
};

/* This takes so many values to lie within some tens of 0. */
PORTABLE struct median_guess median_first_guess(uint32_t count)
{
    const struct median_guess guess = {0, 40 / (float)count};
    return guess;
}

/* A pivot's miss is the number of values under it, less half of all. It is whole for an even count, and 0
 * between the two middle values. Only small misses need be exact. */
struct median_search {
    float largest; /* a median that is not smaller in size need not be exact */

    /* Until a probe has set `high`, it is a NaN, whose key lies above that of infinity. */
    float low, high;
    float low_miss, high_miss;

    float pivot, spacing;
    bool bisects; /* ties or infinities have defeated the first round, so later ones halve the keys' range */
    float first_miss, median;
};

PORTABLE struct median_search median_start(float count, float largest, struct median_guess guess)
{
    const struct median_search search = {largest,      -INFINITY,     NAN,   -count / 2, count / 2,
                                         guess.median, guess.spacing, false, 0,          0};
    return search;
}

PORTABLE float median_miss(uint32_t under, uint32_t count)
{
    return (float)(2 * (int64_t)under - count) / 2;
}

/* Tells whether the middle value is next to a bound, or the middle two are next to one each. */
PORTABLE bool median_is_enclosed(const struct median_search *search)
{
    return (search->low_miss == -0.5f) | (search->high_miss == 0.5f) |
           ((search->low_miss >= -1) & (search->high_miss <= 1));
}

PORTABLE bool median_is_too_large(const struct median_search *search)
{
    return (search->low >= search->largest) | (search->high <= -search->largest);
}

PORTABLE bool median_wants_probe(const struct median_search *search)
{
    return !(median_is_enclosed(search) | median_is_too_large(search));
}

/* These two only choose pivots, so a GPU may take its quickest instructions. */
PORTABLE float median_limit(float value, float largest)
{
#ifdef __CUDA_ARCH__
    return fminf(fmaxf(value, -largest), largest);
#else
    return value > -largest ? (value < largest ? value : largest) : -largest;
#endif
}

PORTABLE float median_ratio(float part, float whole)
{
#ifdef __CUDA_ARCH__
    return __fdividef(part, whole);
#else
    return part / whole;
#endif
}

PORTABLE float median_halfway(const struct median_search *search)
{
    const uint32_t low = median_key(search->low);
    return median_value(low + (median_key(search->high) - low) / 2);
}

/* It does no harm to go on probing when no probe is wanted, as lanes must that share a warp. */
PORTABLE void median_take_miss(struct median_search *search, int probe, float miss)
{
    if (miss <= 0) {
        search->low = search->pivot;
        search->low_miss = miss;
    }
    if (miss >= 0) {
        search->high = search->pivot;
        search->high_miss = miss;
    }
    search->first_miss = probe ? search->first_miss : miss;

    /* While one bound is missing, the steps towards it double. */
    const float part = 0.5f - search->low_miss, whole = part + search->high_miss + 0.5f;
    const float step = (search->high - search->low) * median_ratio(part, whole);
    const float onwards = median_limit(search->pivot - miss * search->spacing, search->largest);
    const float between = search->low + step;
    search->pivot = step < INFINITY ? between : onwards;
    if (search->bisects)
        search->pivot = median_halfway(search);
    search->spacing *= 2;
}

/* Tells whether search->median is known now. */
PORTABLE bool median_conclude(struct median_search *search, float least, float greatest)
{
    const bool is_enclosed = median_is_enclosed(search);
    const bool only_least = is_enclosed ? search->low_miss == -0.5f : search->low >= search->largest;
    const bool only_greatest = !only_least && (!is_enclosed || search->high_miss == 0.5f);
    search->median = ((only_greatest ? greatest : least) + (only_least ? least : greatest)) / 2;
    if (!median_wants_probe(search) || least == greatest)
        return true;
    search->low = least;
    search->high = median_value(median_key(greatest) + 1);
    search->pivot = median_halfway(search);
    search->bisects = true;
    return false;
}

/* The last spacing counts as four values' worth against the new one. */
PORTABLE struct median_guess median_next_guess(const struct median_search *search, struct median_guess last)
{
    const float median = median_limit(search->median, search->largest);
    const float spacing =
        median_ratio(fabsf(median - last.median) + 4 * last.spacing, fabsf(search->first_miss) + 4);
    const struct median_guess guess = {median, spacing > 0x1p-10f ? spacing : 0x1p-10f};
    return guess;
}
