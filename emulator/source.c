#include "emulator/source.h"

#include <math.h>
#include <stdlib.h>

#include "common/detector/batcher.h"
#include "emulator/replay/placement.h"
#include "emulator/replay/replay.h"
#include "emulator/scenes/lookahead.h"

struct source {
    const struct source_settings *settings;
    const struct detector *detector;
    uint32_t panels;
    struct replay replay;
    struct placement *placement; /* from --geometry */

    const struct scene *scene; /* NULL in a replay */
    struct drawing drawing;
    struct drawer *drawer;       /* on the CPU */
    struct lookahead *lookahead; /* while a GPU draws */
    struct spot_list spots;      /* of source_shoot() */

    struct workers *workers;
    bool placed; /* in a beam whose geometry is known */
    struct geometry geometry;
    struct source_truth truth;
    float *q, *correction;
    uint8_t *photons;
};

static struct placement_request request_placement(const struct source *source,
                                                  const struct detector *detector)
{
    const struct replay *replay = &source->replay;
    return (struct placement_request){detector,       replay->slab,       (uint32_t)replay->contents.rows,
                                      source->panels, replay->photon_kev, source->settings->beam.distance};
}

static enum status map_placement(struct source *source, const struct detector *detector, struct error *error)
{
    const struct replay *replay = &source->replay;
    size_t pixels = source->panels * detector_pixels(detector);
    if (source->settings->beam.pixel[0])
        return FAIL(error, STATUS_BAD_INPUT, "give either --geometry or --beam-pixel, not both");
    if (replay->photon_kev == 0 || replay->photon_kev_assumed)
        return FAIL(error, STATUS_BAD_INPUT, "%s gives no photon energy as a number; give --photon-energy",
                    source->settings->replay.geometry);
    source->truth.q = source->q = malloc(pixels * sizeof(float));
    source->truth.correction = source->correction = malloc(pixels * sizeof(float));
    if (!source->q || !source->correction)
        return FAIL_NO_MEMORY(error);
    const struct placement_request request = request_placement(source, detector);
    const struct segment_list *segments = &replay->contents.segments;
    const double *shift = replay->contents.shift;
    placement_move(source->placement, (struct vector){shift[0], shift[1], shift[2]});
    source->placement->lacks_distance &= !replay->contents.gives_distance;
    enum status status =
        placement_fit(source->placement, &request, segments->numbers, segments->count, error);
    status =
        status ? status : placement_map(source->placement, &request, source->q, source->correction, error);
    if (status)
        error_prefix(error, "%s",
                     source->settings->replay.geometry[0] ? source->settings->replay.geometry
                                                          : PLACEMENT_TEXT_NAME);
    return status;
}

