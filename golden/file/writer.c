#include "golden/file/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/base/checksum.h"
#include "common/base/util.h"
#include "common/base/version.h"
#include "common/detector/constants_write.h"
#include "golden/file/disk_room.h"
#include "golden/file/format.h"
#include "golden/file/origins.h"
#include "golden/file/truth_columns.h"
#include "golden/reference/frame.h"
#include "golden/reference/psana.h"

/* For closing the file: a last block of each table's columns, and all metadata. */
#define CLOSING_BYTES MIB

struct golden_writer {
    const struct detector *detector;
    const struct constants *constants;
    struct calibrator calibrator;
    hid_t file;
    struct disk_room room;
    uint64_t event_count, frame_count, frames_to_store;
    struct dataset raw, calibrated, photons;
    struct dataset input; /* only where digitising or a common-mode correction has changed the values */
    struct table *events, *transitions, *frames, *spots, *hashes;
    struct table *origins; /* of a replay */
    uint64_t dead_values;

    XXH3_state_t *raw_hash;

    size_t frame_pixels;
    float *values;
};

static enum status write_count(hid_t file, const char *name, uint64_t value, struct error *error)
{
    return attribute_write(file, name, H5T_NATIVE_UINT64, 1, &value, error);
}

static enum status write_real(hid_t file, const char *name, double value, struct error *error)
{
    return attribute_write(file, name, H5T_NATIVE_DOUBLE, 1, &value, error);
}

static enum status write_origin(hid_t file, const struct golden_origin *origin,
                                const struct detector *detector, struct error *error)
{
    TRY(attribute_write_text(file, "beamrig_version", beamrig_version, error));
    TRY(attribute_write_text(file, "detector", detector->name, error));
    TRY(attribute_write_text(file, "constants",
                             origin->detector->constants[0]                 ? origin->detector->constants
                             : place_is_psanas(origin->source->replay.path) ? "psana's"
                                                                            : "nominal",
                             error));
    if (origin->source->replay.path[0])
        return attribute_write_text(file, "replay", origin->source->replay.path, error);
    TRY(attribute_write_text(file, "scene", scene_names[origin->source->scene.kind], error));
    TRY(write_real(file, "hit_fraction", origin->source->scene.hit_fraction, error));
    TRY(write_real(file, "flux", origin->source->scene.flux, error));
    TRY(write_real(file, "background", origin->source->scene.background, error));
    TRY(write_real(file, "crystal_strength", origin->source->scene.crystal_strength, error));
    TRY(write_real(file, "b_factor", origin->source->scene.b_factor, error));
    TRY(write_real(file, "anomalous", origin->source->scene.anomalous, error));
    if (origin->source->scene.kind == SCENE_SAXS) {
        TRY(write_real(file, "pump_signal", origin->source->scene.pump_signal, error));
        TRY(write_count(file, "delays", origin->source->scene.delays, error));
    }
    if (origin->source->scene.kind == SCENE_SPECKLE) {
        TRY(write_real(file, "speckle_contrast", 1 / (double)origin->source->scene.speckle_modes, error));
        TRY(write_real(file, "speckle_decay_rate", 1 / origin->source->scene.speckle_time, error));
    }
    return write_count(file, "seed", origin->source->scene.seed, error);
}

static enum status write_word_layout(hid_t raw, const struct word_layout *word, struct error *error)
{
    TRY(write_count(raw, "adc_shift", word->adc_shift, error));
    TRY(write_count(raw, "adc_bits", word->adc_bits, error));
    TRY(write_count(raw, "range_shift", word->range_shift, error));
    TRY(write_count(raw, "range_bits", word->range_bits, error));
    return attribute_write(raw, "range_of_code", H5T_NATIVE_INT32, DETECTOR_MAX_RANGES, word->range_of_code,
                           error);
}

