/* From version 2 on, golden.h5 holds the plan of its run: what was asked for, and the transitions that were
 * sent (docs/reference/formats.md). */
#pragma once

#include <jansson.h>

#include "common/detector/detector.h"
#include "golden/file/table.h"

struct golden_plan {
    uint64_t triggers;   /* that were asked for */
    uint64_t stalled;    /* of the withheld triggers; planted stalls add them to those asked for */
    double seconds_late; /* that the emulator ended behind its triggers; 0 if it held its rate */
    uint64_t chunk_events;
    uint8_t readout_group;
    uint32_t run; /* the number of the first; 0 where the emulator was steered, and the readers chose */
    char experiment[DETECTOR_NAME_SIZE];
    char detector_type[DETECTOR_NAME_SIZE]; /* psana picks its class by this and the next */
    uint32_t raw_version;
    struct tiling tiling;
    json_t *settings;      /* those that the scenario names, as an object */
    bool sent_transitions; /* else the receiver makes its own, and owes only the SlowUpdates */
};

struct transition_row {
    uint64_t timestamp;
    uint8_t transition;
};

/* Replaces any plan that the file has. */
enum status golden_plan_write(hid_t file, const struct golden_plan *plan, struct error *error);

/* Fails if any part is missing. The caller frees the settings, after failure too. */
enum status golden_plan_read(hid_t file, struct golden_plan *plan, struct error *error);

/* These make and open the table of transition_row. The caller frees it, after failure too. */
enum status golden_transitions_create(hid_t file, struct table **table, struct error *error);
enum status golden_transitions_open(hid_t file, struct table **table, uint64_t *rows, struct error *error);
