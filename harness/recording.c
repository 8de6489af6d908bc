#include "harness/recording.h"

#include <math.h>
#include <stdlib.h>

#include "common/text.h"
#include "common/util.h"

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

static enum status read_tiling(const struct xtc2_block *block, struct stream_layout *layout,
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
    return STATUS_OK;
}

static enum status read_prediction(const struct xtc2_block *block, struct stream_layout *layout,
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

static enum status read_bound(const struct xtc2_block *block, struct stream_layout *layout,
                              struct error *error)
{
    struct xtc2_value bound;
    TRY(require(block, "error_bound", XTC2_F32, 0, &bound, error));
    layout->error_bound = load_f32(bound.data);
    if (!isfinite(layout->error_bound) || layout->error_bound <= 0)
        return FAIL(error, STATUS_WRONG_DATA, "error_bound is %g", layout->error_bound);
    return STATUS_OK;
}

static enum status read_layout(const struct xtc2_block *block, struct stream_layout *layout,
                               struct error *error)
{
    char name[XTC2_NAME_SIZE];
    size_t codec;
    if (!xtc2_find_text(block, "codec", name))
        return FAIL(error, STATUS_WRONG_DATA, "field 'codec' is missing, or is no name");
    if (name_find(name, codec_names, "codec", &codec, error))
        return STATUS_WRONG_DATA;
    layout->codec = (enum codec)codec;
    uint32_t version = codec_stream_version(layout->codec);
    TRY(read_number(block, "stream_version", version, version, &version, error));
    TRY(read_number(block, "rows", 1, DETECTOR_MAX_PIXELS, &layout->rows, error));
    TRY(read_number(block, "cols", 1, DETECTOR_MAX_PIXELS / layout->rows, &layout->cols, error));
    if (layout->codec == CODEC_RAW)
        return read_tiling(block, layout, error);
    if (layout->codec == CODEC_LOSSLESS)
        return read_prediction(block, layout, error);
    return codec_is_lossy(layout->codec) ? read_bound(block, layout, error) : STATUS_OK;
}

static enum status add_panel(struct recording *recording, const struct xtc2_block *block, struct error *error)
{
    const struct xtc2_names_record *record = &block->names->record;
    if (record->segment >= DETECTOR_MAX_PANELS)
        return FAIL(error, STATUS_WRONG_DATA, "at most %d panels are read", DETECTOR_MAX_PANELS);
    struct stream_layout *layout = &recording->layouts[record->segment];
    if (layout->rows)
        return FAIL(error, STATUS_WRONG_DATA, "it is declared twice");
    TRY(read_layout(block, layout, error));
    if (!recording->panels) {
        memcpy(recording->detector, record->detector_name, sizeof recording->detector);
        recording->codec = layout->codec;
        recording->rows = layout->rows;
        recording->cols = layout->cols;
        recording->error_bound = layout->error_bound;
    }
    if (strcmp(recording->detector, record->detector_name) != 0 || recording->codec != layout->codec ||
        recording->rows != layout->rows || recording->cols != layout->cols ||
        recording->error_bound != layout->error_bound)
        return FAIL(error, STATUS_WRONG_DATA, "its detector, codec, shape or bound is not the other panels'");
    recording->panels = (uint32_t)max_u64(recording->panels, record->segment + 1);
    return STATUS_OK;
}

static enum status add_panels(struct recording *recording, const struct xtc2_datagram *configure,
                              struct error *error)
{
    for (size_t i = 0; i < configure->block_count; i++) {
        const struct xtc2_block *block = &configure->blocks[i];
        if (strcmp(block->names->record.algorithm, XTC2_LAYOUT_ALGORITHM) != 0)
            continue;
        struct error cause;
        enum status status = add_panel(recording, block, &cause);
        if (status) {
            xtc2_error_at(error, configure, block->start, "Configure of panel %u: %s",
                          block->names->record.segment, cause.message);
            return status;
        }
    }
    return STATUS_OK;
}

enum status recording_describe(struct recording *recording, const struct xtc2_event *configure,
                               struct error *error)
{
    recording->layouts = calloc(DETECTOR_MAX_PANELS, sizeof *recording->layouts);
    if (!recording->layouts)
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < configure->stream_count; i++)
        if (configure->parts[i])
            TRY(add_panels(recording, configure->parts[i], error));
    const struct xtc2_datagram *first = configure->first;
    if (!recording->panels)
        return XTC2_FAIL_AT(error, first, first->bytes,
                            "Configure has no data of algorithm '%s', which gives codec and shape",
                            XTC2_LAYOUT_ALGORITHM);
    for (uint32_t panel = 0; panel < recording->panels; panel++)
        if (!recording->layouts[panel].rows)
            return XTC2_FAIL_AT(error, first, first->bytes, "no stream declares panel %u of %u", panel,
                                recording->panels);
    return STATUS_OK;
}

void recording_free(struct recording *recording)
{
    for (size_t panel = 0; recording->layouts && panel < DETECTOR_MAX_PANELS; panel++)
        free((void *)recording->layouts[panel].predicted);
    free(recording->layouts);
}

static enum status add_streams(const struct recording *recording, const struct xtc2_datagram *datagram,
                               struct panel_stream *streams, struct error *error)
{
    const char *codec = codec_names[recording->codec];
    bool raw = recording->codec == CODEC_RAW;
    for (size_t i = 0; i < datagram->block_count; i++) {
        const struct xtc2_block *block = &datagram->blocks[i];
        const struct xtc2_names_record *record = &block->names->record;
        if (strcmp(record->detector_name, recording->detector) != 0 || strcmp(record->algorithm, codec) != 0)
            continue;
        uint32_t panel = record->segment;
        struct xtc2_value array;
        if (panel >= recording->panels)
            return XTC2_FAIL_AT(error, datagram, block->start, "Configure does not describe panel %u", panel);
        if (streams[panel].bytes)
            return XTC2_FAIL_AT(error, datagram, block->start, "panel %u is there twice", panel);
        if (!xtc2_find_value(block, codec, raw ? XTC2_U16 : XTC2_U8, raw ? -1 : 1, &array))
            return XTC2_FAIL_AT(error, datagram, block->start, "panel %u has no %s array '%s'", panel,
                                raw ? "u16" : "u8", codec);
        streams[panel] = (struct panel_stream){array.data, array.bytes};
    }
    return STATUS_OK;
}

enum status recording_find_streams(const struct recording *recording, const struct xtc2_event *event,
                                   struct panel_stream streams[DETECTOR_MAX_PANELS], struct error *error)
{
    memset(streams, 0, recording->panels * sizeof *streams);
    for (size_t i = 0; i < event->stream_count; i++)
        if (event->parts[i])
            TRY(add_streams(recording, event->parts[i], streams, error));
    for (uint32_t panel = 0; panel < recording->panels; panel++)
        if (!streams[panel].bytes)
            return XTC2_FAIL_AT(error, event->first, event->first->bytes, "panel %u is missing", panel);
    return STATUS_OK;
}

const struct xtc2_block *recording_find_checksum(const struct xtc2_event *event)
{
    return xtc2_find_block(event->first, XTC2_EXPERIMENT, XTC2_CHECKSUM_ALGORITHM);
}
