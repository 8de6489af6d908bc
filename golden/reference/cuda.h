/* These run the triggers' plain twins on the GPU, with the results of triggers.h. They only queue the work,
 * and their pointers are to memory that the device reaches. */
#pragma once

#include "common/device/device.h"
#include "common/reduction/cnn_weights.h"
#include "common/reduction/trigger.h"

struct peak_search {
    struct peak_settings settings;
    const float *images; /* (count, rows, cols) */
    uint32_t count, rows, cols;
    uint16_t *marks;    /* scratch: for each image, one for every 16 pixels, rounded up */
    uint32_t *counts;   /* of all peaks in each image */
    struct peak *peaks; /* (count, PEAKS_MAX) */
};

enum status cuda_reference_peaks(const struct peak_search *search, struct device_queue *queue,
                                 struct error *error);

enum {
    NETWORK_CELL_BYTES = 1 + CNN_FIRST_CHANNELS
};

struct network_run {
    struct cnn_weights weights;
    const float *images; /* (count, rows, cols) */
    uint32_t count, rows, cols;
    uint8_t *maps;    /* scratch: for each image, NETWORK_CELL_BYTES for each cell */
    uint32_t *scores; /* These start as zeros. */
};

enum status cuda_reference_cnn(const struct network_run *run, struct device_queue *queue,
                               struct error *error);
