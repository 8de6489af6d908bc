/* The trigger stage: scores each frame of a batch on the device. */
#pragma once

#include "common/reduction/trigger.h"
#include "pipeline/calibrate/frames.h"

struct trigger {
    /* Opens it for one batch at a time of up to `events` events, with the shape of `frames`. All memory, that
     * of *state too, comes from the device. */
    enum status (*open)(struct device *device, const struct trigger_settings *settings,
                        const struct frames *frames, uint32_t events, void **state, struct error *error);
    /* When the queue is past this, `scores`, which is the device's host memory, has each frame's. */
    enum status (*score)(void *state, struct device_queue *queue, const struct frames *frames,
                         uint32_t *scores, struct error *error);
};

extern const struct trigger trigger_peaks, trigger_cnn;

/* Refuses panels that are too small for trigger_cnn. */
enum status network_check_shape(uint32_t rows, uint32_t cols, struct error *error);

/* The lists lie in the device's host memory. */
struct peak_lists {
    const uint32_t *counts;   /* of each frame, at most PEAKS_MAX */
    const struct peak *peaks; /* (frame, PEAKS_MAX), row by row */
};

/* Takes the state of trigger_peaks. The lists are whole when the queue is past this, and last until the next
 * call. */
enum status peaks_list(void *state, struct device_queue *queue, const struct frames *frames,
                       struct peak_lists *lists, struct error *error);
