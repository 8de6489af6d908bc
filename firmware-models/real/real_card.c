#include "firmware-models/real/real_card.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/util.h"

/* Driver 7.4 unpins at once, so we wait for a transfer that is under way as later ones do. Only from version
 * 5 on does the core say when it is over. */
#define DRAIN_NS (50 * NS_PER_MS)
#define LONGEST_DRAIN_NS NS_PER_SECOND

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
    if (card->free_page)
        munmap(card->free_page, FREE_PAGE_BYTES);
    card->free_page = NULL;
    datadev_close(&card->device);
}

/* Driver 7.4 keeps an earlier process's buffers until it is told to remove them. Later ones
 * refuse that call to all but their owner, so the old limit, which would make them refuse ours, is cleared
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
        /* Adding turns writing on, except from core version 4 and driver 7.5 on. */
        TRY(card->write(card, REG_CONTROL, 0, error));
        *refused = check_mapping(card, i, bytes, error);
        if (*refused)
            return STATUS_HOST;
    }
    void *page = NULL;
    TRY(datadev_map_registers(&real->device, card->layout.free_list / FREE_PAGE_BYTES * FREE_PAGE_BYTES,
                              FREE_PAGE_BYTES, &page, error));
    real->free_page = page;
    return STATUS_OK;
}

static void await_last_transfer(struct card *card)
{
    const bool tells = register_at(card->layout.version, REG_STILL_ENABLED);
    const uint64_t end = clock_now() + (tells ? LONGEST_DRAIN_NS : DRAIN_NS);
    struct error unused;
    uint32_t enabled;
    while (clock_now() < end && (!tells || card->read(card, REG_STILL_ENABLED, &enabled, &unused) || enabled))
        clock_sleep_until(clock_now() + NS_PER_MS);
}

void real_card_remove_buffers(struct real_card *real)
{
    struct error unused;
    if (!real->added)
        return;
    card_disarm(&real->card, 0, &unused);
    await_last_transfer(&real->card);
    /* Driver 7.5 takes this only from the thread that added them. */
    if (ioctl(real->device.descriptor, DATADEV_GPU_REMOVE_ALL, 0))
        card_disarm(&real->card, real->added, &unused);
    real->added = 0;
}
