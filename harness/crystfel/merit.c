/* The formulas are those of compare_hkl -u. They are worked out here because that program
 * gives no uncertainty: ours is a jackknife over groups of reflections. Only reflections that both sides have
 * count, since a side that loses its worst ones would otherwise look the better. */
#include "harness/crystfel/merit.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"

enum {
    SHELLS = 10,
    FEWEST_IN_A_SHELL = 20,
    FEWEST_PAIRS = 5, /* for a correlation */
    GROUPS = 32,
    INDEX_RANGE = 2048, /* a sum of two indices has either sign, and is under half of this */
};

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Both arrays hold the original's, the reduced one's and the change's. */
static json_t *figure_to_json(const double values[3], const double uncertainties[3])
{
    static const char *const names[] = {"original", "reduced", "change"};
    json_t *figure = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_set_new(figure, names[i],
                            json_pack("{so so}", "value", number(values[i]), "uncertainty",
                                      number(isfinite(values[i]) ? uncertainties[i] : NAN)));
    return figure;
}

static json_int_t count_frames(const struct frame_fate *fates, size_t frames, enum analysed side,
                               unsigned bit)
{
    json_int_t count = 0;
    for (size_t i = 0; i < frames; i++)
        count += (fates[i].bits[side] & bit) != 0;
    return count;
}

void merit_of_indexing(const struct frame_fate *fates, size_t frames, json_t *report)
{
    json_t *counts = json_object();
    json_int_t both = 0;
    double rates[3], errors[3], all = (double)frames;
    for (size_t i = 0; i < frames; i++)
        both += (fates[i].bits[ORIGINAL] & fates[i].bits[REDUCED] & FRAME_INDEXED) != 0;
    for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++) {
        json_int_t indexed = count_frames(fates, frames, side, FRAME_INDEXED);
        json_object_set_new(counts, side == ORIGINAL ? "original" : "reduced",
                            json_pack("{sI sI sI sI sI}", "given",
                                      count_frames(fates, frames, side, FRAME_GIVEN), "read",
                                      count_frames(fates, frames, side, FRAME_READ), "hits",
                                      count_frames(fates, frames, side, FRAME_HIT), "indexed", indexed,
                                      "indexed_only_here", indexed - both));
        rates[side] = (double)indexed / all;
        errors[side] = sqrt(rates[side] * (1 - rates[side]) / all);
    }
    /* As in McNemar's test, only the frames on which the sides disagree make the change uncertain. */
    double disagreeing = rates[ORIGINAL] + rates[REDUCED] - 2 * (double)both / all;
    rates[2] = rates[REDUCED] - rates[ORIGINAL];
    errors[2] = sqrt(fmax(disagreeing - rates[2] * rates[2], 0) / all);
    json_object_update_new(report, json_pack("{sI so so}", "frames", (json_int_t)frames, "counts", counts,
                                             "indexing_rate", figure_to_json(rates, errors)));
}

/* A family is a reflection and its Friedel mate, where the point group keeps them apart. */
struct reflection_family {
    double resolution; /* 1/d, in 1/angstrom */
    int64_t key;
    const struct merged *found[BOTH_ANALYSED][2][HALF_SETS]; /* by side and mate; or NULL */
};

/* `spelled` is a + 3 b + 9 c, where a, b and c are -1, 0 or 1. This returns a h + b k + c l. */
static int apply_row(int spelled, const int indices[3])
{
    int sum = 0, digits = spelled + 1 + 3 + 9;
    for (size_t i = 0; i < 3; i++, digits /= 3)
        sum += (digits % 3 - 1) * indices[i];
    return sum;
}

/* The key is the same for all symmetry mates and their Friedel mates. */
static int64_t family_key(const int indices[3], const struct merged_list *mates)
{
    int64_t largest = 0;
    for (const struct merged *mate = mates->items; mate < mates->items + mates->count; mate++) {
        int64_t key = 0;
        for (size_t i = 0; i < 3; i++)
            key = key * INDEX_RANGE + apply_row(mate->indices[i], indices);
        largest = llabs(key) > largest ? llabs(key) : largest;
    }
    return largest;
}

