#include "golden/reference/frame.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "golden/reference/calibrate.h"
#include "golden/reference/common_mode.h"

enum {
    PIXELS_PER_ITEM = 16384
};

struct job {
    const struct calibrator *calibrator;
    const uint16_t *words;
    float *values;
    float *sorted; /* for the common mode's medians: a bank for each worker */
    _Atomic uint64_t dead;
};

static size_t item_end(const struct job *job, size_t item)
{
    return min_u64((item + 1) * PIXELS_PER_ITEM, constants_plane_pixels(job->calibrator->constants));
}

static void run_over_pixels(struct job *job, work_function *function)
{
    const size_t pixels = constants_plane_pixels(job->calibrator->constants);
    workers_run(job->calibrator->workers, divide_up(pixels, PIXELS_PER_ITEM), function, job);
}

static void calibrate_item(void *context, size_t item, unsigned worker)
{
    (void)worker;
    const struct job *job = context;
    const struct calibrator *calibrator = job->calibrator;
    for (size_t pixel = item * PIXELS_PER_ITEM, end = item_end(job, item); pixel < end; pixel++)
        job->values[pixel] =
            reference_calibrate(&calibrator->detector->word, calibrator->constants, pixel, job->words[pixel]);
}

static size_t bank_pixels(const struct detector *detector)
{
    return (size_t)detector->bank_rows * detector->bank_cols;
}

static void calibrate_bank(void *context, size_t bank, unsigned worker)
{
    const struct job *job = context;
    const struct calibrator *calibrator = job->calibrator;
    const struct common_mode_frame frame = {&calibrator->common_mode, calibrator->detector,
                                            calibrator->constants, job->words, job->values};
    reference_calibrate_bank(&frame, bank, job->sorted + worker * bank_pixels(calibrator->detector));
}

enum status calibrator_run(const struct calibrator *calibrator, const uint16_t *words, float *values,
                           struct error *error)
{
    struct job job = {.calibrator = calibrator, .words = words};
    job.values = values;
    if (!calibrator->common_mode.passes) {
        run_over_pixels(&job, calibrate_item);
        return STATUS_OK;
    }
    job.sorted =
        calloc(workers_count(calibrator->workers), bank_pixels(calibrator->detector) * sizeof(float));
    if (!job.sorted)
        return FAIL_NO_MEMORY(error);
    workers_run(calibrator->workers,
                reference_bank_count(calibrator->detector, calibrator->constants->panels), calibrate_bank,
                &job);
    free(job.sorted);
    return STATUS_OK;
}

void calibrator_restore_input(const struct calibrator *calibrator, const uint16_t *words,
                              const float *digitised, float *values)
{
    const size_t pixels = constants_plane_pixels(calibrator->constants);
    /* A pixel whose constants give no number has lost nothing that the run could have kept. */
    for (size_t pixel = 0; digitised && pixel < pixels; pixel++)
        values[pixel] = isfinite(values[pixel]) ? digitised[pixel] : values[pixel];
    if (!digitised)
        run_over_pixels(&(struct job){.calibrator = calibrator, .words = words, .values = values},
                        calibrate_item);
}

static void count_dead(void *context, size_t item, unsigned worker)
{
    (void)worker;
    struct job *job = context;
    const struct calibrator *calibrator = job->calibrator;
    size_t dead = 0;
    for (size_t pixel = item * PIXELS_PER_ITEM, end = item_end(job, item); pixel < end; pixel++)
        dead += reference_is_dead(&calibrator->detector->word, calibrator->constants, pixel,
                                  job->words[pixel], job->values[pixel]);
    job->dead += dead;
}

uint64_t calibrator_count_dead(const struct calibrator *calibrator, const uint16_t *words,
                               const float *values)
{
    struct job job = {.calibrator = calibrator, .words = words, .values = (float *)values};
    run_over_pixels(&job, count_dead);
    return job.dead;
}
