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

/* Settles a limit bit by bit, until half of the keys lie under it. Unlike a partition, this vectorises. */
static inline float find_correction(const struct common_mode_pass *pass, const uint32_t *keys, size_t size)
{
    uint32_t count = 0, nans = 0;
    for (size_t i = 0; i < size; i++) {
        count += keys[i] != COMMON_MODE_ABSENT_KEY;
        nans += common_mode_key_is_nan(keys[i]);
    }
    if (nans || count < pass->least_pixels)
        return 0;

    uint32_t limit = 0, under = 0;
    for (uint32_t bit = 1u << 31; bit && under < count / 2; bit >>= 1) {
        const uint32_t found = count_under(keys, size, limit | bit);
        if (found <= count / 2) {
            limit |= bit;
            under = found;
        }
    }
    uint32_t below = 0, middle = COMMON_MODE_ABSENT_KEY;
    for (size_t i = 0; i < size; i++) {
        const uint32_t side = -(uint32_t)(keys[i] < limit), low = keys[i] & side, high = keys[i] | side;
        below = low > below ? low : below;
        middle = high < middle ? high : middle;
    }
    return common_mode_correction(pass, count, under == count / 2 ? below : middle, middle);
}

static inline void correct_group(const struct common_mode_pass *pass, struct pixel_group group, size_t cols,
                                 float *restrict values, uint32_t *restrict keys)
{
    values += group.first;
    for (size_t row = 0; row < group.rows; row++)
        for (size_t col = 0; col < group.cols; col++)
            keys[row * group.cols + col] = common_mode_key(values[row * cols + col]);
    const float correction = find_correction(pass, keys, (size_t)group.rows * group.cols);
    for (size_t row = 0; correction != 0 && row < group.rows; row++)
        for (size_t col = 0; col < group.cols; col++) {
            const float value = values[row * cols + col];
            values[row * cols + col] = value == value ? value - correction : value;
        }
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
    for (const struct common_mode_pass *pass = job.passes; pass < job.passes + job.pass_count; pass++)
        for (uint32_t group = 0; group < pass->groups; group++)
            correct_group(pass, common_mode_group(&job.words, pass, group), job.words.cols, values,
                          state->keys + worker * state->bank_pixels);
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
