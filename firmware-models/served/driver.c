/* The datadev driver's calls on its host buffers. Most of its refusals are a bare -1, which reads as EPERM.
 */
#include <errno.h>
#include <poll.h>

#include "common/base/util.h"
#include "firmware-models/served/served_card.h"

long served_read(struct served_card *card, uint32_t handle, struct datadev_read *records, size_t bytes)
{
    struct served_handle *own = &card->state->handles[handle];
    size_t most = bytes / sizeof *records, count = 0;
    if (bytes % sizeof *records)
        return -EPERM;
    if (most > SERVED_HOST_BUFFERS)
        return -EINVAL;
    own->has_listened = true;
    for (; count < most && own->received.count; count++) {
        uint32_t index = served_pop(card, &own->received);
        struct served_buffer *buffer = &card->state->buffers[index];
        struct datadev_read *record = &records[count];
        bool fits = !record->data || record->room >= buffer->bytes;
        card->state->pulse_taken = max_u64(card->state->pulse_taken, buffer->pulse_id);
        record->destination = buffer->destination;
        record->flags = buffer->flags;
        record->index = index;
        record->error = (fits ? 0 : DATADEV_TOO_LONG) | !buffer->bytes | buffer->error;
        record->bytes = fits ? (int32_t)buffer->bytes : -1;
        if (!record->data) {
            buffer->holder = handle;
            continue;
        }
        if (fits)
            memcpy(record->data, served_buffer(card, index), buffer->bytes);
        served_recycle(card, index);
    }
    return (long)count;
}

long served_write(struct served_card *card, const struct datadev_write *record, size_t bytes)
{
    struct served_state *state = card->state;
    if (bytes != sizeof *record || !record || record->bytes > state->settings.buffer_bytes ||
        record->destination >= state->model.type.lanes * DATADEV_CHANNELS)
        return -EPERM;
    uint32_t index = record->index;
    if (record->data) {
        if (!state->free_tx.count)
            return 0;
        index = served_pop(card, &state->free_tx);
        memcpy(served_buffer(card, index), record->data, record->bytes);
    } else if (index >= SERVED_HOST_BUFFERS || !state->buffers[index].holder) {
        return -EPERM; /* the driver would send a buffer that no one holds, and corrupt its lists */
    }
    state->buffers[index] = (struct served_buffer){
        .destination = record->destination, .flags = record->flags, .bytes = record->bytes};
    if (state->settings.loopback)
        served_push(card, &state->inbound, index);
    else
        served_recycle(card, index);
    return record->bytes;
}

short served_poll(struct served_card *card, uint32_t handle, short events)
{
    struct served_handle *own = &card->state->handles[handle];
    own->has_listened |= (events & (POLLIN | POLLRDNORM)) != 0;
    return (short)(events & ((own->received.count ? POLLIN | POLLRDNORM : 0) |
                             (card->state->free_tx.count ? POLLOUT | POLLWRNORM : 0)));
}

static long claim(struct served_card *card, uint32_t handle, const uint8_t *bitmap, uint32_t destinations)
{
    struct served_state *state = card->state;
    served_reap_handles(card);
    if (!bitmap || state->handles[handle].has_claimed)
        return -EPERM;
    for (uint32_t i = 0; i < destinations; i++)
        if (bitmap[i / 8] >> i % 8 & 1 && state->readers[i])
            return -EPERM;
    for (uint32_t i = 0; i < destinations; i++) {
        if (bitmap[i / 8] >> i % 8 & 1) {
            state->readers[i] = (uint8_t)handle;
            state->handles[handle].has_claimed = true;
        }
    }
    return 0;
}

/* A real card fills a returned buffer last, and SLAC's drp relies on that, as it can read a header just after
 * returning it. Going to the very end would give the whole file pages, so it waits behind a part of the
 * queue. */
static void put_off_reuse(struct served_state *state, uint32_t index)
{
    enum {
        BUFFERS_BEFORE_REUSE = 64
    };
    struct buffer_queue *queue = &state->free_rx;
    uint32_t before = index;
    if (queue->count < 2 || queue->first != index)
        return;
    for (uint32_t place = 1; place < queue->count && place <= BUFFERS_BEFORE_REUSE; place++)
        before = state->buffers[before].next;
    queue->first = state->buffers[index].next;
    state->buffers[index].next = state->buffers[before].next;
    state->buffers[before].next = index;
}

static long give_back(struct served_card *card, uint32_t handle, const uint32_t *indices, uint32_t count)
{
    if (count > SERVED_HOST_BUFFERS)
        return -EINVAL;
    if (count && !indices)
        return -EFAULT;
    for (uint32_t i = 0; i < count; i++) {
        if (indices[i] >= SERVED_HOST_BUFFERS)
            return -EINVAL;
        if (card->state->buffers[indices[i]].holder != handle)
            continue;
        served_recycle(card, indices[i]);
        put_off_reuse(card->state, indices[i]);
    }
    return 0;
}

