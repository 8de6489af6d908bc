/* What a replay made of its file, for result.json, the summary and the page. */
#include <inttypes.h>

#include "emulator/replay/replay.h"

#define NOTABLE_PADDING 0.02

static void add_line(json_t *report, const char *list, json_t *line)
{
    json_array_append_new(json_object_get(report, list), line);
}

static double masked_percent(const struct digitiser *digitiser)
{
    return 100 * (double)digitiser->masked /
           (double)(constants_plane_pixels(digitiser->constants) - digitiser->padding);
}

static void report_calibration(const struct replay *replay, json_t *report)
{
    const struct constants *constants = replay->digitiser.constants;
    const struct short_text nominal = constants_nominal_text(constants, replay->request.detector);
    json_object_set_new(report, "masked_pixels", json_integer((json_int_t)replay->digitiser.masked));
    if (replay->contents.has_mask)
        add_line(report, "summary",
                 json_sprintf("pixels: %" PRIu64 " masked as gaps or bad (%.3g%%)", replay->digitiser.masked,
                              masked_percent(&replay->digitiser)));
    json_object_set_new(report, "nominal_calibration", json_boolean(nominal.text[0]));
    json_object_set_new(report, "rests_on_nominal", json_boolean(replay->nominal.of_pedestals));
    json_object_set_new(report, "rests_on_nominal_gains", json_boolean(replay->nominal.of_gains));
    if (nominal.text[0] && !replay->request.input.has_constants)
        add_line(report, "cautions",
                 json_string(
                     "The calibration is nominal, so values in keV may be far from the true ones. Give the "
                     "detector's own with --constants."));
    else if (nominal.text[0])
        add_line(
            report, "cautions",
            json_sprintf(
                "The calibration is nominal in part (%s), so values in keV may be far from the true ones.",
                nominal.text));
}

static void report_conversion(const struct replay *replay, json_t *report)
{
    const struct digitiser *digitiser = &replay->digitiser;
    const struct slab *slab = &replay->slab;
    uint64_t marked = digitiser->marked, clipped = digitiser->clipped;
    double rounding = float_of_bits(digitiser->rounding_bits);
    json_object_update_new(
        report, json_pack("{s[ii] sI sI sI sI sf}", "tiles", (int)(slab->panels / slab->across),
                          (int)slab->across, "padding_pixels", (json_int_t)digitiser->padding,
                          "masked_pixels", (json_int_t)digitiser->masked, "marked_pixels", (json_int_t)marked,
                          "clipped_pixels", (json_int_t)clipped, "largest_rounding_kev", rounding));
    add_line(report, "summary",
             json_sprintf("tiled onto %u x %u panels and turned into raw words, to within %.3g keV",
                          slab->panels / slab->across, slab->across, rounding));
    add_line(report, "summary",
             json_sprintf("pixels: %" PRIu64 " masked as gaps or bad (%.3g%%), %" PRIu64
                          " of padding, %" PRIu64 " clipped",
                          digitiser->masked, masked_percent(digitiser), digitiser->padding, clipped));
    if (replay->units_assumed)
        add_line(report, "cautions",
                 json_sprintf("The file's values are taken to be %s. If they are not, give --units.",
                              units_names[replay->units]));
    if (replay->units_assumed && replay->contents.other_unit[0])
        add_line(report, "cautions",
                 json_sprintf("The file calls their unit '%s'.", replay->contents.other_unit));
    if (replay->photon_kev_assumed)
        add_line(report, "cautions",
                 json_sprintf("A photon is taken to be %g keV. If it is not, give --photon-energy.",
                              replay->photon_kev));
    if (clipped)
        add_line(report, "cautions",
                 json_sprintf("Readings clipped to the range of %s: %" PRIu64 ".",
                              replay->request.detector->name, clipped));
    if (marked)
        add_line(report, "cautions",
                 json_sprintf("Markers in pixels that are not masked, sent as 0 keV: %" PRIu64 ".", marked));
    double padding = (double)digitiser->padding / (double)constants_plane_pixels(digitiser->constants);
    if (padding > NOTABLE_PADDING)
        add_line(report, "cautions",
                 json_sprintf("%.0f%% of the pixels are padding, which raises the ratio. A --detector of the "
                              "frames' own shape has none.",
                              100 * padding));
}

const char *absence_text(enum absence absence)
{
    static const char *const texts[ABSENCES] = {
        [ABSENCE_MARKED_BAD] = "marked as bad or damaged",
        [ABSENCE_FILLED] = "nothing but a fill value",
        [ABSENCE_UNWRITTEN] = "unwritten, or without every panel",
        [ABSENCE_CUT_OFF] = "cut off where the recording begins or ends",
        [ABSENCE_OTHER_MODE] = "in another gain mode",
    };
    return texts[absence];
}

