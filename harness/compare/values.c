#include "harness/compare/values.h"

#include <stdlib.h>

#include "golden/reference/calibrate.h"
#include "golden/reference/common_mode.h"
#include "reports/metrics/metrics.h"

enum {
    PIECE = 512, /* pixels that are widened at a time */
    LINES_PER_ITEM = 32,
    NO_STREAK = UINT8_MAX,
};

struct job {
    struct frame_values *values;
    const struct stored_frame *frame;
    const struct value_reading *reading;
    /* Takes `count` pixels from place `from` of the stored frame to place `to` of the images. */
    void (*take)(const struct job *job, size_t from, size_t to, size_t count);
};

static size_t bank_pixels(const struct frame_values *values)
{
    return (size_t)values->grid.bank_rows * values->grid.bank_cols;
}

static enum status prepare_calibration(struct frame_values *values, struct error *error)
{
    const struct word_layout *layout = &values->grid.word;
    const uint16_t zero = (uint16_t)(values->grid.ranges[0].code << layout->range_shift);
    const size_t count = values_count(values);
    values->pedestals = malloc(count * sizeof(float));
    values->factors = malloc(count * sizeof(float));
    if (!values->pedestals || !values->factors)
        return FAIL_NO_MEMORY(error);
    for (size_t pixel = 0; pixel < count; pixel++) {
        values->pedestals[pixel] = -reference_adu(layout, values->constants, pixel, zero);
        values->factors[pixel] = reference_kev(layout, values->constants, pixel, zero, 1);
    }
    return STATUS_OK;
}

enum status values_allocate(struct frame_values *values, struct error *error)
{
    const size_t count = values_count(values);
    values->encoded = values->original = malloc(count * sizeof(float));
    values->decoded = malloc(count * sizeof(float));
    values->ranges = calloc(count, 1);
    values->streak = calloc(count, 1);
    values->words = calloc(count, sizeof *values->words);
    if (values->common_mode.passes) {
        values->encoded = malloc(count * sizeof(float));
        if (!(values->sorted = calloc(workers_count(values->workers), bank_pixels(values) * sizeof(float))))
            return FAIL_NO_MEMORY(error);
    }
    if (values->of_original.raw)
        TRY(prepare_calibration(values, error));
    bool whole = values->original && values->encoded && values->decoded && values->ranges && values->streak;
    return whole && values->words ? STATUS_OK : FAIL_NO_MEMORY(error);
}

#define WIDEN_IF(its_kind, stored)                                                                           \
    if (type.kind == (its_kind) && type.bytes == sizeof(stored)) {                                           \
        for (size_t i = 0; i < count; i++) {                                                                 \
            const stored number = ((const stored *)numbers)[i];                                              \
            to[i] = (float)number;                                                                           \
            marked[i] = (its_kind) != 'f' &&                                                                 \
                        number_is_marker((struct number_type){its_kind, sizeof number}, number);             \
        }                                                                                                    \
        return;                                                                                              \
    }

/* `marked` says which whole numbers are markers. Floats need no mark, as their markers are not finite. The
 * usual types have loops of their own, which the compiler can vectorise. */
static void widen(const struct job *job, size_t from, size_t count, float *restrict to,
                  uint8_t *restrict marked)
{
    const struct number_type type = job->frame->type;
    const void *numbers = (const uint8_t *)job->frame->numbers + from * type.bytes;
    double wide[PIECE];
    WIDEN_IF('u', uint8_t)
    WIDEN_IF('u', uint16_t)
    WIDEN_IF('i', int16_t)
    WIDEN_IF('u', uint32_t)
    WIDEN_IF('i', int32_t)
    WIDEN_IF('f', float)
    WIDEN_IF('f', double)
    numbers_widen(type, numbers, count, wide);
    for (size_t i = 0; i < count; i++) {
        to[i] = (float)wide[i];
        marked[i] = type.kind != 'f' && number_is_marker(type, wide[i]);
    }
}

static const uint8_t *mask_of(const struct job *job, size_t from)
{
    static const uint8_t none[PIECE];
    return job->frame->masked ? job->frame->masked + from : none;
}

