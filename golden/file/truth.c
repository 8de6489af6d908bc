#include "golden/file/truth.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/base/util.h"
#include "common/io/json_file.h"
#include "golden/file/format.h"
#include "golden/file/truth_columns.h"
#include "golden/file/writer.h"

/* A spot is a Gaussian of sigma 1 pixel, of which nothing is left this far out. */
#define SPOT_REACH 6

static const char *const image_names[TRUTH_IMAGES] = {"/geometry/q", "/geometry/correction", "/truth/mean",
                                                      "/truth/pump_change"};
#define PHOTONS_NAME "/truth/photons"
#define MASK_NAME "/constants/mask"

/* A dataset that the file lacks has id 0. */
struct golden_truth {
    struct golden_reader *reader;
    hid_t file;
    struct golden_info golden;
    struct truth_info info;
    struct dataset images[TRUTH_IMAGES], photons, input, mask;
    struct table *shots, *spots;
    uint64_t spot_rows;
    float *change; /* a panel of it */

    bool has_shot; /* the last one read, whose spots end before row `next_spot` */
    uint64_t frame, next_spot;
    struct frame_truth shot;
    struct bragg_spot *shot_spots;
    size_t spot_capacity;
};

static size_t panel_pixels(const struct golden_truth *truth)
{
    return (size_t)truth->golden.rows * truth->golden.cols;
}

static enum status open_optional(hid_t file, const char *name, const struct shape *shape,
                                 struct dataset *dataset, struct error *error)
{
    if (!hdf5_exists(file, name))
        return STATUS_OK;
    TRY(dataset_open(file, name, dataset, error));
    if (!shapes_equal(&dataset->shape, shape))
        return REFUSE(dataset->id, error, "has shape %s, but /raw makes it %s",
                      shape_text(&dataset->shape).text, shape_text(shape).text);
    return STATUS_OK;
}

/* A name that is not one of our scenes, as another program may write, leaves the file without one. */
static void read_scene(hid_t file, struct truth_info *info)
{
    if (!attribute_exists(file, "scene"))
        return;
    hid_t attribute = H5Aopen(file, "scene", H5P_DEFAULT);
    hid_t type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    char *name = NULL;
    size_t scene = 0;
    struct error unknown;
    info->synthetic = H5Tis_variable_str(type) > 0 && H5Sget_simple_extent_npoints(space) == 1 &&
                      H5Aread(attribute, type, (void *)&name) >= 0 && name &&
                      !name_find(name, scene_names, "scene", &scene, &unknown);
    info->scene = (enum scene_kind)scene;
    H5free_memory(name);
    H5Sclose(space);
    H5Tclose(type);
    H5Aclose(attribute);
}

static enum status read_amount(hid_t file, const char *name, double *value, struct error *error)
{
    TRY(read_optional(file, name, H5T_NATIVE_DOUBLE, value, error));
    if (!isfinite(*value) || *value < 0)
        return REFUSE(file, error, "attribute '%s' is %g, but must be finite and not negative", name, *value);
    return STATUS_OK;
}

enum status golden_read_photon_energy(struct golden_reader *reader, double *kev, struct error *error)
{
    *kev = 0;
    return read_amount(golden_reader_file(reader), "photon_kev", kev, error);
}

/* Returns NULL where the file has none. */
static json_t *load_replay_report(hid_t file)
{
    char text[4 * PATH_MAX];
    struct error absent;
    if (!attribute_exists(file, GOLDEN_REPLAY_REPORT) ||
        attribute_read_text(file, GOLDEN_REPLAY_REPORT, text, sizeof text, &absent))
        return NULL;
    return json_loads(text, 0, NULL);
}

void truth_note_nominal(struct truth_info *info, const json_t *report)
{
    info->rests_on_nominal = json_is_true(json_object_get(report, "nominal_calibration")) &&
                             !json_is_false(json_object_get(report, "rests_on_nominal"));
    info->rests_on_nominal_gains = json_is_true(json_object_get(report, "rests_on_nominal_gains"));
}

static enum status read_attributes(hid_t file, struct truth_info *info, struct error *error)
{
    read_scene(file, info);
    TRY(read_amount(file, "photon_kev", &info->photon_kev, error));
    TRY(read_amount(file, "pump_signal", &info->pump_signal, error));
    TRY(read_amount(file, "speckle_contrast", &info->contrast, error));
    TRY(read_amount(file, "speckle_decay_rate", &info->decay_rate, error));
    TRY(read_optional(file, "delays", H5T_NATIVE_UINT32, &info->delays, error));
    struct dataset calibrated;
    TRY(dataset_open(file, "/calibrated", &calibrated, error));
    json_t *report = load_replay_report(file);
    info->lost_input =
        attribute_exists(calibrated.id, "common_mode") || json_number_at(report, "clipped_pixels") > 0;
    truth_note_nominal(info, report);
    json_decref(report);
    if (!attribute_exists(calibrated.id, "read_noise"))
        return STATUS_OK;
    return attribute_read(calibrated.id, "read_noise", H5T_NATIVE_DOUBLE, DETECTOR_MAX_RANGES,
                          info->noise_kev, error);
}

