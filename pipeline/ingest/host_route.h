/* The host route takes frames from the driver's host buffers, for a DMA engine to copy into the ring. A card
 * model keeps the ring's rotation and limit, so that its reader sees no difference from GPUDirect. */
#pragma once

#include "common/link/datadev.h"
#include "firmware-models/model/card_model.h"
#include "pipeline/ingest/readout.h"

enum {
    HOST_ROUTE_WINDOW = 256 /* of the driver's buffers that we hold at once */
};

/* Each card has a route of its own, which starts zeroed. */
struct host_route {
    struct card_model rotation;
    struct datadev_read frames[HOST_ROUTE_WINDOW];
    uint64_t received, placed, returned;
};

/* The new transfers follow the *count that there are. */
enum status host_route_take(struct host_route *route, const struct datadev *device, uint32_t card,
                            struct dma_transfer *transfers, size_t capacity, size_t *count,
                            struct error *error);

/* The driver gets its buffers back, up to an earlier value of `placed`. */
enum status host_route_release(struct host_route *route, const struct datadev *device, uint64_t placed,
                               struct error *error);
