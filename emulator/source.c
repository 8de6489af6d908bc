#include "emulator/source.h"

#include <math.h>
#include <stdlib.h>

#include "emulator/replay.h"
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

/* A replay's geometry is what the user says, never a scene's default. */
static enum status place_replay(struct source *source, const struct options *options,
                                const struct detector *detector, struct error *error)
{
    source->truth.photon_kev = options->photon_kev;
    source->placed = options->distance > 0 || options->beam_pixel[0];
    if (!source->placed)
        return STATUS_OK;
    if (options->photon_kev == 0 || options->distance == 0 || !options->beam_pixel[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "a replay's geometry needs all of --photon-energy, --distance and --beam-pixel");
    if (source->panels > 1)
        return FAIL(error, STATUS_BAD_INPUT,
                    "--beam-pixel places one panel of a replay, not %u; take the first with --panels 1",
                    source->panels);
    return geometry_init(&source->geometry, options, detector, 1, LAYOUT_SMALL_ANGLE, error);
}

enum status source_inspect(const struct options *options, const struct detector *detector,
                           struct source_extent *extent, struct error *error)
{
    struct replay replay = {.panels = 1};
    enum status status = options->replay[0] ? replay_open(options, detector, &replay, error) : STATUS_OK;
    replay_close(&replay);
    *extent = (struct source_extent){.panels = options->panels ? options->panels : replay.panels,
                                     .frames = replay.frames,
                                     .packets = replay.packets};
    return status;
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
                        const struct constants *constants, struct workers *workers, struct source **opened,
                        struct error *error)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source)
        return FAIL_NO_MEMORY(error);
    source->panels = constants->panels;
    source->workers = workers;
    enum status status = options->replay[0] ? replay_open(options, detector, &source->replay, error)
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
        return replay_read(&source->replay, frame, source->panels, words, &truth->incomplete, error);
    if (source->scene->shoot)
        TRY(source->scene->shoot(source->scene_state, frame, truth, error));
    sensor_expose(source->sensor, source->scene, source->scene_state, source->seed, frame, words,
                  source->photons);
    truth->photons = source->photons;
    return STATUS_OK;
}

void source_close(struct source *source)
{
    if (!source)
        return;
    replay_close(&source->replay);
    sensor_destroy(source->sensor);
    if (source->scene)
        source->scene->close(source->scene_state);
    free(source->q);
    free(source->correction);
    free(source->photons);
    free(source);
}
