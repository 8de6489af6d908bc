/* Writes a detector as the YAML that detector.c reads. */
#include <float.h>
#include <jansson.h>
#include <stdlib.h>

#include "common/detector/detector.h"

static void show_tiling(FILE *to, const struct tiling *tiling)
{
    fprintf(to, "tiling:\n  rows: %u\n  cols: %u\n  packing: %s\n  tiles:\n", tiling->rows, tiling->cols,
            packing_names[tiling->packing]);
    for (const struct tile *tile = tiling->tiles; tile < tiling->tiles + tiling->count; tile++)
        fprintf(to, "    - {row: %u, col: %u%s%s}\n", tile->row, tile->col,
                tile->flip_rows ? ", flip-rows: true" : "", tile->flip_cols ? ", flip-cols: true" : "");
}

/* JSON's strings and numbers are YAML's too. Takes `value` over. */
static void show_value(FILE *to, const char *before, json_t *value)
{
    fputs(before, to);
    json_dumpf(value, to, JSON_ENCODE_ANY);
    json_decref(value);
}

/* With the fewest digits that give the same number back. */
static void show_real(FILE *to, const char *before, double value)
{
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    fprintf(to, "%s%s", before, text);
}

static void show_range(FILE *to, const struct gain_range *range)
{
    show_value(to, "  - {name: ", json_string(range->name));
    fprintf(to, ", code: %u, plane: %u", range->code, range->plane);
    show_real(to, ", gain: ", range->gain);
    show_real(to, ", gain-spread: ", range->gain_spread);
    show_real(to, ", pedestal: ", range->pedestal);
    show_real(to, ",\n     pedestal-spread: ", range->pedestal_spread);
    show_real(to, ", noise: ", range->noise);
    show_real(to, ", switch-kev: ", range->switch_kev);
    fputs("}\n", to);
}

static void show_framing(FILE *to, const struct framing *framing)
{
    fprintf(to,
            "batcher: {line-bytes: %u, first-stream: %u, side-bytes: %u, trailer-bytes: %u, packets: %s, "
            "wrapped: %s",
            framing->line_bytes, framing->first_stream, framing->side_bytes, framing->trailer_bytes,
            framing->has_packets ? "true" : "false", framing->is_wrapped ? "true" : "false");
    for (uint64_t left = framing->disabled; left; left &= left - 1)
        fprintf(to, "%s%d", left == framing->disabled ? ", disabled: [" : ", ", __builtin_ctzll(left));
    fputs(framing->disabled ? "]}\n" : "}\n", to);
}

void detector_describe(const struct detector *detector, FILE *to)
{
    const struct word_layout *word = &detector->word;
    const struct framing *framing = &detector->framing;
    const struct xtc2_identity *xtc2 = &detector->xtc2;
    show_value(to, "name: ", json_string(detector->name));
    fprintf(to, "\nrows: %u\ncols: %u\n", detector->rows, detector->cols);
    show_real(to, "pitch-um: ", detector->pitch_um);
    fprintf(to, "\nbank: {rows: %u, cols: %u}\n", detector->bank_rows, detector->bank_cols);
    fprintf(to, "word: {adc-shift: %u, adc-bits: %u, range-shift: %u, range-bits: %u}\nranges:\n",
            word->adc_shift, word->adc_bits, word->range_shift, word->range_bits);
    for (uint32_t i = 0; i < detector->range_count; i++)
        show_range(to, &detector->ranges[i]);
    show_tiling(to, &detector->tiling);
    if (framing->line_bytes)
        show_framing(to, framing);
    fprintf(to, "xtc2: {name: %s, type: %s, version: %u.%u.%u, shape: [", xtc2->name, xtc2->type,
            xtc2->raw_version >> 16, xtc2->raw_version >> 8 & 0xFF, xtc2->raw_version & 0xFF);
    for (uint32_t i = 0; i < xtc2->raw_rank; i++)
        fprintf(to, "%s%u", i ? ", " : "", xtc2->raw_shape[i]);
    fputs("]}\n", to);
}
