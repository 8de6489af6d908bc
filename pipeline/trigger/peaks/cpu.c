#include "pipeline/calibrate/cpu.h"
#include "pipeline/trigger/peaks/finder.h"
#include "pipeline/trigger/peaks/job.h"

VECTORISED static void screen_chunk(const struct peak_settings *settings, struct panel_view view,
                                    uint32_t chunk, uint32_t *restrict seeded)
{
    float values[CHUNK_VALUES];
    frames_load_chunk(view.frames, view.event, view.panel, chunk, values);
    for (size_t group = 0; group < CHUNK_GROUPS; group++)
        seeded[group] = group_has_seeds(settings, values + group * GROUP_VALUES);
}

/* Returns the count with this group's peaks. */
static uint32_t add_peaks(const struct peak_settings *settings, struct panel_view view, uint32_t group,
                          struct peak *list, uint32_t count)
{
    for (uint32_t left = group_peaks(settings, view, group); left; left &= left - 1, count++) {
        if (list && count < PEAKS_MAX)
            measure_peak(settings, view, group * GROUP_VALUES + lowest_bit(left), &list[count]);
    }
    return count;
}

static void search_frame(void *context, size_t item, unsigned worker)
{
    (void)worker;
    /* Panel by panel, so that a panel's constants are read from memory once for the batch. */
    const struct peaks_job *job = context;
    const struct frames *frames = &job->frames;
    struct panel_view view = {frames, (uint32_t)(item % frames->events), (uint32_t)(item / frames->events)};
    size_t number = (size_t)view.event * frames->panels + view.panel;
    struct peak *list = job->lists ? job->lists + number * PEAKS_MAX : NULL;

    uint32_t count = 0;
    for (uint32_t chunk = 0; chunk < frames->chunks; chunk++) {
        uint32_t seeded[CHUNK_GROUPS];
        screen_chunk(&job->settings, view, chunk, seeded);
        for (uint32_t group = 0; group < CHUNK_GROUPS; group++) {
            if (seeded[group])
                count = add_peaks(&job->settings, view, chunk * CHUNK_GROUPS + group, list, count);
        }
    }
    job->counts[number] = list && count > PEAKS_MAX ? PEAKS_MAX : count;
}

enum status cpu_find_peaks(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                           struct error *error)
{
    (void)queue, (void)error;
    workers_run(device->workers, (size_t)job->frames.events * job->frames.panels, search_frame, (void *)job);
    return STATUS_OK;
}
