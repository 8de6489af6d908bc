#include "pipeline/record/datagrams.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "pipeline/calibrate/calibration.h"

/* A panel's streams have its number as their NamesId. The last three are the DAQ's own. */
enum names_id {
    ID_CHECKSUM = DETECTOR_MAX_PANELS,
    ID_CHUNK_INFO = 252,
    ID_OFFSET = 254,
    ID_RUN_INFO = 255,
    ID_FIRST_LAYOUT = 256,
};

typedef void record_writer(struct xtc2_builder *builder, const struct xtc2_record *record);

static struct xtc2_entry scalar(const char *name, enum xtc2_data_type type, const void *value)
{
    return (struct xtc2_entry){name, type, .value = value};
}

static struct xtc2_entry text(const char *name, const char *value)
{
    return (struct xtc2_entry){name, XTC2_CHARSTR, 1, {(uint32_t)strlen(value) + 1}, value};
}

static void run_info(struct xtc2_builder *builder, record_writer *write)
{
    const uint32_t run = XTC2_RUN;
    const struct xtc2_entry entries[] = {text("expt", XTC2_EXPERIMENT), scalar("runnum", XTC2_U32, &run)};
    write(builder, &(struct xtc2_record){ID_RUN_INFO, "runinfo", "runinfo", "", "runinfo", 1, 0, entries,
                                         COUNT_OF(entries)});
}

static void chunk_info(struct xtc2_builder *builder, record_writer *write, const char *file_name,
                       uint32_t chunk)
{
    const struct xtc2_entry entries[] = {text("filename", file_name), scalar("chunkid", XTC2_U32, &chunk)};
    write(builder, &(struct xtc2_record){ID_CHUNK_INFO, "chunkinfo", "chunkinfo", "", "chunkinfo", 1, 0,
                                         entries, COUNT_OF(entries)});
}

static void offset_info(struct xtc2_builder *builder, record_writer *write, uint64_t offset, uint64_t bytes)
{
    const struct xtc2_entry entries[] = {scalar("intOffset", XTC2_U64, &offset),
                                         scalar("intDgramSize", XTC2_U64, &bytes)};
    write(builder, &(struct xtc2_record){ID_OFFSET, "smdinfo", "offset", "", "offsetAlg", 0, 0, entries,
                                         COUNT_OF(entries)});
}

static void checksum_info(struct xtc2_builder *builder, record_writer *write, uint64_t checksum,
                          uint64_t bytes)
{
    const struct xtc2_entry entries[] = {scalar("checksum", XTC2_U64, &checksum),
                                         scalar("bytes", XTC2_U64, &bytes)};
    write(builder, &(struct xtc2_record){ID_CHECKSUM, "beamrig", "beamrig", "", XTC2_CHECKSUM_ALGORITHM, 0, 0,
                                         entries, COUNT_OF(entries)});
}

static struct xtc2_entry stream_entry(const struct run_description *run, uint32_t bytes)
{
    const struct xtc2_identity *identity = &run->detector->xtc2;
    struct xtc2_entry entry = {codec_names[run->options->codec], XTC2_U8, 1, {bytes}, NULL};
    if (run->options->codec == CODEC_RAW) {
        entry.type = XTC2_U16;
        entry.rank = identity->raw_rank;
        memcpy(entry.shape, identity->raw_shape, entry.rank * sizeof *entry.shape);
    }
    return entry;
}

