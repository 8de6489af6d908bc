#include "emulator/scenes/sensor.h"

#include <stdlib.h>

#include "emulator/scenes/charge.h"

/* A worker takes this many rows at a time. It draws the rows next to them again, for the charge they share.
 */
enum {
    BAND_ROWS = 32,
    RING_ROWS = 3,
};

struct scratch {
    struct absorber *absorber;
    float *bright; /* the last three rows of counts, with a spare column on each side */
    float *photons, *noise, *bank_modes, *row_modes;
    float *kicks; /* for a row of speckle's grains */
};

struct sensor {
    const struct stage *stage;
    struct workers *workers;
    struct scratch scratch[];
};

struct job {
    struct sensor *sensor;
    const struct shot *shot;
    const struct exposure *exposure;
};

static size_t row_stride(const struct stage *stage)
{
    return (size_t)stage->cols + 2;
}

static bool scratch_allocate(struct scratch *scratch, const struct stage *stage)
{
    const size_t cols = stage->cols;
    scratch->absorber = absorber_create(stage->cols);
    scratch->bright = calloc(
        RING_ROWS * row_stride(stage) + 4 * cols + (size_t)stage->grain_cols * stage->parts, sizeof(float));
    if (!scratch->absorber || !scratch->bright)
        return false;
    scratch->photons = scratch->bright + RING_ROWS * row_stride(stage);
    scratch->noise = scratch->photons + cols;
    scratch->bank_modes = scratch->noise + cols;
    scratch->row_modes = scratch->bank_modes + cols;
    scratch->kicks = scratch->row_modes + cols;
    return true;
}

enum status sensor_create(const struct stage *stage, struct workers *workers, struct sensor **created,
                          struct error *error)
{
    struct sensor *sensor = calloc(1, sizeof *sensor + workers_count(workers) * sizeof(struct scratch));
    if (!sensor)
        return FAIL_NO_MEMORY(error);
    *sensor = (struct sensor){.stage = stage, .workers = workers};
    for (unsigned i = 0; i < workers_count(workers); i++) {
        if (!scratch_allocate(&sensor->scratch[i], stage)) {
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
        free(sensor->scratch[i].bright);
    }
    free(sensor);
}

VECTORISED static void kick_fields(struct stage stage, uint64_t frame, const float *kicks, size_t count,
                                   float *restrict fields)
{
    for (size_t i = 0; i < count; i++)
        fields[i] = advance_field(&stage, frame, fields[i], kicks[i]);
}

static void advance_grains(void *context, size_t line, unsigned worker)
{
    const struct job *job = context;
    const struct stage *stage = job->sensor->stage;
    const struct exposure *exposure = job->exposure;
    const size_t count = (size_t)stage->grain_cols * stage->parts;
    float *fields = exposure->fields + line * count, *kicks = job->sensor->scratch[worker].kicks;
    struct random_stream stream = {.seed = stage->seed,
                                   .frame = speckle_start(job->shot->frame, exposure->next_frame),
                                   .purpose = RANDOM_SPECKLE,
                                   .panel = exposure->first_panel + line / stage->grain_rows,
                                   .row = line % stage->grain_rows};
    for (; stream.frame <= job->shot->frame; stream.frame++) {
        random_normals(&stream, kicks, count);
        kick_fields(*stage, stream.frame, kicks, count, fields);
    }
    const struct shot shot = *job->shot;
    float *grains = exposure->grains + line * stage->grain_cols;
    for (size_t grain = 0; grain < stage->grain_cols; grain++)
        grains[grain] = grain_light(&shot, fields + grain * stage->parts, stage->parts);
}

static size_t first_pixel(const struct stage *stage, const struct random_stream *line)
{
    return ((size_t)line->panel * stage->rows + line->row) * stage->cols;
}

VECTORISED static void expect_row(const struct job *job, const struct random_stream *line,
                                  float *restrict expected)
{
    const struct stage *stage = job->sensor->stage;
    const struct shot shot = *job->shot;
    const size_t cols = stage->cols;
    const float *mean = stage->mean + first_pixel(stage, line);
    if (stage->parts) {
        const size_t panel = line->panel - job->exposure->first_panel;
        const float *grains = job->exposure->grains +
                              (panel * stage->grain_rows + line->row / GRAIN_PIXELS) * stage->grain_cols;
        for (size_t grain = 0; grain < cols / GRAIN_PIXELS; grain++)
            for (size_t col = grain * GRAIN_PIXELS; col < (grain + 1) * GRAIN_PIXELS; col++)
                expected[col] = speckled_light(mean[col], grains[grain]);
        expected[cols - 1] = speckled_light(mean[cols - 1], grains[(cols - 1) / GRAIN_PIXELS]);
    } else if (stage->pump_change) {
        const float *change = stage->pump_change + first_pixel(stage, line);
        for (size_t col = 0; col < cols; col++)
            expected[col] = pumped_light(&shot, mean[col], change[col]);
    } else {
        for (size_t col = 0; col < cols; col++)
            expected[col] = plain_light(&shot, mean[col]);
    }
    for (struct spot_span span = spots_of_row(&shot, line->panel, line->row); span.first < span.end;
         span.first++) {
        const size_t end = min_u64(spot_last_col(span.first) + 1, cols);
        for (size_t col = spot_first_col(span.first); col < end; col++)
            expected[col] += spot_light(span.first, line->row, (uint32_t)col);
    }
}

/* Leaves a row's noise in units of the read noise. */
static void draw_noise(const struct stage *stage, struct random_stream row, const uint8_t *kinds,
                       struct scratch *scratch)
{
    const uint32_t cols = stage->cols, banks = divide_up(cols, stage->bank_cols);
    row.purpose = RANDOM_READ_NOISE;
    random_normals(&row, scratch->noise, cols);
    row.purpose = RANDOM_ROW_MODE;
    random_normals(&row, scratch->row_modes, banks);

