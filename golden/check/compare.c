#include "golden/check/compare.h"

#include <stdlib.h>

#include "golden/reference/photon.h"

struct stream_findings compare_words(const uint16_t *expected, const uint16_t *found, size_t count)
{
    struct pixel_comparison result = {0};
    if (!memcmp(expected, found, count * sizeof *found))
        return (struct stream_findings){0};
    for (size_t i = 0; i < count; i++) {
        if (expected[i] != found[i] && !result.wrong++)
            result.first_wrong = i;
        result.max_error = fmax(result.max_error, abs(expected[i] - found[i]));
    }
    return (struct stream_findings){
        .pixels = result, .expected = expected[result.first_wrong], .found = found[result.first_wrong]};
}

VECTORISED static struct pixel_comparison count_wrong(const float *expected, const float *found,
                                                      const uint8_t *exact, size_t count, int64_t limit)
{
    int64_t largest = 0;
    size_t wrong = 0, first = 0, not_finite = 0;
    for (size_t i = 0; i < count; i++) {
        const int64_t error = finite_error_rank(expected[i], found[i]);
        not_finite += !value_is_finite(expected[i]);
        largest = error > largest ? error : largest;
        wrong += value_is_wrong(expected[i], found[i], exact[i], limit);
    }
    while (wrong && !value_is_wrong(expected[first], found[first], exact[first], limit))
        first++;
    return (struct pixel_comparison){wrong, first, load_f64(&largest), not_finite};
}

struct stream_findings compare_values(const struct pixel_promise *promise, const float *expected,
                                      const float *found, uint8_t *exact, size_t count)
{
    if (promise->photon.kev > 0)
        photon_find_broken(promise->photon, promise->tolerance, expected, found, count, exact);
    struct stream_findings findings = {
        .pixels = count_wrong(expected, found, exact, count, promise_limit(promise))};
    if (findings.pixels.wrong) {
        findings.expected = bits_of_float(expected[findings.pixels.first_wrong]);
        findings.found = bits_of_float(found[findings.pixels.first_wrong]);
    }
    return findings;
}
