#include "harness/recording/stage_reference.h"

#include "common/base/text.h"

enum status stage_reference_open(struct stage_reference *reference, const struct recording *recording,
                                 struct error *error)
{
    const struct recorded_plug_ins *recorded = &recording->plug_ins;
    size_t number;
    if (!codec_facts(recording->codec)->follows_stage)
        return FAIL(error, STATUS_WRONG_DATA, "codec %s cannot follow a stage", recording->algorithm);
    if (name_find(recorded->stage, stage_names, "stage", &number, error) || !number)
        return plug_in_missing("stage", recorded->stage, error);
    TRY(plug_in_check_version(&stage_plug_ins[number]->plug_in, recorded->stage_version, error));
    reference->table = stage_plug_ins[number];
    const struct beamrig_setup setup = {sizeof setup,
                                        BEAMRIG_USE_TO_CHECK,
                                        recording->rows,
                                        recording->cols,
                                        0,
                                        recording->panels,
                                        1,
                                        recording->error_bound,
                                        recorded->stage_settings};
    return plug_in_open_stage(&reference->plug_in, (uint32_t)number, &setup, error);
}

enum status stage_reference_apply(const struct stage_reference *reference, const struct beamrig_batch *batch,
                                  float *expected, struct error *error)
{
    plug_in_blank(expected, batch->stride);
    plug_in_enter(CALL_REFERENCE, reference->plug_in.name);
    const char *complaint = reference->table->reference(reference->plug_in.state, batch, expected);
    plug_in_leave(CALL_REFERENCE);
    if (complaint)
        return FAIL(error, STATUS_WRONG_DATA, "the reference of stage %s failed: %s", reference->plug_in.name,
                    complaint);
    return STATUS_OK;
}
