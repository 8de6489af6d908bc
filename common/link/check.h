/* The check sink has every event judged by lib/beamrig-check.so, which drp-gpu loads through this interface
 * alone (docs/reference/verification.md). The library makes the frames that the scenario asks for in memory
 * of its own, so nothing that the pipeline does to an event can change its reference. */
#pragma once

#include <jansson.h>

#include "common/device/device.h"
#include "common/link/fibre.h"
#include "common/reduction/trigger.h"
#include "common/xtc2/check_record.h"

#define CHECK_LIBRARY "lib/beamrig-check.so"
#define CHECK_ENTRY "beamrig_check_library"

/* What it points to must outlive the check. */
struct check_setup {
    const char *scenario_path;
    struct frame_numbering numbering;
    uint32_t all_panels, first_panel, panels; /* the last two are this rank's */
    bool is_paced;
    uint64_t waiting_events;  /* for the event builder's decisions */
    const uint8_t *configure; /* the datagram that says how to decode the streams */
    size_t configure_bytes;

    enum backend_kind backend;
    int ordinal;
    unsigned threads;
    uint64_t free_memory; /* as the pipeline's device had it */

    /* The library has its own copy of common/, which learns the program's state from these. */
    const char *log_name;
    enum status (*stop_check)(struct error *error);
    void *plug_in_watch;
};

struct check_stream {
    const uint8_t *bytes; /* on the device */
    uint64_t size;
};

struct check_event {
    uint64_t timestamp;
    uint32_t number; /* from its timing header */
    bool is_transition;
    bool has_pixels; /* An event without them only shows how far the run has come. */
    bool is_prescaled, is_kept;
    const struct check_stream *reduced, *raw; /* by panel; NULL where the event has none */
    const uint32_t *peak_counts;              /* by panel; NULL where the run lists none */
    const struct peak *peaks;                 /* (panel, PEAKS_MAX) */
};

struct check;

struct check_library {
    const char *(*commit)(void); /* This stays the first member in every build. */
    /* The caller closes the check, after failure too. */
    enum status (*open)(const struct check_setup *setup, struct check **check, struct error *error);
    /* Says where the events are decoded. The text outlasts the check. */
    const char *(*describe)(const struct check *check);
    struct frame_feed (*feed)(struct check *check);
    /* One thread gives it every event that has arrived, in order. It fills each one's record but for `bytes`
     * and `is_stored`. Wrong data is no failure. */
    enum status (*judge)(struct check *check, const struct check_event *events, uint32_t count,
                         struct check_record *records, struct error *error);
    /* Gives the caller `metrics` and `fidelity` for files of this size, or NULL in a run without --limits. */
    json_t *(*finish)(struct check *check, uint64_t file_bytes);
    void (*close)(struct check *check);
};
