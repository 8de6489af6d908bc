#include "harness/bench/named.h"

#include "common/base/util.h"
#include "common/io/json_file.h"

const struct named_case named_cases[] = {
    {.name = "draw/sfx", .measure = measure_drawing},
    {.name = "proof/photon", .measure = measure_proof, .codec = "photon"},
    {.name = "proof/pack", .measure = measure_proof, .codec = "pack"},
    {.name = "fidelity/sfx", .measure = measure_proof, .codec = "photon", .limits = "sfx"},
    {.name = "verify/photon", .measure = measure_files, .codec = "photon", .times_verifier = true},
    {.name = "file/photon", .measure = measure_files, .codec = "photon"},
    {.name = NULL},
};
_Static_assert(COUNT_OF(named_cases) <= NAMED_CASES_MAX, "a choice has room for all");

enum status bench_named(const struct scenario *scenario, const bool chosen[NAMED_CASES_MAX],
                        struct device *gpu, json_t *report, struct error *error)
{
    bool any_wrong = false;
    if (!json_object_get(report, "cases"))
        json_object_set_new(report, "cases", json_array());
    printf("\n%-21s%8s\n", gpu ? "Case, on the GPU" : "Case, on the CPU", "raw GB/s");
    for (const struct named_case *one = named_cases; one->name; one++) {
        if (!chosen[one - named_cases])
            continue;
        json_t *figures = json_pack("{ss}", "name", one->name);
        json_array_append_new(json_object_get(report, "cases"), figures);
        enum status status = one->measure(one, scenario, gpu, figures, error);
        json_object_set_new(figures, "verified", json_boolean(!status));
        if (status == STATUS_WRONG_DATA) {
            json_object_set_new(figures, "failure", json_string(error->message));
            printf("%-21sWRONG OUTPUT: %s\n", one->name, error->message);
            any_wrong = true;
        } else {
            TRY(status);
            const double gb_s = json_number_at(figures, "raw_gb_s"),
                         ceiling = json_number_at(figures, "ceiling_gb_s");
            printf("%-21s%8.2f", one->name, gb_s);
            if (ceiling > 0)
                printf("  %3.0f%% of %.1f", 100 * gb_s / ceiling, ceiling);
            puts("");
        }
        fflush(stdout);
    }
    return any_wrong ? FAIL(error, STATUS_WRONG_DATA, "a case's output was wrong") : STATUS_OK;
}