/* Words of the first gain range take the constants that the reference has worked out, and give its bits. */
static void calibrate(const struct job *job, size_t from, size_t to, size_t count, float *restrict image)
{
    const struct frame_values *values = job->values;
    const struct word_layout layout = values->grid.word;
    const uint16_t *words = (const uint16_t *)job->frame->numbers + from;
    const float *pedestals = values->pedestals + to, *factors = values->factors + to;
    const uint32_t range_mask = ((1u << layout.range_bits) - 1) << layout.range_shift;
    const uint32_t first = values->grid.ranges[0].code << layout.range_shift;
    uint32_t others = 0;
    for (size_t i = 0; i < count; i++) {
        const int32_t adc = words[i] >> layout.adc_shift & ((1 << layout.adc_bits) - 1);
        image[i] = ((float)adc - pedestals[i]) * factors[i];
        others |= words[i] ^ first;
    }
    for (size_t i = 0; others & range_mask && i < count; i++)
        if ((words[i] ^ first) & range_mask)
            image[i] = reference_calibrate(&layout, values->constants, to + i, words[i]);
}

static void count_usable(struct frame_values *values, size_t to, size_t count)
{
    const uint8_t *ranges = values->ranges + to;
    const float *x = values->original + to;
    uint32_t usable = 0;
    for (size_t i = 0; i < count; i++)
        usable += (ranges[i] != NO_RANGE) & (fabsf(x[i]) < INFINITY);
    values->usable += usable;
}

VECTORISED static void take_original_words(const struct job *job, size_t from, size_t to, size_t count)
{
    struct frame_values *values = job->values;
    const struct word_layout layout = values->grid.word;
    const uint16_t *words = (const uint16_t *)job->frame->numbers + from;
    const uint8_t *good = values->constants->mask;
    uint8_t *restrict ranges = values->ranges + to;
    if (values->common_mode.passes)
        memcpy(values->words + to, words, count * sizeof *words);
    calibrate(job, from, to, count, values->original + to);
    /* An invalid code's range of -1 becomes NO_RANGE. */
    for (uint32_t code = 0, codes = 1u << layout.range_bits; code < codes; code++) {
        const uint8_t range = (uint8_t)layout.range_of_code[code];
        for (size_t i = 0; i < count; i++)
            ranges[i] = (words[i] >> layout.range_shift & (codes - 1)) == code ? range : ranges[i];
    }
    for (size_t i = 0; good && i < count; i++)
        ranges[i] = good[to + i] ? ranges[i] : NO_RANGE;
    count_usable(values, to, count);
}

static bool may_be_pilatus(struct number_type type)
{
    return type.kind == 'i' && type.bytes >= 4;
}

static bool is_pilatus_marker(float value)
{
    return (value == -1) | (value == -2);
}

VECTORISED static void take_original_numbers(const struct job *job, size_t from, size_t to, size_t count)
{
    struct frame_values *values = job->values;
    const uint8_t pilatus = may_be_pilatus(job->frame->type), *masked = mask_of(job, from);
    float *restrict x = values->original + to;
    uint8_t *restrict ranges = values->ranges + to, *restrict streak = values->streak + to;
    uint8_t marked[PIECE];
    widen(job, from, count, x, marked);
    /* Noise gives -1 and -2 too, so they are markers only in a pixel that has kept them for some frames.
     * Until that is known the pixel is left out. The loops are apart so that each is vectorised. */
    for (size_t i = 0; i < count; i++) {
        const uint8_t longer = streak[i] + (streak[i] < REPLAY_MASK_FRAMES);
        streak[i] = pilatus & is_pilatus_marker(x[i]) ? longer : NO_STREAK;
    }
    for (size_t i = 0; i < count; i++) {
        ranges[i] = (masked[i] != 0) | (streak[i] < REPLAY_MASK_FRAMES) ? NO_RANGE : 0;
        marked[i] |= streak[i] == REPLAY_MASK_FRAMES;
    }
    for (size_t i = 0; i < count; i++) {
        const float stored = x[i], value = marked[i] ? NAN : stored;
        x[i] = ranges[i] == NO_RANGE ? 0 : value;
    }
    count_usable(values, to, count);
}

/* A marker may come back in another type, or as another NaN. */
static bool keeps_marker(struct number_type original, float value)
{
    return isnan(value) || (original.kind != 'f' && number_is_marker(original, value)) ||
           (may_be_pilatus(original) && is_pilatus_marker(value));
}

