/* A plug-in's stage has a plain reference, which says what the stage should have made of calibrated frames.
 */
#pragma once

#include "harness/recording/recording.h"

/* The caller closes `plug_in`, after failure too. */
struct stage_reference {
    const struct beamrig_stage *table;
    struct plug_in plug_in;
};

/* Opens that of a recording which has a stage. */
enum status stage_reference_open(struct stage_reference *reference, const struct recording *recording,
                                 struct error *error);

/* Fills in one panel of the last of the batch's events. Several threads may call it at once. */
enum status stage_reference_apply(const struct stage_reference *reference, const struct beamrig_batch *batch,
                                  float *expected, struct error *error);
