/* The two back ends' encoders of `photon` share these steps. docs/reference/photon.md is the specification.
 * Whatever is summed over a run is an integer first, so that the order of the sum does not matter. */
#pragma once

#include <math.h>

#include "pipeline/chunk.h"
#include "pipeline/reduce/dither/format.h"

enum {
    PHOTON_EXTRA_TIME_OFFSET = 24,
    PHOTON_COLUMNS_OFFSET = 28,
    PHOTON_PREFIX_BYTES = 32,

    PHOTON_RUN_VALUES = 128,
    PHOTON_RUN_GROUPS = PHOTON_RUN_VALUES / GROUP_VALUES,
    PHOTON_SPLITS_BITS = 16,
    PHOTON_MOST_CODED_BYTES = 8000, /* a longer chunk is stored as floats */

    PHOTON_LARGEST = 2047, /* a value of more photons, or steps, is stored as a float */
    PHOTON_ESCAPE = 15,    /* the symbol for a number outside 0 to 14 */
    PHOTON_MIDDLE = 7,     /* the symbol for the mean of a dithered run */
    PHOTON_FRACTION_BITS = 12,
    PHOTON_DITHER_BITS = 8,
};

/* A run's kind says how it was quantised, and which table codes it. Each of these starts a series. */
enum {
    PHOTON_KIND_EMPTY,
    PHOTON_KIND_SPARSE,
    PHOTON_KIND_FOURS,
    PHOTON_KIND_HINTED, /* from here on the groups of a counted run have hints */
    PHOTON_KIND_PAIRS = 6,
    PHOTON_KIND_ROOT = 24,
    PHOTON_KIND_FINE = 28,
    PHOTON_KINDS = 32,
    PHOTON_TABLE_SIZE = 256,
};

struct photon_coder {
    const uint32_t *codes; /* (kind, index): the code in the highest bits, and its length in the lowest */
    float per_kev;         /* photons */
    float root_scale, fine_scale; /* steps for each root of a photon, and for each keV */
    int32_t bright_level;         /* the least of a bright run */
    int32_t squares_per_level;    /* what rounding may cost for each photon */
    uint32_t rows_per_pixel;      /* in units of 2^-32, rounded down, which spares each group a division */
};

/* Adding one of these floats rounds to a whole number, to 2^-8 and to 2^-12, and leaves the result in the
 * sum's lowest bits. */
#define PHOTON_ROUND_WHOLE 0x1.8p23f
#define PHOTON_ROUND_STEP 0x1.8p15f
#define PHOTON_ROUND_FRACTION 0x1.8p11f

PORTABLE int32_t photon_rounded(float sum, float rounder)
{
    uint32_t sum_bits, rounder_bits;
    memcpy(&sum_bits, &sum, sizeof sum);
    memcpy(&rounder_bits, &rounder, sizeof rounder);
    return (int32_t)(sum_bits - rounder_bits);
}

PORTABLE int32_t photon_clamp(int32_t value, int32_t most)
{
    value = value < most ? value : most;
    return value > -most ? value : -most;
}

/* The count of a NaN or of a huge value is any number that does not fit. */
PORTABLE int32_t photon_count(float value, float per_kev)
{
    return photon_rounded(fmaf(value, per_kev, PHOTON_ROUND_WHOLE), PHOTON_ROUND_WHOLE);
}

PORTABLE bool photon_count_fits(int32_t count)
{
    return (uint32_t)count + PHOTON_LARGEST <= 2 * PHOTON_LARGEST;
}

PORTABLE uint32_t photon_symbol(int32_t number)
{
    return (uint32_t)number < PHOTON_ESCAPE ? (uint32_t)number : (uint32_t)PHOTON_ESCAPE;
}

/* Gives the part of a photon that counting takes away. */
PORTABLE float photon_remainder(float value, float per_kev)
{
    return fmaf(value, per_kev, PHOTON_ROUND_WHOLE - fmaf(value, per_kev, PHOTON_ROUND_WHOLE));
}

/* These are sums over a run. */
struct photon_run {
    int32_t level;              /* of the counts, each kept within 15 of 0 */
    int32_t remainder, squares; /* of the remainders and of their squares, in units of 2^-12 */
    bool has_dim_group, has_count_past_three;
};

