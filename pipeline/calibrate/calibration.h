/* psana's calibration, (ADC - pedestal) x factor, with the constants arranged for the kernels. It has no pass
 * of its own: cpu.h and cuda.cuh are compiled into the encoders. */
#pragma once

#include <string.h>

#include "common/base/portable.h"
#include "common/detector/constants.h"
#include "common/device/device.h"

#define CALIBRATION_NAN 0x7FC00000u /* processors differ in the NaN that arithmetic gives */

/* The planes are (range code, panel, padded pixels). An invalid code and the padding have a pedestal and a
 * factor of 0, so that whatever word lies there gives 0. */
struct calibration {
    const float *pedestals, *factors;
    uint64_t plane;                   /* values from one code to the next */
    uint32_t adc_shift, adc_mask;     /* the mask is in place */
    uint32_t range_shift, range_mask; /* likewise */
    uint32_t usual_code;              /* of the first range, which nearly every pixel is in */
};

PORTABLE float calibration_settle_nan(float value)
{
    const uint32_t nan_bits = CALIBRATION_NAN;
    float nan;
    memcpy(&nan, &nan_bits, sizeof nan);
    return value == value ? value : nan;
}

PORTABLE float calibrate_adc(uint32_t adc, float pedestal, float factor)
{
    return calibration_settle_nan(((float)(int32_t)adc - pedestal) * factor);
}

/* `pixel` counts within a plane. */
PORTABLE float calibrate_pixel(const struct calibration *calibration, size_t pixel, uint32_t word)
{
    size_t index =
        ((word & calibration->range_mask) >> calibration->range_shift) * calibration->plane + pixel;
    return calibrate_adc((word & calibration->adc_mask) >> calibration->adc_shift,
                         calibration->pedestals[index], calibration->factors[index]);
}

enum status calibration_upload(struct calibration *calibration, struct device *device,
                               const struct detector *detector, const struct constants *constants,
                               struct error *error);

/* The first range's pedestals of one panel as whole numbers: what `lossless` expects the words to be. */
void calibration_predict(const struct constants *constants, uint32_t panel, uint16_t *predicted);
