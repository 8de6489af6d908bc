/* The checker decodes a batch of panel frames, and holds each to the reference and to its codec's promise. It
 * gives the same findings on either back end. All its memory comes from the device. */
#pragma once

#include "common/detector/constants.h"
#include "common/detector/settings.h"
#include "common/device/device.h"
#include "common/reduction/trigger.h"
#include "golden/check/compare.h"
#include "golden/decode/decode.h"

enum {
    CHECK_STREAM_ALIGNMENT = 16,
    CHECK_MOST_FRAMES = 65535, /* in a batch */
};

/* What these point to must outlive the checker. */
struct checker_setup {
    uint32_t first_panel, panels;       /* The first is counted in the whole detector. */
    const struct panel_layout *layouts; /* of these panels, and alike but for `predicted` and `plug_in` */
    struct pixel_promise promise;
    const struct trigger_settings *trigger; /* NULL for no scores and no peaks, which roibin needs */

    /* With these the checker calibrates the frames that come without values. */
    const struct detector *detector;
    const struct constants *constants; /* of these panels alone; or NULL */
    struct common_mode_settings common_mode;

    bool only_decodes; /* No frame will have words or values. */
    bool fills_values; /* A codec that holds words gets `reference` and `decoded` too. */
};

/* The pointers are to memory that the device reaches, and images are in the order of rows. Words are
 * needed where the codec holds words, for `raw`, and where there are no values. A frame without a stream is
 * only scored. */
struct check_frame {
    uint64_t timestamp; /* of its event */
    uint32_t panel;     /* below the setup's `panels` */
    const uint16_t *words;
    const float *values;         /* the words, calibrated; or NULL */
    const float *staged;         /* what a plug-in's stage should make of the values; or NULL */
    const uint8_t *stream, *raw; /* aligned; `raw` is a prescaled event's, and either may be NULL */
    uint64_t stream_bytes, raw_bytes;
};

struct frame_findings {
    struct stream_findings stream, raw;
    bool was_decoded_on_host; /* although the back end is CUDA */
    bool has_wrong_origin;    /* the stream's dither was made for the event and the panel below */
    uint32_t origin_panel;
    uint64_t origin_timestamp;
    uint32_t score, peak_count; /* by the reference; an event is kept if its panels' scores reach the
                                   threshold together */
};

static inline bool findings_are_clean(const struct frame_findings *findings)
{
    return !findings->stream.is_malformed && !findings->stream.pixels.wrong && !findings->raw.is_malformed &&
           !findings->raw.pixels.wrong && !findings->has_wrong_origin;
}

struct check_batch {
    uint32_t most_frames;

    /* The caller fills these, on the host. */
    uint32_t count;
    struct check_frame *frames;

    /* These are on the host, and whole when the queue is past checker_launch(). */
    struct frame_findings *findings;
    struct peak *peaks; /* (frame, PEAKS_MAX), where the trigger or the codec lists them */

    /* These are whole then too, and are (frame, rows, cols) on the device. Those not needed are NULL. */
    float *reference;        /* the calibrated values */
    float *decoded;          /* where the codec holds words, a wrong one has NaN */
    uint16_t *decoded_words; /* where the codec holds words */
    uint8_t *boxes;          /* 1 in roibin's boxes round the reference's peaks */

    void *scratch; /* the back end's */
};

struct checker;

/* Says whether the CUDA back end decodes such streams on the GPU. Otherwise checker_launch() fetches them,
 * and waits while the device's workers decode them. It also waits for `sz3`, of which the host takes other
 * writers' streams. */
bool checker_has_kernels(const struct panel_layout *layout);

/* Says why a GPU would not help with files of such streams, for a `struct device_wish`; or gives NULL. */
static inline const char *checker_hindrance(const struct panel_layout *layout)
{
    return checker_has_kernels(layout) ? NULL : "these streams have no decoder on the GPU";
}

/* The caller closes the checker, after failure too, and the device after it. */
enum status checker_open(struct device *device, const struct checker_setup *setup, struct checker **checker,
                         struct error *error);
void checker_close(struct checker *checker);

/* Gives about how much of the device's memory a batch takes for each frame. */
uint64_t checker_frame_bytes(const struct checker *checker);

/* Batches may be under way at once, on different queues. */
enum status checker_make_batch(struct checker *checker, uint32_t most_frames, struct check_batch *batch,
                               struct error *error);

/* Queues the work, with a fixed number of calls to CUDA. On the CPU it runs at once on the device's workers.
 * Wrong data is a finding, and never a failure. */
enum status checker_launch(const struct checker *checker, const struct check_batch *batch,
                           struct device_queue *queue, struct error *error);