static enum status write_source(hid_t file, const struct constants *constants,
                                const struct source_truth *truth, struct error *error)
{
    const struct shape *image = SHAPE(constants->panels, constants->rows, constants->cols);
    if (truth->photon_kev > 0)
        TRY(write_real(file, "photon_kev", truth->photon_kev, error));
    if (truth->first_pixel) {
        TRY(write_real(file, "distance_mm", truth->distance, error));
        TRY(write_real(file, "pitch_mm", truth->pitch, error));
    }
    TRY(dataset_save(file, "geometry/first_pixel", H5T_NATIVE_DOUBLE, SHAPE(constants->panels, 2),
                     truth->first_pixel, error));
    TRY(dataset_save(file, "geometry/q", H5T_NATIVE_FLOAT, image, truth->q, error));
    TRY(dataset_save(file, "geometry/correction", H5T_NATIVE_FLOAT, image, truth->correction, error));
    TRY(dataset_save(file, "truth/mean", H5T_NATIVE_FLOAT, image, truth->mean, error));
    return dataset_save(file, "truth/pump_change", H5T_NATIVE_FLOAT, image, truth->pump_change, error);
}

static enum status write_noise(hid_t calibrated, const struct detector *detector, struct error *error)
{
    double kev[DETECTOR_MAX_RANGES] = {0};
    for (uint32_t range = 0; range < detector->range_count; range++)
        kev[range] = range_noise_kev(&detector->ranges[range]);
    return attribute_write(calibrated, "read_noise", H5T_NATIVE_DOUBLE, COUNT_OF(kev), kev, error);
}

static enum status write_common_mode(struct golden_writer *writer, struct error *error)
{
    const struct common_mode_settings *settings = &writer->calibrator.common_mode;
    if (!settings->passes)
        return STATUS_OK;
    const double parameters[] = {7, settings->passes, settings->largest, settings->least_pixels};
    return attribute_write(writer->calibrated.id, "common_mode", H5T_NATIVE_DOUBLE, COUNT_OF(parameters),
                           parameters, error);
}

static enum status create_images(struct golden_writer *writer, bool synthetic, bool digitised,
                                 struct error *error)
{
    const struct constants *constants = writer->constants;
    const struct shape *empty = SHAPE(0, constants->panels, constants->rows, constants->cols);
    const struct shape *panel = SHAPE(1, 1, constants->rows, constants->cols);
    TRY(dataset_create(writer->file, "raw", H5T_NATIVE_UINT16, empty, panel, &writer->raw, error));
    TRY(write_word_layout(writer->raw.id, &writer->detector->word, error));
    const struct xtc2_identity *xtc2 = &writer->detector->xtc2;
    TRY(attribute_write_text(writer->raw.id, "xtc2_name", xtc2->name, error));
    TRY(attribute_write(writer->raw.id, "xtc2_shape", H5T_NATIVE_UINT32, COUNT_OF(xtc2->raw_shape),
                        xtc2->raw_shape, error));
    TRY(dataset_create(writer->file, "calibrated", H5T_NATIVE_FLOAT, empty, panel, &writer->calibrated,
                       error));
    if (synthetic)
        TRY(dataset_create(writer->file, "truth/photons", H5T_NATIVE_UINT8, empty, panel, &writer->photons,
                           error));
    if (digitised || writer->calibrator.common_mode.passes)
        TRY(dataset_create(writer->file, "input", H5T_NATIVE_FLOAT, empty, panel, &writer->input, error));
    TRY(write_noise(writer->calibrated.id, writer->detector, error));
    return attribute_write_text(writer->calibrated.id, "units", "keV", error);
}

static enum status create_tables(struct golden_writer *writer, struct error *error)
{
    const struct column events[] = {
        {"events/timestamp", H5T_NATIVE_UINT64, offsetof(struct event_truth, timestamp)},
        {"events/pulse_id", H5T_NATIVE_UINT64, offsetof(struct event_truth, pulse_id)},
        {"events/frame", H5T_NATIVE_UINT64, offsetof(struct event_truth, frame)},
        {"events/hit", H5T_NATIVE_UINT8, offsetof(struct event_truth, hit)},
        {0},
    };
    TRY(table_create(writer->file, events, &writer->events, error));
    TRY(golden_hashes_create(writer->file, &writer->hashes, error));
    TRY(golden_transitions_create(writer->file, &writer->transitions, error));
    TRY(table_create(writer->file, shot_columns().columns, &writer->frames, error));
    return table_create(writer->file, spot_columns().columns, &writer->spots, error);
}

