#include "emulator/scenes/drawing.h"

#include "common/base/steady_math.h"
#include "common/detector/batcher.h"
#include "emulator/scenes/light.h"

#define CLOUD_SIGMA_UM 8.0

#define STUCK_BELOW ((uint32_t)(0.0002 * 0x1p32))
#define NOISY_BELOW ((uint32_t)((0.0002 + 0.001) * 0x1p32))

const struct scene *scene_of(enum scene_kind kind)
{
    static const struct scene dark = {0}, ramp = {.is_pattern = true};
    static const struct scene *const scenes[] = {
        [SCENE_DARK] = &dark,       [SCENE_SFX] = &scene_sfx,
        [SCENE_SAXS] = &scene_saxs, [SCENE_SPECKLE] = &scene_speckle,
        [SCENE_RAMP] = &ramp,
    };
    return scenes[kind];
}

/* Returns the mean leak. */
static float make_tables(struct sensor_tables *tables, double pitch_um)
{
    double leaks = 0;
    for (int place = 0; place < PLACES / 2; place++) {
        const double edge_um = (place + 0.5) / PLACES * pitch_um;
        const double leak = steady_erfc(edge_um / CLOUD_SIGMA_UM * M_SQRT1_2) / 2;
        tables->before_edge[place] = (uint32_t)rint(leak * PHOTON_CHARGE);
        tables->before_edge[PLACES - 1 - place] = PHOTON_CHARGE - tables->before_edge[place];
        leaks += leak;
    }
    for (size_t count = 1; count < COUNT_OF(tables->reciprocals); count++)
        tables->reciprocals[count] = 1 / (float)count;
    memcpy(tables->quantiles, random_quantiles(), sizeof tables->quantiles);
    return (float)(leaks / PLACES);
}

/* Bad pixels belong to the panel, so neither seed nor frame moves them. */
VECTORISED static void find_bad_pixels(void *context, size_t line, unsigned worker)
{
    (void)worker;
    const struct drawing *drawing = context;
    const uint32_t rows = drawing->detector->rows, cols = drawing->detector->cols;
    const struct random_stream stream = {
        .purpose = RANDOM_BAD_PIXEL, .panel = line / rows, .row = line % rows};
    for (uint32_t col = 0; col < cols; col += RANDOM_GROUP_WORDS) {
        uint32_t words[RANDOM_GROUP_WORDS];
        uint8_t kinds[RANDOM_GROUP_WORDS];
        random_group(stream, col / RANDOM_GROUP_WORDS, words);
        for (size_t i = 0; i < RANDOM_GROUP_WORDS; i++)
            kinds[i] = words[i] < STUCK_BELOW   ? PIXEL_STUCK
                       : words[i] < NOISY_BELOW ? PIXEL_NOISY
                                                : PIXEL_GOOD;
        memcpy(drawing->kinds + line * cols + col, kinds, min_u64(RANDOM_GROUP_WORDS, cols - col));
    }
}

static void describe_sensor(struct stage *stage, const struct detector *detector, float photon_kev)
{
    stage->rows = detector->rows;
    stage->cols = detector->cols;
    stage->bank_rows = detector->bank_rows;
    stage->bank_cols = detector->bank_cols;
    stage->adc_shift = detector->word.adc_shift;
    stage->largest_adc = (1u << detector->word.adc_bits) - 1;
    stage->range_count = detector->range_count;
    stage->photon_kev = photon_kev;
    for (uint32_t i = 0; i < detector->range_count; i++) {
        const struct gain_range *range = &detector->ranges[i];
        stage->ranges[i] =
            (struct sensor_range){(float)range->noise, i ? (float)range[-1].switch_kev / photon_kev : 0,
                                  range->code << detector->word.range_shift};
    }
}

static void describe_speckle(struct stage *stage, const struct scene_settings *settings)
{
    stage->parts = 2 * (uint32_t)settings->speckle_modes;
    stage->grain_rows = divide_up(stage->rows, GRAIN_PIXELS);
    stage->grain_cols = divide_up(stage->cols, GRAIN_PIXELS);
    stage->memory = (float)steady_exp(-1 / settings->speckle_time);
    stage->freshness = (float)sqrt(1 - (double)stage->memory * stage->memory);
}

static enum status add_offsets(struct drawing *drawing, const struct constants *constants,
                               struct error *error)
{
    const size_t cells = constants->ranges * constants_plane_pixels(constants);
    if (!(drawing->bases = malloc(cells * sizeof(float))))
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < cells; i++)
        drawing->bases[i] = constants->pedestals[i] + constants->pixel_offset[i];
    return STATUS_OK;
}

enum status drawing_open(struct drawing *drawing, const struct scene_settings *settings,
                         const struct detector *detector, const struct geometry *geometry,
                         const struct constants *constants, struct workers *workers, struct error *error)
{
    const struct scene *scene = scene_of(settings->kind);
    const size_t pixels = geometry->panels * detector_pixels(detector);
    *drawing = (struct drawing){
        .scene = scene, .settings = settings, .detector = detector, .geometry = geometry, .workers = workers};
    if (scene->map)
        TRY(scene->map(settings, geometry, workers, &drawing->maps, error));
    else if (!scene->is_pattern && !(drawing->maps.mean = calloc(pixels, sizeof(float))))
        return FAIL_NO_MEMORY(error);
    if (constants->pixel_offset)
        TRY(add_offsets(drawing, constants, error));
    if (!(drawing->kinds = malloc(pixels)))
        return FAIL_NO_MEMORY(error);
    workers_run(workers, (size_t)geometry->panels * detector->rows, find_bad_pixels, drawing);
    batcher_blank_disabled(detector, geometry->panels, drawing->kinds, sizeof *drawing->kinds);

    drawing->stage = (struct stage){.seed = settings->seed,
                                    .panels = geometry->panels,
                                    .mean_leak = make_tables(&drawing->tables, detector->pitch_um),
                                    .is_pattern = scene->is_pattern,
                                    .tables = &drawing->tables,
                                    .kinds = drawing->kinds,
                                    .mean = scene->map ? drawing->maps.mean : NULL,
                                    .pump_change = drawing->maps.pump_change,
                                    .bases = drawing->bases ? drawing->bases : constants->pedestals,
                                    .gains = constants->pixel_gain};
    describe_sensor(&drawing->stage, detector, (float)geometry->beam.photon_kev);
    if (scene->has_speckle)
        describe_speckle(&drawing->stage, settings);
    return STATUS_OK;
}

static bool hits(const struct drawing *drawing, struct pulse pulse)
{
    return drawing->scene->has_crystals && pulse.chance < drawing->settings->hit_fraction;
}

bool drawing_is_hit(const struct drawing *drawing, uint64_t frame)
{
    return hits(drawing, pulse_draw(drawing->settings->seed, frame));
}

enum status drawing_shoot(const struct drawing *drawing, uint64_t frame, struct frame_truth *truth,
                          struct spot_list *list, struct error *error)
{
    const struct scene *scene = drawing->scene;
    *truth = (struct frame_truth){0};
    list->count = 0;
    if (!scene->map)
        return STATUS_OK;
    const struct pulse pulse = pulse_draw(drawing->settings->seed, frame);
    truth->pulse_scale = pulse.scale;
    truth->hit = hits(drawing, pulse);
    return scene->shoot ? scene->shoot(drawing->settings, drawing->geometry, frame, truth, list, error)
                        : STATUS_OK;
}

void drawing_close(struct drawing *drawing)
{
    free(drawing->maps.mean);
    free(drawing->maps.pump_change);
    free(drawing->kinds);
    free(drawing->bases);
}
