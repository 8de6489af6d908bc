#include "emulator/source.h"

#include <math.h>
#include <stdlib.h>

#include "emulator/replay/placement.h"
#include "emulator/replay/replay.h"
#include "emulator/scenes/sensor.h"

static const struct scene *const scenes[] = {
    [SCENE_DARK] = &scene_dark,
    [SCENE_SFX] = &scene_sfx,
    [SCENE_SAXS] = &scene_saxs,
    [SCENE_SPECKLE] = &scene_speckle,
};

struct source {
    uint32_t panels;
    struct replay replay;
    struct placement *placement; /* from --geometry */

    const struct scene *scene; /* NULL in a replay */
    void *scene_state;
    uint64_t seed;
    struct sensor *sensor;

    struct workers *workers;
    bool placed; /* in a beam whose geometry is known */
    struct geometry geometry;
    struct source_truth truth;
    float *q, *correction;
    uint8_t *photons;
};

static enum status map_placement(struct source *source, const struct options *options,
                                 const struct detector *detector, struct error *error)
{
    const struct replay *replay = &source->replay;
    size_t pixels = source->panels * detector_pixels(detector);
    if (options->beam_pixel[0])
        return FAIL(error, STATUS_BAD_INPUT, "give either --geometry or --beam-pixel, not both");
    if (replay->photon_kev == 0 || replay->photon_kev_assumed)
        return FAIL(error, STATUS_BAD_INPUT, "%s gives no photon energy as a number; give --photon-energy",
                    options->geometry);
    source->truth.q = source->q = malloc(pixels * sizeof(float));
    source->truth.correction = source->correction = malloc(pixels * sizeof(float));
    if (!source->q || !source->correction)
        return FAIL_NO_MEMORY(error);
    const struct placement_request request = {
        detector,       replay->slab,       (uint32_t)replay->contents.rows,
        source->panels, replay->photon_kev, options->distance};
    enum status status = placement_map(source->placement, &request, source->q, source->correction, error);
    if (status)
        error_prefix(error, "%s", options->geometry);
    return status;
}

/* A replay's geometry is what the user says, never a scene's default. */
static enum status place_replay(struct source *source, const struct options *options,
                                const struct detector *detector, struct error *error)
{
    const struct replay *replay = &source->replay;
    struct geometry *geometry = &source->geometry;
    source->truth.photon_kev = replay->photon_kev;
    if (source->placement)
        return map_placement(source, options, detector, error);
    source->placed = options->distance > 0 || options->beam_pixel[0];
    if (!source->placed)
        return STATUS_OK;
    if (replay->photon_kev == 0 || replay->photon_kev_assumed || options->distance == 0 ||
        !options->beam_pixel[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "a replay's geometry needs all of --photon-energy, --distance and --beam-pixel");
    bool one_image = replay->units != UNITS_RAW && replay->contents.planes == 1;
    if (source->panels > (one_image ? replay->slab.panels : 1))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--beam-pixel places one panel or image of a replay, not %u panels; give --geometry, or take "
            "the first with --panels 1",
            source->panels);
    struct options beam = *options;
    beam.photon_kev = replay->photon_kev;
    TRY(geometry_init(geometry, &beam, detector, source->panels, LAYOUT_SMALL_ANGLE, error));
    for (size_t panel = 1; panel < source->panels; panel++) {
        struct slab_run corner = slab_run_of(&replay->slab, detector, panel * detector->rows);
        geometry->first_pixel[panel] =
            (struct point){geometry->first_pixel[0].x + corner.col * geometry->pitch,
                           geometry->first_pixel[0].y + corner.row * geometry->pitch};
    }
    return STATUS_OK;
}

static uint64_t most_frames(const struct options *options)
{
    return options->events ? max_u64(options->events, options->pool) : UINT64_MAX;
}

enum status source_inspect(const struct options *options, const struct detector *detector,
                           struct source_extent *extent, struct error *error)
{
    struct replay replay = {.slab.panels = 1};
    if (!options->replay[0] && (options->units || options->geometry[0]))
        return FAIL(error, STATUS_BAD_INPUT, "%s is for a replay, and does nothing to a scene",
                    options->units ? "units" : "geometry");
    enum status status =
        options->replay[0] ? replay_open(options, detector, most_frames(options), &replay, error) : STATUS_OK;
    replay_close(&replay);
    *extent = (struct source_extent){.panels = options->panels ? options->panels : replay.slab.panels,
                                     .frames = replay.contents.frames,
                                     .packets = replay.contents.packets};
    return status;
}

