/* The checker's two back ends share this. */
#pragma once

#include "golden/check/checker.h"

struct checker {
    struct device *device;
    struct checker_setup setup;
    const struct checker_ops *ops;
    size_t pixels; /* of a panel */
    bool holds_words, keeps_boxes;
    bool needs_values, lists_peaks, runs_cnn;
    void *state; /* the back end's, from the device */
};

struct checker_ops {
    enum status (*open)(struct checker *checker, struct error *error);
    /* Gives the scratch for each frame of a batch. */
    uint64_t (*scratch_bytes)(const struct checker *checker);
    /* This makes the batch's `scratch`, and may be NULL. */
    enum status (*add_scratch)(const struct checker *checker, struct check_batch *batch, struct error *error);
    enum status (*launch)(const struct checker *checker, const struct check_batch *batch,
                          struct device_queue *queue, struct error *error);
};

extern const struct checker_ops checker_cpu_ops, checker_cuda_ops;

/* Dither that repeats from event to event keeps the bound, and brings the bias back. `panel` counts in the
 * whole detector. */
PORTABLE void findings_judge_origin(struct frame_findings *findings, const struct stream_claims *claims,
                                    uint64_t timestamp, uint32_t panel)
{
    if (!claims->has_origin || (claims->timestamp == timestamp && claims->panel == panel))
        return;
    findings->has_wrong_origin = true;
    findings->origin_panel = claims->panel;
    findings->origin_timestamp = claims->timestamp;
}

/* An equal word calibrates to an equal value. A wrong one gets none. */
PORTABLE float value_of_word(uint16_t decoded, uint16_t sent, float value)
{
    return decoded == sent ? value : float_of_bits(0x7FC00000);
}
