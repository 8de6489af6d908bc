/* gpu.c queues these kernels for a batch. The pointers are to memory that the device reaches, and the images
 * are (frame, rows, cols). */
#pragma once

#include "golden/check/back_end.h"
#include "golden/decode/cuda.h"
#include "golden/reference/photon.h"

struct calibrate_job {
    struct detector detector;
    struct constants constants;
    struct common_mode_settings common_mode;
    uint32_t pixels;

    uint32_t count;
    const struct check_frame *frames;
    float *reference;
    uint32_t *keys; /* scratch for the common mode: a whole bank's room for each bank */
};

/* Fills each frame's reference, from its values or else from its words. */
enum status cuda_calibrate_reference(const struct calibrate_job *job, struct device_queue *queue,
                                     struct error *error);

/* A kernel does this copy, which would otherwise wait behind the frames that cross the link. The host's side
 * is RESOURCE_HOST_MEMORY, and the size a multiple of 8. */
enum status cuda_copy_tables(void *to, const void *from, size_t bytes, struct device_queue *queue,
                             struct error *error);

struct compare_job {
    struct pixel_promise promise;
    struct photon_rule rule;
    uint32_t first_panel, rows, cols;
    bool only_decodes, holds_words;

    uint32_t count;
    const struct check_frame *frames;
    const struct stream_item *streams, *raws; /* The second is NULL where no frame has any. */
    const uint32_t *peak_counts, *scores;
    const struct peak *peaks;
    const float *reference;
    float *decoded;
    const uint16_t *decoded_words, *raw_words;
    uint8_t *boxes;                  /* or NULL */
    float *promised;                 /* scratch, where there are boxes */
    struct frame_findings *findings; /* These start as zeros. */
};

enum status cuda_compare(const struct compare_job *job, struct device_queue *queue, struct error *error);
