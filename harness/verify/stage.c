/* What a plug-in's stage should have made of the golden frames, by its own plain reference. */
#include <stdlib.h>

#include "harness/verify/verifier.h"

enum status stage_create(struct verifier *verifier)
{
    struct verdict *verdict = verifier->verdict;
    if (!recording_has_stage(&verifier->recording))
        return STATUS_OK;
    struct stage_reference *reference = verifier->stage = calloc(1, sizeof *reference);
    if (!reference)
        return FAIL_NO_MEMORY(verifier->error);
    TRY(stage_reference_open(reference, &verifier->recording, verifier->error));
    golden_keep_more_frames(verifier->golden, reference->plug_in.promise.window);
    verdict->stage = reference->plug_in.name;
    verdict->stage_tolerance = reference->plug_in.promise.tolerance;
    verdict->error_bound += verdict->stage_tolerance;
    return STATUS_OK;
}

void stage_destroy(struct stage_reference *reference)
{
    if (reference)
        plug_in_close(&reference->plug_in);
    free(reference);
}

void stage_note_written(struct verifier *verifier, uint64_t frame, uint64_t timestamp)
{
    struct stage_window *window = &verifier->stage_window;
    if (!verifier->stage)
        return;
    if (window->events == verifier->stage->plug_in.promise.window) {
        window->events--;
        window->first_number++;
        memmove(window->frames, window->frames + 1, window->events * sizeof *window->frames);
        memmove(window->timestamps, window->timestamps + 1, window->events * sizeof *window->timestamps);
    }
    window->frames[window->events] = frame;
    window->timestamps[window->events++] = timestamp;
}

static enum status apply_reference(const struct verifier *verifier, const uint64_t *frames,
                                   const struct beamrig_batch *batch, float *expected, struct error *error)
{
    for (uint32_t i = 0; i < batch->events; i++)
        TRY(golden_read_values(verifier->golden, frames[i], batch->first_panel,
                               batch->values + i * batch->stride, error));
    return stage_reference_apply(verifier->stage, batch, expected, error);
}

enum status stage_expect(const struct verifier *verifier, const struct stage_window *window, uint32_t panel,
                         float *expected, struct error *error)
{
    const size_t pixels = recording_pixels(&verifier->recording);
    const struct beamrig_batch batch = {sizeof batch,
                                        window->events,
                                        panel,
                                        1,
                                        malloc(sizeof(float) * pixels * window->events),
                                        pixels,
                                        window->first_number,
                                        window->timestamps,
                                        NULL};
    if (!batch.values)
        return FAIL_NO_MEMORY(error);
    enum status status = apply_reference(verifier, window->frames, &batch, expected, error);
    free(batch.values);
    return status;
}
