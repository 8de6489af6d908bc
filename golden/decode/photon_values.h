/* These steps turn the integers of a `photon` stream into values, as docs/reference/photon.md says. Each
 * takes one group, so that a GPU can give each group a thread. */
#pragma once

#include "golden/decode/dither.h"
#include "golden/decode/photon_bits.h"

/* A counted value stays within this of its count. */
#define CODED_MOST_OFFSET (127.0 / 256)

/* This is what the other groups of a counted run must know of one. Its members are the values that are
 * neither floats, nor filling, nor the ends of rows. */
struct counted_group {
    struct coded_group coded;
    uint16_t present;      /* the values that are no filling */
    bool is_bright;        /* its counts sum to 3 or more */
    double end_offsets[2]; /* by the hints; 0 for the filling */
    double remainder;      /* of the members, by the hints */
    double weight;         /* of its share in what the run then lacks */
};

struct counted_run {
    double remainder;       /* the photons that counting took from it */
    double lacking, weight; /* of all groups */
    uint32_t counted, lit;  /* values */
};

PORTABLE double counted_remainder(struct coded_run run)
{
    return run.kind < CODED_KIND_HINTED ? run.head_number / 2.0 : run.head_number - (run.head_number > 0);
}

PORTABLE uint32_t counted_members(const struct counted_group *group)
{
    return group->present & ~(uint32_t)(group->coded.floats | group->coded.ends);
}

/* `place` is that of the group in the stream's values. */
PORTABLE struct counted_group counted_guess(const struct coded_head *head, struct coded_run run,
                                            struct coded_group coded, const int32_t *numbers, uint32_t place)
{
    const uint64_t count = place < head->claims.values ? head->claims.values - place : 0;
    const uint32_t present = (1u << min_u64(count, DECODE_GROUP)) - 1;
    struct counted_group group = {coded, (uint16_t)present, false, {0, 0}, 0, 0};
    if (!coded_has_hints(run))
        return group;
    if (count_ones(coded.ends & present) > 0)
        group.end_offsets[0] = coded.sevenths[0] / 7.0;
    if (count_ones(coded.ends & present) > 1)
        group.end_offsets[1] = coded.sevenths[1] / 7.0;
    if (!counted_members(&group))
        return group;

    int32_t level = 0;
    UNROLLED
    for (uint32_t i = 0; i < DECODE_GROUP; i++) {
        const int32_t number = (present & ~(uint32_t)coded.floats) >> i & 1 ? numbers[i] : 0;
        level += number > CODED_ESCAPE ? CODED_ESCAPE : number < -CODED_ESCAPE ? -CODED_ESCAPE : number;
    }
    const uint64_t key = head->claims.timestamp;
    uint32_t mixed = (uint32_t)(key + (key >> 32) + (head->claims.panel << 22) + place / DECODE_GROUP);
    mixed *= 0x9E3779B1U;
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA77U;
    const double reach = (6 + (level < 0 ? 0 : level > 10 ? 10 : level)) / 8.0;
    const double dither = ((mixed >> 24) - 127.5) / 128;
    group.is_bright = level >= 3;
    group.remainder = 0 - group.end_offsets[0] - group.end_offsets[1];
    group.remainder +=
        counted_remainder(run) / CODED_RUN_GROUPS + reach * ((coded.is_above ? 1 : -1) - dither);
    group.weight = reach * reach;
    return group;
}

PORTABLE struct counted_run counted_sum_run(struct coded_run coded, const struct counted_group *groups)
{
    struct counted_run run = {counted_remainder(coded), counted_remainder(coded), 0, 0, 0};
    for (uint32_t i = 0; i < CODED_RUN_GROUPS; i++) {
        run.lacking -= groups[i].remainder;
        run.weight += groups[i].weight;
        run.counted += count_ones(groups[i].present & ~(uint32_t)groups[i].coded.floats);
        run.lit += count_ones(groups[i].coded.lit);
    }
    for (uint32_t i = 0; i < CODED_RUN_GROUPS; i++)
        run.lacking = run.lacking - groups[i].end_offsets[0] - groups[i].end_offsets[1];
    return run;
}

