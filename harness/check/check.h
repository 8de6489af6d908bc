/* The parts of the check library share this state. */
#pragma once

#include "common/link/check.h"
#include "emulator/source.h"
#include "golden/check/checker.h"
#include "harness/recording/recording.h"

/* The frames are what the scenario file asks for, whatever else drp-gpu was told. */
struct asked_frames {
    struct scenario scenario;
    struct detector detector;
    struct constants constants; /* of all panels */
    struct workers *workers;    /* the source's */
    struct source *source;
};

struct check {
    struct check_setup setup;
    struct asked_frames asked;
    struct recording recording; /* how the streams say that they are to be decoded */
    double error_bound;         /* that they are held to, with a stage's tolerance */
    struct workers *workers;
    struct device device;

    bool keeps_input; /* The gates need each frame as it was before a replay digitised it. */
    struct originals *originals;
    struct judge *judge;
    struct staged *staged; /* NULL without a plug-in's stage */
    struct gates *gates;   /* NULL without --limits */
};

static inline size_t check_panel_pixels(const struct check *check)
{
    return detector_pixels(&check->asked.detector);
}

/* Each part is closed after a failure to open it too, and may then be NULL. */

/* originals.c */

struct original {
    uint64_t frame;
    const uint16_t *words;          /* this rank's panels, on the device */
    const struct frame_truth *shot; /* only where there are gates */
};

enum status originals_open(struct check *check, struct error *error);
void originals_stop(struct originals *originals);
void originals_close(struct originals *originals);
struct frame_feed originals_feed(struct originals *originals);

/* Gives the whole number of which an event has the lower half. */
uint64_t originals_number(const struct originals *originals, uint32_t number);

/* Gives up the originals before `number`. Until the next call, those before the result can be had at once. */
uint64_t originals_move_to(struct originals *originals, uint64_t number);

/* Waits until it is drawn. The frame is CHECK_NO_FRAME if it was given up, or is none of the run's. */
enum status originals_get(struct originals *originals, uint64_t number, struct original *original,
                          struct error *error);

/* Says that this event needs nothing more. */
void originals_note_seen(struct originals *originals, uint64_t number);

/* Gives this rank's share of the hash of a frame that check_hashes_frame() picks. */
enum status originals_hash(struct originals *originals, const struct original *original, uint64_t *hash,
                           struct error *error);

/* judge.c */

enum status judge_open(struct check *check, struct error *error);
void judge_close(struct judge *judge);
enum status judge_events(struct check *check, const struct check_event *events, uint32_t count,
                         struct check_record *records, struct error *error);

/* stage.c */

/* Gives the tolerance that the stage asks for, which is 0 without one. */
enum status staged_open(struct check *check, double *tolerance, struct error *error);
void staged_close(struct staged *staged);

/* Takes the next written event's `values` from the device, and gives what the stage should make of them. */
enum status staged_expect(struct check *check, struct device_queue *queue, uint64_t timestamp,
                          const float *values, const float **expected, struct error *error);

/* gates.c */

enum status gates_open(struct check *check, struct error *error);
void gates_close(struct gates *gates);

/* Takes every event with pixels, whose panels are the batch's frames from `first` on. */
enum status gates_add(struct check *check, const struct check_event *event, const struct original *original,
                      const struct check_batch *batch, uint32_t first, struct error *error);

/* It asks the source for its report, so the originals must have been stopped. */
json_t *gates_finish(struct check *check, uint64_t file_bytes);
