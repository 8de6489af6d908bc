#include "pipeline/calibrate/calibration.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "pipeline/chunk.h"

static float pedestal_at(const struct constants *constants, size_t index)
{
    return constants->pedestals[index] + (constants->pixel_offset ? constants->pixel_offset[index] : 0);
}

static void fill_plane(const struct constants *constants, uint32_t range, size_t padded, float *pedestals,
                       float *factors)
{
    size_t pixels = (size_t)constants->rows * constants->cols;
    for (size_t panel = 0; panel < constants->panels; panel++) {
        size_t first = ((size_t)range * constants->panels + panel) * pixels;
        for (size_t i = 0; i < pixels; i++) {
            float gain = constants->pixel_gain[first + i];
            float good = !constants->mask || constants->mask[panel * pixels + i] ? 1 : 0;
            pedestals[panel * padded + i] = pedestal_at(constants, first + i);
            factors[panel * padded + i] = (gain == 0 ? 0 : 1 / gain) * good;
        }
    }
}

enum status calibration_upload(struct calibration *calibration, struct device *device,
                               const struct detector *detector, const struct constants *constants,
                               struct error *error)
{
    const struct word_layout *word = &detector->word;
    size_t padded = round_up(detector_pixels(detector), CHUNK_VALUES);
    size_t plane = padded * constants->panels, bytes = plane * sizeof(float);
    uint32_t codes = 1u << word->range_bits;
    float *pedestals, *factors;
    TRY(device_acquire(device, RESOURCE_MEMORY, codes * bytes, &pedestals, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, codes * bytes, &factors, error));
    *calibration = (struct calibration){
        .pedestals = pedestals,
        .factors = factors,
        .plane = plane,
        .adc_shift = word->adc_shift,
        .adc_mask = ((1u << word->adc_bits) - 1) << word->adc_shift,
        .range_shift = word->range_shift,
        .range_mask = (codes - 1) << word->range_shift,
        .usual_code = detector->ranges[0].code,
    };

    float *staged = calloc(2, bytes);
    enum status status = staged ? STATUS_OK : FAIL_NO_MEMORY(error);
    for (uint32_t code = 0; code < codes && !status; code++) {
        if (word->range_of_code[code] < 0)
            continue;
        fill_plane(constants, (uint32_t)word->range_of_code[code], padded, staged, staged + plane);
        status = device_copy(device, NULL, pedestals + code * plane, staged, bytes, error);
        if (!status)
            status = device_copy(device, NULL, factors + code * plane, staged + plane, bytes, error);
    }
    free(staged);
    return status;
}

void calibration_predict(const struct constants *constants, uint32_t panel, uint16_t *predicted)
{
    size_t pixels = (size_t)constants->rows * constants->cols;
    for (size_t i = 0; i < pixels; i++) {
        float pedestal = pedestal_at(constants, panel * pixels + i);
        predicted[i] = pedestal > UINT16_MAX ? UINT16_MAX : pedestal > 0 ? (uint16_t)rintf(pedestal) : 0;
    }
}
