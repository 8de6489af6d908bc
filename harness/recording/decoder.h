/* The decoder turns a run's events into frames, for `export` and the library. Unlike the verifier it judges
 * no values. */
#pragma once

#include "common/base/workers.h"
#include "harness/recording/recorded_event.h"

enum event_fate {
    EVENT_LOST, /* it is damaged, or a stream lacks it; also where none is in hand */
    EVENT_VETOED,
    EVENT_WRITTEN,
};

struct decoder {
    struct recording recording;
    struct xtc2_run *run; /* NULL where the caller brings the events */
    struct workers *workers;
    uint64_t events;
    bool ended; /* EndRun was seen in each of the detector's streams */

    /* The rest describes the event in hand, and is valid as long as its datagrams are. */
    uint64_t timestamp;
    enum event_fate fate;
    uint16_t damage;
    struct recorded_decision decision;
    bool has_score, has_raw;
    bool only_sampled; /* it is written, though the trigger did not want it */
    struct listed_peak *peaks;
    size_t peak_count;
    struct panel_stream reduced[DETECTOR_MAX_PANELS], raw[DETECTOR_MAX_PANELS];
};

/* The caller zeroes the decoder for either of these, and always closes it. What the user says must agree with
 * what the files do. */
enum status decoder_open(struct decoder *decoder, const char *folder, struct unstated unstated,
                         unsigned threads, struct error *error);
enum status decoder_configure(struct decoder *decoder, const struct xtc2_event *configure,
                              const struct unstated *unstated, unsigned threads, struct error *error);

/* Takes the folder's next L1Accept in hand, if *found. */
enum status decoder_next(struct decoder *decoder, bool *found, struct error *error);
enum status decoder_take(struct decoder *decoder, const struct xtc2_event *event, struct error *error);

/* These fill (panels, rows, cols) of a written event: with the codec's values, and with words if it has_raw.
 */
enum status decoder_frame(const struct decoder *decoder, void *pixels, struct error *error);
enum status decoder_raw(const struct decoder *decoder, uint16_t *words, struct error *error);

void decoder_close(struct decoder *decoder);
