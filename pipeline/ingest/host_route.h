/* The host route takes frames from the driver's host buffers, for a DMA engine to copy into the ring. A card
 * model keeps the ring's rotation and limit, so that its reader sees no difference from GPUDirect.
 *
 * The driver gives a frame in pieces of one buffer each. A frame of one piece is copied from where it lies.
 * The pieces of a longer one are first joined in a slot of our own, and go back to the driver at once. */
#pragma once

#include "common/link/datadev.h"
#include "firmware-models/model/card_model.h"
#include "pipeline/ingest/readout.h"

enum {
    HOST_ROUTE_WINDOW = 256, /* pieces in one read, and frames that are under way to the ring */
    HOST_ROUTE_SLOTS = 16,
};

/* Each card has a route of its own, which starts zeroed. */
struct host_route {
    struct card_model rotation;
    struct datadev_read pieces[HOST_ROUTE_WINDOW];
    uint32_t piece_count, next_piece;
    bool has_begun; /* the start of a frame has come */

    uint64_t placed, returned;        /* frames */
    uint32_t lent[HOST_ROUTE_WINDOW]; /* by frame: the driver's buffer that holds it, unless it was joined */

    uint8_t *slots;
    uint32_t slot_bytes;
    uint64_t joined;                            /* frames */
    uint64_t slot_used_until[HOST_ROUTE_SLOTS]; /* a value of `placed` */
    bool is_joining;
    struct card_dma dma; /* of the latest frame, so far */
};

/* The caller closes the route, also after a failure. */
enum status host_route_open(struct host_route *route, struct datadev *device, const struct readout *readout,
                            struct error *error);
void host_route_close(struct host_route *route);

/* The new transfers follow the *count that there are. */
enum status host_route_take(struct host_route *route, const struct datadev *device, uint32_t card,
                            struct dma_transfer *transfers, size_t capacity, size_t *count,
                            struct error *error);

/* The frames up to an earlier value of `placed` have been copied. */
enum status host_route_release(struct host_route *route, const struct datadev *device, uint64_t placed,
                               struct error *error);