static enum status take_room(struct golden_writer *writer, uint64_t bytes, struct error *error)
{
    struct error cause;
    if (!disk_room_take(&writer->room, writer->file, bytes + CLOSING_BYTES, &cause))
        return STATUS_OK;
    if (!writer->event_count)
        return FAIL(error, STATUS_HOST, "%s; no event is whole", cause.message);
    return FAIL(error, STATUS_HOST, "%s; the last whole event is %" PRIu64, cause.message,
                writer->event_count - 1);
}

static enum status start_file(struct golden_writer *writer, const char *path,
                              const struct golden_origin *origin, const struct source_truth *truth,
                              struct error *error)
{
    writer->values = malloc(writer->frame_pixels * sizeof(float));
    writer->raw_hash = XXH3_createState();
    if (!writer->values || !writer->raw_hash)
        return FAIL_NO_MEMORY(error);
    XXH3_128bits_reset(writer->raw_hash);
    TRY(hdf5_create(path, &writer->file, error));
    TRY(write_count(writer->file, "format_version",
                    origin->recipe ? GOLDEN_VERSION_BY_RECIPE : GOLDEN_VERSION_WITH_PLAN, error));
    TRY(write_count(writer->file, "complete", 0, error));
    /* Three constants in each range, the mask, and four images of the source. */
    uint64_t planes = 3 * writer->constants->ranges + 5;
    TRY(disk_room_open(&writer->room, path, error));
    TRY(take_room(writer, planes * writer->frame_pixels * sizeof(float), error));
    TRY(write_count(writer->file, "prescale", origin->prescale, error));
    TRY(write_origin(writer->file, origin, writer->detector, error));
    if (origin->recipe)
        TRY(golden_recipe_write(writer->file, origin->recipe, error));
    TRY(constants_write(writer->file, "constants/", writer->constants, error));
    TRY(write_source(writer->file, writer->constants, truth, error));
    TRY(create_images(writer, !origin->source->replay.path[0] && !truth->is_pattern, truth->digitised,
                      error));
    TRY(write_common_mode(writer, error));
    TRY(create_tables(writer, error));
    if (truth->replayed)
        TRY(origins_create(writer->file, GOLDEN_ORIGINS,
                           &(struct origin_columns){truth->has_timestamps, truth->shot_names},
                           &writer->origins, error));
    /* From here on even a killed writer leaves a file that says it is incomplete. */
    return hdf5_flush(writer->file, error);
}

enum status golden_create(const char *path, const struct golden_origin *origin,
                          const struct detector *detector, const struct constants *constants,
                          const struct source_truth *truth, struct workers *workers,
                          struct golden_writer **created, struct error *error)
{
    struct golden_writer *writer = malloc(sizeof *writer);
    if (!writer)
        return FAIL_NO_MEMORY(error);
    *writer =
        (struct golden_writer){.detector = detector,
                               .constants = constants,
                               .calibrator = {detector, constants, origin->detector->common_mode, workers},
                               .frames_to_store = origin->recipe ? origin->stored_frames : UINT64_MAX,
                               .frame_pixels = constants->panels * detector_pixels(detector)};
    enum status status = start_file(writer, path, origin, truth, error);
    if (status)
        golden_writer_close(writer);
    else
        *created = writer;
    return status;
}

static enum status store_frame(struct golden_writer *writer, const uint16_t *words,
                               const struct frame_truth *truth, struct error *error)
{
    size_t pixel_bytes =
        sizeof *words + (writer->input.id ? 2 : 1) * sizeof *writer->values + sizeof *truth->photons;
    TRY(take_room(writer, writer->frame_pixels * pixel_bytes, error));
    TRY(calibrator_run(&writer->calibrator, words, writer->values, error));
    writer->dead_values += calibrator_count_dead(&writer->calibrator, words, writer->values);
    TRY(dataset_append(&writer->raw, 1, H5T_NATIVE_UINT16, words, error));
    TRY(dataset_append(&writer->calibrated, 1, H5T_NATIVE_FLOAT, writer->values, error));
    if (writer->input.id) {
        calibrator_restore_input(&writer->calibrator, words, truth->input, writer->values);
        TRY(dataset_append(&writer->input, 1, H5T_NATIVE_FLOAT, writer->values, error));
    }
    return truth->photons ? dataset_append(&writer->photons, 1, H5T_NATIVE_UINT8, truth->photons, error)
                          : STATUS_OK;
}

