#include "harness/recording/slac_recording.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"

/* The timing system's stream keeps the event builder's result under this name (psdaq/drp/TimingSystem.cc). */
#define TRIGGER_RESULTS "triginfo"
#define RESULT_PERSIST 2u
#define FLAT_RAW_FIELD "array_raw"

/* Gives the codec that SLAC's pipeline writes under this algorithm, or NO_CODEC. */
static enum codec codec_of_slac(const char *algorithm)
{
    for (enum codec codec = 0; codec < FIRST_PLUG_IN_CODEC; codec++)
        if (codec_facts(codec)->slac_name && !strcmp(algorithm, codec_facts(codec)->slac_name))
            return codec;
    return NO_CODEC;
}

bool slac_is_reducer(const char *algorithm)
{
    static const char *const unread[] = {"cuSZ", "cuSZp", "eip"};
    for (size_t i = 0; i < COUNT_OF(unread); i++)
        if (!strcmp(algorithm, unread[i]))
            return true;
    return codec_of_slac(algorithm) != NO_CODEC;
}

bool slac_event_is_unwanted(const struct xtc2_event *event)
{
    for (size_t i = 0; i < event->stream_count; i++) {
        const struct xtc2_block *block =
            event->parts[i] ? xtc2_find_block(event->parts[i], TRIGGER_RESULTS, TRIGGER_RESULTS) : NULL;
        struct xtc2_value result;
        if (block && xtc2_find_value(block, "data", XTC2_U32, 0, &result))
            return !(load_u32(result.data) & RESULT_PERSIST);
    }
    return false;
}

/* Keeps the panels in the order of their segments, as psana does. */
static enum status add_segment(struct recording *recording, const struct xtc2_datagram *part, size_t stream,
                               uint32_t segment, struct error *error)
{
    if (recording->panels == DETECTOR_MAX_PANELS)
        return XTC2_FAIL_AT(error, part, part->bytes, "at most %d panels are read", DETECTOR_MAX_PANELS);
    if (recording_panel_of(recording, segment) < recording->panels)
        return XTC2_FAIL_AT(error, part, part->bytes, "segment %u is declared twice", segment);
    uint32_t at = recording->panels++;
    for (; at && recording->segments[at - 1] > segment; at--) {
        recording->segments[at] = recording->segments[at - 1];
        recording->stream_of_panel[at] = recording->stream_of_panel[at - 1];
    }
    recording->segments[at] = segment;
    recording->stream_of_panel[at] = stream;
    return STATUS_OK;
}

static enum status add_stream(struct recording *recording, const struct xtc2_datagram *part, size_t stream,
                              const struct xtc2_names_record *record, enum codec codec, struct error *error)
{
    const char *detector = record->detector_name;
    if (recording->panels && (strcmp(recording->detector, detector) != 0 || recording->codec != codec))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s holds %s of %s, and the run also %s of %s; put one detector's files into a folder",
                    part->file, record->algorithm, detector, recording->algorithm, recording->detector);
    memcpy(recording->detector, detector, sizeof recording->detector);
    recording->algorithm = codec_facts(codec)->slac_name ? codec_facts(codec)->slac_name : codec_names[codec];
    recording->codec = codec;
    return add_segment(recording, part, stream, record->segment, error);
}

static enum status add_reducer(struct recording *recording, const struct xtc2_datagram *part, size_t stream,
                               const struct xtc2_names *names, struct error *error)
{
    const char *algorithm = names->record.algorithm;
    const enum codec codec = codec_of_slac(algorithm);
    recording->has_trigger_results |= !strcmp(algorithm, TRIGGER_RESULTS);
    if (!slac_is_reducer(algorithm))
        return STATUS_OK;
    if (codec == NO_CODEC)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: of SLAC's reducers noOp, lc, pfpl and sleek are read, but not %s", part->file,
                    algorithm);
    return add_stream(recording, part, stream, &names->record, codec, error);
}

/* Gives the array of an area detector's words, or NULL. The type `fakecam` has the second name. */
static const struct xtc2_field_record *find_raw_field(const struct xtc2_names *names)
{
    for (size_t i = 0;
         !strcmp(names->record.algorithm, codec_names[PRESCALE_CODEC]) && i < names->field_count; i++) {
        const struct xtc2_field_record *field = &names->fields[i];
        if (field->type == XTC2_U16 && field->rank >= 2 &&
            (!strcmp(field->name, "raw") || !strcmp(field->name, FLAT_RAW_FIELD)))
            return field;
    }
    return NULL;
}

