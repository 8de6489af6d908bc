#include "pipeline/calibrate/cpu.h"
#include "pipeline/trigger/peaks/finder.h"
#include "pipeline/trigger/peaks/job.h"

VECTORISED static void screen_chunk(const struct peaks_job *job, uint32_t event, uint32_t panel,
                                    uint32_t chunk, float *restrict values, uint32_t *restrict seeded)
{
    frames_load_chunk(&job->frames, event, panel, chunk, values);
    for (size_t group = 0; group < CHUNK_GROUPS; group++)
        seeded[group] = group_has_seeds(&job->settings, values + group * GROUP_VALUES);
}

/* Returns the count with this group's peaks. */
static uint32_t add_peaks(const struct peaks_job *job, struct frame_view view, uint32_t group,
                          const float *values, struct peak *list, uint32_t count)
{
    for (uint32_t left = group_candidates(&job->settings, &job->frames, group, values); left;
         left &= left - 1) {
        struct peak peak;
        if (!measure_peak(&job->settings, &job->frames, view, group * GROUP_VALUES + lowest_bit(left), &peak))
            continue;
        if (count < PEAKS_MAX)
            list[count] = peak;
        count++;
    }
    return count;
}

/* This leaves the first peaks in the store, and in order. */
static void search_frame(void *context, size_t item, unsigned worker)
{
    (void)worker;
    /* Panel by panel, so that a panel's constants are read from memory once for the batch. */
    const struct peaks_job *job = context;
    const struct frames *frames = &job->frames;
    const uint32_t event = (uint32_t)(item % frames->events), panel = (uint32_t)(item / frames->events);
    const uint32_t frame = event * frames->panels + panel;
    const struct frame_view view = frames_view(frames, event, panel);
    struct peak *list = job->places.store.peaks + peaks_stored_as(job, frame) * PEAKS_MAX;

    uint32_t count = 0;
    for (uint32_t chunk = 0; chunk < frames->chunks; chunk++) {
        float values[CHUNK_VALUES];
        uint32_t seeded[CHUNK_GROUPS];
        screen_chunk(job, event, panel, chunk, values, seeded);
        for (uint32_t group = 0; group < CHUNK_GROUPS; group++) {
            if (seeded[group])
                count = add_peaks(job, view, chunk * CHUNK_GROUPS + group,
                                  values + (size_t)group * GROUP_VALUES, list, count);
        }
    }
    job->counts[frame] = job->places.store.counts[peaks_stored_as(job, frame)] = count;
}

enum status cpu_search_peaks(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                             struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, (size_t)job->frames.events * job->frames.panels, search_frame, (void *)job);
    return STATUS_OK;
}

enum status cpu_list_peaks(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                           struct error *error)
{
    (void)device, (void)queue, (void)error;
    for (uint32_t frame = 0; frame < job->frames.events * job->frames.panels; frame++) {
        const size_t stored = peaks_stored_as(job, frame);
        job->counts[frame] = (uint32_t)min_u64(job->places.store.counts[stored], PEAKS_MAX);
        memcpy(job->lists + (size_t)frame * PEAKS_MAX, job->places.store.peaks + stored * PEAKS_MAX,
               job->counts[frame] * sizeof *job->lists);
    }
    return STATUS_OK;
}
