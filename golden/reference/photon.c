#include "golden/reference/photon.h"

#include <math.h>
#include <stdbool.h>

#include "common/base/util.h"

enum {
    RUN_VALUES = 128,
    GROUP_VALUES = 16,
    LARGEST_COUNT = 2047,
    LARGEST_LEVEL = 15,
};

/* These allow for the encoder's and the decoder's float32 roundings. */
#define BOUND_SLACK 1.003
#define SUM_SLACK 0.05
#define SQUARES_SLACK 0.02

/* A run's values are in photons here. The last run of a stream is filled up with zeros. */
struct run {
    double original[RUN_VALUES], decoded[RUN_VALUES];
    double counts[RUN_VALUES]; /* NaN for a value that has none */
    double level, least_group_level, squares;
};

static void describe_run(struct run *run)
{
    run->level = run->squares = 0;
    run->least_group_level = INFINITY;
    for (size_t first = 0; first < RUN_VALUES; first += GROUP_VALUES) {
        double level = 0;
        for (size_t i = first; i < first + GROUP_VALUES; i++) {
            const double count = rint(run->original[i]), remainder = run->original[i] - count;
            run->counts[i] = fabs(count) <= LARGEST_COUNT ? count : NAN;
            if (isnan(run->counts[i]))
                continue;
            level += fabs(count) < LARGEST_LEVEL ? count : copysign(LARGEST_LEVEL, count);
            run->squares += remainder * remainder;
        }
        run->level += level;
        run->least_group_level = fmin(run->least_group_level, level);
    }
}

static double root_bound(double photons, double extra_time)
{
    const double step = sqrt(2.5 * extra_time);
    return photons > -0.25 ? step * sqrt(photons + 0.25) + step * step / 6 : 0;
}

/* Marks the values that may not change or have changed too much, and says whether there are any of the
 * latter. */
static bool breaks_counted(const struct run *run, uint8_t *broken)
{
    double sum = 0;
    bool any = false;
    for (size_t i = 0; i < RUN_VALUES; i++) {
        if (isnan(run->counts[i]))
            broken[i] = 1;
        else
            any |= broken[i] =
                !(fabs(run->decoded[i] - run->counts[i]) < 0.5) && run->decoded[i] != run->original[i];
        sum += broken[i] ? 0 : run->decoded[i] - run->original[i];
    }
    if (any || fabs(sum) <= 0.5 + SUM_SLACK)
        return any;
    memset(broken, 1, RUN_VALUES);
    return true;
}

static void judge_dithered(const struct run *run, bool bright, double extra_time, uint8_t *broken)
{
    for (size_t i = 0; i < RUN_VALUES; i++) {
        const double bound = bright ? root_bound(run->original[i], extra_time) : sqrt(extra_time) / 2;
        broken[i] = !(fabs(run->decoded[i] - run->original[i]) <= bound * BOUND_SLACK);
    }
}

/* A run at the very border between counted and fine may keep either promise. */
static void judge_run(struct run *run, double extra_time, uint8_t *broken)
{
    describe_run(run);
    const double bright_level = ceil(RUN_VALUES / (3 * extra_time));
    const double most_squares = fmax(RUN_VALUES / 16.0, run->level * floor(4096 * extra_time) / 4096);
    if (run->level >= bright_level && 16 * run->least_group_level >= bright_level)
        judge_dithered(run, true, extra_time, broken);
    else if (run->squares > most_squares + SQUARES_SLACK ||
             (breaks_counted(run, broken) && run->squares > most_squares - SQUARES_SLACK))
        judge_dithered(run, false, extra_time, broken);
}

static void judge_loosely(const struct run *run, double extra_time, double tolerance, uint8_t *broken)
{
    for (size_t i = 0; i < RUN_VALUES; i++) {
        const double bound = fmax(1, root_bound(run->original[i] + tolerance, extra_time)) * BOUND_SLACK;
        broken[i] = !(fabs(run->decoded[i] - run->original[i]) <= bound + tolerance);
    }
}

VECTORISED void photon_find_broken(struct photon_settings settings, double tolerance, const float *original,
                                   const float *decoded, size_t count, uint8_t *broken)
{
    const double per_kev = 1 / (float)settings.kev, extra_time = (float)settings.extra_beam_time;
    for (size_t first = 0; first < count; first += RUN_VALUES) {
        const size_t wanted = min_u64(RUN_VALUES, count - first);
        struct run run;
        uint8_t marks[RUN_VALUES];
        for (size_t i = 0; i < wanted; i++) {
            run.original[i] = original[first + i] * per_kev;
            run.decoded[i] = decoded[first + i] * per_kev;
        }
        for (size_t i = wanted; i < RUN_VALUES; i++)
            run.original[i] = run.decoded[i] = 0;
        if (tolerance > 0)
            judge_loosely(&run, extra_time, tolerance * per_kev, marks);
        else
            judge_run(&run, extra_time, marks);
        /* A value that comes back bit for bit keeps any promise. */
        for (size_t i = 0; i < wanted; i++)
            broken[first + i] =
                marks[i] & (bits_of_float(decoded[first + i]) != bits_of_float(original[first + i]));
    }
}