/* With a name, this takes only that detector's. */
static enum status add_raw_of(struct recording *recording, const struct xtc2_event *configure,
                              const char *name, struct error *error)
{
    for (size_t stream = 0; stream < configure->stream_count; stream++) {
        const struct xtc2_datagram *part = configure->parts[stream];
        for (size_t i = 0; part && i < part->names_count; i++) {
            const struct xtc2_names_record *record = &part->names[i]->record;
            const struct xtc2_field_record *field = find_raw_field(part->names[i]);
            if (!field || (name && strcmp(name, record->detector_name) != 0))
                continue;
            recording->raw_field = strcmp(field->name, FLAT_RAW_FIELD) ? "raw" : FLAT_RAW_FIELD;
            TRY(add_stream(recording, part, stream, record, PRESCALE_CODEC, error));
        }
    }
    return STATUS_OK;
}

static enum status add_raw_words(struct recording *recording, const struct xtc2_event *configure,
                                 const struct unstated *unstated, struct error *error)
{
    TRY(add_raw_of(recording, configure, unstated->identity.name, error));
    return recording->panels ? STATUS_OK : add_raw_of(recording, configure, NULL, error);
}

/* An array that lies tile after tile has as many words as an image, so only its shape keeps it from being
 * taken for one. `tiled` is the user's detector, where the files have its type. */
static void demand_shape(struct recording *recording, const struct xtc2_datagram *part,
                         const struct unstated *tiled)
{
    uint32_t *shape = recording->raw_shape, rank = 2;
    if (tiled) {
        memcpy(shape, tiled->identity.raw_shape, sizeof tiled->identity.raw_shape);
        return;
    }
    for (size_t i = 0; i < part->names_count; i++)
        if (!strcmp(part->names[i]->record.detector_name, recording->detector) &&
            find_raw_field(part->names[i]))
            rank = find_raw_field(part->names[i])->rank;
    const bool is_flat = !strcmp(recording->raw_field, FLAT_RAW_FIELD);
    for (uint32_t axis = 0; axis < rank - 2; axis++)
        shape[axis] = 1;
    shape[rank - 2] = is_flat ? 1 : recording->rows;
    shape[rank - 1] = is_flat ? recording->rows * recording->cols : recording->cols;
}

/* Gives 0 where no stream states a bound; whoever reads on will come to the cause. */
static float first_bound(const struct recording *recording, const struct unstated *unstated)
{
    struct xtc2_run *run = NULL;
    const struct xtc2_event *event;
    struct error unused;
    struct stream_claims claims = {0};
    if (xtc2_run_open_member(unstated->folder, unstated->member, &run, &unused))
        return 0;
    while (!xtc2_run_next(run, &event, &unused) && event) {
        const struct xtc2_datagram *part = event->parts[recording->stream_of_panel[0]];
        const struct xtc2_block *block =
            part ? xtc2_find_block(part, recording->detector, recording->algorithm) : NULL;
        struct xtc2_value stream;
        if (block && xtc2_find_value(block, recording->algorithm, XTC2_U8, 1, &stream) &&
            !decode_claims(recording->codec, stream.data, stream.bytes, &claims, &unused))
            break;
    }
    xtc2_run_close(run);
    return isfinite(claims.error_bound) && claims.error_bound > 0 ? claims.error_bound : 0;
}

static enum status check_given(const struct recording *recording, const struct unstated *unstated,
                               struct error *error)
{
    bool no_shape = !unstated->rows, no_bound = codec_needs_given_bound(recording->codec) &&
                                                unstated->error_bound == 0 && !unstated->needs_no_bound;
    if (!no_shape && !no_bound)
        return STATUS_OK;
    error_format(error, "these are %s events of SLAC's %s pipeline, which does not record",
                 recording->algorithm, recording->raw_field ? "CPU" : "GPU");
    if (no_shape)
        text_append(error->message, sizeof error->message, " the panels' shape (give %s)%s",
                    unstated->shape_option, no_bound ? " or" : "");
    if (no_bound)
        text_append(error->message, sizeof error->message, " the error bound (give %s; its source has 3)",
                    unstated->bound_option);
    return STATUS_BAD_INPUT;
}

/* The reducer takes the pixels in the order of the raw array. Its type and version say whether that is the
 * order of the user's detector; any other lies row by row. */
static bool follows_tiles(const struct recording *recording, const struct xtc2_datagram *part,
                          const struct unstated *unstated)
{
    for (size_t i = 0; i < part->names_count; i++) {
        const struct xtc2_names_record *record = &part->names[i]->record;
        if (!strcmp(record->detector_name, recording->detector) &&
            !strcmp(record->algorithm, codec_names[PRESCALE_CODEC]))
            return unstated->tiling.count && !strcmp(record->detector_type, unstated->identity.type) &&
                   record->version == unstated->identity.raw_version;
    }
    return false;
}

