/* A worker corrects one frame at a time. */
#include "common/base/util.h"
#include "pipeline/calibrate/common_mode_job.h"

static inline uint32_t count_under(const uint32_t *keys, size_t size, uint32_t limit)
{
    uint32_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += keys[i] < limit;
    return count;
}

static inline bool conclude(struct median_search *search, const uint32_t *keys, size_t size)
{
    const uint32_t low = median_key(search->low), high = median_key(search->high);
    uint32_t least = COMMON_MODE_ABSENT_KEY, greatest = 0;
    for (size_t i = 0; i < size; i++) {
        const uint32_t from_low = keys[i] | -(uint32_t)(keys[i] < low),
                       to_high = keys[i] & -(uint32_t)(keys[i] < high);
        least = from_low < least ? from_low : least;
        greatest = to_high > greatest ? to_high : greatest;
    }
    return median_conclude(search, median_value(least), median_value(greatest));
}

/* One group's median is the guess for the next. */
static inline float find_correction(const struct common_mode_pass *pass, const uint32_t *keys, size_t size,
                                    struct median_guess *guess)
{
    uint32_t count = 0, nans = 0;
    for (size_t i = 0; i < size; i++) {
        count += keys[i] != COMMON_MODE_ABSENT_KEY;
        nans += common_mode_key_is_nan(keys[i]);
    }
    if (nans || count < pass->least_pixels)
        return 0;

    struct median_search search = median_start((float)count, pass->largest, *guess);
    do {
        for (int probe = 0; probe < MEDIAN_PROBES && median_wants_probe(&search); probe++)
            median_take_miss(&search, probe,
                             median_miss(count_under(keys, size, median_key(search.pivot)), count));
    } while (!conclude(&search, keys, size));
    *guess = median_next_guess(&search, *guess);
    return common_mode_correction(pass, search.median);
}

static inline void correct_group(const struct common_mode_pass *pass, struct pixel_group group, size_t cols,
                                 float *restrict values, uint32_t *restrict keys, struct median_guess *guess)
{
    values += group.first;
    for (size_t row = 0; row < group.rows; row++)
        for (size_t col = 0; col < group.cols; col++)
            keys[row * group.cols + col] = median_key(values[row * cols + col]);
    const float correction = find_correction(pass, keys, (size_t)group.rows * group.cols, guess);
    for (size_t row = 0; correction != 0 && row < group.rows; row++)
        for (size_t col = 0; col < group.cols; col++)
            values[row * cols + col] = common_mode_subtract(values[row * cols + col], correction);
}

VECTORISED static void correct_frame(void *context, size_t frame, unsigned worker)
{
    const struct common_mode *state = context;
    const struct common_mode_job job = state->job; /* which no store can then be taken to change */
    const uint32_t event = (uint32_t)frame / job.words.panels, panel = (uint32_t)frame % job.words.panels;
    const uint16_t *words = (const uint16_t *)frames_pixels(&job.words, event, panel);
    float *values = common_mode_values(&job, (uint32_t)frame);

    for (uint32_t pixel = 0; pixel < job.words.values; pixel++)
        values[pixel] = common_mode_start(&job, panel, pixel, words[pixel]);
    for (const struct common_mode_pass *pass = job.passes; pass < job.passes + COMMON_MODE_PASSES; pass++) {
        struct median_guess guess = median_first_guess(pass->rows * pass->cols);
        for (uint32_t group = 0; group < pass->groups; group++)
            correct_group(pass, common_mode_group(&job.words, pass, group), job.words.cols, values,
                          state->keys + worker * state->bank_pixels, &guess);
    }
    for (uint32_t pixel = 0; pixel < job.words.values; pixel++)
        values[pixel] = common_mode_finish(&job.words, event, panel, pixel, values[pixel]);
}

enum status cpu_common_mode(const struct common_mode *state, struct device_queue *queue, struct error *error)
{
    (void)queue, (void)error;
    workers_run(state->device->workers, (size_t)state->job.words.events * state->job.words.panels,
                correct_frame, (void *)state);
    return STATUS_OK;
}
