#include "pipeline/calibrate/common_mode.h"

#include "common/base/util.h"
#include "pipeline/calibrate/common_mode_job.h"

static void plan_passes(struct common_mode_job *job, const struct common_mode_settings *settings,
                        const struct detector *detector)
{
    /* A bank must reach the least number of pixels, and a line exceed it. */
    const struct {
        uint32_t bit, rows, cols, least_pixels;
    } kinds[COMMON_MODE_PASSES] = {
        [PASS_BANKS] = {COMMON_MODE_BANKS, detector->bank_rows, detector->bank_cols, settings->least_pixels},
        [PASS_ROWS] = {COMMON_MODE_ROWS, 1, detector->bank_cols, settings->least_pixels + 1},
        [PASS_COLUMNS] = {COMMON_MODE_COLUMNS, detector->bank_rows, 1, settings->least_pixels + 1},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const uint32_t across = (uint32_t)divide_up(detector->cols, kinds[i].cols);
        job->passes[i] = (struct common_mode_pass){
            .rows = kinds[i].rows,
            .cols = kinds[i].cols,
            .across = across,
            .groups = settings->passes & kinds[i].bit
                          ? across * (uint32_t)divide_up(detector->rows, kinds[i].rows)
                          : 0,
            .least_pixels = (uint32_t)max_u64(kinds[i].least_pixels, 1),
            .largest = settings->largest,
        };
    }
}

enum status common_mode_open(struct device *device, const struct common_mode_settings *settings,
                             const struct detector *detector, const struct constants *constants,
                             uint32_t events, struct common_mode **opened, struct error *error)
{
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof **opened, opened, error));
    struct common_mode *state = *opened;
    *state = (struct common_mode){.device = device,
                                  .bank_pixels = (size_t)detector->bank_rows * detector->bank_cols};
    plan_passes(&state->job, settings, detector);

    const size_t pixels = detector_pixels(detector);
    if (constants->mask)
        TRY(device_upload(device, constants->mask, constants->panels * pixels, &state->job.mask, error));
    if (device->kind == BACKEND_CPU)
        TRY(device_acquire(device, RESOURCE_MEMORY,
                           workers_count(device->workers) * state->bank_pixels * sizeof *state->keys,
                           &state->keys, error));
    for (struct common_mode_pass *pass = state->job.passes; pass < state->job.passes + COMMON_MODE_PASSES;
         pass++)
        if (device->kind == BACKEND_CUDA && pass->groups)
            TRY(device_acquire(device, RESOURCE_MEMORY,
                               sizeof(float) * pass->groups * constants->panels * events, &pass->corrections,
                               error));
    return device_acquire(device, RESOURCE_MEMORY,
                          round_up(pixels, CHUNK_VALUES) * sizeof(float) * constants->panels * events,
                          &state->job.values, error);
}

enum status common_mode_apply(struct common_mode *state, struct device_queue *queue,
                              const struct frames *words, struct frames *corrected, struct error *error)
{
    state->job.words = *words;
    *corrected = state->job.words;
    corrected->input = (const uint8_t *)state->job.values;
    corrected->input_stride = (uint64_t)corrected->chunks * CHUNK_VALUES * sizeof(float);
    corrected->input_is_float = true;
    frames_number_in_order(corrected);
    if (!corrected->events)
        return STATUS_OK;
    return DEVICE_CHOOSE(state->device, cpu_common_mode, cuda_common_mode)(state, queue, error);
}
