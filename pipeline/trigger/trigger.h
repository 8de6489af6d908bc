/* The trigger stage: scores each frame of a batch on the device. */
#pragma once

#include "common/reduction/trigger.h"
#include "pipeline/calibrate/frames.h"

/* The peaks that a search finds wait here, in the device's memory, for as long as their frame does. So a kept
 * event is not searched again. */
struct peak_store {
    uint32_t *counts;   /* (place, panel) */
    struct peak *peaks; /* (place, panel, PEAKS_MAX), in any order */
};

/* The place of each of a batch's events in a store. */
struct peak_places {
    struct peak_store store;
    uint16_t of_event[BATCH_MAX_EVENTS];
};

struct trigger {
    /* Opens it for one batch at a time of up to `events` events, with the shape of `frames`. All memory, that
     * of *state too, comes from the device. */
    enum status (*open)(struct device *device, const struct trigger_settings *settings,
                        const struct frames *frames, uint32_t events, void **state, struct error *error);
    /* When the queue is past this, `scores`, which is the device's host memory, has each frame's. Only
     * trigger_peaks uses the places. */
    enum status (*score)(void *state, struct device_queue *queue, const struct frames *frames,
                         const struct peak_places *places, uint32_t *scores, struct error *error);
};

extern const struct trigger trigger_peaks, trigger_cnn;

/* Refuses panels that are too small for trigger_cnn. */
enum status network_check_shape(uint32_t rows, uint32_t cols, struct error *error);

/* The lists lie in the device's host memory. */
struct peak_lists {
    const uint32_t *counts;   /* of each frame, at most PEAKS_MAX */
    const struct peak *peaks; /* (frame, PEAKS_MAX), row by row */
};

enum status peak_store_open(struct device *device, size_t frames, struct peak_store *store,
                            struct error *error);

/* A lister serves one batch at a time. If it `searches`, no trigger need have filled the store. */
struct peak_lister;
enum status peak_lister_open(struct device *device, const struct trigger_settings *settings,
                             const struct frames *frames, uint32_t events, bool searches,
                             struct peak_lister **lister, struct error *error);

/* The lists are whole when the queue is past this, and last until the next call. */
enum status peaks_list(const struct peak_lister *lister, struct device_queue *queue,
                       const struct frames *frames, const struct peak_places *places,
                       struct peak_lists *lists, struct error *error);