PORTABLE bool photon_group_is_dim(const struct photon_coder *coder, int32_t level)
{
    return 2 * PHOTON_RUN_GROUPS * level < coder->bright_level;
}

PORTABLE bool photon_run_is_bright(const struct photon_coder *coder, struct photon_run run)
{
    return run.level >= coder->bright_level && !run.has_dim_group;
}

/* Says whether the values lie too far from whole photons to be counted. */
PORTABLE bool photon_run_is_blurred(const struct photon_coder *coder, struct photon_run run)
{
    return run.squares > (PHOTON_RUN_VALUES / 16 << PHOTON_FRACTION_BITS) &&
           run.squares > run.level * coder->squares_per_level;
}

/* Only where the noise is low can two remainders be told to be the parts of one photon. */
PORTABLE bool photon_run_shows_splits(struct photon_run run)
{
    return run.squares <= (PHOTON_RUN_VALUES / 64 << PHOTON_FRACTION_BITS);
}

/* Gives 1 for two neighbours that together hold a photon more than they count, and -1 for one less. */
PORTABLE int32_t photon_split(int32_t pair_sum, struct photon_run run)
{
    return (pair_sum + ((1 << (PHOTON_FRACTION_BITS - 1)) - (run.remainder >> 6))) >> PHOTON_FRACTION_BITS;
}

/* Gives the number in a counted run's head, which is its remainder. A dim run has it in half photons. Any
 * other has whole photons, with 1 added unless they are negative, so that 0 can say that nothing remains. */
PORTABLE int32_t photon_counted_number(uint32_t kind, struct photon_run run)
{
    const int32_t halves = (run.remainder + (1 << (PHOTON_FRACTION_BITS - 2))) >> (PHOTON_FRACTION_BITS - 1);
    const int32_t whole = (run.remainder + (1 << (PHOTON_FRACTION_BITS - 1))) >> PHOTON_FRACTION_BITS;
    return kind < PHOTON_KIND_HINTED ? halves : whole + (whole > 0 || (whole == 0 && run.squares));
}

/* The kind follows 8 times the root of the mean count. That is never near a half, so `root_of_level` may be
 * an approximation. */
PORTABLE uint32_t photon_counted_kind(struct photon_run run, float root_of_level)
{
    const int32_t root = photon_count(root_of_level, 0.70710678f);
    const int32_t not_past = root + 3 < PHOTON_KIND_ROOT ? root + 3 : PHOTON_KIND_ROOT - 1;
    const int32_t pairs = not_past > PHOTON_KIND_PAIRS ? not_past : PHOTON_KIND_PAIRS;
    return (uint32_t)(root >= PHOTON_KIND_PAIRS || run.has_count_past_three ? pairs : root);
}

/* Gives the correctly rounded root of the photons and a quarter, and NaN where that is 0 or less. */
PORTABLE float photon_root(const struct photon_coder *coder, float kev)
{
    const float value = fmaf(kev, coder->per_kev, 0.25f);
#ifdef __CUDA_ARCH__
    /* These are the steps of CUDA's own sqrtf(), without its branch for the other floats. */
    float inverse;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
    const float root = value * inverse;
    return fmaf(fmaf(-root, root, value), 0.5f * inverse, root);
#else
    return sqrtf(value > 0 ? value : NAN);
#endif
}

/* Gives a value of a dithered run in steps. */
PORTABLE float photon_steps(const struct photon_coder *coder, bool bright, float value)
{
    return bright ? photon_root(coder, value) * coder->root_scale : value * coder->fine_scale;
}

PORTABLE bool photon_steps_fit(float steps)
{
    return fabsf(steps) < PHOTON_LARGEST;
}

/* Gives the steps in units of 2^-8. */
PORTABLE int32_t photon_place(float steps)
{
    return photon_rounded(steps + PHOTON_ROUND_STEP, PHOTON_ROUND_STEP);
}

/* Gives the mean of a run's places in quarter steps. */
PORTABLE int32_t photon_centre(int32_t places)
{
    return (places + (1 << 12)) >> 13;
}

/* Gives the place of the symbol 0. */
PORTABLE int32_t photon_origin(int32_t centre)
{
    return centre * (1 << (PHOTON_DITHER_BITS - 2)) - (PHOTON_MIDDLE << PHOTON_DITHER_BITS);
}

