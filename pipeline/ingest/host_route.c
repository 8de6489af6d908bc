#include "pipeline/ingest/host_route.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/util.h"

#define NOT_LENT UINT32_MAX

enum {
    LONGEST_TRANSITION = 512, /* bytes, in any framing */
};

struct returns {
    uint32_t count, indices[HOST_ROUTE_WINDOW];
};

enum status host_route_open(struct host_route *route, struct datadev *device, const struct readout *readout,
                            struct error *error)
{
    card_model_reset(&route->rotation, &(struct card_type){.bus_width = readout->ring.bus_width});
    route->slot_bytes = readout_payload_limit(readout);
    route->has_begun = route->slot_bytes <= device->buffer_bytes;
    if (!(route->slots = calloc(HOST_ROUTE_SLOTS, route->slot_bytes)))
        return FAIL_NO_MEMORY(error);
    return datadev_map_buffers(device, error);
}

void host_route_close(struct host_route *route)
{
    free(route->slots);
    route->slots = NULL;
}

static enum status give_back(const struct datadev *device, const struct returns *returns, struct error *error)
{
    if (returns->count &&
        ioctl(device->descriptor, DATADEV_GIVE_BACK | returns->count << 16, returns->indices))
        return datadev_failure(device, "giving buffers back", error);
    return STATUS_OK;
}

static enum status receive(struct host_route *route, const struct datadev *device, struct error *error)
{
    /* The driver gives a number of records, not of bytes. */
    ssize_t count = read(device->descriptor, route->pieces,
                         min_u64(HOST_ROUTE_WINDOW, device->buffer_count) * sizeof *route->pieces);
    if (count < 0)
        return datadev_failure(device, "reading", error);
    route->piece_count = (uint32_t)count;
    route->next_piece = 0;
    return STATUS_OK;
}

/* A reader that comes in the middle of a frame gets its last pieces, whose pixels must not be taken for a
 * timing header. Some firmware marks no start, so a frame as short as a transition counts as one too. */
static bool is_stray(struct host_route *route, const struct datadev_read *piece)
{
    route->has_begun |= piece->flags & DATADEV_START_OF_FRAME || piece->bytes <= LONGEST_TRANSITION;
    return !route->has_begun;
}

static uint8_t *next_slot(const struct host_route *route)
{
    return route->slots + route->joined % HOST_ROUTE_SLOTS * route->slot_bytes;
}

/* False means that the piece must wait for room. */
static bool add_piece(struct host_route *route, const struct datadev *device,
                      const struct datadev_read *piece)
{
    /* An empty frame has its error bit, and must still ring. */
    const uint32_t bytes = piece->bytes > 0 ? (uint32_t)piece->bytes : 1;
    const uint32_t before = route->is_joining ? route->dma.header.bytes : 0;
    const bool continues = piece->flags & DATADEV_CONTINUES;
    if (route->is_joining) {
        card_model_continue(&route->rotation, bytes, &route->dma);
    } else {
        if (route->placed - route->returned == HOST_ROUTE_WINDOW ||
            (continues && route->slot_used_until[route->joined % HOST_ROUTE_SLOTS] > route->returned) ||
            !card_model_receive(&route->rotation, &(struct card_frame){.bytes = bytes}, &route->dma))
            return false;
        route->dma.header.status &= DMA_OVERFLOW;
        route->is_joining = continues;
    }
    /* That is what GpuAsyncCore would have written. */
    route->dma.header.status |= (piece->error & 0xFF) | dma_user_bytes(piece->flags);
    if (route->is_joining)
        memcpy(next_slot(route) + before, datadev_buffer(device, piece->index),
               route->dma.header.bytes - before);
    return true;
}

static struct dma_transfer end_frame(struct host_route *route, const struct datadev *device,
                                     uint32_t last_index, uint32_t card)
{
    const uint8_t *payload = route->is_joining ? next_slot(route) : datadev_buffer(device, last_index);
    struct dma_transfer transfer = {
        .header = route->dma.header,
        .address = route->dma.address,
        .pixels = payload + sizeof transfer.timing,
        .card = card,
        .buffer = route->dma.buffer,
    };
    memcpy(&transfer.timing, payload, sizeof transfer.timing);
    route->lent[route->placed++ % HOST_ROUTE_WINDOW] = route->is_joining ? NOT_LENT : last_index;
    if (route->is_joining)
        route->slot_used_until[route->joined++ % HOST_ROUTE_SLOTS] = route->placed;
    route->is_joining = false;
    return transfer;
}

enum status host_route_take(struct host_route *route, const struct datadev *device, uint32_t card,
                            struct dma_transfer *transfers, size_t capacity, size_t *count,
                            struct error *error)
{
    do {
        struct returns done = {0};
        if (route->next_piece == route->piece_count)
            TRY(receive(route, device, error));
        for (; route->next_piece < route->piece_count && *count < capacity; route->next_piece++) {
            const struct datadev_read *piece = &route->pieces[route->next_piece];
            const bool stray = is_stray(route, piece);
            if (!stray && !add_piece(route, device, piece))
                break;
            if (stray || route->is_joining)
                done.indices[done.count++] = piece->index;
            if (!stray && !(piece->flags & DATADEV_CONTINUES))
                transfers[(*count)++] = end_frame(route, device, piece->index, card);
        }
        TRY(give_back(device, &done, error));
    } while (route->next_piece == HOST_ROUTE_WINDOW && *count < capacity);
    return STATUS_OK;
}

enum status host_route_release(struct host_route *route, const struct datadev *device, uint64_t placed,
                               struct error *error)
{
    struct returns done = {0};
    for (; route->returned < placed; route->returned++)
        if (route->lent[route->returned % HOST_ROUTE_WINDOW] != NOT_LENT)
            done.indices[done.count++] = route->lent[route->returned % HOST_ROUTE_WINDOW];
    return give_back(device, &done, error);
}