/* A camera's firmware decides the order of its words, so the files may have another than the user's detector.
 * A built-in one of the same shape then knows it. Only the programs have those at hand, and not the library.
 */
static bool find_tiles(const struct recording *recording, const struct xtc2_datagram *part,
                       struct unstated *unstated)
{
    struct built_in_detectors list;
    struct detector detector;
    struct error unused;
    if (follows_tiles(recording, part, unstated))
        return true;
    if (detector_list_built_ins(&list, &unused))
        return false;
    for (const char *const *name = list.names; *name; name++) {
        if (detector_load(*name, &detector, &unused) || detector.tiling.count == 1 ||
            detector.rows != unstated->rows || detector.cols != unstated->cols)
            continue;
        unstated->identity = detector.xtc2;
        unstated->tiling = detector.tiling;
        if (follows_tiles(recording, part, unstated))
            return true;
    }
    return false;
}

enum status slac_describe(struct recording *recording, const struct xtc2_event *configure,
                          const struct unstated *unstated, struct error *error)
{
    for (size_t stream = 0; stream < configure->stream_count; stream++) {
        const struct xtc2_datagram *part = configure->parts[stream];
        for (size_t i = 0; part && i < part->names_count; i++)
            TRY(add_reducer(recording, part, stream, part->names[i], error));
    }
    if (!recording->panels)
        TRY(add_raw_words(recording, configure, unstated, error));
    if (!recording->panels)
        return STATUS_OK;
    TRY(check_given(recording, unstated, error));
    TRY(detector_check_frame(recording->panels, unstated->rows, unstated->cols, STATUS_BAD_INPUT, error));
    recording->from_slac = true;
    recording->rows = unstated->rows;
    recording->cols = unstated->cols;
    if (codec_needs_given_bound(recording->codec))
        recording->error_bound = unstated->error_bound;
    if (codec_facts(recording->codec)->states_bound && unstated->folder)
        recording->error_bound = first_bound(recording, unstated);
    const struct tiling whole = {.count = 1, .rows = recording->rows, .cols = recording->cols};
    struct unstated known = *unstated;
    const bool tiled = find_tiles(recording, configure->parts[recording->stream_of_panel[0]], &known);
    for (uint32_t panel = 0; panel < recording->panels; panel++)
        recording->layouts[panel] = (struct panel_layout){.codec = recording->codec,
                                                          .rows = recording->rows,
                                                          .cols = recording->cols,
                                                          .error_bound = recording->error_bound,
                                                          .tiling = tiled ? known.tiling : whole,
                                                          .values_in_tiles = tiled};
    if (recording->raw_field)
        demand_shape(recording, configure->parts[recording->stream_of_panel[0]], tiled ? &known : NULL);
    return STATUS_OK;
}

static enum status parse_shape(const char *text, struct unstated *unstated, struct error *error)
{
    static const char between[] = "(), xX";
    char copy[128], *rest;
    uint64_t rows, cols;
    TRY(text_format(copy, sizeof copy, error, "%s", text));
    const char *first = strtok_r(copy, between, &rest), *second = strtok_r(NULL, between, &rest);
    if (!second || strtok_r(NULL, between, &rest))
        return FAIL(error, STATUS_BAD_INPUT, "'%s' is not ROWS,COLS", text);
    TRY(parse_count(first, 1, DETECTOR_MAX_PIXELS, &rows, error));
    TRY(parse_count(second, 1, DETECTOR_MAX_PIXELS / rows, &cols, error));
    unstated->rows = (uint32_t)rows;
    unstated->cols = (uint32_t)cols;
    return STATUS_OK;
}

enum status unstated_from_settings(const struct detector_settings *named, const char *shape,
                                   const struct reduce_settings *reduce, struct unstated *unstated,
                                   struct error *error)
{
    *unstated = (struct unstated){
        .error_bound = reduce->bound_is_named ? (float)reduce->error_bound : 0,
        .shape_option = "--detector NAME or --shape ROWS,COLS",
        .bound_option = "--error-bound",
    };
    if (shape[0] && parse_shape(shape, unstated, error)) {
        error_prefix(error, "--shape");
        return STATUS_BAD_INPUT;
    }
    if (!named->is_named)
        return STATUS_OK;
    struct detector detector;
    TRY(detector_load(named->name, &detector, error));
    if (unstated->rows && (unstated->rows != detector.rows || unstated->cols != detector.cols))
        return FAIL(error, STATUS_BAD_INPUT, "--shape is %s, but a panel of %s is %u,%u", shape,
                    detector.name, detector.rows, detector.cols);
    unstated->rows = detector.rows;
    unstated->cols = detector.cols;
    unstated->identity = detector.xtc2;
    unstated->tiling = detector.tiling;
    return STATUS_OK;
}
