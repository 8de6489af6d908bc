#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/link/fibre.h"
#include "firmware-models/registers.h"
#include "harness/commands/commands.h"

enum action {
    ACTION_LIST,
    ACTION_SHOW,
    ACTION_CHECK
};

static enum status list_built_ins(struct error *error)
{
    struct built_in_detectors list;
    TRY(detector_list_built_ins(&list, error));
    printf("%-17s %5s %5s %7s %9s  %-8s %s\n", "name", "rows", "cols", "ranges", "ADC bits", "framing",
           "bytes a frame");
    for (const char *const *name = list.names; *name; name++) {
        struct detector detector;
        TRY(detector_load(*name, &detector, error));
        printf("%-17s %5u %5u %7u %9u  %-8s %u\n", *name, detector.rows, detector.cols, detector.range_count,
               detector.word.adc_bits, detector.framing.line_bytes ? "batcher" : "plain",
               fibre_event_bytes(&detector));
    }
    return STATUS_OK;
}

static void show_tiling(const struct tiling *tiling)
{
    printf("tiling:\n  rows: %u\n  cols: %u\n  packing: %s\n  tiles:\n", tiling->rows, tiling->cols,
           packing_names[tiling->packing]);
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++)
        printf("    - {row: %u, col: %u%s%s}\n", tile->row, tile->col,
               tile->flip_rows ? ", flip-rows: true" : "", tile->flip_cols ? ", flip-cols: true" : "");
}

/* JSON's strings and numbers are YAML's too. Takes `value` over. */
static void show_value(const char *before, json_t *value)
{
    fputs(before, stdout);
    json_dumpf(value, stdout, JSON_ENCODE_ANY);
    json_decref(value);
}

/* With the fewest digits that give the same number back. */
static void show_real(const char *before, double value)
{
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    printf("%s%s", before, text);
}

static void show_range(const struct gain_range *range)
{
    show_value("  - {name: ", json_string(range->name));
    printf(", code: %u, plane: %u", range->code, range->plane);
    show_real(", gain: ", range->gain);
    show_real(", gain-spread: ", range->gain_spread);
    show_real(", pedestal: ", range->pedestal);
    show_real(",\n     pedestal-spread: ", range->pedestal_spread);
    show_real(", noise: ", range->noise);
    show_real(", switch-kev: ", range->switch_kev);
    puts("}");
}

static void show_framing(const struct framing *framing)
{
    printf("batcher: {line-bytes: %u, first-stream: %u, side-bytes: %u, trailer-bytes: %u, packets: %s, "
           "wrapped: %s",
           framing->line_bytes, framing->first_stream, framing->side_bytes, framing->trailer_bytes,
           framing->has_packets ? "true" : "false", framing->is_wrapped ? "true" : "false");
    for (uint64_t left = framing->disabled; left; left &= left - 1)
        printf("%s%d", left == framing->disabled ? ", disabled: [" : ", ", __builtin_ctzll(left));
    puts(framing->disabled ? "]}" : "}");
}

/* A description in which no default is left out. */
static void show(const struct detector *detector)
{
    const struct word_layout *word = &detector->word;
    const struct framing *framing = &detector->framing;
    const struct xtc2_identity *xtc2 = &detector->xtc2;
    show_value("name: ", json_string(detector->name));
    printf("\nrows: %u\ncols: %u\n", detector->rows, detector->cols);
    show_real("pitch-um: ", detector->pitch_um);
    printf("\nbank: {rows: %u, cols: %u}\n", detector->bank_rows, detector->bank_cols);
    printf("word: {adc-shift: %u, adc-bits: %u, range-shift: %u, range-bits: %u}\nranges:\n", word->adc_shift,
           word->adc_bits, word->range_shift, word->range_bits);
    for (uint32_t i = 0; i < detector->range_count; i++)
        show_range(&detector->ranges[i]);
    show_tiling(&detector->tiling);
    if (framing->line_bytes)
        show_framing(framing);
    printf("xtc2: {name: %s, type: %s, version: %u.%u.%u, shape: [", xtc2->name, xtc2->type,
           xtc2->raw_version >> 16, xtc2->raw_version >> 8 & 0xFF, xtc2->raw_version & 0xFF);
    for (uint32_t i = 0; i < xtc2->raw_rank; i++)
        printf("%s%u", i ? ", " : "", xtc2->raw_shape[i]);
    puts("]}");
}

/* What follows from a description, to hold against the detector's data sheet. */
static void explain(const struct detector *detector)
{
    const uint32_t bytes = fibre_event_bytes(detector);
    printf("panel      %u x %u pixels in %u tile%s\n", detector->rows, detector->cols, detector->tiling.count,
           detector->tiling.count == 1 ? "" : "s");
    for (uint32_t i = 0; i < detector->range_count; i++) {
        const struct gain_range *range = &detector->ranges[i];
        printf("range      %s: noise %.3g keV, full scale %.6g keV", range->name,
               range->noise / fabs(range->gain), detector_full_scale(detector, range));
        if (i + 1 < detector->range_count)
            printf(", switches at %.6g keV", range->switch_kev);
        puts("");
    }
    printf("frame      %u bytes in %s framing, %.2f GB/s at 35 kHz\n", bytes,
           detector->framing.line_bytes ? "batcher" : "plain", bytes * TIMING_RATE_35KHZ / 1e9);
    for (enum card_kind kind = 0; card_names[kind]; kind++)
        printf("card       a %s carries %.0f frames a second\n", card_names[kind],
               1e9 * card_type_of(kind)->bytes_per_ns / bytes);
    printf("psana      run.Detector('%s')\n%s is valid\n", detector->xtc2.name, detector->name);
}

static enum status run_detector(const struct options *options, struct error *error)
{
    static const char *const actions[] = {"list", "show", "check", NULL};
    size_t action;
    struct detector detector;
    TRY(name_find(options->arguments[0], actions, "action", &action, error));
    if (action == ACTION_LIST)
        return options->argument_count == 1
                   ? list_built_ins(error)
                   : FAIL(error, STATUS_BAD_INPUT, "'detector list' takes no name; try 'detector show'");
    if (options->argument_count == 1)
        return FAIL(error, STATUS_BAD_INPUT, "'detector %s' needs a detector's name or its YAML file",
                    actions[action]);
    TRY(detector_load(options->arguments[1], &detector, error));
    (action == ACTION_SHOW ? show : explain)(&detector);
    return STATUS_OK;
}

const struct command command_detector = {
    .name = "detector",
    .usage = "list | show NAME_OR_FILE | check NAME_OR_FILE",
    .summary = "List the built-in detectors, print a description in full, or check one",
    .example = "beamrig detector show epix10ka > mine.yaml",
    .least_arguments = 1,
    .most_arguments = 2,
    .run = run_detector,
};