/* Marks the values of group `own` that lie within two places of a count in their run. */
PORTABLE uint32_t counted_near_counts(const struct counted_group *groups, uint32_t own)
{
    uint32_t lit = (uint32_t)(groups[own].coded.lit & groups[own].present) << 2;
    if (own > 0)
        lit |= groups[own - 1].coded.lit >> (DECODE_GROUP - 2);
    if (own + 1 < CODED_RUN_GROUPS)
        lit |= (uint32_t)(groups[own + 1].coded.lit & groups[own + 1].present) << (DECODE_GROUP + 2);
    return lit | lit >> 1 | lit >> 2 | lit >> 3 | lit >> 4;
}

/* Gives what each value of group `own` has beyond its count, and says whether that keeps the counts. The run
 * must have a weight, which only hints give it. */
PORTABLE bool counted_follow_hints(const struct counted_run *run, const struct counted_group *groups,
                                   uint32_t own, double bonus, double offsets[DECODE_GROUP])
{
    const struct counted_group *group = &groups[own];
    const uint32_t lit = group->coded.lit, ends = group->coded.ends, members = counted_members(group);
    const uint32_t counted = group->present & ~(uint32_t)group->coded.floats;
    /* The dither would drown the little noise of a shadow, such as a beam stop's, in a lit group. So the
     * other members take an eighth of a part. */
    const uint32_t whole_parts = group->is_bright ? members & counted_near_counts(groups, own) : members;
    const double parts = count_ones(whole_parts) + 0.125 * count_ones(members & ~whole_parts);
    const double even = run->remainder / CODED_RUN;
    const double more =
        group->remainder + run->lacking * group->weight / run->weight - even * count_ones(members);
    const double share = members ? even - bonus * count_ones(lit & members) / count_ones(members) : even;
    const double per_part = members ? more / parts : 0;
    const double of_whole = share + per_part, of_eighth = share + per_part * 0.125;
    const uint32_t later_end = ends & (ends - 1);
    bool keeps_counts = true;
    UNROLLED
    for (uint32_t i = 0; i < DECODE_GROUP; i++) {
        offsets[i] = (whole_parts >> i & 1 ? of_whole : of_eighth) + (lit >> i & 1 ? bonus : 0);
        if (ends >> i & 1)
            offsets[i] = later_end >> i & 1 ? group->end_offsets[1] : group->end_offsets[0];
        keeps_counts &= (fabs(offsets[i]) <= CODED_MOST_OFFSET) | !(counted >> i & 1);
    }
    return keeps_counts;
}

PORTABLE void counted_spread_evenly(const struct counted_run *run, uint32_t lit, double bonus,
                                    double offsets[DECODE_GROUP])
{
    const double counted = run->counted ? run->counted : 1;
    const double share = keep_within(run->remainder / counted, CODED_MOST_OFFSET);
    bonus = fabs(share) + fabs(bonus) <= CODED_MOST_OFFSET ? bonus : 0;
    const double offset = share - bonus * run->lit / counted;
    UNROLLED
    for (uint32_t i = 0; i < DECODE_GROUP; i++)
        offsets[i] = lit >> i & 1 ? offset + bonus : offset;
}

/* Replaces each integer by the bits of its value. */
PORTABLE void counted_to_values(const struct coded_head *head, uint32_t floats,
                                const double offsets[DECODE_GROUP], int32_t *numbers)
{
    UNROLLED
    for (uint32_t i = 0; i < DECODE_GROUP; i++) {
        const float value = (float)((numbers[i] + offsets[i]) * head->photon_kev);
        numbers[i] = floats >> i & 1 ? numbers[i] : (int32_t)bits_of_float(value);
    }
}

/* Does the same for a group of a root or fine run. */
PORTABLE void dithered_to_values(const struct coded_head *head, struct coded_run run, uint32_t floats,
                                 uint32_t place, int32_t *numbers)
{
    const double fine_step = sqrt(head->extra_beam_time), root_step_squared = 2.5 * head->extra_beam_time;
    const philox4x32_ctr_t random = dither_words(&head->claims, place / DECODE_GROUP);
    UNROLLED
    for (uint32_t i = 0; i < DECODE_GROUP; i++) {
        const double dither = ((random.v[i / 4] >> i % 4 * 8 & 0xFF) - 127.5) / 256;
        const double steps = numbers[i] - 7.0 + run.head_number / 4.0 - dither;
        const double photons = run.kind < CODED_KIND_FINE
                                   ? root_step_squared * (steps * steps - 1.0 / 12) - 0.25
                                   : fine_step * steps;
        const float value = (float)(photons * head->photon_kev);
        numbers[i] = floats >> i & 1 ? numbers[i] : (int32_t)bits_of_float(value);
    }
}
