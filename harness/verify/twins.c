/* Runs the triggers' plain twins once on each panel of each golden frame. */
#include <stdlib.h>

#include "common/base/util.h"
#include "golden/reference/triggers.h"
#include "harness/verify/verifier.h"

struct twin_worker {
    float *image;
    struct peak peaks[PEAKS_MAX];
    enum status status;
    struct error error;
};

struct twin_pass {
    const struct verifier *verifier;
    struct twin_worker workers[];
};

static enum status list_peaks(const struct recording *recording, struct twin_worker *worker,
                              struct twin_panel *twin)
{
    TRY(reference_peaks(&recording->selection.trigger.peaks, worker->image, recording->rows, recording->cols,
                        worker->peaks, &twin->score, &worker->error));
    twin->peak_count = (uint32_t)min_u64(twin->score, PEAKS_MAX);
    size_t bytes = twin->peak_count * sizeof *twin->peaks;
    if (!bytes)
        return STATUS_OK;
    if (!(twin->peaks = malloc(bytes)))
        return FAIL_NO_MEMORY(&worker->error);
    memcpy(twin->peaks, worker->peaks, bytes);
    return STATUS_OK;
}

static enum status examine(const struct verifier *verifier, struct twin_worker *worker, size_t item)
{
    const struct recording *recording = &verifier->recording;
    const struct trigger_settings *trigger = &recording->selection.trigger;
    struct twin_panel *twin = &verifier->twins[item];
    if (!worker->image && !(worker->image = malloc(recording_pixels(recording) * sizeof(float))))
        return FAIL_NO_MEMORY(&worker->error);
    TRY(golden_read_values(verifier->golden, item / recording->panels, item % recording->panels,
                           worker->image, &worker->error));
    if (recording_lists_peaks(recording))
        TRY(list_peaks(recording, worker, twin));
    if (trigger->kind != TRIGGER_CNN)
        return STATUS_OK;
    return reference_cnn(trigger->weights, trigger->weights_bytes, worker->image, recording->rows,
                         recording->cols, &twin->score, &worker->error);
}

static void run_item(void *context, size_t item, unsigned id)
{
    struct twin_pass *pass = context;
    struct twin_worker *worker = &pass->workers[id];
    if (!worker->status)
        worker->status = examine(pass->verifier, worker, item);
}

static size_t panel_count(const struct verifier *verifier)
{
    return verifier->info.frames * verifier->info.panels;
}

enum status twins_create(struct verifier *verifier)
{
    const struct recording *recording = &verifier->recording;
    if (!panel_count(verifier) || (!recording_has_trigger(recording) && !recording_lists_peaks(recording)))
        return STATUS_OK;
    unsigned workers = workers_count(verifier->request->workers);
    if (!(verifier->twins = calloc(panel_count(verifier), sizeof *verifier->twins)))
        return FAIL_NO_MEMORY(verifier->error);
    struct twin_pass *pass = calloc(1, sizeof *pass + workers * sizeof *pass->workers);
    if (!pass)
        return FAIL_NO_MEMORY(verifier->error);
    pass->verifier = verifier;
    workers_run(verifier->request->workers, panel_count(verifier), run_item, pass);

    enum status status = STATUS_OK;
    for (struct twin_worker *worker = pass->workers; worker < pass->workers + workers; worker++) {
        if (worker->status)
            status = FAIL(verifier->error, worker->status, "%s", worker->error.message);
        free(worker->image);
    }
    free(pass);
    return status;
}

const struct twin_panel *twins_of(const struct verifier *verifier, uint64_t frame)
{
    return verifier->twins + frame * verifier->info.panels;
}

void twins_destroy(struct verifier *verifier)
{
    for (size_t i = 0; verifier->twins && i < panel_count(verifier); i++)
        free(verifier->twins[i].peaks);
    free(verifier->twins);
}