static void report_losses(const struct replay *replay, json_t *report)
{
    json_object_update_new(report,
                           json_pack("{sI sI}", "skipped_events", (json_int_t)replay_absent_events(replay),
                                     "padded_frames", (json_int_t)replay->padded_frames));
    if (replay->contents.cut.message[0])
        add_line(report, "cautions",
                 json_sprintf("%s, so later events may be missing.", replay->contents.cut.message));
    for (enum absence i = ABSENCE_NONE + 1; i < ABSENCES; i++)
        if (replay->absent[i])
            add_line(
                report, "cautions",
                json_sprintf("Events left out, being %s: %" PRIu64 ".", absence_text(i), replay->absent[i]));
    if (replay->padded_frames)
        add_line(report, "cautions",
                 json_sprintf("Of those, frames that lost packets: %" PRIu64 ".", replay->padded_frames));
    for (const char *line = replay->contents.cautions, *end; (end = strchr(line, '\n')); line = end + 1)
        add_line(report, "cautions", json_stringn(line, (size_t)(end - line)));
}

/* Gaps need no place, so this is the only sign of a geometry for a smaller detector. */
static void report_unplaced(const struct constants *constants, const float *q, json_t *report)
{
    uint64_t unplaced = 0;
    for (size_t i = 0; i < constants_plane_pixels(constants); i++)
        unplaced += isnan(q[i]) && (!constants->mask || constants->mask[i]);
    json_object_set_new(report, "unplaced_pixels", json_integer((json_int_t)unplaced));
    if (unplaced)
        add_line(report, "cautions",
                 json_sprintf("Good pixels that the geometry does not place, and I(q) leaves out: %" PRIu64
                              ".",
                              unplaced));
}

json_t *replay_report(const struct replay *replay, const float *q)
{
    const struct replay_contents *contents = &replay->contents;
    const struct short_text type = number_type_text(contents->stored_type);
    /* JSON cannot hold a name that is not UTF-8. */
    json_t *part = contents->part[0] ? json_string(contents->part) : NULL;
    json_t *report =
        json_pack("{ss so* ss s[III] sI ss sb s[] s[]}", "format", replay->reader->name, "dataset", part,
                  "type", type.text, "frame_shape", (json_int_t)contents->planes, (json_int_t)contents->rows,
                  (json_int_t)contents->cols, "frames", (json_int_t)replay->frames_read, "units",
                  units_names[replay->units], "units_assumed", replay->units_assumed, "summary", "cautions");
    char first[PATH_MAX + 256] = "";
    text_append(first, sizeof first, "%s%s%s: %s%s %s, %s", replay->reader->name, part ? " " : "",
                part ? contents->part : "", type.text, contents->type_guessed ? " (going by its values)" : "",
                shape_text(SHAPE(contents->planes, contents->rows, contents->cols)).text,
                units_names[replay->units]);
    if (contents->is_scaled || contents->has_geometrys_unit)
        text_append(first, sizeof first, " by the %s factor",
                    contents->has_geometrys_unit ? "geometry's" : "file's");
    if (replay->photon_kev > 0) {
        json_object_update_new(report, json_pack("{sf sb}", "photon_kev", replay->photon_kev,
                                                 "photon_kev_assumed", replay->photon_kev_assumed));
        text_append(first, sizeof first, ", %g keV a photon", replay->photon_kev);
    }
    add_line(report, "summary", json_string(first));
    if (contents->summary.text[0])
        add_line(report, "summary", json_string(contents->summary.text));
    if (replay->units == UNITS_RAW)
        report_calibration(replay, report);
    else
        report_conversion(replay, report);
    report_losses(replay, report);
    if (contents->geometry[0] && (replay->photon_kev == 0 || replay->photon_kev_assumed))
        add_line(report, "cautions",
                 json_string("psana's geometry is not used, as it needs --photon-energy."));
    if (q)
        report_unplaced(replay->digitiser.constants, q, report);
    return report;
}

void replay_print_lines(const json_t *lines, const char *label, FILE *to)
{
    for (size_t i = 0; i < json_array_size(lines); i++)
        fprintf(to, "%-10s %s\n", i ? "" : label, json_string_value(json_array_get(lines, i)));
}

void replay_report_print(const json_t *report, FILE *to)
{
    replay_print_lines(json_object_get(report, "summary"), "replay", to);
    replay_print_lines(json_object_get(report, "cautions"), "caution", to);
}
