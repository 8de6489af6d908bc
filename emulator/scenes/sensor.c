#include "emulator/scenes/sensor.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "emulator/scenes/charge.h"

/* In units of the read noise. */
#define COMMON_MODE 0.3f
#define NOISY_PIXEL_NOISE 5

#define STUCK_BELOW ((uint32_t)(0.0002 * 0x1p32))
#define NOISY_BELOW ((uint32_t)((0.0002 + 0.001) * 0x1p32))

/* A worker takes this many rows at a time. It draws the rows next to them again, for the charge they share.
 */
enum {
    BAND_ROWS = 32
};

struct scratch {
    struct absorber *absorber;
    float *charge; /* the band with two more rows above and below */
    float *expected, *noise, *bank_modes, *row_modes;
    uint32_t *defects;
};

struct sensor {
    const struct detector *detector;
    const struct constants *constants;
    struct workers *workers;
    float photon_kev;
    struct scratch scratch[];
};

struct exposure {
    struct sensor *sensor;
    const struct scene *scene;
    const void *scene_state;
    uint64_t seed, frame;
    uint16_t *words;
    uint8_t *photons;
};

static size_t charge_floats(const struct detector *detector)
{
    return (size_t)(BAND_ROWS + 4) * detector->cols;
}

static bool scratch_allocate(struct scratch *scratch, const struct detector *detector)
{
    size_t cols = detector->cols;
    scratch->absorber = absorber_create(detector->cols, detector->pitch_um);
    scratch->defects = calloc(cols, sizeof(uint32_t));
    scratch->charge = calloc(charge_floats(detector) + 4 * cols, sizeof(float));
    if (!scratch->absorber || !scratch->defects || !scratch->charge)
        return false;
    scratch->expected = scratch->charge + charge_floats(detector);
    scratch->noise = scratch->expected + cols;
    scratch->bank_modes = scratch->noise + cols;
    scratch->row_modes = scratch->bank_modes + cols;
    return true;
}

enum status sensor_create(const struct detector *detector, const struct constants *constants,
                          double photon_kev, struct workers *workers, struct sensor **created,
                          struct error *error)
{
    struct sensor *sensor = calloc(1, sizeof *sensor + workers_count(workers) * sizeof(struct scratch));
    if (!sensor)
        return FAIL_NO_MEMORY(error);
    *sensor = (struct sensor){
        .detector = detector, .constants = constants, .workers = workers, .photon_kev = (float)photon_kev};
    for (unsigned i = 0; i < workers_count(workers); i++) {
        if (!scratch_allocate(&sensor->scratch[i], detector)) {
            sensor_destroy(sensor);
            return FAIL_NO_MEMORY(error);
        }
    }
    *created = sensor;
    return STATUS_OK;
}

void sensor_destroy(struct sensor *sensor)
{
    if (!sensor)
        return;
    for (unsigned i = 0; i < workers_count(sensor->workers); i++) {
        absorber_destroy(sensor->scratch[i].absorber);
        free(sensor->scratch[i].defects);
        free(sensor->scratch[i].charge);
    }
    free(sensor);
}

/* Leaves a row's noise in units of the read noise, and takes a stuck pixel's charge away. */
VECTORISED static void draw_noise(const struct detector *detector, struct random_stream row,
                                  struct scratch *scratch, float *charge)
{
    uint32_t cols = detector->cols, banks = divide_up(cols, detector->bank_cols);
    /* Bad pixels belong to the panel, so neither seed nor frame moves them. */
    random_words(&(struct random_stream){.purpose = RANDOM_BAD_PIXEL, .panel = row.panel, .row = row.row},
                 scratch->defects, cols);
    row.purpose = RANDOM_READ_NOISE;
    random_normals(&row, scratch->noise, cols);
    row.purpose = RANDOM_ROW_MODE;
    random_normals(&row, scratch->row_modes, banks);
    row.purpose = RANDOM_BANK_MODE;
    row.row /= detector->bank_rows;
    random_normals(&row, scratch->bank_modes, banks);

    const uint32_t *defects = scratch->defects;
    float *noise = scratch->noise;
    for (size_t bank = 0, col = 0; bank < banks; bank++) {
        float common_mode = COMMON_MODE * (scratch->bank_modes[bank] + scratch->row_modes[bank]);
        for (size_t end = min_u64(col + detector->bank_cols, cols); col < end; col++) {
            int alive = defects[col] >= STUCK_BELOW, noisy = defects[col] < NOISY_BELOW;
            noise[col] =
                (noise[col] * (float)(1 + noisy * (NOISY_PIXEL_NOISE - 1)) + common_mode) * (float)alive;
            charge[col] *= (float)alive;
        }
    }
}

