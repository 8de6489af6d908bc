#include "harness/recording/recording.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/reduction/cnn_weights.h"
#include "common/xtc2/check_record.h"
#include "golden/reference/roibin.h"
#include "harness/recording/settings.h"
#include "harness/recording/slac_recording.h"
#include "harness/recording/turns.h"

static enum status require(const struct xtc2_block *block, const char *name, enum xtc2_data_type type,
                           int rank, struct xtc2_value *value, struct error *error)
{
    if (!xtc2_find_value(block, name, type, rank, value))
        return FAIL(error, STATUS_WRONG_DATA, "field '%s' is missing, or has the wrong type or rank", name);
    return STATUS_OK;
}

static enum status read_number(const struct xtc2_block *block, const char *name, uint32_t low, uint32_t high,
                               uint32_t *number, struct error *error)
{
    struct xtc2_value value;
    TRY(require(block, name, XTC2_U32, 0, &value, error));
    *number = load_u32(value.data);
    if (*number < low || *number > high)
        return FAIL(error, STATUS_WRONG_DATA, "%s is %u, but this program reads %u to %u", name, *number, low,
                    high);
    return STATUS_OK;
}

static enum status read_text(const struct xtc2_block *block, const char *field, char text[XTC2_NAME_SIZE],
                             struct error *error)
{
    if (!xtc2_find_text(block, field, text))
        return FAIL(error, STATUS_WRONG_DATA, "field '%s' is missing, or is no name", field);
    return STATUS_OK;
}

static enum status read_choice(const struct xtc2_block *block, const char *field, const char *const *names,
                               size_t *index, struct error *error)
{
    char name[XTC2_NAME_SIZE];
    TRY(read_text(block, field, name, error));
    return name_find(name, names, field, index, error) ? STATUS_WRONG_DATA : STATUS_OK;
}

static enum status read_tiling(const struct xtc2_block *block, struct panel_layout *layout,
                               struct error *error)
{
    struct tiling *tiling = &layout->tiling;
    struct xtc2_value tiles;
    TRY(read_number(block, "tile_rows", 1, layout->rows, &tiling->rows, error));
    TRY(read_number(block, "tile_cols", 1, layout->cols, &tiling->cols, error));
    TRY(require(block, "tiles", XTC2_U32, 2, &tiles, error));
    tiling->count = tiles.shape[0];
    if (tiling->count < 1 || tiling->count > DETECTOR_MAX_TILES || tiles.shape[1] != 4)
        return FAIL(error, STATUS_WRONG_DATA, "tiles has the shape (%u, %u), not (1 to %d, 4)",
                    tiles.shape[0], tiles.shape[1], DETECTOR_MAX_TILES);
    memcpy(tiling->tiles, tiles.data, tiles.bytes);
    size_t packing = PACKING_WORDS;
    if (xtc2_find_value(block, "packing", XTC2_CHARSTR, 1, &(struct xtc2_value){0}))
        TRY(read_choice(block, "packing", packing_names, &packing, error));
    tiling->packing = (enum packing)packing;
    return STATUS_OK;
}

static enum status read_prediction(const struct xtc2_block *block, struct panel_layout *layout,
                                   struct error *error)
{
    struct xtc2_value predicted;
    TRY(read_number(block, "adc_shift", 0, 15, &layout->adc_shift, error));
    TRY(require(block, "predicted", XTC2_U16, 2, &predicted, error));
    if (predicted.shape[0] != layout->rows || predicted.shape[1] != layout->cols)
        return FAIL(error, STATUS_WRONG_DATA, "predicted has the shape (%u, %u), not the panel's",
                    predicted.shape[0], predicted.shape[1]);
    uint16_t *copy = malloc(predicted.bytes);
    if (!copy)
        return FAIL_NO_MEMORY(error);
    layout->predicted = memcpy(copy, predicted.data, predicted.bytes);
    return STATUS_OK;
}

static enum status read_positive(const struct xtc2_block *block, const char *name, float *number,
                                 struct error *error)
{
    struct xtc2_value value;
    TRY(require(block, name, XTC2_F32, 0, &value, error));
    *number = load_f32(value.data);
    if (!isfinite(*number) || *number <= 0)
        return FAIL(error, STATUS_WRONG_DATA, "%s is %g", name, *number);
    return STATUS_OK;
}

