/* What the two sides of the `cnn` trigger share (docs/reference/triggers.md). */
#pragma once

#include "common/reduction/cnn_weights.h"
#include "pipeline/trigger/trigger.h"

enum {
    CNN_MARGIN = CNN_KERNEL - 1 /* the rows and columns that a 3 x 3 layer loses */
};

struct network {
    struct device *device;
    struct cnn_weights weights;
    uint32_t rows, cols; /* of the evidence map */
    void *side_state;
};

struct network_side {
    enum status (*open)(struct network *network, const struct frames *frames, uint32_t events,
                        struct error *error);
    enum status (*score)(const struct network *network, struct device_queue *queue,
                         const struct frames *frames, uint32_t *scores, struct error *error);
};

extern const struct network_side network_cpu, network_cuda;
