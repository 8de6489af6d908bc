/* This holds decoded values to the promise of `photon` (docs/reference/photon.md). Which promise a run has
 * follows from its original values, and never from what the stream says. */
#pragma once

#include <math.h>

#include "common/base/util.h"
#include "common/reduction/codec.h"

/* Sets `broken` to 1 for each value that breaks the promise, and to 0 for the others. Where the codec's input
 * is known only to within `tolerance` keV, the widest promise applies, and that much more. */
void photon_find_broken(struct photon_settings settings, double tolerance, const float *original,
                        const float *decoded, size_t count, uint8_t *broken);

/* The rest are its steps, for one group each. The last run of a stream is filled up with zeros. */
enum {
    PROMISED_RUN = 128, /* values */
    PROMISED_GROUP = 16,
    PROMISED_GROUPS = PROMISED_RUN / PROMISED_GROUP,
    PROMISED_LARGEST_COUNT = 2047,
    PROMISED_LARGEST_LEVEL = 15,
};

/* These allow for the encoder's and the decoder's float32 roundings. */
#define PROMISED_BOUND_SLACK 1.003
#define PROMISED_SUM_SLACK 0.05
#define PROMISED_SQUARES_SLACK 0.02

/* A kernel keeps a group in registers only if its loops are unrolled, and GCC vectorises them only if they
 * are not. */
#if defined(__CUDACC__) || defined(__clang__)
#define OVER_GROUP UNROLLED
#else
#define OVER_GROUP _Pragma("GCC unroll 1")
#endif

/* All but the first are in photons. */
struct photon_rule {
    double per_kev, tolerance;
    double bright_level, squares_per_level;
    double root_step, fine_bound;
};

struct photon_rule photon_rule_of(struct photon_settings settings, double tolerance);

/* The masks have a bit for each value. */
struct promised_group {
    double level, squares;
    double error_sum;    /* of the values that are in neither mask */
    uint32_t uncounted;  /* these have no count, and may not change */
    uint32_t miscounted; /* these have changed their count */
};

enum promise_kind {
    PROMISED_COUNTS,
    PROMISED_SUM_BROKEN, /* the counts were kept, but not the run's sum */
    PROMISED_ROOT,
    PROMISED_FINE,
    PROMISED_LOOSELY,
};

/* The condition is 1 or 0. With a branch in place of this, the loop below would not vectorise. */
PORTABLE double zero_unless(uint64_t condition, double value)
{
    const uint64_t bits = load_u64(&value) & (0 - condition);
    return load_f64(&bits);
}

PORTABLE struct promised_group promised_describe(const struct photon_rule *rule, const float *original,
                                                 const float *decoded)
{
    double squares[PROMISED_GROUP], errors[PROMISED_GROUP], levels[PROMISED_GROUP];
    const double most = PROMISED_LARGEST_LEVEL;
    uint64_t counted = 0, kept = 0;
    OVER_GROUP
    for (uint64_t i = 0; i < PROMISED_GROUP; i++) {
        const double before = original[i] * rule->per_kev, after = decoded[i] * rule->per_kev;
        const double count = rint(before), remainder = before - count;
        const uint64_t has_count = fabs(count) <= PROMISED_LARGEST_COUNT;
        const uint64_t keeps_count = has_count & ((uint64_t)(fabs(after - count) < 0.5) | (after == before));
        levels[i] = zero_unless(has_count, copysign(fabs(count) < most ? fabs(count) : most, count));
        squares[i] = zero_unless(has_count, remainder * remainder);
        errors[i] = zero_unless(keeps_count, after - before);
        counted |= has_count << i;
        kept |= keeps_count << i;
    }
    struct promised_group group = {0, 0, 0, (uint16_t)~counted, (uint32_t)(counted & ~kept)};
    UNROLLED
    for (uint32_t i = 0; i < PROMISED_GROUP; i++) {
        group.level += levels[i];
        group.squares += squares[i];
        group.error_sum += errors[i];
    }
    return group;
}

/* Takes all groups of a run. One at the very border between counted and fine may keep either promise. */
PORTABLE enum promise_kind promised_choose(const struct photon_rule *rule,
                                           const struct promised_group *groups)
{
    if (rule->tolerance > 0)
        return PROMISED_LOOSELY;
    double level = 0, squares = 0, error_sum = 0;
    bool all_bright = true, miscounts = false;
    for (uint32_t i = 0; i < PROMISED_GROUPS; i++) {
        level += groups[i].level;
        squares += groups[i].squares;
        error_sum += groups[i].error_sum;
        all_bright &= 16 * groups[i].level >= rule->bright_level;
        miscounts |= groups[i].miscounted != 0;
    }
    if (level >= rule->bright_level && all_bright)
        return PROMISED_ROOT;
    const double most_squares = fmax(PROMISED_RUN / 16.0, level * rule->squares_per_level);
    const bool keeps_sum = fabs(error_sum) <= 0.5 + PROMISED_SUM_SLACK;
    if (squares > most_squares + PROMISED_SQUARES_SLACK ||
        ((miscounts || !keeps_sum) && squares > most_squares - PROMISED_SQUARES_SLACK))
        return PROMISED_FINE;
    return miscounts || keeps_sum ? PROMISED_COUNTS : PROMISED_SUM_BROKEN;
}

PORTABLE double promised_root_bound(const struct photon_rule *rule, double photons)
{
    const double step = rule->root_step;
    const double bound = step * sqrt(fabs(photons + 0.25)) + step * step / 6;
    return photons > -0.25 ? bound : 0;
}

/* Gives 1 or 0. */
PORTABLE uint64_t promised_exceeds(const struct photon_rule *rule, float original, float decoded,
                                   double bound)
{
    const double error = fabs(decoded * rule->per_kev - original * rule->per_kev);
    return error <= bound * PROMISED_BOUND_SLACK + rule->tolerance ? 0 : 1;
}

/* Marks the values of a group that break its run's promise, unless they come back bit for bit. */
PORTABLE uint32_t promised_broken(const struct photon_rule *rule, enum promise_kind kind,
                                  const struct promised_group *group, const float *original,
                                  const float *decoded)
{
    if (kind == PROMISED_COUNTS)
        return group->uncounted | group->miscounted;
    if (kind == PROMISED_SUM_BROKEN)
        return (1u << PROMISED_GROUP) - 1;
    const double least = kind == PROMISED_LOOSELY ? 1 : 0;
    uint64_t broken = 0;
    if (kind == PROMISED_FINE) {
        OVER_GROUP
        for (uint64_t i = 0; i < PROMISED_GROUP; i++)
            broken |= promised_exceeds(rule, original[i], decoded[i], rule->fine_bound) << i;
        return (uint32_t)broken;
    }
    OVER_GROUP
    for (uint64_t i = 0; i < PROMISED_GROUP; i++) {
        const double bound = promised_root_bound(rule, original[i] * rule->per_kev + rule->tolerance);
        broken |= promised_exceeds(rule, original[i], decoded[i], bound < least ? least : bound) << i;
    }
    return (uint32_t)broken;
}
