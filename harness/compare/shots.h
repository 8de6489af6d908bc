/* Gives each shot its pump state, delay bin and monitor value, from the datasets that the user names. */
#pragma once

#include "common/detector/truth.h"
#include "harness/compare/settings.h"
#include "harness/compare/store.h"

enum {
    DELAY_BINS_MOST = 1000
};

struct shot_column {
    const char *option;
    struct event_column column;
    struct timed_row *by_time; /* of a column from another file, where both files have timestamps */
};

/* The caller zeroes it first, and always frees it. */
struct shots {
    struct shot_column pump, delay, monitor;
    uint32_t delays;                      /* bins; 0 without a pump */
    double delay_starts[DELAY_BINS_MOST]; /* the least delay of each */
    double mean_monitor;
};

enum status shots_load(struct shots *shots, const struct compare_settings *settings, struct store *original,
                       struct error *error);

/* A shot is not `usable` where a dataset has no value for it, or its monitor saw no beam. */
enum status shots_describe(const struct shots *shots, const struct stored_event *event,
                           struct frame_truth *shot, bool *usable, struct error *error);

/* Refuses datasets that have more values than a run, now read to its end, has events. */
enum status shots_check_count(const struct shots *shots, uint64_t events, struct error *error);

void shots_free(struct shots *shots);