static enum status open_datasets(struct golden_truth *truth, struct error *error)
{
    const struct golden_info *golden = &truth->golden;
    const struct shape *image = SHAPE(golden->panels, golden->rows, golden->cols);
    for (int i = 0; i < TRUTH_IMAGES; i++)
        TRY(open_optional(truth->file, image_names[i], image, &truth->images[i], error));
    TRY(open_optional(truth->file, MASK_NAME, image, &truth->mask, error));
    const struct shape *frames = SHAPE(golden->stored_frames, golden->panels, golden->rows, golden->cols);
    TRY(open_optional(truth->file, PHOTONS_NAME, frames, &truth->photons, error));
    TRY(open_optional(truth->file, "/input", frames, &truth->input, error));
    uint64_t shots;
    TRY(table_open(truth->file, shot_columns().columns, &truth->shots, &shots, error));
    return table_open(truth->file, spot_columns().columns, &truth->spots, &truth->spot_rows, error);
}

static enum status open_truth(struct golden_truth *truth, struct error *error)
{
    struct truth_info *info = &truth->info;
    TRY(read_attributes(truth->file, info, error));
    TRY(open_datasets(truth, error));
    info->has_mask = truth->mask.id;
    info->has_input = truth->input.id;
    info->lost_input &= !info->has_input;
    info->has_geometry = truth->images[TRUTH_Q].id && truth->images[TRUTH_CORRECTION].id;
    info->has_expected = truth->images[TRUTH_MEAN].id && info->photon_kev > 0;
    info->has_photons = truth->photons.id;
    info->has_indices =
        info->synthetic && info->scene == SCENE_SFX && hdf5_exists(truth->file, "/truth/spots/h");
    if (info->delays && !(truth->change = malloc(panel_pixels(truth) * sizeof(float))))
        return FAIL_NO_MEMORY(error);
    return STATUS_OK;
}

enum status golden_truth_open(struct golden_reader *reader, const struct golden_info *golden,
                              struct golden_truth **opened, struct truth_info *info, struct error *error)
{
    struct golden_truth *truth = malloc(sizeof *truth);
    if (!truth)
        return FAIL_NO_MEMORY(error);
    *truth = (struct golden_truth){.reader = reader, .file = golden_reader_file(reader), .golden = *golden};
    enum status status = open_truth(truth, error);
    *info = truth->info;
    if (status)
        golden_truth_close(truth);
    else
        *opened = truth;
    return status;
}

enum status golden_read_image(struct golden_truth *truth, enum truth_image image, uint32_t panel,
                              float *values, struct error *error)
{
    if (!truth->images[image].id)
        return REFUSE(truth->file, error, "no dataset %s", image_names[image]);
    return dataset_read(&truth->images[image], SHAPE(panel), 1, H5T_NATIVE_FLOAT, values, error);
}

enum status golden_read_photons(struct golden_truth *truth, uint64_t frame, uint32_t panel, uint8_t *photons,
                                struct error *error)
{
    if (!truth->photons.id)
        return REFUSE(truth->file, error, "no dataset " PHOTONS_NAME);
    if (frame >= truth->golden.stored_frames)
        return golden_redraw_panel(truth->reader, frame, IMAGE_PHOTONS, panel, photons, error);
    return dataset_read(&truth->photons, SHAPE(frame, panel), 1, H5T_NATIVE_UINT8, photons, error);
}

enum status golden_read_input(struct golden_truth *truth, uint64_t frame, uint32_t panel, float *kev,
                              struct error *error)
{
    if (!truth->input.id)
        return REFUSE(truth->file, error, "no dataset /input");
    if (frame >= truth->golden.stored_frames)
        return golden_redraw_panel(truth->reader, frame, IMAGE_INPUT, panel, kev, error);
    return dataset_read(&truth->input, SHAPE(frame, panel), 1, H5T_NATIVE_FLOAT, kev, error);
}

enum status golden_read_mask(struct golden_truth *truth, uint32_t panel, uint8_t *good, struct error *error)
{
    if (truth->mask.id)
        return dataset_read(&truth->mask, SHAPE(panel), 1, H5T_NATIVE_UINT8, good, error);
    memset(good, 1, panel_pixels(truth));
    return STATUS_OK;
}

static enum status keep_spot(struct golden_truth *truth, const struct bragg_spot *spot, struct error *error)
{
    const struct golden_info *golden = &truth->golden;
    if (!(spot->panel < golden->panels && spot->row >= -0.5 && spot->row <= golden->rows - 0.5 &&
          spot->col >= -0.5 && spot->col <= golden->cols - 0.5))
        return REFUSE(truth->file, error, "/truth/spots: row %" PRIu64 " lies on no panel", truth->next_spot);
    if (truth->shot.spot_count == truth->spot_capacity) {
        size_t capacity = 2 * truth->spot_capacity + 64;
        struct bragg_spot *spots = realloc(truth->shot_spots, capacity * sizeof *spots);
        if (!spots)
            return FAIL_NO_MEMORY(error);
        truth->shot_spots = spots;
        truth->spot_capacity = capacity;
    }
    truth->shot_spots[truth->shot.spot_count++] = *spot;
    return STATUS_OK;
}

