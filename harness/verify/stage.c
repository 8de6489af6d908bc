/* What a plug-in's stage should have made of the golden frames, by its own plain reference. */
#include <stdlib.h>

#include "common/base/text.h"
#include "harness/verify/verifier.h"

struct stage_check {
    const struct beamrig_stage *table;
    struct plug_in plug_in;
};

enum status stage_create(struct verifier *verifier)
{
    const struct recording *recording = &verifier->recording;
    const struct recorded_plug_ins *recorded = &recording->plug_ins;
    struct verdict *verdict = verifier->verdict;
    struct error *error = verifier->error;
    size_t number;
    if (!recording_has_stage(recording))
        return STATUS_OK;
    if (!codec_facts(recording->codec)->follows_stage)
        return FAIL(error, STATUS_WRONG_DATA, "codec %s cannot follow a stage", verdict->codec);
    if (name_find(recorded->stage, stage_names, "stage", &number, error) || !number)
        return plug_in_missing("stage", recorded->stage, error);
    TRY(plug_in_check_version(&stage_plug_ins[number]->plug_in, recorded->stage_version, error));

    struct stage_check *check = verifier->stage = calloc(1, sizeof *check);
    if (!check)
        return FAIL_NO_MEMORY(error);
    check->table = stage_plug_ins[number];
    const struct beamrig_setup setup = {sizeof setup,
                                        BEAMRIG_USE_TO_CHECK,
                                        recording->rows,
                                        recording->cols,
                                        0,
                                        recording->panels,
                                        1,
                                        recording->error_bound,
                                        recorded->stage_settings};
    TRY(plug_in_open_stage(&check->plug_in, (uint32_t)number, &setup, error));
    golden_keep_more_frames(verifier->golden, check->plug_in.promise.window);
    verdict->stage = stage_names[number];
    verdict->stage_tolerance = check->plug_in.promise.tolerance;
    verdict->error_bound += verdict->stage_tolerance;
    return STATUS_OK;
}

void stage_destroy(struct stage_check *check)
{
    if (check)
        plug_in_close(&check->plug_in);
    free(check);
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
    const struct stage_check *check = verifier->stage;
    for (uint32_t i = 0; i < batch->events; i++)
        TRY(golden_read_values(verifier->golden, frames[i], batch->first_panel,
                               batch->values + i * batch->stride, error));
    plug_in_blank(expected, batch->stride);
    plug_in_enter(CALL_REFERENCE, check->plug_in.name);
    const char *complaint = check->table->reference(check->plug_in.state, batch, expected);
    plug_in_leave(CALL_REFERENCE);
    if (complaint)
        return FAIL(error, STATUS_WRONG_DATA, "the reference of stage %s failed: %s",
                    check->table->plug_in.name, complaint);
    return STATUS_OK;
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
