/* What the two sides of the peak finder are given. */
#pragma once

#include "pipeline/trigger/trigger.h"

struct peaks_job {
    struct frames frames;
    struct peak_settings settings;

    /* The results, in the device's host memory. With lists, a count stops at PEAKS_MAX. */
    uint32_t *counts;
    struct peak *lists; /* or NULL */

    /* The GPU's. Groups are numbered through the batch. All but `seeded` is zero between jobs. */
    uint32_t *seeded, *seeded_count; /* the groups that passed the screen, in any order */
    uint32_t *tallies;               /* of each frame's peaks */
    uint16_t *marks;                 /* of each group's peaks, a bit for each pixel */
};

enum status cpu_find_peaks(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                           struct error *error);
enum status cuda_find_peaks(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                            struct error *error);