static const struct xtc2_block *find_plug_ins(const struct xtc2_datagram *configure)
{
    return xtc2_find_block(configure, PLUG_IN_XTC2_NAME, "settings");
}

/* A plug-in that the user has not loaded is no fault of the files. */
static enum status read_codec(const struct xtc2_block *block, bool with_plug_ins, enum codec *codec,
                              struct error *error)
{
    char name[XTC2_NAME_SIZE];
    size_t index;
    uint32_t version;
    TRY(read_text(block, "codec", name, error));
    if (name_find(name, codec_names, "codec", &index, error))
        return with_plug_ins ? plug_in_missing("codec", name, error) : STATUS_WRONG_DATA;
    *codec = (enum codec)index;
    const struct codec_facts *facts = codec_facts(index);
    if (!facts->plug_in)
        return read_number(block, "stream_version",
                           facts->older_version ? facts->older_version : facts->version, facts->version,
                           &version, error);
    TRY(read_number(block, "stream_version", 0, UINT32_MAX, &version, error));
    return plug_in_check_version(&facts->plug_in->plug_in, version, error);
}

static enum status read_layout(const struct xtc2_block *block, bool with_raw, struct panel_layout *layout,
                               struct error *error)
{
    TRY(read_number(block, "rows", 1, DETECTOR_MAX_PIXELS, &layout->rows, error));
    TRY(read_number(block, "cols", 1, DETECTOR_MAX_PIXELS / layout->rows, &layout->cols, error));
    if (with_raw || codec_facts(layout->codec)->keeps_tiles)
        TRY(read_tiling(block, layout, error));
    if (codec_facts(layout->codec)->predicts_words)
        return read_prediction(block, layout, error);
    return codec_facts(layout->codec)->bounded
               ? read_positive(block, "error_bound", &layout->error_bound, error)
               : STATUS_OK;
}

static enum status read_photon_settings(const struct xtc2_block *block, struct photon_settings *settings,
                                        struct error *error)
{
    float kev, extra_beam_time;
    TRY(read_positive(block, "photon_kev", &kev, error));
    TRY(read_positive(block, "extra_beam_time", &extra_beam_time, error));
    if (settings->kev > 0 && (settings->kev != kev || settings->extra_beam_time != extra_beam_time))
        return FAIL(error, STATUS_WRONG_DATA,
                    "its photon energy or extra beam time is not the other panels'");
    *settings = (struct photon_settings){kev, extra_beam_time};
    return STATUS_OK;
}

/* Finds the Names of a detector's algorithm, or gives NULL. */
static const struct xtc2_names_record *find_names(const struct xtc2_datagram *configure, const char *detector,
                                                  const char *algorithm)
{
    for (size_t i = 0; i < configure->names_count; i++) {
        const struct xtc2_names_record *record = &configure->names[i]->record;
        if (!strcmp(record->detector_name, detector) && !strcmp(record->algorithm, algorithm))
            return record;
    }
    return NULL;
}

static enum status add_panel(struct recording *recording, const struct xtc2_datagram *configure,
                             const struct xtc2_block *block, struct error *error)
{
    const struct xtc2_names_record *record = &block->names->record;
    if (record->segment >= DETECTOR_MAX_PANELS)
        return FAIL(error, STATUS_WRONG_DATA, "at most %d panels are read", DETECTOR_MAX_PANELS);
    struct panel_layout *layout = &recording->layouts[record->segment];
    if (layout->rows)
        return FAIL(error, STATUS_WRONG_DATA, "it is declared twice");
    TRY(read_codec(block, find_plug_ins(configure), &layout->codec, error));
    TRY(read_layout(block, find_names(configure, record->detector_name, codec_names[PRESCALE_CODEC]), layout,
                    error));
    if (codec_facts(layout->codec)->counts_photons)
        TRY(read_photon_settings(block, &recording->photon, error));
    TRY(decode_open(layout, record->segment, recording->plug_ins.codec_settings, error));
    if (!recording->panels) {
        memcpy(recording->detector, record->detector_name, sizeof recording->detector);
        recording->codec = layout->codec;
        recording->algorithm = codec_names[layout->codec];
        recording->rows = layout->rows;
        recording->cols = layout->cols;
        recording->error_bound = layout->error_bound;
    }
    if (strcmp(recording->detector, record->detector_name) != 0 || recording->codec != layout->codec ||
        recording->rows != layout->rows || recording->cols != layout->cols ||
        recording->error_bound != layout->error_bound)
        return FAIL(error, STATUS_WRONG_DATA, "its detector, codec, shape or bound is not the other panels'");
    recording->segments[record->segment] = record->segment;
    recording->panels = (uint32_t)max_u64(recording->panels, record->segment + 1);
    return detector_check_frame(recording->panels, layout->rows, layout->cols, STATUS_WRONG_DATA, error);
}

