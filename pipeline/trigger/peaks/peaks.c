/* The `peaks` trigger: a frame's score is its number of Bragg peaks. */
#include "pipeline/trigger/peaks/job.h"

/* The trigger's state is one of these too, without results of its own. */
struct peak_lister {
    struct device *device;
    struct peaks_job job;
    bool searches;
};

enum status peak_store_open(struct device *device, size_t frames, struct peak_store *store,
                            struct error *error)
{
    TRY(device_acquire(device, RESOURCE_MEMORY, frames * sizeof *store->counts, &store->counts, error));
    return device_acquire(device, RESOURCE_MEMORY, frames * PEAKS_MAX * sizeof *store->peaks, &store->peaks,
                          error);
}

static enum status open_finder(struct device *device, const struct trigger_settings *settings,
                               const struct frames *frames, uint32_t events, bool searches,
                               struct peak_lister **finder, struct error *error)
{
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof **finder, finder, error));
    **finder = (struct peak_lister){device, {.settings = settings->peaks}, searches};
    if (device->kind != BACKEND_CUDA || !searches)
        return STATUS_OK;

    struct peaks_job *job = &(*finder)->job;
    const size_t count = (size_t)events * frames->panels, groups = count * frames->chunks * CHUNK_GROUPS;
    if (groups > INT32_MAX)
        return FAIL(error, STATUS_BAD_INPUT,
                    "a batch of %zu frames is too large for the peak finder; lower --batch", count);
    TRY(device_acquire(device, RESOURCE_MEMORY, groups * sizeof *job->seeded, &job->seeded, error));
    TRY(device_acquire(device, RESOURCE_MEMORY, sizeof *job->seeded_count, &job->seeded_count, error));
    return device_acquire(device, RESOURCE_MEMORY, count * sizeof *job->tallies, &job->tallies, error);
}

static enum status peaks_open(struct device *device, const struct trigger_settings *settings,
                              const struct frames *frames, uint32_t events, void **state, struct error *error)
{
    struct peak_lister *finder;
    TRY(open_finder(device, settings, frames, events, true, &finder, error));
    *state = finder;
    return STATUS_OK;
}

enum status peak_lister_open(struct device *device, const struct trigger_settings *settings,
                             const struct frames *frames, uint32_t events, bool searches,
                             struct peak_lister **lister, struct error *error)
{
    TRY(open_finder(device, settings, frames, events, searches, lister, error));
    struct peaks_job *job = &(*lister)->job;
    const size_t count = (size_t)events * frames->panels;
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, count * sizeof *job->counts, &job->counts, error));
    return device_acquire(device, RESOURCE_HOST_MEMORY, count * PEAKS_MAX * sizeof *job->lists, &job->lists,
                          error);
}

static struct peaks_job job_for(const struct peak_lister *finder, const struct frames *frames,
                                const struct peak_places *places)
{
    struct peaks_job job = finder->job;
    job.frames = *frames;
    job.places = *places;
    return job;
}

static enum status search(struct device *device, struct device_queue *queue, const struct peaks_job *job,
                          struct error *error)
{
    return DEVICE_CHOOSE(device, cpu_search_peaks, cuda_search_peaks)(device, queue, job, error);
}

static enum status peaks_score(void *state, struct device_queue *queue, const struct frames *frames,
                               const struct peak_places *places, uint32_t *scores, struct error *error)
{
    const struct peak_lister *finder = state;
    struct peaks_job job = job_for(finder, frames, places);
    job.counts = scores;
    return search(finder->device, queue, &job, error);
}

enum status peaks_list(const struct peak_lister *lister, struct device_queue *queue,
                       const struct frames *frames, const struct peak_places *places,
                       struct peak_lists *lists, struct error *error)
{
    const struct peaks_job job = job_for(lister, frames, places);
    *lists = (struct peak_lists){job.counts, job.lists};
    if (lister->searches)
        TRY(search(lister->device, queue, &job, error));
    return DEVICE_CHOOSE(lister->device, cpu_list_peaks, cuda_list_peaks)(lister->device, queue, &job, error);
}

const struct trigger trigger_peaks = {peaks_open, peaks_score};
