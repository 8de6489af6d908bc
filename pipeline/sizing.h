/* How many buffers and how large a batch, where the options leave it open. */
#pragma once

#include "common/fibre.h"
#include "pipeline/device/device.h"

struct sizing {
    uint32_t buffers; /* of each card */
    uint32_t batch;   /* most events */
    bool fetches;     /* the output is copied to the host */
};

enum status sizing_choose(const struct options *options, const struct device *device,
                          const struct fibre_shape *shape, struct sizing *sizing, struct error *error);