static double resolution_of(const int indices[3], const struct stream_header *cell)
{
    double cosines[3], scaled[3], sum = 0;
    for (size_t i = 0; i < 3; i++) {
        cosines[i] = cos(cell->angles[i] * M_PI / 180);
        scaled[i] = indices[i] / cell->lengths[i];
    }
    double volume2 = 1 + 2 * cosines[0] * cosines[1] * cosines[2];
    for (size_t i = 0; i < 3; i++) {
        size_t j = (i + 1) % 3, k = (i + 2) % 3;
        volume2 -= cosines[i] * cosines[i];
        sum += scaled[i] * scaled[i] * (1 - cosines[i] * cosines[i]) +
               2 * scaled[j] * scaled[k] * (cosines[j] * cosines[k] - cosines[i]);
    }
    return sqrt(sum / volume2);
}

static int compare_merged(const void *first, const void *second)
{
    const struct merged *a = first, *b = second;
    if (a->family != b->family)
        return a->family < b->family ? -1 : 1;
    for (size_t i = 0; i < 3; i++)
        if (a->indices[i] != b->indices[i])
            return a->indices[i] - b->indices[i];
    return 0;
}

static int compare_families(const void *first, const void *second)
{
    const struct reflection_family *a = first, *b = second;
    if (a->resolution != b->resolution)
        return a->resolution < b->resolution ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

/* Fills zeroed `families` in the order of resolution, and returns their number. */
static size_t gather_families(struct merged_list *list, const struct merged_list *mates,
                              const struct stream_header *cell, struct reflection_family *families)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        list->items[i].family = family_key(list->items[i].indices, mates);
    qsort(list->items, list->count, sizeof *list->items, compare_merged);
    for (const struct merged *item = list->items, *first = NULL; item < list->items + list->count; item++) {
        if (!first || item->family != first->family) {
            first = item;
            families[count++] = (struct reflection_family){.resolution = resolution_of(item->indices, cell),
                                                           .key = item->family};
        }
        families[count - 1].found[item->side][compare_merged(item, first) != 0][item->set] = item;
    }
    qsort(families, count, sizeof *families, compare_families);
    return count;
}

struct pair_sums {
    double count, a, b, aa, bb, ab, distance;
};

struct merit_sums {
    struct pair_sums halves, anomalous;
};

static void add_pair(struct pair_sums *sums, double a, double b)
{
    *sums = (struct pair_sums){sums->count + 1,
                               sums->a + a,
                               sums->b + b,
                               sums->aa + a * a,
                               sums->bb + b * b,
                               sums->ab + a * b,
                               sums->distance + fabs(a - b)};
}

static bool in_both_halves(const struct merged *const sets[HALF_SETS])
{
    return sets[FIRST_HALF] && sets[SECOND_HALF];
}

static void add_family(struct merit_sums *sums, const struct reflection_family *family, enum analysed side)
{
    const struct merged *const(*mates)[HALF_SETS] = family->found[side];
    for (size_t i = 0; i < 2; i++)
        if (in_both_halves(mates[i]))
            add_pair(&sums->halves, mates[i][FIRST_HALF]->intensity, mates[i][SECOND_HALF]->intensity);
    if (in_both_halves(mates[0]) && in_both_halves(mates[1]))
        add_pair(&sums->anomalous, mates[0][FIRST_HALF]->intensity - mates[1][FIRST_HALF]->intensity,
                 mates[0][SECOND_HALF]->intensity - mates[1][SECOND_HALF]->intensity);
}

static double pearson(const struct pair_sums *sums)
{
    double n = sums->count;
    return n < FEWEST_PAIRS ? NAN
                            : (n * sums->ab - sums->a * sums->b) / sqrt((n * sums->aa - sums->a * sums->a) *
                                                                        (n * sums->bb - sums->b * sums->b));
}

static double rsplit(const struct merit_sums *sums)
{
    double total = sums->halves.a + sums->halves.b;
    return total > 0 ? M_SQRT2 * sums->halves.distance / total : NAN;
}

static double cc_half(const struct merit_sums *sums)
{
    return pearson(&sums->halves);
}

static double cc_star(const struct merit_sums *sums)
{
    return sqrt(2 * cc_half(sums) / (1 + cc_half(sums)));
}

static double cc_ano(const struct merit_sums *sums)
{
    return pearson(&sums->anomalous);
}

/* By side, the sums without each group in turn, and last those of all. */
struct resampled_sums {
    struct merit_sums without[BOTH_ANALYSED][GROUPS + 1];
};

