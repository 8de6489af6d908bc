#include "pipeline/ingest/host_route.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/util.h"

static enum status receive(struct host_route *route, const struct datadev *device, struct error *error)
{
    uint64_t at = route->received % HOST_ROUTE_WINDOW;
    uint64_t room =
        min_u64(HOST_ROUTE_WINDOW - max_u64(at, route->received - route->returned), device->buffer_count);
    /* The driver gives a number of frames, not of bytes. */
    ssize_t frames = room ? read(device->descriptor, &route->frames[at], room * sizeof *route->frames) : 0;
    if (frames < 0)
        return datadev_failure(device, "reading", error);
    route->received += (uint64_t)frames;
    return STATUS_OK;
}

/* What GpuAsyncCore would have written. */
static uint32_t status_of(const struct datadev_read *frame)
{
    return (frame->error & 0xFF) | (frame->flags & DATADEV_CONTINUES ? DMA_OVERFLOW : 0) |
           dma_user_bytes(frame->flags);
}

enum status host_route_take(struct host_route *route, const struct datadev *device, uint32_t card,
                            struct dma_transfer *transfers, size_t capacity, size_t *count,
                            struct error *error)
{
    if (route->placed == route->received)
        TRY(receive(route, device, error));
    for (; route->placed < route->received && *count < capacity; route->placed++) {
        const struct datadev_read *frame = &route->frames[route->placed % HOST_ROUTE_WINDOW];
        /* An empty frame has its error bit, and must still ring. */
        struct card_frame offered = {.bytes = frame->bytes > 0 ? (uint32_t)frame->bytes : 1};
        struct card_dma dma;
        if (!card_model_receive(&route->rotation, &offered, &dma))
            break;
        const uint8_t *payload = datadev_buffer(device, frame->index);
        struct dma_transfer *transfer = &transfers[(*count)++];
        *transfer = (struct dma_transfer){
            .header = {status_of(frame) | (dma.header.status & DMA_OVERFLOW), dma.header.bytes},
            .address = dma.address,
            .pixels = payload + sizeof transfer->timing,
            .card = card,
            .buffer = dma.buffer,
        };
        memcpy(&transfer->timing, payload, sizeof transfer->timing);
    }
    return STATUS_OK;
}

enum status host_route_release(struct host_route *route, const struct datadev *device, uint64_t placed,
                               struct error *error)
{
    uint32_t indices[HOST_ROUTE_WINDOW], count = 0;
    for (; route->returned < placed; route->returned++)
        indices[count++] = route->frames[route->returned % HOST_ROUTE_WINDOW].index;
    if (count && ioctl(device->descriptor, DATADEV_GIVE_BACK | count << 16, indices))
        return datadev_failure(device, "giving buffers back", error);
    return STATUS_OK;
}
