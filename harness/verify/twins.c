/* Runs the triggers' plain twins on the golden frames as the events come to them. The results of a pool are
 * kept, and otherwise only those of a few frames. */
#include <stdlib.h>

#include "common/base/util.h"
#include "golden/reference/triggers.h"
#include "harness/verify/verifier.h"

enum {
    PANELS_PER_WORKER = 4,
    MOST_PANELS_KEPT = 1 << 22,
};

struct twin_worker {
    float *image;
    struct peak peaks[PEAKS_MAX];
    enum status status;
    struct error error;
};

struct twins {
    const struct verifier *verifier;
    uint64_t rows;             /* A frame has the row of its number modulo this. */
    uint64_t *held;            /* by row: the frame plus 1, or 0 */
    struct twin_panel *panels; /* by row and panel */
    uint64_t ahead;            /* frames that are examined together, so that all workers have panels */
    uint64_t first, end;       /* of the frames that were examined last */
    unsigned worker_count;
    struct twin_worker workers[];
};

static struct twin_panel *empty_twin(const struct twins *twins, uint64_t frame, uint32_t panel)
{
    struct twin_panel *twin = &twins->panels[frame % twins->rows * twins->verifier->info.panels + panel];
    free(twin->peaks);
    *twin = (struct twin_panel){0};
    return twin;
}

static enum status keep_peaks(struct twin_panel *twin, const struct peak *peaks, uint32_t count,
                              struct error *error)
{
    if (!(twin->peaks = malloc(count * sizeof *peaks)))
        return FAIL_NO_MEMORY(error);
    memcpy(twin->peaks, peaks, count * sizeof *peaks);
    twin->peak_count = count;
    return STATUS_OK;
}

static enum status list_peaks(const struct recording *recording, struct twin_worker *worker,
                              struct twin_panel *twin)
{
    TRY(reference_peaks(&recording->selection.trigger.peaks, worker->image, recording->rows, recording->cols,
                        worker->peaks, &twin->score, &worker->error));
    return twin->score
               ? keep_peaks(twin, worker->peaks, (uint32_t)min_u64(twin->score, PEAKS_MAX), &worker->error)
               : STATUS_OK;
}

static enum status examine(const struct twins *twins, struct twin_worker *worker, uint64_t frame,
                           uint32_t panel)
{
    const struct verifier *verifier = twins->verifier;
    const struct recording *recording = &verifier->recording;
    const struct trigger_settings *trigger = &recording->selection.trigger;
    struct twin_panel *twin = empty_twin(twins, frame, panel);
    if (!worker->image && !(worker->image = malloc(recording_pixels(recording) * sizeof(float))))
        return FAIL_NO_MEMORY(&worker->error);
    TRY(golden_read_values(verifier->golden, frame, panel, worker->image, &worker->error));
    if (recording_lists_peaks(recording))
        TRY(list_peaks(recording, worker, twin));
    if (trigger->kind != TRIGGER_CNN)
        return STATUS_OK;
    return reference_cnn(trigger->weights, trigger->weights_bytes, worker->image, recording->rows,
                         recording->cols, &twin->score, &worker->error);
}

static void run_item(void *context, size_t item, unsigned id)
{
    struct twins *twins = context;
    struct twin_worker *worker = &twins->workers[id];
    const uint32_t panels = twins->verifier->info.panels;
    if (!worker->status)
        worker->status = examine(twins, worker, twins->first + item / panels, (uint32_t)(item % panels));
}

/* The frames fit one batch, as there are no more than `ahead`. */
static enum status examine_on_gpu(const struct twins *twins, struct error *error)
{
    const uint32_t panels = twins->verifier->info.panels;
    const size_t count = (twins->end - twins->first) * panels;
    const struct check_batch *batch = gpu_batch(twins->verifier->gpu);
    struct gpu_item *items = malloc(batch->most_frames * sizeof *items);
    if (!items)
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < count; i++)
        items[i] = (struct gpu_item){twins->first + i / panels, .panel = (uint32_t)(i % panels)};
    enum status status = gpu_check_items(twins->verifier, items, count, error);
    for (size_t i = 0; !status && i < count; i++) {
        struct twin_panel *twin = empty_twin(twins, items[i].frame, items[i].panel);
        twin->score = batch->findings[i].score;
        if (batch->findings[i].peak_count)
            status = keep_peaks(twin, batch->peaks + i * PEAKS_MAX, batch->findings[i].peak_count, error);
    }
    free(items);
    return status;
}

enum status twins_create(struct verifier *verifier)
{
    const struct recording *recording = &verifier->recording;
    const struct golden_info *info = &verifier->info;
    if (!recording_has_trigger(recording) && !recording_lists_peaks(recording))
        return STATUS_OK;
    const unsigned workers = workers_count(verifier->request->workers);
    struct twins *twins = verifier->twins = calloc(1, sizeof *twins + workers * sizeof *twins->workers);
    if (!twins)
        return FAIL_NO_MEMORY(verifier->error);
    twins->verifier = verifier;
    twins->worker_count = workers;
    twins->ahead = verifier->gpu ? gpu_batch(verifier->gpu)->most_frames / info->panels
                                 : divide_up((uint64_t)PANELS_PER_WORKER * workers, info->panels);
    const uint64_t pool =
        info->events > info->frames ? min_u64(info->frames, MOST_PANELS_KEPT / info->panels) : 0;
    twins->rows = max_u64(max_u64(twins->ahead, pool), 1);
    twins->held = calloc(twins->rows, sizeof *twins->held);
    twins->panels = calloc(twins->rows * info->panels, sizeof *twins->panels);
    return twins->held && twins->panels ? STATUS_OK : FAIL_NO_MEMORY(verifier->error);
}

static bool is_held(const struct twins *twins, uint64_t frame)
{
    return twins->held[frame % twins->rows] == frame + 1;
}

enum status twins_prepare(struct verifier *verifier, uint64_t frame)
{
    struct twins *twins = verifier->twins;
    if (!twins || is_held(twins, frame))
        return STATUS_OK;
    pixels_flush(verifier); /* whose jobs may need the rows that now go to other frames */
    /* Frames that a sample leaps to have no neighbours worth examining. */
    const uint64_t most = min_u64(frame + (frame == twins->end ? twins->ahead : 1), verifier->info.frames);
    for (twins->first = twins->end = frame; twins->end < most && !is_held(twins, twins->end); twins->end++)
        twins->held[twins->end % twins->rows] = twins->end + 1;
    if (verifier->gpu)
        return examine_on_gpu(twins, verifier->error);
    workers_run(verifier->request->workers, (twins->end - frame) * verifier->info.panels, run_item, twins);
    for (const struct twin_worker *worker = twins->workers; worker < twins->workers + twins->worker_count;
         worker++)
        if (worker->status)
            return FAIL(verifier->error, worker->status, "%s", worker->error.message);
    return STATUS_OK;
}

const struct twin_panel *twins_of(const struct verifier *verifier, uint64_t frame)
{
    return verifier->twins->panels + frame % verifier->twins->rows * verifier->info.panels;
}

void twins_destroy(struct verifier *verifier)
{
    struct twins *twins = verifier->twins;
    if (!twins)
        return;
    for (size_t i = 0; twins->panels && i < twins->rows * verifier->info.panels; i++)
        free(twins->panels[i].peaks);
    for (unsigned i = 0; i < twins->worker_count; i++)
        free(twins->workers[i].image);
    free(twins->panels);
    free(twins->held);
    free(twins);
}