static long take_tx(struct served_card *card, uint32_t handle)
{
    if (!card->state->free_tx.count)
        return -EPERM;
    uint32_t index = served_pop(card, &card->state->free_tx);
    card->state->buffers[index].holder = handle;
    return index;
}

static long access_register(struct served_card *card, struct datadev_register *record, bool writes)
{
    if (!record || record->offset < BAR_FIRST_REGISTER || record->offset > BAR_BYTES - 4)
        return -EPERM;
    uint32_t offset = (uint32_t)record->offset & ~3u;
    if (writes)
        served_write_register(card, offset, record->value, false);
    else
        record->value = *served_register(card, offset);
    return 0;
}

static long copy_axi_version(const struct served_card *card, uint8_t *record)
{
    /* In the record's order. The git hash has a word for each byte there. */
    static const struct {
        uint32_t offset, bytes;
    } parts[] = {{0x000, 12}, {0x300, 8}, {0x400, 256}, {0x500, 4}, {0x600, 160}, {0x700, 16}, {0x800, 256}};
    if (!record)
        return -EPERM;
    for (size_t i = 0; i < COUNT_OF(parts); record += parts[i++].bytes)
        memcpy(record, served_register(card, AXI_VERSION + parts[i].offset), parts[i].bytes);
    return 0;
}

static long copy_name(char *to)
{
    static const char name[] = {'b', 'e', 'a', 'm', 'r', 'i', 'g'};
    if (!to)
        return -EFAULT;
    memcpy(to, name, sizeof name);
    return 0;
}

static long count_held(const struct served_state *state, uint32_t first, uint32_t count)
{
    long held = 0;
    for (uint32_t i = first; i < first + count; i++)
        held += state->buffers[i].holder != 0;
    return held;
}

long served_ioctl(struct served_card *card, uint32_t handle, uint32_t call, void *argument)
{
    const struct served_state *state = card->state;
    switch (call & 0xFFFF) {
    case DATADEV_BUFFER_COUNT:
        return SERVED_HOST_BUFFERS;
    case DATADEV_BUFFER_BYTES:
        return state->settings.buffer_bytes;
    case DATADEV_CLAIM_MASK:
        return claim(card, handle, (const uint8_t *)&argument, 32);
    case DATADEV_CLAIM_BITMAP:
        return claim(card, handle, argument, DATADEV_DESTINATIONS);
    case DATADEV_GIVE_BACK:
        return give_back(card, handle, argument, call >> 16);
    case DATADEV_TAKE_TX:
        return take_tx(card, handle);
    case DATADEV_FRAME_WAITS:
        return served_poll(card, handle, POLLIN) != 0;
    case DATADEV_API:
        return DATADEV_API_VERSION;
    case DATADEV_WRITE_REGISTER:
    case DATADEV_READ_REGISTER:
        return access_register(card, argument, (call & 0xFFFF) == DATADEV_WRITE_REGISTER);
    case DATADEV_TX_COUNT:
        return SERVED_TX_BUFFERS;
    case DATADEV_TX_WITH_USER:
        return count_held(state, 0, SERVED_TX_BUFFERS);
    case DATADEV_TX_QUEUED:
        return state->free_tx.count;
    case DATADEV_TX_IN_CARD:
        return SERVED_TX_BUFFERS - state->free_tx.count - count_held(state, 0, SERVED_TX_BUFFERS);
    case DATADEV_RX_COUNT:
        return SERVED_RX_BUFFERS;
    case DATADEV_RX_WITH_USER:
        return count_held(state, SERVED_TX_BUFFERS, SERVED_RX_BUFFERS);
    case DATADEV_RX_IN_CARD:
        return state->free_rx.count;
    case DATADEV_RX_QUEUED:
        return SERVED_RX_BUFFERS - state->free_rx.count -
               count_held(state, SERVED_TX_BUFFERS, SERVED_RX_BUFFERS);
    case DATADEV_DRIVER_NAME:
        return copy_name(argument);
    case DATADEV_AXI_VERSION:
        return copy_axi_version(card, argument);
    /* Settings without effect here, and counts of what cannot happen here. */
    case DATADEV_SET_DEBUG:
    case DATADEV_READ_ACKNOWLEDGE:
    case DATADEV_MISSED_REQUESTS:
    case DATADEV_TX_BEFORE_CARD:
    case DATADEV_TX_MISSING:
    case DATADEV_RX_BEFORE_CARD:
    case DATADEV_RX_MISSING:
        return 0;
    default:
        return served_gpu_ioctl(card, call, argument);
    }
}
