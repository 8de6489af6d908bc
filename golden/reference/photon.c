#include "golden/reference/photon.h"

struct photon_rule photon_rule_of(struct photon_settings settings, double tolerance)
{
    const double per_kev = 1 / (float)settings.kev, extra_time = (float)settings.extra_beam_time;
    return (struct photon_rule){.per_kev = per_kev,
                                .tolerance = tolerance * per_kev,
                                .bright_level = ceil(PROMISED_RUN / (3 * extra_time)),
                                .squares_per_level = floor(4096 * extra_time) / 4096,
                                .root_step = sqrt(2.5 * extra_time),
                                .fine_bound = sqrt(extra_time) / 2};
}

static void judge_run(const struct photon_rule *rule, const float *original, const float *decoded,
                      uint8_t *broken)
{
    struct promised_group groups[PROMISED_GROUPS];
    for (size_t first = 0; first < PROMISED_RUN; first += PROMISED_GROUP)
        groups[first / PROMISED_GROUP] = promised_describe(rule, original + first, decoded + first);
    const enum promise_kind kind = promised_choose(rule, groups);
    for (size_t first = 0; first < PROMISED_RUN; first += PROMISED_GROUP) {
        const uint32_t marks =
            promised_broken(rule, kind, &groups[first / PROMISED_GROUP], original + first, decoded + first);
        memset(broken + first, 0, PROMISED_GROUP);
        for (size_t i = first; marks >> (i - first); i++)
            broken[i] = marks >> (i - first) & (bits_of_float(decoded[i]) != bits_of_float(original[i]));
    }
}

VECTORISED void photon_find_broken(struct photon_settings settings, double tolerance, const float *original,
                                   const float *decoded, size_t count, uint8_t *broken)
{
    const struct photon_rule rule = photon_rule_of(settings, tolerance);
    for (size_t first = 0; first < count; first += PROMISED_RUN) {
        const size_t wanted = min_u64(PROMISED_RUN, count - first);
        if (wanted == PROMISED_RUN) {
            judge_run(&rule, original + first, decoded + first, broken + first);
            continue;
        }
        float before[PROMISED_RUN] = {0}, after[PROMISED_RUN] = {0};
        uint8_t marks[PROMISED_RUN];
        memcpy(before, original + first, wanted * sizeof *before);
        memcpy(after, decoded + first, wanted * sizeof *after);
        judge_run(&rule, before, after, marks);
        memcpy(broken + first, marks, wanted);
    }
}