static json_t *estimate_figure(const struct resampled_sums *sums, double (*figure)(const struct merit_sums *))
{
    double samples[3][GROUPS + 1], values[3], errors[3];
    for (size_t group = 0; group <= GROUPS; group++) {
        samples[ORIGINAL][group] = figure(&sums->without[ORIGINAL][group]);
        samples[REDUCED][group] = figure(&sums->without[REDUCED][group]);
        samples[2][group] = samples[REDUCED][group] - samples[ORIGINAL][group];
    }
    for (size_t i = 0; i < 3; i++) {
        double mean = 0, scatter = 0;
        for (size_t group = 0; group < GROUPS; group++)
            mean += samples[i][group] / GROUPS;
        for (size_t group = 0; group < GROUPS; group++)
            scatter += (samples[i][group] - mean) * (samples[i][group] - mean);
        values[i] = samples[i][GROUPS];
        errors[i] = sqrt(scatter * (GROUPS - 1) / GROUPS);
    }
    return figure_to_json(values, errors);
}

static size_t count_pairs(const struct reflection_family *families, size_t count, enum analysed side)
{
    size_t pairs = 0;
    for (size_t i = 0; i < count; i++)
        pairs += in_both_halves(families[i].found[side][0]) + in_both_halves(families[i].found[side][1]);
    return pairs;
}

static struct reflection_family keep_common(struct reflection_family family)
{
    for (size_t mate = 0; mate < 2; mate++)
        for (enum half_set set = FIRST_HALF; set < HALF_SETS; set++)
            if (!family.found[ORIGINAL][mate][set] || !family.found[REDUCED][mate][set])
                family.found[ORIGINAL][mate][set] = family.found[REDUCED][mate][set] = NULL;
    return family;
}

/* Without `paired`, the reduced frames gave no merge, and the original's figures stand alone. */
static json_t *describe_shell(const struct reflection_family *families, size_t count, bool paired)
{
    struct resampled_sums sums = {0};
    for (size_t i = 0; i < count; i++) {
        const struct reflection_family family = paired ? keep_common(families[i]) : families[i];
        for (enum analysed side = ORIGINAL; side < BOTH_ANALYSED; side++)
            for (size_t group = 0; group <= GROUPS; group++)
                if (i % GROUPS != group)
                    add_family(&sums.without[side][group], &family, side);
    }
    json_t *reflections =
        json_pack("{sI sI sI}", "original", (json_int_t)count_pairs(families, count, ORIGINAL), "reduced",
                  (json_int_t)count_pairs(families, count, REDUCED), "common",
                  (json_int_t)sums.without[REDUCED][GROUPS].halves.count);
    return json_pack("{s[oo] so so so so so}", "resolution", number(1 / families[0].resolution),
                     number(1 / families[count - 1].resolution), "reflections", reflections, "rsplit",
                     estimate_figure(&sums, rsplit), "cc_half", estimate_figure(&sums, cc_half), "cc_star",
                     estimate_figure(&sums, cc_star), "cc_ano", estimate_figure(&sums, cc_ano));
}

/* The shells hold equally many of the original's pairs. No border parts reflections of one resolution, so
 * that compare_hkl finds the same ones between a shell's limits. */
static void describe_shells(const struct reflection_family *families, size_t count, json_t *report)
{
    const double same_resolution = 1 + 1e-9;
    const size_t pairs = count_pairs(families, count, ORIGINAL);
    const bool paired = count_pairs(families, count, REDUCED) > 0;
    size_t passed = 0;
    const size_t shell_count = min_u64(SHELLS, pairs / FEWEST_IN_A_SHELL);
    if (!shell_count)
        return;
    json_t *shells = json_array();
    for (size_t first = 0, end = 1; end <= count; end++) {
        passed += count_pairs(&families[end - 1], 1, ORIGINAL);
        bool full = passed < pairs && passed * shell_count >= (json_array_size(shells) + 1) * pairs;
        if (end == count ||
            (full && families[end].resolution > families[end - 1].resolution * same_resolution)) {
            json_array_append_new(shells, describe_shell(families + first, end - first, paired));
            first = end;
        }
    }
    json_object_update_new(
        report, json_pack("{so so}", "overall", describe_shell(families, count, paired), "shells", shells));
}

enum status merit_of_merging(struct merged_list *list, const struct merged_list *mates,
                             const struct stream_header *header, json_t *report, struct error *error)
{
    if (!list->count)
        return STATUS_OK;
    struct reflection_family *families = calloc(list->count, sizeof *families);
    if (!families)
        return FAIL_NO_MEMORY(error);
    describe_shells(families, gather_families(list, mates, header, families), report);
    free(families);
    return STATUS_OK;
}