static enum status open_replay(struct source *source, const struct options *options,
                               const struct detector *detector, struct constants *constants,
                               struct error *error)
{
    double photon_kev = options->photon_kev;
    if (options->geometry[0])
        TRY(placement_load(options->geometry, &source->placement, error));
    if (source->placement && photon_kev == 0)
        photon_kev = source->placement->photon_kev;
    TRY(replay_open(options, detector, min_u64(most_frames(options), REPLAY_MASK_FRAMES), &source->replay,
                    error));
    return replay_begin(&source->replay, photon_kev, constants, source->workers, error);
}

static enum status open_scene(struct source *source, const struct options *options,
                              const struct detector *detector, const struct constants *constants,
                              struct error *error)
{
    const struct scene *scene = source->scene = scenes[options->scene];
    source->seed = options->seed;
    source->placed = scene->expect;
    TRY(geometry_init(&source->geometry, options, detector, source->panels, scene->layout, error));
    source->truth.photon_kev = source->geometry.beam.photon_kev;
    TRY(scene->open(options, &source->geometry, source->workers, &source->scene_state, &source->truth,
                    error));
    return sensor_create(detector, constants, source->truth.photon_kev, source->workers, &source->sensor,
                         error);
}

enum status source_open(const struct options *options, const struct detector *detector,
                        struct constants *constants, struct workers *workers, struct source **opened,
                        struct error *error)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source)
        return FAIL_NO_MEMORY(error);
    source->panels = constants->panels;
    source->workers = workers;
    enum status status = options->replay[0] ? open_replay(source, options, detector, constants, error)
                                            : open_scene(source, options, detector, constants, error);
    if (status)
        source_close(source);
    else
        *opened = source;
    return status;
}

static double pixel_q(const void *context, struct point point)
{
    const struct source *source = context;
    bool shadowed = source->scene && hypot(point.x, point.y) < source->scene->beam_stop;
    return shadowed ? NAN : beam_q(&source->geometry.beam, point);
}

static double pixel_correction(const void *beam, struct point point)
{
    return beam_attenuate(beam, point, 1);
}

enum status source_describe(struct source *source, const struct options *options,
                            const struct detector *detector, const struct source_truth **described,
                            struct error *error)
{
    const struct geometry *geometry = &source->geometry;
    struct source_truth *truth = &source->truth;
    *described = truth;
    if (!source->scene)
        TRY(place_replay(source, options, detector, error));
    else if (!(source->photons = calloc(geometry->panels, (size_t)geometry->rows * geometry->cols)))
        return FAIL_NO_MEMORY(error);
    if (!source->placed)
        return STATUS_OK;
    TRY(geometry_map(geometry, pixel_q, source, source->workers, &source->q, error));
    TRY(geometry_map(geometry, pixel_correction, &geometry->beam, source->workers, &source->correction,
                     error));
    truth->distance = geometry->beam.distance;
    truth->pitch = geometry->pitch;
    truth->first_pixel = &geometry->first_pixel[0].x;
    truth->q = source->q;
    truth->correction = source->correction;
    return STATUS_OK;
}

enum status source_frame(struct source *source, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                         struct error *error)
{
    *truth = (struct frame_truth){0};
    if (!source->scene)
        return replay_read(&source->replay, frame, words, &truth->incomplete, error);
    if (source->scene->shoot)
        TRY(source->scene->shoot(source->scene_state, frame, truth, error));
    sensor_expose(source->sensor, source->scene, source->scene_state, source->seed, frame, words,
                  source->photons);
    truth->photons = source->photons;
    return STATUS_OK;
}

json_t *source_report(const struct source *source)
{
    return source->scene ? NULL : replay_report(&source->replay, source->placement ? source->q : NULL);
}

void source_close(struct source *source)
{
    if (!source)
        return;
    replay_close(&source->replay);
    free(source->placement);
    sensor_destroy(source->sensor);
    if (source->scene)
        source->scene->close(source->scene_state);
    free(source->q);
    free(source->correction);
    free(source->photons);
    free(source);
}
