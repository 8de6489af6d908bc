/* Calibration with psana's common-mode correction. Medians need whole banks, so this is a pass of its own,
 * and the stages after it read floats. */
#pragma once

#include "common/detector/settings.h"
#include "pipeline/calibrate/frames.h"

struct common_mode;

/* Opens the correction for one batch at a time of up to `events` events. All memory, that of *state too,
 * comes from the device. */
enum status common_mode_open(struct device *device, const struct common_mode_settings *settings,
                             const struct detector *detector, const struct constants *constants,
                             uint32_t events, struct common_mode **state, struct error *error);

/* Describes the result in *corrected, which is whole when the queue is past this and lasts until the next
 * call. */
enum status common_mode_apply(struct common_mode *state, struct device_queue *queue,
                              const struct frames *words, struct frames *corrected, struct error *error);
