#include "emulator/source.h"

#include <stdlib.h>

#include "emulator/replay.h"
#include "emulator/scenes/sensor.h"

static const struct scene scene_dark = {0};

static const struct scene *const scenes[] = {
    [SCENE_DARK] = &scene_dark,
    [SCENE_SFX] = &scene_sfx,
};

struct source {
    uint32_t panels;
    struct replay replay;

    const struct scene *scene; /* NULL in a replay */
    void *scene_state;
    uint64_t seed;
    struct geometry geometry;
    struct sensor *sensor;
};

enum status source_inspect(const struct options *options, const struct detector *detector,
                           struct source_extent *extent, struct error *error)
{
    struct replay replay = {.panels = 1};
    enum status status =
        options->replay[0] ? replay_open(options->replay, detector, &replay, error) : STATUS_OK;
    replay_close(&replay);
    *extent = (struct source_extent){.panels = options->panels ? options->panels : replay.panels,
                                     .frames = replay.frames};
    return status;
}

static enum status open_scene(struct source *source, const struct options *options,
                              const struct detector *detector, const struct constants *constants,
                              struct workers *workers, struct error *error)
{
    source->scene = scenes[options->scene];
    source->seed = options->seed;
    geometry_init(&source->geometry, detector, constants->panels);
    if (source->scene->open)
        TRY(source->scene->open(options, &source->geometry, workers, &source->scene_state, error));
    return sensor_create(detector, constants, source->geometry.photon_kev, workers, &source->sensor, error);
}

enum status source_open(const struct options *options, const struct detector *detector,
                        const struct constants *constants, struct workers *workers, struct source **opened,
                        struct error *error)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source)
        return FAIL_NO_MEMORY(error);
    source->panels = constants->panels;
    enum status status = options->replay[0]
                             ? replay_open(options->replay, detector, &source->replay, error)
                             : open_scene(source, options, detector, constants, workers, error);
    if (status)
        source_close(source);
    else
        *opened = source;
    return status;
}

enum status source_frame(struct source *source, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                         struct error *error)
{
    *truth = (struct frame_truth){0};
    if (!source->scene)
        return replay_read(&source->replay, frame, source->panels, words, error);
    if (source->scene->shoot)
        TRY(source->scene->shoot(source->scene_state, frame, truth, error));
    sensor_expose(source->sensor, source->scene, source->scene_state, source->seed, frame, words);
    return STATUS_OK;
}

void source_close(struct source *source)
{
    if (!source)
        return;
    replay_close(&source->replay);
    sensor_destroy(source->sensor);
    if (source->scene && source->scene->close)
        source->scene->close(source->scene_state);
    free(source);
}