/* The spots are sorted by frame, so reading on costs little, and going back starts from the top. */
static enum status load_shot(struct golden_truth *truth, uint64_t frame, struct error *error)
{
    if (!truth->has_shot || frame < truth->frame)
        truth->next_spot = 0;
    truth->has_shot = false;
    truth->shot = (struct frame_truth){0};
    TRY(table_read(truth->shots, frame, &truth->shot, error));
    if (truth->shot.pumped && truth->shot.delay >= truth->info.delays)
        return REFUSE(truth->file, error, "frame %" PRIu64 " has delay %u, but attribute 'delays' is %u",
                      frame, truth->shot.delay, truth->info.delays);
    for (uint64_t previous = 0; truth->next_spot < truth->spot_rows; truth->next_spot++) {
        struct spot_row row = {0};
        TRY(table_read(truth->spots, truth->next_spot, &row, error));
        if (row.frame < previous)
            return REFUSE(truth->file, error, "/truth/spots is not sorted by frame at row %" PRIu64,
                          truth->next_spot);
        previous = row.frame;
        if (row.frame > frame)
            break;
        if (row.frame == frame)
            TRY(keep_spot(truth, &row.spot, error));
    }
    truth->shot.spots = truth->shot_spots;
    truth->frame = frame;
    truth->has_shot = true;
    return STATUS_OK;
}

/* The tables end with the frames that the emulator itself has made. */
static enum status redraw_shot(struct golden_truth *truth, uint64_t frame, struct error *error)
{
    struct frame_truth drawn;
    truth->has_shot = false;
    TRY(golden_redraw_shot(truth->reader, frame, &drawn, error));
    truth->shot = drawn;
    truth->shot.spot_count = 0;
    for (size_t i = 0; i < drawn.spot_count; i++)
        TRY(keep_spot(truth, &drawn.spots[i], error));
    truth->shot.spots = truth->shot_spots;
    truth->frame = frame;
    truth->has_shot = true;
    return STATUS_OK;
}

enum status golden_read_shot(struct golden_truth *truth, uint64_t frame, struct frame_truth *shot,
                             struct error *error)
{
    const bool is_listed = !truth->golden.recipe || frame < truth->golden.hashed_frames;
    if (!truth->has_shot || frame != truth->frame)
        TRY(is_listed ? load_shot(truth, frame, error) : redraw_shot(truth, frame, error));
    *shot = truth->shot;
    return STATUS_OK;
}

static void add_spot(const struct expected_panel *panel, const struct bragg_spot *spot, float *kev)
{
    long top = lroundf(spot->row) - SPOT_REACH, left = lroundf(spot->col) - SPOT_REACH;
    long rows = panel->rows, cols = panel->cols;
    double height = panel->photon_kev * spot->photons / (2 * M_PI);
    for (long row = top; row <= top + 2L * SPOT_REACH; row++) {
        for (long col = left; col <= left + 2L * SPOT_REACH; col++) {
            double down = (double)row - spot->row, across = (double)col - spot->col;
            if (row >= 0 && row < rows && col >= 0 && col < cols)
                kev[row * cols + col] += (float)(height * exp(-(down * down + across * across) / 2));
        }
    }
}

void truth_expect(const struct expected_panel *panel, const struct frame_truth *shot, float *kev)
{
    const size_t pixels = (size_t)panel->rows * panel->cols;
    const float scale = (float)(panel->photon_kev * shot->pulse_scale);
    for (size_t i = 0; i < pixels; i++)
        kev[i] = panel->mean[i] * scale;
    for (size_t i = 0; shot->pumped && i < pixels; i++)
        kev[i] *= 1 + shot->pump_scale * panel->pump_change[i];
    for (size_t i = 0; i < shot->spot_count; i++)
        if (shot->spots[i].panel == panel->index)
            add_spot(panel, &shot->spots[i], kev);
}

enum status golden_read_expected(struct golden_truth *truth, uint64_t frame, uint32_t panel, float *kev,
                                 struct error *error)
{
    const struct expected_panel images = {
        panel, truth->golden.rows, truth->golden.cols, truth->info.photon_kev, kev, truth->change};
    struct frame_truth shot;
    TRY(golden_read_shot(truth, frame, &shot, error));
    TRY(golden_read_image(truth, TRUTH_MEAN, panel, kev, error));
    if (shot.pumped)
        TRY(golden_read_image(truth, TRUTH_PUMP_CHANGE, panel, truth->change, error));
    truth_expect(&images, &shot, kev);
    return STATUS_OK;
}

void golden_truth_close(struct golden_truth *truth)
{
    if (!truth)
        return;
    free(truth->shots);
    free(truth->spots);
    free(truth->change);
    free(truth->shot_spots);
    free(truth);
}