static enum status add_panels(struct recording *recording, const struct xtc2_datagram *configure,
                              size_t stream, struct error *error)
{
    for (size_t i = 0; i < configure->block_count; i++) {
        const struct xtc2_block *block = &configure->blocks[i];
        if (strcmp(block->names->record.algorithm, XTC2_LAYOUT_ALGORITHM) != 0)
            continue;
        struct error cause;
        enum status status = add_panel(recording, configure, block, &cause);
        if (status) {
            xtc2_error_at(error, configure, block->start, "Configure of panel %u: %s",
                          block->names->record.segment, cause.message);
            return status;
        }
        recording->stream_of_panel[block->names->record.segment] = stream;
    }
    return STATUS_OK;
}

static enum status read_weights(const struct xtc2_block *block, struct trigger_settings *trigger,
                                struct error *error)
{
    struct xtc2_value file;
    struct cnn_weights weights;
    TRY(require(block, "weights", XTC2_U8, 1, &file, error));
    if (cnn_weights_parse(file.data, file.bytes, &weights, error)) {
        error_prefix(error, "weights");
        return STATUS_WRONG_DATA;
    }
    if (!(trigger->weights = malloc(file.bytes)))
        return FAIL_NO_MEMORY(error);
    memcpy(trigger->weights, file.data, file.bytes);
    trigger->weights_bytes = file.bytes;
    return STATUS_OK;
}

/* Only the settings that matter to the run. A file with no use for any need not have them. */
static enum status read_selection(const struct xtc2_datagram *configure, enum codec codec,
                                  struct selection *selection, struct error *error)
{
    const struct xtc2_block *block = xtc2_find_block(configure, XTC2_TRIGGER_DETECTOR, "settings");
    struct trigger_settings *trigger = &selection->trigger;
    size_t kind;
    if (!block)
        return codec_facts(codec)->keeps_boxes ? FAIL(error, STATUS_WRONG_DATA, "roibin needs them")
                                               : STATUS_OK;
    TRY(read_choice(block, "trigger", trigger_names, &kind, error));
    trigger->kind = (enum trigger_kind)kind;
    if (trigger->kind != TRIGGER_NONE)
        TRY(read_number(block, "threshold", 0, UINT32_MAX, &trigger->threshold, error));
    if (selection_lists_peaks(selection, codec)) {
        TRY(read_positive(block, "peak_snr", &trigger->peaks.snr, error));
        TRY(read_positive(block, "peak_noise_floor", &trigger->peaks.noise_floor, error));
    }
    if (codec_facts(codec)->keeps_boxes) {
        TRY(read_number(block, "roi_radius", 0, ROIBIN_RADIUS_MAX, &selection->roi_radius, error));
        TRY(read_number(block, "bin", 1, ROIBIN_BIN_MAX, &selection->bin, error));
    }
    return trigger->kind == TRIGGER_CNN ? read_weights(block, trigger, error) : STATUS_OK;
}

static enum status match_selection(const struct recording *recording, const struct xtc2_datagram *configure,
                                   struct error *error)
{
    struct recording other = *recording;
    other.selection = (struct selection){0};
    enum status status = read_selection(configure, recording->codec, &other.selection, error);
    if (!status) {
        json_t *found = settings_stated(&other), *first = settings_stated(recording);
        status = first ? settings_compare(found, first, "", error) : FAIL_NO_MEMORY(error);
        if (status)
            error_prefix(error, "the streams disagree");
        json_decref(found);
        json_decref(first);
    }
    trigger_settings_free(&other.selection.trigger);
    return status;
}

