/* A thread of `photon` quantises a group of 16 values, and eight lanes agree on how their run is coded.
 * Symbols travel four to a word, so that one dot product sums them or makes a table's index. */
#pragma once

#include "pipeline/block.cuh"
#include "pipeline/reduce/photon/format.h"

using Values = float[GROUP_VALUES];
constexpr uint32_t EACH_BYTE = 0x01010101;
constexpr int PAIRS = GROUP_VALUES / 2, FOURS = GROUP_VALUES / 4;

/* The values wait in shared memory for the steps that few groups need. In registers they would push out the
 * calibration's constants, and a loop over the escapes could not index them. */
class ParkedValues
{
  public:
    struct Room {
        float4 fours[FOURS][THREADS];
    };

    __device__ ParkedValues(Room &room, const Values &values) : own(&room.fours[0][threadIdx.x])
    {
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i += 4)
            own[i / 4 * THREADS] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
        __syncwarp(); /* or the compiler would keep the registers after all */
    }

    __device__ void load(Values &values) const
    {
#pragma unroll
        for (int i = 0; i < GROUP_VALUES; i += 4) {
            const float4 four = own[i / 4 * THREADS];
            values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
        }
    }

    __device__ float &operator[](uint32_t i) const
    {
        return reinterpret_cast<float *>(own + i / 4 * THREADS)[i % 4];
    }

  private:
    float4 *const own;
};

struct Symbols {
    uint32_t fours[FOURS];

    __device__ uint32_t any() const
    {
        return fours[0] | fours[1] | fours[2] | fours[3];
    }

    /* Bit i is set where symbol i is an escape, since only that carries into the fifth bit of its byte. */
    __device__ uint32_t escapes() const
    {
        uint32_t carries[FOURS];
#pragma unroll
        for (int i = 0; i < FOURS; i++)
            carries[i] = (fours[i] + EACH_BYTE) & EACH_BYTE << 4;
        const uint32_t front = __dp4a(carries[0], 0x08040201u, __dp4a(carries[1], 0x80402010u, 0u));
        const uint32_t back = __dp4a(carries[2], 0x08040201u, __dp4a(carries[3], 0x80402010u, 0u));
        return front >> 4 | back << 4;
    }
};

/* A thread knows this of its group and of its run. */
struct Group {
    Symbols symbols;
    uint32_t escapes, kind;
    int32_t head_number, splits;
    photon_group sums; /* where it is counted */
};

__device__ inline int32_t run_sum(int32_t value)
{
#pragma unroll
    for (int distance = 1; distance < PHOTON_RUN_GROUPS; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* These stay the floats that round them, since the rounder comes off in sums that are made anyway. */
struct Remainders {
    float pair_sums[PAIRS], squares;

    __device__ void take(const Values &values, float per_kev)
    {
        squares = PHOTON_ROUND_FRACTION;
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            const float first = photon_remainder(values[2 * i], per_kev);
            const float second = photon_remainder(values[2 * i + 1], per_kev);
            pair_sums[i] = first + second + PHOTON_ROUND_FRACTION;
            /* No square lies halfway between two multiples of 2^-12, so each is rounded as if alone. */
            squares = fmaf(second, second, fmaf(first, first, squares));
        }
    }
};

/* An escape's symbol is not its level if it is negative, and a value that does not fit counts as 0. */
__device__ inline void mend_for_escapes(uint32_t escapes, ParkedValues parked, float per_kev, uint32_t &level,
                                        Remainders &remainders)
{
    Values values;
    parked.load(values);
    /* Of floats' bits, the signed maximum is the highest value and the unsigned one the lowest, or a NaN. */
    int32_t highest = 0;
    uint32_t lowest = 0;
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i += 2) {
        highest = __vimax3_s32(highest, __float_as_int(values[i]), __float_as_int(values[i + 1]));
        lowest = __vimax3_u32(lowest, bits_of(values[i]), bits_of(values[i + 1]));
    }
    const int32_t least = photon_count(__uint_as_float(lowest), per_kev);
    const bool all_fit =
        photon_count_fits(least) && photon_count_fits(photon_count(__int_as_float(highest), per_kev));
    if (all_fit && least >= 0)
        return;
    for (; escapes; escapes &= escapes - 1) {
        const int32_t count = photon_count(parked[__ffs(escapes) - 1], per_kev);
        level += (photon_count_fits(count) ? photon_clamp(count, PHOTON_ESCAPE) : 0) - PHOTON_ESCAPE;
    }
    if (all_fit)
        return;
    parked.load(values);
#pragma unroll
    for (float &value : values)
        value = photon_count_fits(photon_count(value, per_kev)) ? value : 0;
    remainders.take(values, per_kev);
}