VECTORISED static void take_reduced(const struct job *job, size_t from, size_t to, size_t count)
{
    const struct frame_values *values = job->values;
    const uint8_t *masked = mask_of(job, from), *ranges = values->ranges + to;
    const float *x = values->original + to;
    const double scale = job->reading->scale;
    float *restrict y = values->decoded + to, stored[PIECE];
    uint8_t marked[PIECE] = {0};
    uint32_t markers = 0;
    if (job->reading->raw)
        calibrate(job, from, to, count, stored);
    else
        widen(job, from, count, stored, marked);
    for (size_t i = 0; i < count; i++) {
        const float original = x[i], scaled = (float)(stored[i] * scale);
        const float value = (masked[i] != 0) | (marked[i] & (scaled != original)) ? NAN : scaled;
        y[i] = ranges[i] == NO_RANGE ? original : value;
        markers += original != original;
    }
    for (size_t i = 0; markers && i < count; i++)
        if (isnan(x[i]) && (isnan(y[i]) || keeps_marker(values->original_type, stored[i])))
            y[i] = x[i];
}

/* These two do the same for plain float32, the usual case, in one pass each. */
VECTORISED static void take_original_floats(const struct job *job, size_t from, size_t to, size_t count)
{
    const float *restrict stored = (const float *)job->frame->numbers + from;
    float *restrict x = job->values->original + to;
    uint32_t usable = 0;
    for (size_t i = 0; i < count; i++) {
        x[i] = stored[i];
        usable += fabsf(stored[i]) < INFINITY;
    }
    job->values->usable += usable;
}

VECTORISED static void take_reduced_floats(const struct job *job, size_t from, size_t to, size_t count)
{
    const float *restrict stored = (const float *)job->frame->numbers + from, *restrict x =
                                                                                  job->values->original + to;
    const uint8_t *restrict ranges = job->values->ranges + to;
    float *restrict y = job->values->decoded + to;
    for (size_t i = 0; i < count; i++) {
        const float original = x[i], reduced = stored[i];
        y[i] = (ranges[i] == NO_RANGE) | ((original != original) & (reduced != reduced)) ? original : reduced;
    }
}

static bool is_plain(const struct stored_frame *frame)
{
    return frame->type.kind == 'f' && frame->type.bytes == sizeof(float) && !frame->masked;
}

static size_t line_count(const struct frame_values *values)
{
    return (size_t)values->panels * values->grid.rows;
}

static void take_lines(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct job *job = context;
    const struct detector *grid = &job->values->grid;
    const size_t end = min_u64((item + 1) * LINES_PER_ITEM, line_count(job->values));
    for (size_t line = item * LINES_PER_ITEM; line < end; line++) {
        const struct slab_run run = slab_run_of(&job->reading->slab, grid, line);
        for (size_t col = 0; col < grid->cols; col += PIECE)
            job->take(job, (size_t)run.row * job->reading->slab.cols + run.col + col, line * grid->cols + col,
                      min_u64(PIECE, grid->cols - col));
    }
}

static void run(struct job job)
{
    workers_run(job.values->workers, divide_up(line_count(job.values), LINES_PER_ITEM), take_lines, &job);
}

static void correct_bank(void *context, size_t bank, unsigned worker)
{
    const struct frame_values *values = context;
    const struct common_mode_frame frame = {&values->common_mode, &values->grid, values->constants,
                                            values->words, values->encoded};
    reference_calibrate_bank(&frame, bank, values->sorted + worker * bank_pixels(values));
}

void values_take_original(struct frame_values *values, const struct stored_frame *frame)
{
    values->original_type = values->of_original.raw ? NUMBER_FLOAT : frame->type;
    values->usable = 0;
    values->has_ranges |= !is_plain(frame);
    run((struct job){values, frame, &values->of_original,
                     values->of_original.raw ? take_original_words
                     : values->has_ranges    ? take_original_numbers
                                             : take_original_floats});
    if (values->common_mode.passes)
        workers_run(values->workers, reference_bank_count(&values->grid, values->panels), correct_bank,
                    values);
}

void values_take_reduced(struct frame_values *values, const struct stored_frame *frame)
{
    bool plain = is_plain(frame) && values->of_reduced.scale == 1 && values->original_type.kind == 'f';
    run((struct job){values, frame, &values->of_reduced, plain ? take_reduced_floats : take_reduced});
}

void values_free(struct frame_values *values)
{
    if (values->encoded != values->original)
        free(values->encoded);
    free(values->original);
    free(values->decoded);
    free(values->ranges);
    free(values->streak);
    free(values->words);
    free(values->sorted);
    free(values->pedestals);
    free(values->factors);
}
