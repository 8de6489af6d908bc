/* The `peaks` trigger: a frame's score is its number of Bragg peaks. */
#include "pipeline/trigger/peaks/job.h"

struct peak_finder {
    struct device *device;
    struct peaks_job job; /* with the results of peaks_list() */
};

static enum status acquire_gpu_scratch(struct device *device, struct peaks_job *job, size_t frames,
                                       size_t groups, struct error *error)
{
    if (groups > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT,
                    "a batch of %zu frames is too large for the peak finder; lower --batch", frames);
    TRY(device_acquire(device, RESOURCE_MEMORY, groups * sizeof *job->seeded, &job->seeded, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, sizeof *job->seeded_count, &job->seeded_count, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, frames * sizeof *job->tallies, &job->tallies, error));
    return device_acquire(device, RESOURCE_MEMORY, groups * sizeof *job->marks, &job->marks, error);
}

static enum status peaks_open(struct device *device, const struct trigger_settings *settings,
                              const struct frames *frames, uint32_t events, void **state, struct error *error)
{
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(struct peak_finder), state, error));
    struct peak_finder *finder = *state;
    *finder = (struct peak_finder){device, {.settings = settings->peaks}};

    struct peaks_job *job = &finder->job;
    size_t count = (size_t)events * frames->panels;
    if (device->kind == BACKEND_CUDA)
        TRY(acquire_gpu_scratch(device, job, count, count * frames->chunks * CHUNK_GROUPS, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, count * sizeof *job->counts, &job->counts, error));
    return device_acquire(device, RESOURCE_HOST_MEMORY, count * PEAKS_MAX * sizeof *job->lists, &job->lists,
                          error);
}

static enum status find(const struct peak_finder *finder, struct device_queue *queue,
                        const struct frames *frames, uint32_t *counts, struct peak *lists,
                        struct error *error)
{
    if (!frames->events)
        return STATUS_OK;
    struct peaks_job job = finder->job;
    job.frames = *frames;
    job.counts = counts;
    job.lists = lists;
    return DEVICE_CHOOSE(finder->device, cpu_find_peaks, cuda_find_peaks)(finder->device, queue, &job, error);
}

static enum status peaks_score(void *state, struct device_queue *queue, const struct frames *frames,
                               uint32_t *scores, struct error *error)
{
    return find(state, queue, frames, scores, NULL, error);
}

enum status peaks_list(void *state, struct device_queue *queue, const struct frames *frames,
                       struct peak_lists *lists, struct error *error)
{
    const struct peak_finder *finder = state;
    *lists = (struct peak_lists){finder->job.counts, finder->job.lists};
    return find(finder, queue, frames, finder->job.counts, finder->job.lists, error);
}

const struct trigger trigger_peaks = {peaks_open, peaks_score};
