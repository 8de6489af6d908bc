/* The verifier judges a folder of XTC2 files against golden data. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/base/workers.h"
#include "common/detector/settings.h"
#include "golden/file/faults.h"
#include "harness/recording/recording.h"
#include "harness/run/figures.h"
#include "reports/metrics/setup.h"

struct description;
struct scenario;
struct truth_info;

struct verify_request {
    const char *xtc_folder, *golden_path;
    const struct replay_settings *moved; /* where the files of a recipe lie now, as far as it says; or NULL */
    json_t *settings;            /* that the files must state, in place of the golden file's own; or NULL */
    float error_bound;           /* judge by this one, whatever the files state; 0: by that of the settings */
    uint64_t configuration;      /* judge only from this Configure, counted from 1, to the next; 0: all */
    bool judges_rate;            /* The caller does, so dead time is no failure here. */
    const char *sample_path;     /* HDF5 file for the first wrong panel, else the worst one; or NULL */
    const struct limits *limits; /* measure the fidelity metrics against these; NULL: none */
    bool gated; /* measure every frame and fail what does not pass; else measure the first ones and only
                   report */
    /* With the run's figures, only faults may explain drp-gpu's counters and lost packets, and a busy host
     * may explain damage. They may be NULL. */
    const struct run_figures *figures;
    json_t *measured; /* the metrics that this run's check sink has measured against `limits`; or NULL */
    const char *link, *capture; /* Messages call the two sources of packets by these names. */
    struct crystfel *crystfel;  /* gets every pair that is measured; or NULL */
    /* With this, the files are another pipeline's, and each fault must show as its description says. */
    const struct description *pipeline;
    bool pipeline_aborted; /* It did so on the last fault, and the files may end anywhere before that. */
    struct workers *workers;
    struct device_settings device;
    uint32_t rows, cols; /* that the golden data must have; 0: any */
};

struct ledger {
    uint64_t sent, written, vetoed, lost_to_faults, unexplained;
    uint64_t withheld, damaged;
    uint64_t repeated, foreign; /* in the files, but not counted as written */
};

/* This compares the files' decisions with the scene's truth. */
struct trigger_outcome {
    const char *name; /* NULL where the files do not say */
    uint32_t threshold;
    bool decides, has_truth;
    uint64_t hits, hits_lost, blanks, blanks_kept;
};

enum failure_class {
    FAILURE_DATA,  /* What was recorded is wrong, or the pipeline or a plug-in gave up or crashed. */
    FAILURE_HOST,  /* The run could not be carried out or judged. */
    FAILURE_LIMIT, /* The files are as promised, but miss a limit on their fidelity. */
    FAILURE_SLOW,  /* The rate was not held, or a busy host damaged events. */
    FAILURE_CLASSES,
};

/* It can cross from a child (guarded.c), so its texts are constants, and JSON_MEMBERS lists its JSON. */
struct verdict {
    bool files_read; /* else only the failures mean anything */
    struct ledger ledger;
    uint64_t configuration, configurations; /* the one that was judged, or 0; and all of the golden data */
    uint64_t runs, steps;                   /* that were sent, in all; 0 where the golden data does not say */
    struct trigger_outcome trigger;
    uint64_t events_decoded, events_checksummed, events_unsampled, decisions_compared;
    bool was_checked_in_passing;   /* by the check sink */
    const char *codec;             /* NULL where the files do not say */
    const char *unit;              /* of max_error, once codec is known */
    double error_bound;            /* that the pixels were judged by; 0 is bit for bit */
    struct photon_settings photon; /* whose promise they were judged by instead; or zeros */
    bool against_promise;          /* roibin's, in place of the golden values */
    const char *stage;             /* whose reference stands in for the golden values; or NULL */
    double stage_tolerance;        /* part of error_bound */
    struct short_text place;       /* where they were, as device_choose() says it; or empty */
    bool used_gpu;
    uint64_t streams_left_to_host; /* although it did */
    uint64_t values_compared, values_not_finite;
    double dead_share; /* of the golden pixels, which are masked or not finite */
    bool knows_mask;   /* else that share has only the values that are not finite */
    double ratio, max_error;
    double event_ratio;         /* without Configure and the other transitions */
    json_t *metrics, *fidelity; /* NULL where none were measured */
    json_t *crystfel;           /* or NULL */
    struct golden_faults planted;
    unsigned due[FAULT_KINDS]; /* the signs that each kind must show */
    unsigned *signs;           /* that each of them has shown */
    json_t *faults;
    uint64_t failure_counts[FAILURE_CLASSES]; /* A pass has none. */
    json_t *failures; /* the first few: objects with "message", and the place where there is one */
};

/* Gives the name of the default set that suits the source. */
const char *verify_usual_limits(const struct source_settings *source);

/* --limits, or else that set. Finds out whether the site's metrics load. */
enum status verify_load_limits(const char *name, struct limits *limits, struct error *error);

/* Gives what follows from the recording and the truth, for the verifier and the check sink alike. The caller
 * adds the limits, the workers, the GPU, the images, the peak finder and the words' layout. */
struct metrics_setup verify_metrics_setup(const struct recording *recording, const struct truth_info *info,
                                          double error_bound);

/* Refuses what the check sink cannot judge. */
enum status verify_check_sink_allows(const struct scenario *scenario, bool has_ranks, struct error *error);

/* Wrong data is a verdict, not an error: this fails only where it cannot judge. Free the verdict always. */
enum status verify_run(const struct verify_request *request, struct verdict *verdict, struct error *error);

/* Records a failure that was found elsewhere. Also works on a zeroed verdict. */
void verdict_add_failure(struct verdict *verdict, enum failure_class kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Records `error` as a failure of the class that its status stands for. */
void verdict_add_error(struct verdict *verdict, enum status status, const struct error *error);

/* Gives the exit status of every command that judges files: that of the first class with a failure. Unless
 * it is NULL, `cause` gets that class's first message. */
enum status verdict_status(const struct verdict *verdict, struct error *cause);

/* Gives the keys of result.json that the verifier knows: verdict, ledger, trigger, ratio, max_error, checked,
 * failures, and where measured metrics and fidelity. */
json_t *verdict_to_json(const struct verdict *verdict);

/* Prints ledger, checks, ratio, error and failures as "label  text" lines, then the file's verdict and the
 * science's, and PASS or FAIL last. */
void verdict_print(const struct verdict *verdict, FILE *to);

/* Tests the key "verdict" of a result, a sweep's setting or a metric. */
bool has_verdict(const json_t *object, const char *verdict);

void verdict_free(struct verdict *verdict);