/* A replay's geometry is what the user says, never a scene's default. */
static enum status place_replay(struct source *source, const struct detector *detector, struct error *error)
{
    const struct replay *replay = &source->replay;
    struct geometry *geometry = &source->geometry;
    source->truth.photon_kev = replay->photon_kev;
    if (source->placement)
        return map_placement(source, detector, error);
    source->placed = source->settings->beam.distance > 0 || source->settings->beam.pixel[0];
    if (!source->placed)
        return STATUS_OK;
    if (replay->photon_kev == 0 || replay->photon_kev_assumed || source->settings->beam.distance == 0 ||
        !source->settings->beam.pixel[0])
        return FAIL(error, STATUS_BAD_INPUT,
                    "a replay's geometry needs all of --photon-energy, --distance and --beam-pixel");
    bool one_image = replay->units != UNITS_RAW && replay->contents.planes == 1;
    if (source->panels > (one_image ? replay->slab.panels : 1))
        return FAIL(
            error, STATUS_BAD_INPUT,
            "--beam-pixel places one panel or image of a replay, not %u panels; give --geometry, or take "
            "the first with --panels 1",
            source->panels);
    struct beam_settings beam = source->settings->beam;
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

struct replay_input source_replay_input(const struct scenario *scenario)
{
    const struct timing_settings *timing = &scenario->timing;
    return (struct replay_input){.place = scenario->source.replay.path,
                                 .units = scenario->source.replay.units,
                                 .panels = scenario->detector.panels,
                                 .frames = timing->events ? max_u64(timing->events, timing->pool) : 0,
                                 .is_code = scenario->source.replay.is_code,
                                 .has_constants = scenario->detector.constants[0],
                                 .constants = scenario->detector.constants,
                                 .geometry = scenario->source.replay.geometry,
                                 .packets = &scenario->link.packets};
}

static enum status load_placement(struct source *source, double *photon_kev, struct error *error)
{
    const char *path = source->settings->replay.geometry;
    if (*path)
        TRY(placement_load(path, &source->placement, error));
    *photon_kev = source->settings->beam.photon_kev;
    if (source->placement && *photon_kev == 0)
        *photon_kev = source->placement->photon_kev;
    if (!*path && source->replay.contents.geometry[0] && *photon_kev > 0 && !source->settings->beam.pixel[0])
        return placement_load_text(source->replay.contents.geometry, &source->placement, error);
    return STATUS_OK;
}

static enum status place_scene(struct source *source, const struct detector *detector, struct error *error)
{
    return geometry_init(&source->geometry, &source->settings->beam, detector, source->panels,
                         scene_of(source->settings->scene.kind)->layout, error);
}

static enum status check_replay_geometry(struct source *source, const struct detector *detector,
                                         struct error *error)
{
    double photon_kev;
    TRY(load_placement(source, &photon_kev, error));
    replay_choose_energy(&source->replay, photon_kev);
    return place_replay(source, detector, error);
}

enum status source_inspect(struct scenario *scenario, bool describes, struct detector *detector,
                           struct source_extent *extent, struct error *error)
{
    const struct replay_settings *asked = &scenario->source.replay;
    const struct replay_input input = source_replay_input(scenario);
    struct source source = {.settings = &scenario->source, .replay.slab.panels = 1};
    const struct replay *replay = &source.replay;
    if (!asked->path[0] && (asked->units || asked->geometry[0]))
        return FAIL(error, STATUS_BAD_INPUT, "%s is for a replay, and does nothing to a scene",
                    asked->units ? "units" : "geometry");
    TRY(asked->path[0] ? replay_inspect(&input, &scenario->detector, detector, &source.replay, error)
                       : detector_load(scenario->detector.name, detector, error));
    source.panels = input.panels ? (uint32_t)input.panels : replay->slab.panels;
    *extent = (struct source_extent){.panels = source.panels,
                                     .frames = replay->contents.frames,
                                     .adds_to_mask = asked->path[0] && replay_adds_to_mask(replay),
                                     .chooses_constants = replay->contents.chooses_constants,
                                     .packets = replay->contents.packets};
    enum status status =
        describes ? (asked->path[0] ? check_replay_geometry : place_scene)(&source, detector, error)
                  : STATUS_OK;
    extent->photon_kev = asked->path[0] ? replay->photon_kev : source.geometry.beam.photon_kev;
    free(source.placement);
    free(source.q);
    free(source.correction);
    return status;
}

/* Leaves *layout NULL where the source's pixels have no places. */
static enum status make_layout(const struct source *source, const struct detector *detector,
                               struct pixel_layout **layout, struct error *error)
{
    if (!source->placement && !source->geometry.panels)
        return STATUS_OK;
    if (!(*layout = calloc(1, sizeof **layout)))
        return FAIL_NO_MEMORY(error);
    if (source->placement) {
        (*layout)->placement = *source->placement;
        (*layout)->request = request_placement(source, detector);
    } else {
        layout_of_geometry(&source->geometry, detector, *layout);
    }
    return STATUS_OK;
}

enum status source_locate(const struct scenario *scenario, const struct detector *detector,
                          struct pixel_layout **layout, struct error *error)
{
    const struct replay_input input = source_replay_input(scenario);
    struct source *source = malloc(sizeof *source);
    if (!source)
        return FAIL_NO_MEMORY(error);
    *source = (struct source){.settings = &scenario->source, .panels = (uint32_t)scenario->detector.panels};
    enum status status = *input.place ? replay_open(&input, detector, 1, &source->replay, error)
                                      : place_scene(source, detector, error);
    if (!status && *input.place)
        status = check_replay_geometry(source, detector, error);
    status = status ? status : make_layout(source, detector, layout, error);
    source_close(source);
    return status;
}

static enum status open_replay(struct source *source, const struct scenario *scenario, double *photon_kev,
                               struct error *error)
{
    const struct replay_input input = source_replay_input(scenario);
    TRY(replay_open(&input, source->detector,
                    min_u64(input.frames ? input.frames : UINT64_MAX, REPLAY_MASK_FRAMES), &source->replay,
                    error));
    return load_placement(source, photon_kev, error);
}

static enum status open_scene(struct source *source, const struct detector *detector,
                              const struct constants *constants, struct error *error)
{
    const struct scene *scene = source->scene = scene_of(source->settings->scene.kind);
    source->placed = scene->map;
    TRY(place_scene(source, detector, error));
    TRY(drawing_open(&source->drawing, &source->settings->scene, detector, &source->geometry, constants,
                     source->workers, error));
    source->truth =
        (struct source_truth){.is_pattern = scene->is_pattern,
                              .photon_kev = scene->is_pattern ? 0 : source->geometry.beam.photon_kev,
                              .mean = source->drawing.maps.mean,
                              .pump_change = source->drawing.maps.pump_change};
    return drawer_open(&source->drawing, NULL, 1, &source->drawer, error);
}

static enum status create_source(const struct scenario *scenario, const struct detector *detector,
                                 uint32_t panels, struct workers *workers, struct source **created,
                                 struct error *error)
{
    struct source *source = *created = calloc(1, sizeof *source);
    if (!source)
        return FAIL_NO_MEMORY(error);
    source->settings = &scenario->source;
    source->detector = detector;
    source->panels = panels;
    source->workers = workers;
    return STATUS_OK;
}

enum status source_open(const struct scenario *scenario, const struct detector *detector, uint32_t panels,
                        struct workers *workers, struct constants *constants, struct source **opened,
                        struct error *error)
{
    double photon_kev;
    TRY(create_source(scenario, detector, panels, workers, opened, error));
    struct source *source = *opened;
    if (!scenario->source.replay.path[0]) {
        TRY(constants_load(scenario->detector.constants, detector, panels, workers, constants, error));
        return open_scene(source, detector, constants, error);
    }
    TRY(open_replay(source, scenario, &photon_kev, error));
    TRY(replay_load_constants(&source->replay, scenario->detector.constants, panels, workers, constants,
                              error));
    return replay_begin(&source->replay, photon_kev, constants, workers, error);
}

/* From now on a scene's frames come with their photons, and digitised ones with their input. */
static enum status keep_truth(struct source *source, struct error *error)
{
    const size_t pixels = source->panels * detector_pixels(source->detector);
    source->truth.digitised = !source->scene && source->replay.units != UNITS_RAW;
    if (source->scene && !source->truth.is_pattern && !(source->photons = calloc(pixels, 1)))
        return FAIL_NO_MEMORY(error);
    if (source->truth.digitised && !(source->replay.digitiser.input = calloc(pixels, sizeof(float))))
        return FAIL_NO_MEMORY(error);
    return STATUS_OK;
}

enum status source_reopen(const struct scenario *scenario, const struct detector *detector,
                          struct workers *workers, struct constants *constants, struct source **opened,
                          struct error *error)
{
    double photon_kev;
    TRY(create_source(scenario, detector, constants->panels, workers, opened, error));
    struct source *source = *opened;
    if (!scenario->source.replay.path[0]) {
        TRY(open_scene(source, detector, constants, error));
        return keep_truth(source, error);
    }
    TRY(open_replay(source, scenario, &photon_kev, error));
    if (source->replay.units != UNITS_RAW)
        TRY(constants_need_mask(constants, error));
    TRY(replay_begin_again(&source->replay, photon_kev, constants, workers, error));
    return keep_truth(source, error);
}

enum status source_load_constants(const struct scenario *scenario, const struct detector *detector,
                                  const struct source_extent *extent, struct constants *constants,
                                  struct error *error)
{
    const struct replay_input input = source_replay_input(scenario);
    const char *path = scenario->detector.constants;
    struct replay replay = {0};
    if (!extent->chooses_constants)
        return constants_load(path, detector, extent->panels, NULL, constants, error);
    enum status status = replay_open(&input, detector, 1, &replay, error);
    if (!status && replay.units == UNITS_RAW)
        status = replay_load_constants(&replay, path, extent->panels, NULL, constants, error);
    replay_close(&replay);
    return status;
}

static double pixel_q(const void *context, struct point point)
{
    const struct source *source = context;
    bool shadowed = source->scene && point_radius(point) < source->scene->beam_stop;
    return shadowed ? NAN : beam_q(&source->geometry.beam, point);
}

static double pixel_correction(const void *beam, struct point point)
{
    return beam_attenuate(beam, point, 1);
}

static enum status map_geometry(struct source *source, struct error *error)
{
    const struct geometry *geometry = &source->geometry;
    TRY(geometry_map(geometry, pixel_q, source, source->workers, &source->q, error));
    return geometry_map(geometry, pixel_correction, &geometry->beam, source->workers, &source->correction,
                        error);
}

enum status source_map_frames(const struct source_settings *settings, const struct replay_contents *contents,
                              enum units units, const struct detector *grid, struct beam_map *map,
                              struct workers *workers, struct error *error)
{
    const struct slab slab = slab_of(grid, contents->planes * contents->rows, contents->cols);
    struct source source = {.settings = settings,
                            .panels = slab.panels,
                            .replay = {.contents = *contents, .slab = slab, .units = units},
                            .workers = workers};
    enum status status = check_replay_geometry(&source, grid, error);
    if (!status && source.placed)
        status = map_geometry(&source, error);
    *map = (struct beam_map){source.replay.photon_kev_assumed ? 0 : source.replay.photon_kev, source.q,
                             source.correction, NULL, 0};
    status = status ? status : make_layout(&source, grid, &map->layout, error);
    free(source.placement);
    for (size_t i = 0; !status && map->q && i < slab.panels * detector_pixels(grid); i++)
        map->unplaced += isnan(map->q[i]) != 0;
    return status;
}

void beam_map_free(struct beam_map *map)
{
    free(map->q);
    free(map->correction);
    free(map->layout);
}

enum status source_describe(struct source *source, const struct detector *detector,
                            const struct source_truth **described, struct error *error)
{
    const struct geometry *geometry = &source->geometry;
    struct source_truth *truth = &source->truth;
    *described = truth;
    if (!source->scene)
        TRY(place_replay(source, detector, error));
    TRY(keep_truth(source, error));
    truth->replayed = !source->scene;
    truth->has_timestamps = source->replay.contents.has_timestamps;
    truth->shot_names = source->replay.contents.shot_names;
    if (!source->placed)
        return STATUS_OK;
    TRY(map_geometry(source, error));
    truth->distance = geometry->beam.distance;
    truth->pitch = geometry->pitch;
    truth->first_pixel = &geometry->first_pixel[0].x;
    truth->q = source->q;
    truth->correction = source->correction;
    return STATUS_OK;
}

static enum status draw_frame(struct source *source, uint64_t frame, uint16_t *words,
                              struct frame_truth *truth, struct error *error)
{
    const struct draw_request request = {.frames = &frame,
                                         .count = 1,
                                         .panels = source->panels,
                                         .words = words,
                                         .panel_stride = detector_pixels(source->detector),
                                         .photons = source->photons,
                                         .truths = truth};
    TRY(source->lookahead ? lookahead_take(source->lookahead, frame, words, source->photons, truth, error)
                          : drawer_draw(source->drawer, NULL, &request, error));
    truth->photons = source->photons;
    return STATUS_OK;
}

enum status source_frame(struct source *source, uint64_t frame, uint16_t *words, struct frame_truth *truth,
                         struct error *error)
{
    if (source->scene)
        return draw_frame(source, frame, words, truth, error);
    TRY(replay_read(&source->replay, frame, words, truth, error));
    batcher_blank_disabled(source->detector, source->panels, words, sizeof *words);
    return STATUS_OK;
}

enum status source_shoot(struct source *source, uint64_t frame, struct frame_truth *truth,
                         struct error *error)
{
    *truth = (struct frame_truth){0};
    return source->scene ? drawing_shoot(&source->drawing, frame, truth, &source->spots, error) : STATUS_OK;
}

bool source_is_hit(const struct source *source, uint64_t frame)
{
    return source->scene && drawing_is_hit(&source->drawing, frame);
}

enum status source_open_drawer(const struct source *source, struct device *device, uint32_t most_frames,
                               struct drawer **drawer, struct error *error)
{
    if (!source->scene)
        return FAIL(error, STATUS_BAD_INPUT, "only a scene's frames can be drawn, and this is a replay");
    return drawer_open(&source->drawing, device, most_frames, drawer, error);
}

enum status source_use_device(struct source *source, struct device *device, uint64_t frames,
                              struct error *error)
{
    enum status status = lookahead_open(&source->drawing, device, frames, &source->lookahead, error);
    if (status)
        source_leave_device(source);
    return status;
}

void source_leave_device(struct source *source)
{
    lookahead_close(source->lookahead);
    source->lookahead = NULL;
}

json_t *source_report(struct source *source)
{
    replay_finish(&source->replay);
    return source->scene ? NULL : replay_report(&source->replay, source->placement ? source->q : NULL);
}

void source_close(struct source *source)
{
    if (!source)
        return;
    replay_close(&source->replay);
    free(source->placement);
    source_leave_device(source);
    drawer_close(source->drawer);
    free(source->spots.spots);
    drawing_close(&source->drawing);
    free(source->q);
    free(source->correction);
    free(source->photons);
    free(source);
}
