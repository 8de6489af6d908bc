/* The parts of a comparison share this state. */
#pragma once

#include "emulator/source.h"
#include "harness/compare/compare.h"
#include "harness/compare/shots.h"
#include "harness/compare/values.h"
#include "harness/crystfel/crystfel.h"
#include "reports/metrics/metrics.h"

struct event_counts {
    uint64_t compared, dropped; /* these two reach the metrics */
    uint64_t changed;           /* by the reduction, in any bit */
    uint64_t repeated, empty, without_shot;
    uint64_t lost; /* the original has them whole, and the reduced file damaged */
    double bytes;  /* of the compared ones, as they are reduced */
    bool lacks_bytes;
    double usable_pixels;
};

struct comparison {
    struct compare_request request;
    struct workers *workers;
    struct device device;
    struct short_text place; /* as device_choose() says it */
    struct limits limits;
    struct store original;
    struct constants constants;
    struct nominal_use nominal;
    struct frame_values values;
    struct shots shots;
    struct beam_map beam;
    const char *unit; /* of the original's values */
    double photon;    /* in that unit; 0 where it is unknown */

    const struct reduction_ops *reduction;
    void *state;
    /* The reduction fills these in. */
    struct short_text name;
    bool has_bound, has_veto;
    double error_bound;

    struct metrics *metrics;
    struct crystfel *crystfel;         /* or NULL */
    uint64_t *pair_hashes, pairs_hash; /* of each pair, and of all so far */
    struct event_counts counts;
    json_t *summary, *cautions; /* lines for people */
};

/* A reduction gives the reduced frame of each original one. */
struct reduction_ops {
    const char *form;
    size_t state_bytes; /* zeroed before open() */
    enum status (*open)(struct comparison *comparison, struct error *error);
    /* `input` is (panels, rows, cols), and is NULL where the original's event is damaged. Where the reduced
     * one is, it sets *lost. */
    enum status (*apply)(struct comparison *comparison, const struct stored_frame *input,
                         struct stored_frame *reduced, bool *lost, struct error *error);
    /* It is called after the last event, and may be NULL. */
    enum status (*finish)(struct comparison *comparison, struct error *error);
    /* It is called after a failed open() too. */
    void (*close)(void *state);
};

extern const struct reduction_ops reduction_of_file, reduction_of_run, reduction_by_codec,
    reduction_by_filter, reduction_by_function;

/* Makes the promise of --error-bound, if the user gave one. */
static inline void comparison_take_bound(struct comparison *comparison)
{
    const struct reduce_settings *reduce = &comparison->request.scenario->reduce;
    comparison->has_bound = reduce->bound_is_named;
    comparison->error_bound = reduce->bound_is_named ? reduce->error_bound : 0;
}

/* Adds a line to the summary or to the cautions. */
void comparison_note(json_t *lines, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Notes what a store holds, and what it has left out. Call it after the last event. */
void comparison_note_store(struct comparison *comparison, const char *role, const struct store *store);

/* Judges the metrics, and makes the content of result.json. */
json_t *comparison_result(struct comparison *comparison);