/* Reads `count` pixels from `pixel` on in one range. */
static void convert(const struct sensor *sensor, uint32_t plane, size_t pixel, size_t count,
                    const float *charge, const float *noise, uint16_t *words)
{
    const struct constants *constants = sensor->constants;
    const struct gain_range *range = &sensor->detector->ranges[plane];
    struct word_layout layout = sensor->detector->word;
    size_t first = (size_t)plane * constants->panels * detector_pixels(sensor->detector) + pixel;
    const float *pedestals = constants->pedestals + first, *gains = constants->pixel_gain + first;
    const float *offsets = constants->pixel_offset ? constants->pixel_offset + first : NULL;
    float largest = (float)((1u << layout.adc_bits) - 1), rms = (float)range->noise, kev = sensor->photon_kev;
    uint32_t range_field = range->code << layout.range_shift;
    for (size_t i = 0; i < count; i++) {
        float adc =
            pedestals[i] + (offsets ? offsets[i] : 0) + gains[i] * (kev * charge[i]) + rms * noise[i] + 0.5f;
        /* Written so that NaN, from a user's constants, reads 0. */
        adc = adc > 0 ? adc : 0;
        adc = adc < largest ? adc : largest;
        words[i] = (uint16_t)((uint32_t)(int32_t)adc << layout.adc_shift | range_field);
    }
}

VECTORISED static void digitise_row(const struct sensor *sensor, size_t pixel, const float *charge,
                                    const float *noise, uint16_t *words)
{
    const struct detector *detector = sensor->detector;
    convert(sensor, 0, pixel, detector->cols, charge, noise, words);
    for (uint32_t plane = 1; plane < detector->range_count; plane++) {
        float threshold = (float)detector->ranges[plane - 1].switch_kev / sensor->photon_kev;
        int switched = 0;
        for (size_t col = 0; col < detector->cols; col++)
            switched |= charge[col] > threshold;
        for (size_t col = 0; switched && col < detector->cols; col++)
            if (charge[col] > threshold)
                convert(sensor, plane, pixel + col, 1, charge + col, noise + col, words + col);
    }
}

static void expose_band(void *context, size_t item, unsigned worker)
{
    const struct exposure *exposure = context;
    const struct detector *detector = exposure->sensor->detector;
    struct scratch *scratch = &exposure->sensor->scratch[worker];
    size_t bands = divide_up(detector->rows, BAND_ROWS);
    uint32_t top = item % bands * BAND_ROWS, bottom = min_u64(top + BAND_ROWS, detector->rows);
    struct random_stream line = {.seed = exposure->seed, .frame = exposure->frame, .panel = item / bands};
    ptrdiff_t stride = detector->cols;
    float *top_charge = scratch->charge + 2 * stride;

    memset(scratch->charge, 0, charge_floats(detector) * sizeof(float));
    for (line.row = top ? top - 1 : 0;
         exposure->scene->expect && line.row <= bottom && line.row < detector->rows; line.row++) {
        exposure->scene->expect(exposure->scene_state, line.panel, line.row, scratch->expected);
        absorb_row(scratch->absorber, &line, scratch->expected,
                   top_charge + ((ptrdiff_t)line.row - top) * stride);
        if (exposure->photons && line.row >= top && line.row < bottom)
            absorber_drawn(scratch->absorber,
                           exposure->photons + ((size_t)line.panel * detector->rows + line.row) * stride);
    }
    for (line.row = top; line.row < bottom; line.row++) {
        size_t pixel = ((size_t)line.panel * detector->rows + line.row) * detector->cols;
        float *charge = top_charge + (line.row - top) * stride;
        draw_noise(detector, line, scratch, charge);
        digitise_row(exposure->sensor, pixel, charge, scratch->noise, exposure->words + pixel);
    }
}

void sensor_expose(struct sensor *sensor, const struct scene *scene, const void *scene_state, uint64_t seed,
                   uint64_t frame, uint16_t *words, uint8_t *photons)
{
    workers_run(sensor->workers, sensor->constants->panels * divide_up(sensor->detector->rows, BAND_ROWS),
                expose_band, &(struct exposure){sensor, scene, scene_state, seed, frame, words, photons});
}
