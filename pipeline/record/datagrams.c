#include "pipeline/record/datagrams.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "common/reduction/plug_in.h"
#include "pipeline/calibrate/calibration.h"

/* A panel's streams have its number within the rank as their NamesId. 252 to 255 are the DAQ's own. */
enum names_id {
    ID_CHECKSUM = DETECTOR_MAX_PANELS,
    ID_CHUNK_INFO = 252,
    ID_OFFSET = 254,
    ID_RUN_INFO = 255,
    ID_FIRST_LAYOUT = 256,
    ID_FIRST_RAW = 512,
    ID_SETTINGS = 768,
    ID_DECISION,
    ID_PEAKS,
    ID_PLUG_INS,
    ID_TURNS,
    ID_CHECK,
    ID_WHOLE,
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

static void run_info(struct xtc2_builder *builder, record_writer *write, uint32_t run)
{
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

static void checksum_info(struct xtc2_builder *builder, record_writer *write, uint32_t segment,
                          uint64_t checksum, uint64_t bytes)
{
    const struct xtc2_entry entries[] = {scalar("checksum", XTC2_U64, &checksum),
                                         scalar("bytes", XTC2_U64, &bytes)};
    write(builder, &(struct xtc2_record){ID_CHECKSUM, "beamrig", "beamrig", "", XTC2_CHECKSUM_ALGORITHM, 0,
                                         segment, entries, COUNT_OF(entries)});
}

static void check_info(struct xtc2_builder *builder, record_writer *write, uint32_t segment,
                       const struct check_record *record)
{
    struct xtc2_entry entries[CHECK_RECORD_FIELDS];
    check_record_entries(record, entries);
    write(builder, &(struct xtc2_record){ID_CHECK, XTC2_EXPERIMENT, XTC2_EXPERIMENT, "", XTC2_CHECK_ALGORITHM,
                                         0, segment, entries, COUNT_OF(entries)});
}

static void trigger_record(struct xtc2_builder *builder, record_writer *write, enum names_id id,
                           const char *algorithm, uint32_t segment, const struct xtc2_entry *entries,
                           size_t count)
{
    write(builder, &(struct xtc2_record){id, XTC2_TRIGGER_DETECTOR, XTC2_TRIGGER_DETECTOR, "", algorithm,
                                         1 << 16, segment, entries, count});
}

static void settings_info(struct xtc2_builder *builder, record_writer *write, const struct pipeline_run *run,
                          uint32_t segment)
{
    const struct trigger_settings *trigger = run->trigger;
    const uint32_t roi_radius = (uint32_t)run->reduce->roi_radius, bin = (uint32_t)run->reduce->bin;
    const struct xtc2_entry entries[] = {
        text("trigger", trigger_names[trigger->kind]),
        scalar("threshold", XTC2_U32, &trigger->threshold),
        scalar("peak_snr", XTC2_F32, &trigger->peaks.snr),
        scalar("peak_noise_floor", XTC2_F32, &trigger->peaks.noise_floor),
        scalar("roi_radius", XTC2_U32, &roi_radius),
        scalar("bin", XTC2_U32, &bin),
        {"weights", XTC2_U8, 1, {(uint32_t)trigger->weights_bytes}, trigger->weights},
    };
    trigger_record(builder, write, ID_SETTINGS, "settings", segment, entries, COUNT_OF(entries));
}

static void plug_in_info(struct xtc2_builder *builder, record_writer *write, const struct pipeline_run *run,
                         uint32_t segment)
{
    const struct reduce_settings *reduce = run->reduce;
    const uint32_t version = reduce->stage ? stage_plug_ins[reduce->stage]->plug_in.version : 0;
    const struct xtc2_entry entries[] = {
        text("codec_settings", codec_facts(reduce->codec)->plug_in ? reduce->codec_settings : ""),
        text("stage", stage_names[reduce->stage]),
        scalar("stage_version", XTC2_U32, &version),
        text("stage_settings", reduce->stage ? reduce->stage_settings : ""),
    };
    write(builder, &(struct xtc2_record){ID_PLUG_INS, PLUG_IN_XTC2_NAME, PLUG_IN_XTC2_NAME, "", "settings",
                                         1 << 16, segment, entries, COUNT_OF(entries)});
}

static void turns_info(struct xtc2_builder *builder, record_writer *write, const struct stream_share *share)
{
    const struct xtc2_entry entries[] = {scalar("turn", XTC2_U32, &share->turn),
                                         scalar("turns", XTC2_U32, &share->turns)};
    write(builder, &(struct xtc2_record){ID_TURNS, XTC2_EXPERIMENT, XTC2_EXPERIMENT, "", XTC2_TURNS_ALGORITHM,
                                         1 << 16, share->number, entries, COUNT_OF(entries)});
}

static void whole_info(struct xtc2_builder *builder, record_writer *write, uint32_t segment, uint32_t panels)
{
    const struct xtc2_entry entry = scalar("panels", XTC2_U32, &panels);
    write(builder, &(struct xtc2_record){ID_WHOLE, XTC2_EXPERIMENT, XTC2_EXPERIMENT, "", XTC2_WHOLE_ALGORITHM,
                                         1 << 16, segment, &entry, 1});
}

static void decision_info(struct xtc2_builder *builder, record_writer *write, uint32_t segment, uint32_t keep,
                          uint64_t score)
{
    const struct xtc2_entry entries[] = {scalar("keep", XTC2_U32, &keep), scalar("score", XTC2_U64, &score)};
    trigger_record(builder, write, ID_DECISION, "decision", segment, entries, COUNT_OF(entries));
}

static void peaks_info(struct xtc2_builder *builder, record_writer *write, uint32_t segment,
                       const uint32_t *columns, uint32_t count)
{
    static const char *const names[PEAK_FIELDS] = {"panel", "row", "col", "intensity", "snr"};
    struct xtc2_entry entries[PEAK_FIELDS];
    for (size_t i = 0; i < PEAK_FIELDS; i++)
        entries[i] = (struct xtc2_entry){
            names[i], i < 3 ? XTC2_U32 : XTC2_F32, 1, {count}, count ? columns + i * count : NULL};
    trigger_record(builder, write, ID_PEAKS, "peaks", segment, entries, PEAK_FIELDS);
}

static uint32_t stream_id(const struct pipeline_run *run, enum codec codec, uint32_t panel)
{
    return (codec == run->reduce->codec ? 0 : ID_FIRST_RAW) + panel;
}

static struct xtc2_entry stream_entry(const struct pipeline_run *run, enum codec codec, uint32_t bytes)
{
    const struct xtc2_identity *identity = &run->detector->xtc2;
    struct xtc2_entry entry = {codec_names[codec], XTC2_U8, 1, {bytes}, NULL};
    if (codec_facts(codec)->keeps_tiles) {
        entry.type = run->detector->tiling.packing == PACKING_WORDS ? XTC2_U16 : XTC2_U8;
        entry.rank = identity->raw_rank;
        memcpy(entry.shape, identity->raw_shape, entry.rank * sizeof *entry.shape);
    }
    return entry;
}

static void add_stream_names(struct xtc2_builder *builder, const struct pipeline_run *run, enum codec codec,
                             uint32_t panel, struct xtc2_record record)
{
    const struct xtc2_entry stream = stream_entry(run, codec, 0);
    record.id = stream_id(run, codec, panel);
    record.algorithm = codec_names[codec];
    record.version = codec_facts(codec)->keeps_tiles ? run->detector->xtc2.raw_version : 0;
    record.entries = &stream;
    record.count = 1;
    xtc2_build_names(builder, &record);
}

/* `predicted` is NULL but for `lossless`. */
static void add_panel(struct xtc2_builder *builder, const struct pipeline_run *run, uint32_t panel,
                      const uint16_t *predicted)
{
    const struct detector *detector = run->detector;
    const enum codec codec = run->reduce->codec;
    const uint32_t version = codec_facts(codec)->version;
    const float bound = codec_facts(codec)->bounded ? (float)run->reduce->error_bound : 0;
    const float photon_kev = (float)run->reduce->photon.kev,
                extra_time = (float)run->reduce->photon.extra_beam_time;
    struct xtc2_entry layout[] = {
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
        {0},
        {0},
        {0},
    };
    /* The last three places are for the fields that only some runs have. */
    size_t fields = COUNT_OF(layout) - 3;
    if (detector->tiling.packing != PACKING_WORDS)
        layout[fields++] = text("packing", packing_names[detector->tiling.packing]);
    if (codec_facts(codec)->counts_photons) {
        layout[fields++] = scalar("photon_kev", XTC2_F32, &photon_kev);
        layout[fields++] = scalar("extra_beam_time", XTC2_F32, &extra_time);
    }
    char serial[32];
    snprintf(serial, sizeof serial, "emulated%u", run->first_panel + panel);
    const struct xtc2_record record = {ID_FIRST_LAYOUT + panel,
                                       detector->xtc2.name,
                                       detector->xtc2.type,
                                       serial,
                                       XTC2_LAYOUT_ALGORITHM,
                                       1 << 16,
                                       run->first_panel + panel,
                                       layout,
                                       fields};
    add_stream_names(builder, run, codec, panel, record);
    if (run_adds_raw(run))
        add_stream_names(builder, run, PRESCALE_CODEC, panel, record);
    xtc2_build_names(builder, &record);
    xtc2_build_data(builder, &record);
}

enum status datagram_add_configure(struct xtc2_builder *builder, const struct pipeline_run *run,
                                   const struct stream_share *share, struct error *error)
{
    uint16_t *predicted = NULL;
    if (codec_facts(run->reduce->codec)->predicts_words &&
        !(predicted = malloc(detector_pixels(run->detector) * sizeof *predicted)))
        return FAIL_NO_MEMORY(error);
    for (uint32_t panel = share->first_panel; panel < share->first_panel + share->panels; panel++) {
        if (predicted)
            calibration_predict(run->constants, panel, predicted);
        add_panel(builder, run, panel, predicted);
    }
    free(predicted);
    settings_info(builder, xtc2_build_names, run, share->number);
    settings_info(builder, xtc2_build_data, run, share->number);
    if (reduce_uses_plug_ins(run->reduce)) {
        plug_in_info(builder, xtc2_build_names, run, share->number);
        plug_in_info(builder, xtc2_build_data, run, share->number);
    }
    if (share->turns > 1) {
        turns_info(builder, xtc2_build_names, share);
        turns_info(builder, xtc2_build_data, share);
    }
    const uint32_t all_panels = run->fibre->shape->panels;
    if (share->panels < all_panels && sink_rows[run->sink].keeps_bytes) {
        whole_info(builder, xtc2_build_names, share->number, all_panels);
        whole_info(builder, xtc2_build_data, share->number, all_panels);
    }
    if (run->trigger->kind != TRIGGER_NONE)
        decision_info(builder, xtc2_build_names, share->number, 0, 0);
    if (run_lists_peaks(run))
        peaks_info(builder, xtc2_build_names, share->number, NULL, 0);
    run_info(builder, xtc2_build_names, 0);
    chunk_info(builder, xtc2_build_names, "", 0);
    if (sink_rows[run->sink].checks)
        check_info(builder, xtc2_build_names, share->number, &(struct check_record){0});
    else if (!sink_rows[run->sink].keeps_bytes)
        checksum_info(builder, xtc2_build_names, share->number, 0, 0);
    return STATUS_OK;
}

struct xtc2_datagram_header datagram_header(const struct arrival *arrival)
{
    const struct timing_header *timing = &arrival->timing;
    uint32_t kept_bits = TIMING_READOUT_GROUPS_MASK | (arrival_is_prescaled(arrival) ? TIMING_KEEP_RAW : 0);
    return (struct xtc2_datagram_header){
        .timestamp = timing->timestamp,
        .env = (uint32_t)timing_service(timing) << XTC2_TRANSITION_SHIFT | (timing->env & kept_bits),
        .root = {.damage = arrival->damage, .type = XTC2_PARENT, .extent = sizeof(struct xtc2_container)},
    };
}

void datagram_add_run_info(struct xtc2_builder *builder, uint32_t number)
{
    run_info(builder, xtc2_build_data, number);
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
    checksum_info(builder, xtc2_build_data, 0, checksum, bytes);
}

void datagram_add_check(struct xtc2_builder *builder, const struct check_record *record)
{
    check_info(builder, xtc2_build_data, 0, record);
}

enum status datagram_make_configure(struct xtc2_builder *builder, const struct pipeline_run *run,
                                    const struct arrival *arrival, struct error *error)
{
    const struct xtc2_datagram_header header = datagram_header(arrival);
    const struct stream_share whole = stream_share_of(run, 0, 1);
    xtc2_build_begin(builder, &header);
    TRY(datagram_add_configure(builder, run, &whole, error));
    return xtc2_build_end(builder, error);
}

void datagram_begin_event(struct xtc2_builder *builder, const struct pipeline_run *run,
                          const struct arrival *arrival)
{
    struct xtc2_datagram_header header = datagram_header(arrival);
    xtc2_build_begin(builder, &header);
    if (run->trigger->kind != TRIGGER_NONE)
        decision_info(builder, xtc2_build_data, 0, arrival->keep, arrival->score);
}

void datagram_add_peaks(struct xtc2_builder *builder, const uint32_t *columns, uint32_t count)
{
    peaks_info(builder, xtc2_build_data, 0, columns, count);
}

struct xtc2_array_head datagram_stream_head(const struct pipeline_run *run, enum codec codec, uint32_t panel,
                                            uint32_t bytes)
{
    return xtc2_build_array_head(stream_id(run, codec, panel), stream_entry(run, codec, bytes).shape, bytes);
}
