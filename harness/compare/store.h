/* A store gives the events of a user's file one by one: a file that a replay reads, or a run that a pipeline
 * has reduced. */
#pragma once

#include "common/cli/scenario.h"
#include "emulator/replay/replay.h"
#include "harness/compare/column.h"
#include "harness/recording/gpu_decoder.h"

/* A frame's numbers are kept as the file has them. They hold until the store moves on. */
struct stored_frame {
    struct number_type type;
    const void *numbers;   /* NULL for an event that was dropped */
    const uint8_t *masked; /* not 0 where the file masks a pixel; or NULL */
    double bytes;          /* that it takes in the file; 0 where that is unknown */
    bool only_sampled;     /* the veto would have dropped it */
};

struct stored_event {
    uint64_t row; /* counts through the file from 0 */
    uint64_t timestamp;
    enum event_fate fate;
};

enum store_role {
    STORE_ORIGINAL,
    STORE_REDUCED,
    STORE_BOTH, /* a run's prescaled events are judged against their own raw words */
};

struct store_request {
    const char *place;
    const struct scenario *scenario;
    struct detector_settings detector;
    enum units units, likely_units; /* the second are for a file that states none */
    const char *timestamps;         /* the dataset that the user names, or empty */
    enum store_role role;
    bool ignores_geometrys_unit; /* as in struct replay_input */
    const struct detector *grid; /* with `panels`, the shape for a file that states none; or NULL */
    uint32_t panels;
};

/* The caller zeroes it first, and always closes it. */
struct store {
    const char *place;
    char path[PATH_MAX];
    const char *format;
    struct detector detector; /* of its raw words, if it has any */
    struct replay_contents contents;
    enum units units;
    bool units_assumed;
    bool has_timestamps;

    struct stored_event event; /* the one in hand */
    uint64_t taken;
    void *numbers;

    /* These are for a file. */
    struct replay replay;
    uint64_t events;             /* absent ones too */
    bool is_code, may_have_more; /* the second, where --events ended the counting */
    double *shots;               /* (names, events), once code has been asked for them */
    struct event_column times;
    struct timed_row *order;
    struct replay_frame frame;

    /* These are for a run, whose events are not counted beforehand. The original of a run that has lost
     * something is its sample: the raw words of its prescaled events. */
    bool is_run, is_sample;
    char folder[PATH_MAX];
    struct decoder decoder;
    struct gpu_decoder on_gpu;
    uint64_t vetoed;

    uint64_t damaged; /* events so far, of either kind of store */
};

enum status store_open(struct store *store, const struct store_request *request, struct error *error);

/* Has a GPU decode a run's reduced frames. The store must be closed before the device. */
enum status store_use_device(struct store *store, struct device *device, struct error *error);

/* Does what column_load_values() does, but `place` may also name a value that code gives with each shot. */
enum status store_load_values(struct store *store, const char *place, struct event_column *column,
                              struct error *error);

/* Makes the events come in the order of time. */
enum status store_sort(struct store *store, struct error *error);

enum status store_next(struct store *store, bool *found, struct error *error);

/* Reads the event in hand, which must be written. */
enum status store_read(struct store *store, struct stored_frame *frame, struct error *error);

/* Decodes the reduced frame of a run's event in hand into `numbers`, which has room for floats. */
enum status store_decode(struct store *store, void *numbers, struct stored_frame *frame, struct error *error);

static inline struct shape store_shape(const struct store *store)
{
    return *SHAPE(store->contents.planes, store->contents.rows, store->contents.cols);
}

static inline size_t store_pixels(const struct store *store)
{
    return store->contents.planes * store->contents.rows * store->contents.cols;
}

void store_close(struct store *store);
