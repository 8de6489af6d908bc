#include "emulator/replay/xtc2_choice.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_DETECTORS = 64
};

struct survey {
    struct lcls_detector detectors[MOST_DETECTORS];
    bool is_named_raw[MOST_DETECTORS];
    size_t count;
    char others[400]; /* lists the images that are no raw words */
};

/* Cameras name their array in several ways, and digitisers have long rows of 16-bit samples too. */
static int likeness_to_words(const struct xtc2_field_record *field)
{
    if (field->rank && !strcmp(field->name, "raw") && (field->type == XTC2_U16 || field->type == XTC2_U8))
        return 3;
    if (!field->rank || field->type != XTC2_U16)
        return 0;
    return !strcmp(field->name, "image") || !strcmp(field->name, "value") ? 2 : field->rank > 1;
}

const struct xtc2_field_record *xtc2_words_field(const struct xtc2_names *names)
{
    const struct xtc2_field_record *best = NULL;
    for (size_t i = 0; !strcmp(names->record.algorithm, "raw") && i < names->field_count; i++)
        if (likeness_to_words(&names->fields[i]) > (best ? likeness_to_words(best) : 0))
            best = &names->fields[i];
    return best;
}

static enum status add_segment(struct survey *survey, const struct xtc2_names_record *record,
                               const struct xtc2_field_record *field, struct error *error)
{
    size_t index = 0;
    while (index < survey->count && strcmp(survey->detectors[index].name, record->detector_name) != 0)
        index++;
    if (index == MOST_DETECTORS || survey->detectors[index].segments.count == DETECTOR_MAX_PANELS)
        return FAIL(error, STATUS_BAD_INPUT,
                    "declares more than %d detectors with raw words, or %d segments of one", MOST_DETECTORS,
                    DETECTOR_MAX_PANELS);
    struct lcls_detector *detector = &survey->detectors[index];
    uint32_t *numbers = detector->segments.numbers;
    survey->count += index == survey->count;
    survey->is_named_raw[index] = !strcmp(field->name, "raw");
    memcpy(detector->name, record->detector_name, XTC2_NAME_SIZE);
    memcpy(detector->type, record->detector_type, XTC2_NAME_SIZE);
    size_t at = detector->segments.count++;
    for (; at && numbers[at - 1] > record->segment; at--)
        numbers[at] = numbers[at - 1];
    numbers[at] = record->segment;
    if (at && numbers[at - 1] == record->segment)
        return FAIL(error, STATUS_BAD_INPUT, "declares segment %u of %s twice", record->segment,
                    detector->name);
    return STATUS_OK;
}

static void note_other_images(struct survey *survey, const struct xtc2_names *names, const char *wanted)
{
    static const char kinds[] = "uuuuiiiiff"; /* in the order of enum xtc2_data_type */
    const struct xtc2_names_record *record = &names->record;
    const bool is_settings =
        !strcmp(record->algorithm, "config") || !strcmp(record->algorithm, XTC2_LAYOUT_ALGORITHM);
    if (is_settings || (*wanted && !names_equal(wanted, record->detector_name)))
        return;
    for (const struct xtc2_field_record *field = names->fields; field < names->fields + names->field_count;
         field++) {
        if (field->rank < 2 || field->type >= strlen(kinds))
            continue;
        struct short_text item = {""};
        const struct number_type type = {kinds[field->type], xtc2_element_size(field->type)};
        text_append(item.text, sizeof item.text, "%s.%s.%s is %s", record->detector_name, record->algorithm,
                    field->name, number_type_text(type).text);
        if (!strstr(survey->others, item.text))
            text_append(survey->others, sizeof survey->others, "%s%s", *survey->others ? ", " : "",
                        item.text);
    }
}

static enum status pick(const struct survey *survey, const char *wanted, const char *likely_type,
                        struct xtc2_choice *choice, struct error *error)
{
    int best = *wanted ? 1 : 0;
    size_t matches = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct lcls_detector *at = &survey->detectors[i];
        const int fit = *wanted                                       ? names_equal(wanted, at->name)
                        : detector_types_agree(at->type, likely_type) ? 2
                                                                      : survey->is_named_raw[i];
        text_append(choice->listing, sizeof choice->listing, "%s%s (%s, %u segment%s)", i ? ", " : "",
                    at->name, at->type, at->segments.count, at->segments.count == 1 ? "" : "s");
        if (fit < best)
            continue;
        matches = fit > best ? 1 : matches + 1;
        best = fit;
        choice->chosen = *at;
    }
    choice->count = survey->count;
    if (matches == 1)
        return STATUS_OK;
    if (!matches && *survey->others && (*wanted || !survey->count))
        return FAIL(error, STATUS_BAD_INPUT,
                    "raw words are uint16 of the algorithm raw, but %s; " READ_IN_PYTHON, survey->others);
    if (!survey->count)
        return FAIL(
            error, STATUS_BAD_INPUT,
            "no detector in it has raw words; `beamrig xtc dump` shows what it holds, and a reduced run "
            "can be replayed from the file of `beamrig export`");
    return FAIL(error, STATUS_BAD_INPUT, "name one of its detectors, as FILE:NAME: %s", choice->listing);
}

enum status xtc2_choose(const struct xtc2_event *configure, const char *wanted, const char *likely_type,
                        struct xtc2_choice *choice, struct error *error)
{
    struct survey *survey = calloc(1, sizeof *survey);
    enum status status = survey ? STATUS_OK : FAIL_NO_MEMORY(error);
    uint64_t turns_found = 0, turns_due = 0;
    for (size_t i = 0; i < configure->stream_count; i++) {
        const struct xtc2_turn turn = xtc2_turn_of(configure->parts[i]);
        turns_found += turn.count != 0;
        if (turn.number)
            continue; /* It has the segments of turn 0. */
        turns_due += turn.count;
        for (size_t j = 0; !status && configure->parts[i] && j < configure->parts[i]->names_count; j++) {
            const struct xtc2_names *names = configure->parts[i]->names[j];
            const struct xtc2_field_record *field = xtc2_words_field(names);
            if (field)
                status = add_segment(survey, &names->record, field, error);
            else
                note_other_images(survey, names, wanted);
        }
    }
    if (!status && turns_found != turns_due)
        status = FAIL(error, STATUS_BAD_INPUT,
                      "its streams take turns at the events, and some of them are missing");
    status = status ? status : pick(survey, wanted, likely_type, choice, error);
    free(survey);
    return status;
}
