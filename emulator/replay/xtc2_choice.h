/* This picks the detector to replay from those that a run's Configure declares. */
#pragma once

#include "common/xtc2/run.h"
#include "emulator/replay/lcls.h"

struct xtc2_choice {
    struct lcls_detector chosen;
    size_t count;      /* of the detectors that have raw words */
    char listing[500]; /* names them */
};

/* Returns the field that holds a camera's raw words, or NULL. */
const struct xtc2_field_record *xtc2_words_field(const struct xtc2_names *names);

/* Takes the detector that is named `wanted`. Where that is empty, it takes the only one, or the only one of
 * `likely_type`, or the only one whose array is named `raw`. */
enum status xtc2_choose(const struct xtc2_event *configure, const char *wanted, const char *likely_type,
                        struct xtc2_choice *choice, struct error *error);