/* `spread` is the sum of the symbols' distances from PHOTON_MIDDLE. */
PORTABLE uint32_t photon_dithered_kind(bool bright, uint32_t spread)
{
    return (bright ? PHOTON_KIND_ROOT : PHOTON_KIND_FINE) + (spread > 70) + (spread > 114) + (spread > 195);
}

/* The lowest `length` bits are written, the highest of them first. */
struct photon_bits {
    uint32_t bits, length;
};

/* Gives the Exp-Golomb code of order 3. */
PORTABLE struct photon_bits photon_golomb(uint32_t number)
{
#ifdef __CUDA_ARCH__
    const uint32_t zeros = __clz(number + 8);
#else
    const uint32_t zeros = (uint32_t)__builtin_clz(number + 8);
#endif
    const struct photon_bits code = {number + 8, 60 - 2 * zeros};
    return code;
}

PORTABLE uint32_t photon_fold(int32_t number)
{
    return (uint32_t)number << 1 ^ (uint32_t)(number >> 31);
}

PORTABLE struct photon_bits photon_run_head(uint32_t kind, int32_t number)
{
    const struct photon_bits code = photon_golomb(photon_fold(number));
    const struct photon_bits head = {kind << code.length | code.bits, 5 + code.length};
    return head;
}

/* An escape holds this for a number outside 0 to 14. It holds 0 where a float follows. */
PORTABLE uint32_t photon_excess(int32_t number)
{
    return photon_fold(number < 0 ? number : number - (PHOTON_ESCAPE - 1));
}

/* What counting takes away depends on the brightness, so a run's remainder must not be spread evenly over it.
 * Hints say where it belongs: a bit for each group, and three more for each value at an end of the panel's
 * rows, where charge leaves the sensor. */
PORTABLE bool photon_has_hints(uint32_t kind, int32_t head_number)
{
    return kind >= PHOTON_KIND_HINTED && kind < PHOTON_KIND_ROOT && head_number;
}

/* These are sums over a group, in the units of a run's. */
struct photon_group {
    int32_t level, remainder;
};

/* Gives a byte of dither for a group. One bit hangs on it, so it needs none of Philox's quality and cost. */
PORTABLE int32_t photon_hint_dither(uint64_t key, uint32_t panel, uint32_t group)
{
    const uint32_t mixed = ((uint32_t)key + (uint32_t)(key >> 32) + (panel << 22) + group) * 0x9E3779B1u;
    return (int32_t)((mixed ^ mixed >> 15) * 0x85EBCA77u >> 24);
}

/* Says whether the group's remainder, with dither, is above the run's mean. The dither's reach, in eighths of
 * a photon, follows the level, as the scatter of remainders does. */
PORTABLE struct photon_bits photon_group_hint(struct photon_group group, int32_t run_remainder,
                                              int32_t dither)
{
    const int32_t reach = 11 + photon_clamp(group.level - 5, 5);
    const struct photon_bits hint = {
        PHOTON_RUN_GROUPS * group.remainder - run_remainder + 16 * (2 * dither - 255) * reach > 0, 1};
    return hint;
}

/* Bit i is set where value i of the group begins or ends a row. Rows shorter than a group have no ends. */
PORTABLE uint32_t photon_row_ends(const struct photon_coder *coder, uint32_t group, uint32_t cols)
{
    const uint32_t first = group * GROUP_VALUES;
    const uint32_t rest = first - (uint32_t)((uint64_t)first * coder->rows_per_pixel >> 32) * cols;
    const uint32_t col = rest < cols ? rest : rest - cols, to_last = cols - 1 - col;
    return cols < GROUP_VALUES ? 0 : ((col == 0) | (to_last < GROUP_VALUES ? 3u << to_last : 0)) & 0xFFFF;
}

/* Appends a value's remainder in sevenths of a photon. */
PORTABLE struct photon_bits photon_add_end_hint(struct photon_bits hints, float value, float per_kev)
{
    const bool fits = photon_count_fits(photon_count(value, per_kev));
    const int32_t sevenths = fits ? photon_count(photon_remainder(value, per_kev), 7) : 0;
    const struct photon_bits longer = {hints.bits << 3 | (uint32_t)(photon_clamp(sevenths, 3) + 3),
                                       hints.length + 3};
    return longer;
}
