#include "firmware-models/real/real_card.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/util.h"

/* The released driver unpins at once, so we wait for a transfer that is under way as the pre-release one
 * does. */
#define DRAIN_NS (50 * NS_PER_MS)

static enum status read_register(struct card *card, uint32_t offset, uint32_t *value, struct error *error)
{
    const struct datadev *device = &((struct real_card *)card)->device;
    struct datadev_register record = {.offset = offset};
    if (ioctl(device->descriptor, DATADEV_READ_REGISTER, &record))
        return FAIL(error, STATUS_HOST, "reading register 0x%05X: %s", offset, strerror(errno));
    *value = record.value;
    return STATUS_OK;
}

static enum status write_register(struct card *card, uint32_t offset, uint32_t value, struct error *error)
{
    const struct datadev *device = &((struct real_card *)card)->device;
    if (ioctl(device->descriptor, DATADEV_WRITE_REGISTER, &(struct datadev_register){offset, value}))
        return FAIL(error, STATUS_HOST, "writing register 0x%05X: %s", offset, strerror(errno));
    return STATUS_OK;
}

enum status real_card_open(struct real_card *card, const char *list, uint32_t panel, struct error *error)
{
    card->card = (struct card){.read = read_register, .write = write_register};
    return datadev_open(&card->device, list, panel, error);
}

void real_card_close(struct real_card *card)
{
    real_card_remove_buffers(card);
    if (card->core)
        munmap(card->core, CORE_BYTES);
    card->core = NULL;
    datadev_close(&card->device);
}

/* The released driver keeps an earlier process's buffers until it is told to remove them. The pre-release one
 * refuses that call to all but their owner, so its old limit, which would make it refuse ours, is cleared
 * here. */
static enum status forget_earlier_buffers(struct real_card *real, struct error *error)
{
    struct card *card = &real->card;
    uint32_t control;
    ioctl(real->device.descriptor, DATADEV_GPU_REMOVE_ALL, 0);
    TRY(card->read(card, REG_CONTROL, &control, error));
    if (control & card->layout.write_enable)
        return STATUS_OK; /* if it has an owner, adding will say so */
    TRY(card_route(card, false, error));
    return card->write(card, card->layout.payload_limit, 0, error);
}

/* The driver reports success also where it could not map a buffer for the card, or only a part of it. */
static enum status check_mapping(struct card *card, uint32_t buffer, uint32_t bytes, struct error *error)
{
    const struct core_layout *layout = &card->layout;
    uint32_t address = layout->write_address + layout->address_stride * buffer, low, high, limit;
    TRY(card->read(card, address, &low, error));
    TRY(card->read(card, address + 4, &high, error));
    TRY(card->read(card, layout->payload_limit + layout->limit_stride * buffer, &limit, error));
    if (!low && !high)
        return FAIL(error, STATUS_HOST, "WriteAddress[%u] is 0: the card cannot reach this GPU", buffer);
    if (limit != bytes)
        return FAIL(error, STATUS_HOST, "only %u of buffer %u's %u bytes are contiguous on the bus", limit,
                    buffer, bytes);
    return STATUS_OK;
}

enum status real_card_add_buffers(struct real_card *real, const struct card_buffers *buffers, bool *refused,
                                  struct error *error)
{
    struct card *card = &real->card;
    uint32_t bytes = (uint32_t)round_up(card->bus_width + buffers->payload_limit, CARD_BUFFER_GRANULE);
    *refused = false;
    TRY(forget_earlier_buffers(real, error));
    for (uint32_t i = 0; i < buffers->count; i++) {
        struct datadev_gpu_buffer buffer = {true, buffers->first_address + i * buffers->stride, bytes};
        if (ioctl(real->device.descriptor, DATADEV_GPU_ADD, &buffer)) {
            *refused = errno != EBUSY;
            return *refused ? FAIL(error, STATUS_HOST, "the driver cannot pin buffer %u of %u: %s", i,
                                   buffers->count, strerror(errno))
                            : FAIL(error, STATUS_HOST, "another process owns its GPU path");
        }
        real->added++;
        /* Adding turns writing on, except on version 4 with the pre-release driver. */
        TRY(card->write(card, REG_CONTROL, 0, error));
        *refused = check_mapping(card, i, bytes, error);
        if (*refused)
            return STATUS_HOST;
    }
    void *core = NULL;
    TRY(datadev_map_registers(&real->device, GPU_ASYNC, CORE_BYTES, &core, error));
    real->core = core;
    return STATUS_OK;
}

void real_card_remove_buffers(struct real_card *real)
{
    struct error unused;
    if (!real->added)
        return;
    card_disarm(&real->card, 0, &unused);
    for (uint64_t drained = clock_now() + DRAIN_NS; clock_now() < drained;)
        clock_sleep_until(drained);
    /* The pre-release driver takes this only from the thread that added them. */
    if (ioctl(real->device.descriptor, DATADEV_GPU_REMOVE_ALL, 0))
        card_disarm(&real->card, real->added, &unused);
    real->added = 0;
}
