/* These decode a batch of streams on the GPU, to the values of decode_stream(). They refuse what it refuses,
 * and never reach outside a stream, however it is damaged. */
#pragma once

#include "common/device/device.h"
#include "golden/decode/decode.h"

struct code_table;

struct stream_item {
    const uint8_t *bytes; /* at a multiple of 16; NULL for none */
    uint64_t size;
    uint32_t panel;

    /* These start as zeros. */
    bool is_refused;
    struct stream_claims claims; /* where they have an origin */
};

/* The pointers are to the device's memory. */
struct decode_job {
    struct panel_layout layout; /* with the predicted words of all panels */
    bool tiles_fit;
    const struct code_table *tables;
    uint64_t scratch_bytes; /* of an item */

    /* The caller sets these. */
    uint32_t count;
    struct stream_item *items;
    void *pixels; /* (item, rows, cols) */
    uint8_t *scratch;
};

/* Prepares a job for the streams that these panels have in `codec`, which may not be the layouts' own. */
enum status cuda_decode_prepare(struct decode_job *job, struct device *device,
                                const struct panel_layout *layouts, uint32_t panels, enum codec codec,
                                struct error *error);

enum status cuda_decode(const struct decode_job *job, struct device_queue *queue, struct error *error);