/* `predicted` is NULL but for `lossless`. */
static void add_panel(struct xtc2_builder *builder, const struct run_description *run, uint32_t panel,
                      const uint16_t *predicted)
{
    const struct detector *detector = run->detector;
    const enum codec codec = run->options->codec;
    const uint32_t version = codec_stream_version(codec);
    const float bound = codec_is_lossy(codec) ? (float)run->options->error_bound : 0;
    const struct xtc2_entry stream = stream_entry(run, 0);
    const struct xtc2_entry layout[] = {
        text("codec", codec_names[codec]),
        scalar("stream_version", XTC2_U32, &version),
        scalar("rows", XTC2_U32, &detector->rows),
        scalar("cols", XTC2_U32, &detector->cols),
        scalar("error_bound", XTC2_F32, &bound),
        scalar("tile_rows", XTC2_U32, &detector->tiling.rows),
        scalar("tile_cols", XTC2_U32, &detector->tiling.cols),
        {"tiles", XTC2_U32, 2, {detector->tiling.count, 4}, detector->tiling.tiles},
        scalar("adc_shift", XTC2_U32, &detector->word.adc_shift),
        {"predicted",
         XTC2_U16,
         2,
         {predicted ? detector->rows : 0, predicted ? detector->cols : 0},
         predicted},
    };
    char serial[32];
    snprintf(serial, sizeof serial, "emulated%u", panel);
    struct xtc2_record record = {panel,
                                 detector->xtc2.name,
                                 detector->xtc2.type,
                                 serial,
                                 codec_names[codec],
                                 codec == CODEC_RAW ? detector->xtc2.raw_version : 0,
                                 panel,
                                 &stream,
                                 1};
    xtc2_build_names(builder, &record);

    record.id = ID_FIRST_LAYOUT + panel;
    record.algorithm = XTC2_LAYOUT_ALGORITHM;
    record.version = 1 << 16;
    record.entries = layout;
    record.count = COUNT_OF(layout);
    xtc2_build_names(builder, &record);
    xtc2_build_data(builder, &record);
}

enum status datagram_add_configure(struct xtc2_builder *builder, const struct run_description *run,
                                   struct error *error)
{
    uint16_t *predicted = NULL;
    if (run->options->codec == CODEC_LOSSLESS &&
        !(predicted = malloc(detector_pixels(run->detector) * sizeof *predicted)))
        return FAIL_NO_MEMORY(error);
    for (uint32_t panel = 0; panel < run->constants->panels; panel++) {
        if (predicted)
            calibration_predict(run->constants, panel, predicted);
        add_panel(builder, run, panel, predicted);
    }
    free(predicted);
    run_info(builder, xtc2_build_names);
    chunk_info(builder, xtc2_build_names, "", 0);
    if (run->options->sink == SINK_HASH)
        checksum_info(builder, xtc2_build_names, 0, 0);
    return STATUS_OK;
}

struct xtc2_datagram_header datagram_header(const struct arrival *arrival)
{
    const struct timing_header *timing = &arrival->timing;
    return (struct xtc2_datagram_header){
        .timestamp = timing->timestamp,
        .env = (uint32_t)timing_service(timing) << XTC2_TRANSITION_SHIFT |
               (timing->env & TIMING_READOUT_GROUPS_MASK),
        .root = {.damage = arrival->damage, .type = XTC2_PARENT, .extent = sizeof(struct xtc2_container)},
    };
}

void datagram_add_run_info(struct xtc2_builder *builder)
{
    run_info(builder, xtc2_build_data);
}

void datagram_add_chunk_info(struct xtc2_builder *builder, const char *file_name, uint32_t chunk)
{
    chunk_info(builder, xtc2_build_data, file_name, chunk);
}

void datagram_add_offset_names(struct xtc2_builder *builder)
{
    offset_info(builder, xtc2_build_names, 0, 0);
}

void datagram_add_offset(struct xtc2_builder *builder, uint64_t offset, uint64_t bytes)
{
    offset_info(builder, xtc2_build_data, offset, bytes);
}

void datagram_add_checksum(struct xtc2_builder *builder, uint64_t checksum, uint64_t bytes)
{
    checksum_info(builder, xtc2_build_data, checksum, bytes);
}

struct xtc2_array_head datagram_stream_head(const struct run_description *run, uint32_t panel, uint32_t bytes)
{
    return xtc2_build_array_head(panel, stream_entry(run, bytes).shape, bytes);
}