enum status golden_add_frame(struct golden_writer *writer, const uint16_t *words,
                             const struct frame_truth *truth, struct error *error)
{
    const uint64_t frame = writer->frame_count++;
    if (truth->psanas)
        TRY(reference_hold_to_psana(writer->detector, writer->constants, truth->origin.event, words,
                                    truth->psanas, error));
    if (frame < writer->frames_to_store)
        TRY(store_frame(writer, words, truth, error));
    TRY(take_room(writer, truth->spot_count * sizeof(struct spot_row), error));
    XXH3_128bits_update(writer->raw_hash, words, writer->frame_pixels * sizeof *words);
    const uint64_t hash = checksum_frame(words, writer->constants->panels, detector_pixels(writer->detector));
    TRY(table_add(writer->hashes, &hash, error));
    for (size_t i = 0; i < truth->spot_count; i++)
        TRY(table_add(writer->spots, &(struct spot_row){frame, truth->spots[i]}, error));
    if (writer->origins)
        TRY(table_add(writer->origins, &truth->origin, error));
    return table_add(writer->frames, truth, error);
}

enum status golden_add_event(struct golden_writer *writer, const struct event_truth *event,
                             struct error *error)
{
    TRY(table_add(writer->events, event, error));
    return ++writer->event_count % GOLDEN_BLOCK_ROWS ? STATUS_OK : take_room(writer, 0, error);
}

enum status golden_add_transition(struct golden_writer *writer, const struct transition_row *row,
                                  struct error *error)
{
    return table_add(writer->transitions, row, error);
}

enum status golden_add_faults(struct golden_writer *writer, const struct golden_faults *faults,
                              struct error *error)
{
    return golden_faults_write(writer->file, faults, error);
}

enum status golden_describe_replay(struct golden_writer *writer, const char *json, struct error *error)
{
    return attribute_write_text(writer->file, GOLDEN_REPLAY_REPORT, json, error);
}

enum status golden_forget_events(struct golden_writer *writer, struct error *error)
{
    TRY(write_count(writer->file, "complete", 0, error));
    writer->event_count = 0;
    TRY(table_clear(writer->transitions, error));
    return table_clear(writer->events, error);
}

enum status golden_finish(struct golden_writer *writer, const struct golden_plan *plan, uint64_t withheld,
                          struct error *error)
{
    TRY(table_flush(writer->events, error));
    TRY(table_flush(writer->transitions, error));
    TRY(table_flush(writer->frames, error));
    TRY(table_flush(writer->hashes, error));
    TRY(table_flush(writer->spots, error));
    if (writer->origins)
        TRY(table_flush(writer->origins, error));
    TRY(write_count(writer->file, "withheld", withheld, error));
    TRY(write_count(writer->calibrated.id, "dead_values", writer->dead_values, error));
    TRY(golden_plan_write(writer->file, plan, error));
    XXH128_hash_t hash = XXH3_128bits_digest(writer->raw_hash);
    TRY(attribute_write(writer->file, "raw_xxh128", H5T_NATIVE_UINT64, 2,
                        (uint64_t[]){hash.high64, hash.low64}, error));
    /* The mark must not reach the file before the data that it vouches for. */
    TRY(hdf5_flush(writer->file, error));
    TRY(write_count(writer->file, "complete", 1, error));
    return hdf5_flush(writer->file, error);
}

void golden_writer_close(struct golden_writer *writer)
{
    if (!writer)
        return;
    hdf5_close(writer->file);
    disk_room_close(&writer->room);
    free(writer->events);
    free(writer->transitions);
    free(writer->frames);
    free(writer->spots);
    free(writer->hashes);
    free(writer->origins);
    XXH3_freeState(writer->raw_hash);
    free(writer->values);
    free(writer);
}
