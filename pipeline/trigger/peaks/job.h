/* What the two sides of the peak finder are given. */
#pragma once

#include "pipeline/trigger/trigger.h"

struct peaks_job {
    struct frames frames;
    struct peak_settings settings;
    struct peak_places places;

    /* The results, in the device's host memory. A search counts all peaks, and a list stops at PEAKS_MAX. */
    uint32_t *counts;
    struct peak *lists;

    /* A search on the GPU needs these. Groups are numbered through the batch. The counts are 0 between jobs.
     */
    uint32_t *seeded, *seeded_count; /* the groups that passed the screen, in any order */
    uint32_t *tallies;               /* of each frame's peaks */
};

/* Gives the number in the store of one of the batch's frames. */
PORTABLE size_t peaks_stored_as(const struct peaks_job *job, uint32_t frame)
{
    const uint32_t panels = job->frames.panels;
    return (size_t)job->places.of_event[frame / panels] * panels + frame % panels;
}

typedef enum status peaks_step(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                               struct error *error);

/* A search fills the store and the counts. Listing makes the counts and the lists from the store. */
peaks_step cpu_search_peaks, cuda_search_peaks, cpu_list_peaks, cuda_list_peaks;
