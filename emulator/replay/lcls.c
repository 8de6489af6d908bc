#include "emulator/replay/lcls.h"

#include <inttypes.h>

bool lcls_may_be(const struct lcls_detector *found, const struct replay_request *request)
{
    return !request->input.detector_is_guess ||
           detector_types_agree(found->type, request->detector->xtc2.type);
}

enum status lcls_refuse_description(const struct lcls_detector *found, const struct shape *images,
                                    const struct replay_request *request, struct error *error)
{
    const struct detector *detector = request->detector;
    error_format(error, "%s, of type %s, has raw arrays %s, ", found->name, found->type,
                 shape_text(images).text);
    if (request->input.detector_is_guess)
        text_append(
            error->message, sizeof error->message,
            "and no built-in detector is like that; describe it in a file, and give that as --detector");
    else
        text_append(error->message, sizeof error->message, "but --detector %s has panels of %u x %u",
                    detector->name, detector->rows, detector->cols);
    return STATUS_BAD_INPUT;
}

void lcls_describe(const struct lcls_detector *found, const struct gain_modes *modes,
                   struct replay_contents *contents)
{
    const struct segment_list *segments = &found->segments;
    struct short_text *summary = &contents->summary;
    contents->segments = *segments;
    contents->gain_modes = modes->signature;
    snprintf(contents->part, sizeof contents->part, "%s", found->name);
    if (modes->of_pixel)
        text_append(summary->text, sizeof summary->text, "gain mode %s", gain_modes_text(modes).text);
    for (uint32_t i = 0; segments->numbers[segments->count - 1] >= segments->count && i < segments->count;
         i++)
        text_append(summary->text, sizeof summary->text, "%s%u",
                    i                  ? ", "
                    : summary->text[0] ? "; segments "
                                       : "segments ",
                    segments->numbers[i]);
    if (gain_modes_count(modes, "FMG"))
        contents_caution(contents, "Pixels take the constants of their own gain mode, but psana 4.3.4 gives "
                                   "those in FMG the constants of FHG.");
    if (modes->counts[GAIN_NO_MODE])
        contents_caution(contents,
                         "Pixels that Configure puts into no gain mode, which keep their ADC's value as in "
                         "psana: %" PRIu64 ".",
                         modes->counts[GAIN_NO_MODE]);
}
