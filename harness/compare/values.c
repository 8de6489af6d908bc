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
    bool whole = values->original && values->encoded && values->decoded && values->ranges && values->streak;
    return whole && values->words ? STATUS_OK : FAIL_NO_MEMORY(error);
}

/* `marked` says which whole numbers are markers. Floats need no mark, as their markers are not finite. */
static void widen(const struct job *job, size_t from, size_t count, float *to, bool *marked)
{
    const struct number_type type = job->frame->type;
    const uint8_t *numbers = (const uint8_t *)job->frame->numbers + from * type.bytes;
    double wide[PIECE];
    numbers_widen(type, numbers, count, wide);
    for (size_t i = 0; i < count; i++) {
        to[i] = (float)wide[i];
        marked[i] = type.kind != 'f' && number_is_marker(type, wide[i]);
    }
}

static void calibrate(const struct job *job, size_t from, size_t to, size_t count, float *image)
{
    const struct frame_values *values = job->values;
    const uint16_t *words = (const uint16_t *)job->frame->numbers + from;
    for (size_t i = 0; i < count; i++)
        image[to + i] = reference_calibrate(&values->grid.word, values->constants, to + i, words[i]);
}

VECTORISED static void count_usable(struct frame_values *values, size_t to, size_t count)
{
    uint32_t usable = 0;
    for (size_t i = to; i < to + count; i++)
        usable += (values->ranges[i] != NO_RANGE) & (fabsf(values->original[i]) < INFINITY);
    values->usable += usable;
}

static void take_original_words(const struct job *job, size_t from, size_t to, size_t count)
{
    struct frame_values *values = job->values;
    const uint8_t *good = values->constants->mask;
    memcpy(values->words + to, (const uint16_t *)job->frame->numbers + from, count * sizeof *values->words);
    calibrate(job, from, to, count, values->original);
    for (size_t i = to; i < to + count; i++) {
        int32_t range = word_range(&values->grid.word, values->words[i]);
        values->ranges[i] = range < 0 || (good && !good[i]) ? NO_RANGE : (uint8_t)range;
    }
    count_usable(values, to, count);
}

static bool may_be_pilatus_marker(struct number_type type, float value)
{
    return type.kind == 'i' && type.bytes == 4 && (value == -1 || value == -2);
}

static void take_original_numbers(const struct job *job, size_t from, size_t to, size_t count)
{
    struct frame_values *values = job->values;
    const struct number_type type = job->frame->type;
    const uint8_t *masked = job->frame->masked;
    float *x = values->original + to;
    uint8_t *ranges = values->ranges + to, *streak = values->streak + to;
    bool marked[PIECE];
    widen(job, from, count, x, marked);
    memset(ranges, 0, count);
    for (size_t i = 0; (type.kind != 'f' || masked) && i < count; i++) {
        /* Noise gives -1 and -2 too, so they are markers only in a pixel that has kept them for some frames.
         * Until that is known the pixel is left out. */
        streak[i] = streak[i] != NO_STREAK && may_be_pilatus_marker(type, x[i])
                        ? (uint8_t)min_u64(streak[i] + 1, REPLAY_MASK_FRAMES)
                        : NO_STREAK;
        if ((masked && masked[from + i]) || streak[i] < REPLAY_MASK_FRAMES) {
            x[i] = 0;
            ranges[i] = NO_RANGE;
        } else if (marked[i] || streak[i] == REPLAY_MASK_FRAMES) {
            x[i] = NAN;
        }
    }
    count_usable(values, to, count);
}

/* A marker may come back in another type, or as another NaN. */
static bool keeps_marker(struct number_type original, float value)
{
    return isnan(value) || (original.kind != 'f' && number_is_marker(original, value)) ||
           may_be_pilatus_marker(original, value);
}

static void take_reduced(const struct job *job, size_t from, size_t to, size_t count)
{
    const struct frame_values *values = job->values;
    const uint8_t *masked = job->frame->masked, *ranges = values->ranges + to;
    const float *x = values->original + to;
    const double scale = job->reading->scale;
    float *y = values->decoded + to;
    bool marked[PIECE] = {false};
    if (job->reading->raw)
        calibrate(job, from, to, count, values->decoded);
    else
        widen(job, from, count, y, marked);
    for (size_t i = 0; i < count; i++) {
        const bool hidden = masked && masked[from + i];
        const float scaled = (float)(y[i] * scale);
        if (ranges[i] == NO_RANGE)
            y[i] = x[i];
        else if (isnan(x[i]))
            y[i] = hidden || marked[i] || keeps_marker(values->original_type, y[i]) ? x[i] : scaled;
        else
            y[i] = hidden || (marked[i] && scaled != x[i]) ? NAN : scaled;
    }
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
}