static enum status read_selections(struct recording *recording, const struct xtc2_event *configure,
                                   struct error *error)
{
    for (size_t i = 0; i < configure->stream_count; i++) {
        const struct xtc2_datagram *part = configure->parts[i];
        if (!part)
            continue;
        struct error cause;
        enum status status = part == configure->first
                                 ? read_selection(part, recording->codec, &recording->selection, &cause)
                                 : match_selection(recording, part, &cause);
        if (status) {
            xtc2_error_at(error, part, part->bytes, "Configure's trigger settings: %s", cause.message);
            return status;
        }
    }
    return STATUS_OK;
}

static enum status read_plug_ins(const struct xtc2_block *block, struct recorded_plug_ins *plug_ins,
                                 struct error *error)
{
    TRY(read_text(block, "codec_settings", plug_ins->codec_settings, error));
    TRY(read_text(block, "stage", plug_ins->stage, error));
    TRY(read_text(block, "stage_settings", plug_ins->stage_settings, error));
    if (!strcmp(plug_ins->stage, stage_names[0]))
        memset(plug_ins->stage, 0, sizeof plug_ins->stage);
    return read_number(block, "stage_version", 0, UINT32_MAX, &plug_ins->stage_version, error);
}

static enum status adopt_plug_ins(struct recording *recording, const struct xtc2_datagram *part, bool first,
                                  struct error *error)
{
    const struct xtc2_block *block = find_plug_ins(part);
    struct recorded_plug_ins own = {0};
    struct error cause;
    if (block && read_plug_ins(block, &own, &cause))
        return XTC2_FAIL_AT(error, part, block->start, "Configure's plug-in settings: %s", cause.message);
    if (!first && memcmp(&own, &recording->plug_ins, sizeof own) != 0)
        return XTC2_FAIL_AT(error, part, part->bytes, "the streams disagree on their plug-in settings");
    recording->plug_ins = own;
    return STATUS_OK;
}

enum status recording_describe(struct recording *recording, const struct xtc2_event *configure,
                               const struct unstated *unstated, struct error *error)
{
    recording->layouts = calloc(DETECTOR_MAX_PANELS, sizeof *recording->layouts);
    if (!recording->layouts)
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < configure->stream_count; i++) {
        const struct xtc2_datagram *part = configure->parts[i];
        if (!part)
            continue;
        TRY(adopt_plug_ins(recording, part, part == configure->first, error));
        TRY(turns_join(recording, configure, i, error));
        if (recording_first_turn(recording, i) == i)
            TRY(add_panels(recording, part, i, error));
        if (find_names(part, XTC2_EXPERIMENT, XTC2_CHECKSUM_ALGORITHM))
            recording->sink = SINK_HASH;
        if (find_names(part, XTC2_EXPERIMENT, XTC2_CHECK_ALGORITHM))
            recording->sink = SINK_CHECK;
    }
    const struct xtc2_datagram *first = configure->first;
    if (!recording->panels)
        TRY(slac_describe(recording, configure, unstated, error));
    if (!recording->panels)
        return XTC2_FAIL_AT(error, first, first->bytes,
                            "Configure has no data of algorithm '%s', which gives codec and shape, and "
                            "declares none of SLAC's GPU reducers and no raw words",
                            XTC2_LAYOUT_ALGORITHM);
    for (uint32_t panel = unstated->first_panel; panel < recording->panels; panel++)
        if (!recording->layouts[panel].rows)
            return XTC2_FAIL_AT(error, first, first->bytes, "no stream declares panel %u of %u", panel,
                                recording->panels);
    TRY(turns_check_whole(recording, configure, error));
    return read_selections(recording, configure, error);
}

bool recording_is_declared(const struct xtc2_event *configure)
{
    for (size_t stream = 0; stream < configure->stream_count; stream++) {
        const struct xtc2_datagram *part = configure->parts[stream];
        for (size_t i = 0; part && i < part->names_count; i++) {
            const char *algorithm = part->names[i]->record.algorithm;
            if (!strcmp(algorithm, XTC2_LAYOUT_ALGORITHM) || slac_is_reducer(algorithm))
                return true;
        }
    }
    return false;
}

void recording_free(struct recording *recording)
{
    for (size_t panel = 0; recording->layouts && panel < DETECTOR_MAX_PANELS; panel++) {
        free((void *)recording->layouts[panel].predicted);
        plug_in_close(&recording->layouts[panel].plug_in);
    }
    free(recording->layouts);
    trigger_settings_free(&recording->selection.trigger);
}
