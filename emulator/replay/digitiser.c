#include "emulator/replay/digitiser.h"

#include <stdlib.h>

enum {
    PIECE = 256 /* pixels that are widened at a time */
};

struct job {
    struct digitiser *digitiser;
    const uint8_t *values, *bad;
    uint16_t *words;
    bool counts;
};

struct tally {
    uint64_t marked, clipped;
    double rounding;
};

/* `count` values from column `col` of a panel's row on, with NaN for a marker and beyond the image. */
static void load_piece(const struct job *job, struct slab_run run, size_t col, size_t count, double *values)
{
    const struct number_type type = job->digitiser->type;
    size_t inside = run.count > col ? min_u64(run.count - col, count) : 0;
    size_t first = (size_t)run.row * job->digitiser->slab.cols + run.col + col;
    if (!job->values)
        memset(values, 0, count * sizeof *values);
    else if (inside)
        numbers_widen(type, job->values + first * type.bytes, inside, values);
    for (size_t i = 0; i < count; i++)
        if (i >= inside || number_is_marker(type, values[i]) || (job->bad && job->bad[first + i]))
            values[i] = NAN;
}

/* Pilatus marks with -1 and -2. Since noise gives those too, they count only in a pixel that keeps them. */
static bool is_surely_reading(struct number_type type, double value)
{
    return !isnan(value) && !(type.kind == 'i' && type.bytes >= 4 && (value == -1 || value == -2));
}

static void survey_line(void *context, size_t line, unsigned worker)
{
    (void)worker;
    const struct job *job = context;
    const struct digitiser *digitiser = job->digitiser;
    size_t cols = digitiser->detector->cols;
    struct slab_run run = slab_run_of(&digitiser->slab, digitiser->detector, line);
    double values[PIECE];
    for (size_t col = 0; col < cols; col += PIECE) {
        size_t count = min_u64(PIECE, cols - col);
        load_piece(job, run, col, count, values);
        for (size_t i = 0; i < count; i++)
            digitiser->seen[line * cols + col + i] |= is_surely_reading(digitiser->type, values[i]);
    }
}

static size_t line_count(const struct digitiser *digitiser)
{
    return (size_t)digitiser->constants->panels * digitiser->detector->rows;
}

enum status digitiser_survey(struct digitiser *digitiser, const void *values, const uint8_t *bad,
                             struct error *error)
{
    if (!digitiser->seen && !(digitiser->seen = calloc(line_count(digitiser), digitiser->detector->cols)))
        return FAIL_NO_MEMORY(error);
    workers_run(digitiser->workers, line_count(digitiser), survey_line,
                &(struct job){.digitiser = digitiser, .values = values, .bad = bad});
    return STATUS_OK;
}

bool digitiser_has_doubts(const struct digitiser *digitiser, const uint8_t *bad, const uint8_t *also_bad)
{
    const uint8_t *mask = digitiser->constants->mask;
    for (size_t line = 0; line < line_count(digitiser); line++) {
        const struct slab_run run = slab_run_of(&digitiser->slab, digitiser->detector, line);
        size_t pixel = line * digitiser->detector->cols,
               at = (size_t)run.row * digitiser->slab.cols + run.col;
        for (size_t col = 0; col < run.count; col++, pixel++, at++)
            if (!digitiser->seen[pixel] && (!mask || mask[pixel]) && !(bad && bad[at]) &&
                !(also_bad && also_bad[at]))
                return true;
    }
    return false;
}

enum status digitiser_mask(struct digitiser *digitiser, struct constants *constants, struct error *error)
{
    TRY(constants_need_mask(constants, error));
    size_t cols = digitiser->detector->cols, good = 0;
    for (size_t line = 0; line < line_count(digitiser); line++) {
        size_t inside = slab_run_of(&digitiser->slab, digitiser->detector, line).count;
        digitiser->padding += cols - inside;
        for (size_t pixel = line * cols; pixel < (line + 1) * cols; pixel++) {
            digitiser->masked += pixel < line * cols + inside && !digitiser->seen[pixel];
            good += constants->mask[pixel] &= digitiser->seen[pixel];
        }
    }
    if (!good)
        return FAIL(error, STATUS_BAD_INPUT, "every pixel of its first frames is a marker or masked");
    return STATUS_OK;
}

