#include "harness/crystfel/crystfel.h"

static const json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static void print_number(const char *before, const json_t *number, bool with_sign, FILE *to)
{
    if (json_is_number(number))
        fprintf(to, with_sign ? "%s%+.3f" : "%s%.3f", before, json_number_value(number));
    else
        fprintf(to, "%sunknown", before);
}

static void print_figure(const char *title, const json_t *figure, FILE *to)
{
    if (!json_is_number(member(figure, "original", "value")))
        return;
    fprintf(to, "           %-14s", title);
    print_number("", member(figure, "original", "value"), false, to);
    print_number(" -> ", member(figure, "reduced", "value"), false, to);
    if (json_is_number(member(figure, "change", "value"))) {
        print_number(" (", member(figure, "change", "value"), true, to);
        print_number(" +- ", member(figure, "change", "uncertainty"), false, to);
        fputc(')', to);
    }
    fputc('\n', to);
}

void crystfel_print(const json_t *report, FILE *to)
{
    if (!report)
        return;
    const json_t *counts = json_object_get(report, "counts"), *notes = json_object_get(report, "notes");
    fprintf(to,
            "crystfel   indexed %lld original and %lld reduced of %lld frames; reported only, and no gate\n",
            json_integer_value(member(counts, "original", "indexed")),
            json_integer_value(member(counts, "reduced", "indexed")),
            json_integer_value(json_object_get(report, "frames")));
    print_figure("indexing rate", json_object_get(report, "indexing_rate"), to);
    print_figure("Rsplit", member(report, "overall", "rsplit"), to);
    print_figure("CC1/2", member(report, "overall", "cc_half"), to);
    print_figure("CC*", member(report, "overall", "cc_star"), to);
    print_figure("CCano", member(report, "overall", "cc_ano"), to);
    for (size_t i = 0; i < json_array_size(notes); i++)
        fprintf(to, "           %s\n", json_string_value(json_array_get(notes, i)));
}