    float *restrict noise = scratch->noise;
    for (size_t bank = 0, col = 0; bank < banks; bank++) {
        const float mode = common_mode(scratch->bank_modes[bank], scratch->row_modes[bank]);
        for (size_t end = min_u64(col + stage->bank_cols, cols); col < end; col++)
            noise[col] = pixel_noise(kinds[col], noise[col], mode);
    }
}

/* Reads `count` pixels from `pixel` on in one range. */
static void convert(const struct stage *stage, uint32_t plane, size_t pixel, size_t count,
                    const float *photons, const float *noise, uint16_t *restrict words)
{
    const size_t first = (size_t)plane * stage->panels * stage->rows * stage->cols + pixel;
    const float *bases = stage->bases + first, *gains = stage->gains + first;
    for (size_t i = 0; i < count; i++)
        words[i] =
            (uint16_t)pixel_word(stage, stage->ranges[plane], bases[i], gains[i], photons[i], noise[i]);
}

static void digitise(const struct stage *stage, size_t pixel, const float *photons, const float *noise,
                     uint16_t *words)
{
    const size_t cols = stage->cols;
    convert(stage, 0, pixel, cols, photons, noise, words);
    for (uint32_t plane = 1; plane < stage->range_count; plane++) {
        const float threshold = stage->ranges[plane].threshold;
        int switched = 0;
        for (size_t col = 0; col < cols; col++)
            switched |= photons[col] > threshold;
        for (size_t col = 0; switched && col < cols; col++)
            if (photons[col] > threshold)
                convert(stage, plane, pixel + col, 1, photons + col, noise + col, words + col);
    }
}

/* `row` may be -1. */
static float *bright_row(const struct stage *stage, const struct scratch *scratch, int64_t row)
{
    return scratch->bright + (size_t)(row + 1) % RING_ROWS * row_stride(stage) + 1;
}

VECTORISED static void read_row(const struct stage *stage, const struct random_stream *line,
                                struct scratch *scratch, bool near_bright, uint16_t *words)
{
    const size_t cols = stage->cols, pixel = first_pixel(stage, line);
    const uint8_t *kinds = stage->kinds + pixel;
    const float leak = stage->mean_leak, *above = bright_row(stage, scratch, (int64_t)line->row - 1),
                *own = bright_row(stage, scratch, line->row),
                *below = bright_row(stage, scratch, line->row + 1);
    float *restrict photons = scratch->photons;
    for (size_t col = 0; near_bright && col < cols; col++)
        photons[col] += bright_photons(leak, above + col, own + col, below + col);
    for (size_t col = 0; col < cols; col++)
        photons[col] = pixel_photons(kinds[col], photons[col]);
    draw_noise(stage, *line, kinds, scratch);
    digitise(stage, pixel, photons, scratch->noise, words);
}

/* A row is read out once the row below it has been absorbed. */
static void expose_band(void *context, size_t item, unsigned worker)
{
    const struct job *job = context;
    const struct stage *stage = job->sensor->stage;
    const struct exposure *exposure = job->exposure;
    struct scratch *scratch = &job->sensor->scratch[worker];
    const size_t bands = divide_up(stage->rows, BAND_ROWS), first = item / bands * exposure->panel_stride;
    const int64_t top = (int64_t)(item % bands * BAND_ROWS),
                  bottom = (int64_t)min_u64(top + BAND_ROWS, stage->rows);
    struct random_stream line = {
        .seed = stage->seed, .frame = job->shot->frame, .panel = exposure->first_panel + item / bands};
    unsigned bright_rows = 0; /* a bit for each row, the latest lowest */

    for (int64_t row = top - 1; row <= bottom; row++) {
        const bool is_kept = exposure->photons && row >= top && row < bottom;
        float *bright = bright_row(stage, scratch, row);
        bright_rows <<= 1;
        line.row = (uint32_t)row;
        if (stage->mean && row >= 0 && row < stage->rows) {
            expect_row(job, &line, absorber_expected(scratch->absorber));
            bright_rows |= absorb_row(scratch->absorber, stage->tables, &line, bright,
                                      is_kept ? exposure->photons + first + row * stage->cols : NULL);
        } else {
            memset(bright, 0, stage->cols * sizeof *bright);
        }
        if (stage->mean)
            absorber_collect(scratch->absorber, scratch->photons);
        if (row <= top)
            continue;
        line.row--;
        if (line.row == top || line.row % stage->bank_rows == 0)
            random_normals(&(struct random_stream){line.seed, line.frame, RANDOM_BANK_MODE, line.panel,
                                                   line.row / stage->bank_rows},
                           scratch->bank_modes, divide_up(stage->cols, stage->bank_cols));
        read_row(stage, &line, scratch, bright_rows % (1u << RING_ROWS),
                 exposure->words + first + (size_t)line.row * stage->cols);
    }
}

static void draw_ramp(struct stage stage, uint64_t frame, const struct exposure *exposure)
{
    for (uint32_t panel = 0; panel < exposure->panels; panel++) {
        uint16_t *words = exposure->words + panel * exposure->panel_stride;
        for (uint32_t row = 0; row < stage.rows; row++)
            for (uint32_t col = 0; col < stage.cols; col++)
                *words++ = (uint16_t)ramp_word(&stage, frame, exposure->first_panel + panel, row, col);
    }
}

void sensor_expose(struct sensor *sensor, const struct shot *shot, const struct exposure *exposure)
{
    const struct stage *stage = sensor->stage;
    struct job job = {sensor, shot, exposure};
    if (stage->parts)
        workers_run(sensor->workers, (size_t)exposure->panels * stage->grain_rows, advance_grains, &job);
    if (stage->is_pattern)
        draw_ramp(*stage, shot->frame, exposure);
    else
        workers_run(sensor->workers, exposure->panels * divide_up(stage->rows, BAND_ROWS), expose_band, &job);
}
