/* What a scene knows reaches the reader of a golden file, in whatever order frames are asked for. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/util.h"
#include "common/cli/options.h"
#include "emulator/source.h"
#include "golden/file/truth.h"
#include "golden/file/writer.h"
#include "tests/unit/check.h"

enum {
    PANELS = 2,
    FRAMES = 4,
    PANEL_PIXELS = 336 * 576,
};

struct rig {
    struct options options;
    struct detector detector;
    struct workers *workers;
    struct constants constants;
    struct source *source;
    struct golden_reader *reader;
    struct golden_truth *truth;
    struct truth_info info;
};

static uint16_t words[PANELS][PANEL_PIXELS], stored_words[PANEL_PIXELS];
static float expected[PANEL_PIXELS], measured[PANEL_PIXELS];
static uint8_t photons[PANEL_PIXELS];

static enum status write_file(struct rig *rig, const char *path, struct error *error)
{
    const struct source_truth *shared;
    struct golden_writer *writer;
    const struct scenario *scenario = &rig->options.scenario;
    constants_free(&rig->constants);
    TRY(source_open(scenario, &rig->detector, PANELS, rig->workers, &rig->constants, &rig->source, error));
    TRY(source_describe(rig->source, &rig->detector, &shared, error));
    TRY(golden_create(path, &(struct golden_origin){&scenario->detector, &scenario->source, 0, NULL, 0},
                      &rig->detector, &rig->constants, shared, rig->workers, &writer, error));
    for (uint64_t frame = 0; frame < FRAMES; frame++) {
        struct frame_truth shot;
        TRY(source_frame(rig->source, frame, words[0], &shot, error));
        TRY(golden_add_frame(writer, words[0], &shot, error));
    }
    TRY(golden_finish(writer, &(struct golden_plan){.tiling = rig->detector.tiling}, 0, error));
    golden_writer_close(writer);
    return STATUS_OK;
}

static void compare_shots(const struct frame_truth *read, const struct frame_truth *made)
{
    CHECK(read->hit == made->hit && read->pumped == made->pumped && read->delay == made->delay);
    CHECK(read->pulse_scale == made->pulse_scale && read->crystal_scale == made->crystal_scale);
    CHECK(read->spot_count == made->spot_count && (read->spot_count > 10) == made->hit);
    for (size_t i = 0; i < min_u64(read->spot_count, made->spot_count); i++) {
        const struct bragg_spot *a = &read->spots[i], *b = &made->spots[i];
        CHECK(a->panel == b->panel && a->row == b->row && a->h == b->h && a->k == b->k && a->l == b->l &&
              a->intensity == b->intensity);
    }
}

/* Of the photons drawn about those expected, in units of Poisson's variance. */
static double scatter(double photon_kev)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < PANEL_PIXELS; i++) {
        double mean = expected[i] / photon_kev;
        if (mean > 0 && mean < TRUTH_MOST_PHOTONS / 2.0) {
            sum += (photons[i] - mean) * (photons[i] - mean) / mean;
            count++;
        }
    }
    return sum / count;
}

static enum status check_frame(struct rig *rig, uint64_t frame, struct error *error)
{
    struct frame_truth made, read;
    TRY(source_frame(rig->source, frame, words[0], &made, error));
    TRY(golden_read_shot(rig->truth, frame, &read, error));
    compare_shots(&read, &made);
    TRY(golden_read_words(rig->reader, frame, 1, stored_words, error));
    CHECK(!memcmp(stored_words, words[1], sizeof stored_words));
    TRY(golden_read_photons(rig->truth, frame, 1, photons, error));
    CHECK(!memcmp(photons, made.photons + PANEL_PIXELS, sizeof photons));
    TRY(golden_read_expected(rig->truth, frame, 1, expected, error));
    if (rig->options.scenario.source.scene.kind != SCENE_SPECKLE)
        CHECK(fabs(scatter(rig->info.photon_kev) - 1) < 0.02);
    return STATUS_OK;
}

static enum status check_scene(struct rig *rig, enum scene_kind scene, const char *path, struct error *error)
{
    struct golden_info golden;
    const struct truth_info *info = &rig->info;
    rig->options.scenario.source.scene.kind = scene;
    TRY(write_file(rig, path, error));
    TRY(golden_open(path, &rig->reader, &golden, error));
    TRY(golden_truth_open(rig->reader, &golden, &rig->truth, &rig->info, error));
    CHECK(info->synthetic && info->scene == scene && info->photon_kev == 12 && info->noise_kev[0] == 0.5);
    CHECK(info->has_geometry && info->has_expected && info->has_photons && !info->has_mask);
    CHECK(info->has_indices == (scene == SCENE_SFX) && info->delays == (scene == SCENE_SAXS ? 2 : 0));
    CHECK(info->decay_rate == (scene == SCENE_SPECKLE ? 0.1 : 0));
    CHECK(!golden_read_image(rig->truth, TRUTH_PUMP_CHANGE, 0, measured, error) == (scene == SCENE_SAXS));
    static const uint64_t frames[] = {3, 0, 2, 2, 1};
    for (size_t i = 0; i < COUNT_OF(frames); i++)
        TRY(check_frame(rig, frames[i], error));
    golden_truth_close(rig->truth);
    golden_reader_close(rig->reader);
    source_close(rig->source);
    return STATUS_OK;
}

static enum status check_scenes(const char *path, struct error *error)
{
    static struct rig rig;
    options_set_defaults(&rig.options);
    rig.options.scenario.source.scene.hit_fraction = 1;
    rig.options.scenario.source.beam.photon_kev = 12;
    rig.options.scenario.source.scene.pump_signal = 0.5;
    rig.options.scenario.source.scene.delays = 2;
    TRY(detector_load("epixuhr", &rig.detector, error));
    TRY(workers_create(2, &rig.workers, error));
    TRY(check_scene(&rig, SCENE_SFX, path, error));
    TRY(check_scene(&rig, SCENE_SAXS, path, error));
    TRY(check_scene(&rig, SCENE_SPECKLE, path, error));
    constants_free(&rig.constants);
    workers_destroy(rig.workers);
    return STATUS_OK;
}

int main(void)
{
    char path[] = "/tmp/beamrig-truth-XXXXXX";
    struct error error;
    int file = mkstemp(path);
    CHECK(file >= 0 && !close(file));
    enum status status = check_scenes(path, &error);
    CHECK(status == STATUS_OK);
    if (status)
        fprintf(stderr, "%s\n", error.message);
    unlink(path);
    return checks_status();
}