/* Codes the group as if its run were counted, and returns the sums that say whether it is. */
__device__ inline photon_run count_group(const photon_coder &coder, const Values &values, ParkedValues parked,
                                         Group &group)
{
    Remainders remainders;
    remainders.take(values, coder.per_kev);
    uint32_t level = 0;
#pragma unroll
    for (int four = 0; four < FOURS; four++) {
        uint32_t word = 0;
#pragma unroll
        for (int i = 3; i >= 0; i--)
            word = word * 256 +
                   __viaddmin_u32(bits_of(fmaf(values[4 * four + i], coder.per_kev, PHOTON_ROUND_WHOLE)),
                                  -bits_of(PHOTON_ROUND_WHOLE), PHOTON_ESCAPE);
        group.symbols.fours[four] = word;
        level = __dp4a(word, EACH_BYTE, level);
    }
    group.escapes = 0;
    if (group.symbols.any() & 8 * EACH_BYTE && (group.escapes = group.symbols.escapes()))
        mend_for_escapes(group.escapes, parked, coder.per_kev, level, remainders);

    /* Five sums share two words, and shifts push out the rounder. A level has 12 bits, and a count of
     * lanes 4. */
    uint32_t sum = 0;
#pragma unroll
    for (float pair_sum : remainders.pair_sums)
        sum += bits_of(pair_sum);
    group.sums = {static_cast<int32_t>(level),
                  static_cast<int32_t>(sum - PAIRS * bits_of(PHOTON_ROUND_FRACTION))};
    const int32_t first = run_sum(sum * 4096 + level) + 2048;
    const int32_t second =
        run_sum(bits_of(remainders.squares) * 1024 + (photon_group_is_dim(&coder, level) ? 16 : 0) +
                (group.symbols.any() & ~(3 * EACH_BYTE) ? 1 : 0));
    const photon_run run = {.level = (first & 4095) - 2048,
                            .remainder = first >> 12,
                            .squares = second >> 10,
                            .has_dim_group = (second & 0xF0) != 0,
                            .has_count_past_three = (second & 0x0F) != 0};

    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(static_cast<float>(max(run.level, 0))));
    group.kind = photon_counted_kind(run, root);
    group.head_number = photon_counted_number(group.kind, run);
    group.splits = 0;
    if (photon_run_shows_splits(run)) {
#pragma unroll
        for (float pair_sum : remainders.pair_sums)
            group.splits += photon_split(__float_as_int(pair_sum), run);
        group.splits -= PAIRS * (__float_as_int(PHOTON_ROUND_FRACTION) >> PHOTON_FRACTION_BITS);
    }
    return run;
}

/* The whole warp calls this if any of its runs is dithered. */
__device__ inline Group dither_group(const photon_coder &coder, bool bright, ParkedValues parked,
                                     const philox4x32_ctr_t &random)
{
    /* This place makes an escape, and drops out of the lowest 26 bits of a sum. */
    constexpr uint32_t MISFIT = 1 << 26;
    Values values;
    parked.load(values);
    if (bright) {
#pragma unroll
        for (float &value : values)
            value = photon_root(&coder, value);
    }
    const float scale = bright ? coder.root_scale : coder.fine_scale;
    uint32_t places[GROUP_VALUES], sum = 0;
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i++) {
        places[i] = photon_steps_fit(values[i] * scale) ? photon_place(values[i] * scale) : MISFIT;
        sum += places[i];
    }
    Group group = {};
    group.head_number = photon_centre(run_sum(static_cast<int32_t>(sum << 6) >> 6));
    const int32_t origin = photon_origin(group.head_number);
    uint32_t spread = 0;
#pragma unroll
    for (int four = 0; four < FOURS; four++) {
        uint32_t dithered[4]; /* each has its symbol in its second byte */
#pragma unroll
        for (int i = 0; i < 4; i++)
            dithered[i] = __viaddmin_u32(__dp4a(random.v[four], 1u << 8 * i, places[4 * four + i]), -origin,
                                         PHOTON_ESCAPE << PHOTON_DITHER_BITS);
        group.symbols.fours[four] = __byte_perm(__byte_perm(dithered[0], dithered[1], 0x51),
                                                __byte_perm(dithered[2], dithered[3], 0x51), 0x5410);
        spread += __vsadu4(group.symbols.fours[four], PHOTON_MIDDLE * EACH_BYTE);
    }
    group.escapes = group.symbols.escapes();
    group.kind = photon_dithered_kind(bright, run_sum(spread));
    return group;
}