void digitiser_widen_nominal(const struct detector *detector, struct constants *constants)
{
    const struct gain_range *last = &detector->ranges[detector->range_count - 1];
    const double end = last->gain > 0 ? (1u << detector->word.adc_bits) - 1 : 0;
    const double most_kev = (end - last->pedestal) / last->gain;
    const size_t pixels = constants_plane_pixels(constants);
    for (size_t i = (detector->range_count - 1) * pixels; i < detector->range_count * pixels; i++) {
        const double gain = (end - constants->pedestals[i]) / most_kev,
                     share = gain / constants->pixel_gain[i];
        if (share > 0 && share < 1)
            constants->pixel_gain[i] = (float)gain;
    }
}

static uint16_t word_of(const struct word_layout *layout, uint32_t code, double adc)
{
    return (uint16_t)((uint32_t)adc << layout->adc_shift | code << layout->range_shift);
}

/* In the most sensitive range that neither switches nor overflows. */
static uint16_t digitise(const struct digitiser *digitiser, size_t pixel, double kev, struct tally *tally)
{
    const struct detector *detector = digitiser->detector;
    const struct constants *constants = digitiser->constants;
    double largest = (1u << detector->word.adc_bits) - 1;
    for (uint32_t plane = 0;; plane++) {
        const struct gain_range *range = &detector->ranges[plane];
        size_t index = plane * constants_plane_pixels(constants) + pixel;
        double pedestal =
            constants->pedestals[index] + (constants->pixel_offset ? constants->pixel_offset[index] : 0);
        double gain = constants->pixel_gain[index], exact = pedestal + gain * kev, adc = nearbyint(exact);
        /* Written so that NaN, from a user's constants, does not fit. */
        bool fits = adc >= 0 && adc <= largest && gain != 0;
        if (plane + 1 < detector->range_count && kev > 0 && (!fits || kev > range->switch_kev))
            continue;
        tally->clipped += !fits;
        if (fits)
            tally->rounding = fmax(tally->rounding, fabs((adc - exact) / gain));
        return word_of(&detector->word, range->code, fmin(fmax(adc, 0), largest));
    }
}

/* A range code that calibrates to 0 and that the metrics leave out, or -1. */
static int invalid_code(const struct word_layout *layout)
{
    for (int code = 0; code < 1 << layout->range_bits; code++)
        if (layout->range_of_code[code] < 0)
            return code;
    return -1;
}

static void add_tally(struct digitiser *digitiser, const struct tally *tally)
{
    digitiser->marked += tally->marked;
    digitiser->clipped += tally->clipped;
    /* Positive floats are in the order of their bits. */
    uint32_t bits = bits_of_float((float)tally->rounding), known = digitiser->rounding_bits;
    while (bits > known && !atomic_compare_exchange_weak(&digitiser->rounding_bits, &known, bits)) {
    }
}

static void convert_line(void *context, size_t line, unsigned worker)
{
    (void)worker;
    const struct job *job = context;
    const struct digitiser *digitiser = job->digitiser;
    const struct detector *detector = digitiser->detector;
    struct slab_run run = slab_run_of(&digitiser->slab, detector, line);
    struct tally tally = {0}, ignored = {0};
    int invalid = invalid_code(&detector->word);
    double values[PIECE];
    for (size_t col = 0; col < detector->cols; col += PIECE) {
        size_t count = min_u64(PIECE, detector->cols - col), pixel = line * detector->cols + col;
        load_piece(job, run, col, count, values);
        for (size_t i = 0; i < count; i++, pixel++) {
            bool good = digitiser->constants->mask[pixel], marked = good && isnan(values[i]);
            tally.marked += marked;
            if (digitiser->input)
                digitiser->input[pixel] = good && !marked ? (float)(values[i] * digitiser->kev_per_unit) : 0;
            if (good && !marked)
                job->words[pixel] = digitise(digitiser, pixel, values[i] * digitiser->kev_per_unit, &tally);
            else if (marked && invalid >= 0)
                job->words[pixel] = word_of(&detector->word, (uint32_t)invalid, 0);
            else
                job->words[pixel] = digitise(digitiser, pixel, 0, &ignored);
        }
    }
    if (job->counts)
        add_tally(job->digitiser, &tally);
}

void digitiser_convert(struct digitiser *digitiser, const void *values, const uint8_t *bad, bool counts,
                       uint16_t *words)
{
    workers_run(digitiser->workers, line_count(digitiser), convert_line,
                &(struct job){digitiser, values, bad, words, counts});
}
