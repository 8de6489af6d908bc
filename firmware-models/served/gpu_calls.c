/* The datadev driver's GPU calls, in each of its versions. A buffer's bus address is its
 * address in the process that added it. */
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "firmware-models/served/served_card.h"

enum {
    OLD_READ_ENABLE_SHIFT = 24,
    READ_ENABLE_SHIFT = 31,
    READ_COUNT_SHIFT = 16,
};

/* From 7.5 on the GPU path has an owner, who also turns writing on. */
static bool has_owners(const struct served_card *card)
{
    return card->state->settings.driver != DRIVER_7_4;
}

static const struct core_layout *layout_of(const struct served_card *card)
{
    return &card->state->model.card.layout;
}

static uint32_t read_enable(const struct served_card *card)
{
    return 1u << (layout_of(card)->version < 4 ? OLD_READ_ENABLE_SHIFT : READ_ENABLE_SHIFT);
}

/* glibc has gettid() only from 2.30 on. */
static pid_t thread_id(void)
{
    return (pid_t)syscall(SYS_gettid);
}

/* In 7.5 the owner is a thread, although the driver calls it a process. */
static bool is_ours(const struct served_card *card)
{
    const struct served_state *state = card->state;
    return state->settings.driver == DRIVER_RELEASED ? state->gpu.thread == thread_id()
                                                     : state->gpu.process == getpid();
}

static bool is_anothers(const struct served_card *card)
{
    return has_owners(card) && card->state->gpu.process && !is_ours(card);
}

static void set_address(struct served_card *card, uint32_t buffer, uint64_t address)
{
    uint32_t offset = layout_of(card)->write_address + layout_of(card)->address_stride * buffer;
    served_write_register(card, offset, (uint32_t)address, true);
    served_write_register(card, offset + 4, (uint32_t)(address >> 32), true);
    card->state->gpu.addresses[buffer] = address;
}

static long add_buffer(struct served_card *card, const struct datadev_gpu_buffer *buffer)
{
    const struct core_layout *layout = layout_of(card);
    struct served_gpu *gpu = &card->state->gpu;
    if (!buffer)
        return -EPERM;
    if (!buffer->bytes || buffer->bytes % CARD_BUFFER_GRANULE)
        return -EINVAL;
    if (card->state->settings.driver == DRIVER_PRE_RELEASE && buffer->address % CARD_BUFFER_GRANULE)
        return -EINVAL;
    /* Driver 7.4 would mix two processes' buffers, which one process cannot fill. */
    if (is_anothers(card) || (gpu->process && gpu->process != getpid()))
        return -EBUSY;
    uint32_t *count = buffer->card_writes ? &gpu->write_count : &gpu->read_count;
    uint32_t limit = layout->limit_stride ? 0 : *served_register(card, layout->payload_limit);
    if (*count >= card->state->settings.firmware.max_buffers ||
        (buffer->card_writes && limit > 1 && limit != buffer->bytes))
        return -EINVAL;
    enum peer_fault fault = card->state->settings.peer_fault;
    if (fault == PEER_FAULT_PIN)
        return -EPERM;
    /* All drivers report success for a buffer that they have pinned but could not map. */
    if (buffer->card_writes && !fault) {
        set_address(card, *count, buffer->address);
        served_write_register(card, layout->payload_limit + layout->limit_stride * *count, buffer->bytes,
                              true);
    }
    *count += !fault;
    gpu->process = getpid();
    gpu->thread = thread_id();

    bool enables = !has_owners(card) || layout->version < 4;
    uint32_t control = 0;
    if (gpu->write_count)
        control |= (gpu->write_count - 1) | (enables ? layout->write_enable : 0);
    if (gpu->read_count)
        control |= (gpu->read_count - 1) << READ_COUNT_SHIFT | (enables ? read_enable(card) : 0);
    served_write_register(card, REG_CONTROL, control, true);
    return 0;
}

static void remove_buffers(struct served_card *card)
{
    served_write_register(card, REG_CONTROL, 0, true);
    for (uint32_t i = 0; i < card->state->gpu.write_count; i++)
        set_address(card, i, 0);
    if (!layout_of(card)->limit_stride)
        served_write_register(card, REG_PAYLOAD_LIMIT, 0, true);
    card->state->gpu = (struct served_gpu){0};
}

void served_reap_gpu(struct served_card *card)
{
    if (card->state->gpu.process && kill(card->state->gpu.process, 0) && errno == ESRCH)
        remove_buffers(card);
}

static long free_buffer(struct served_card *card, const uint32_t *index)
{
    if (!index || *index >= card->state->gpu.write_count)
        return has_owners(card) ? -EINVAL : -EPERM;
    served_write_register(card, layout_of(card)->free_list + 4 * *index, 1, false);
    return 0;
}

static long enable(struct served_card *card, uint32_t bit, bool on)
{
    uint32_t control = *served_register(card, REG_CONTROL);
    served_write_register(card, REG_CONTROL, on ? control | bit : control & ~bit, false);
    return 0;
}

long served_gpu_ioctl(struct served_card *card, uint32_t call, void *argument)
{
    const struct served_settings *settings = &card->state->settings;
    uint32_t version = settings->firmware.version, newest = has_owners(card) ? CARD_CORE_VERSION : 4;
    bool present = settings->driver != DRIVER_NO_GPU && version && version <= newest;
    if (call < DATADEV_GPU_ADD ||
        call > (has_owners(card) ? DATADEV_GPU_ENABLE_READS : DATADEV_GPU_MAX_BUFFERS))
        return -EPERM;
    if (call == DATADEV_GPU_PRESENT)
        return present;
    if (!present)
        return -DATADEV_NO_GPU_ERRNO;
    switch (call) {
    case DATADEV_GPU_VERSION:
        return version;
    case DATADEV_GPU_MAX_BUFFERS:
        return settings->firmware.max_buffers;
    case DATADEV_GPU_ADD:
        return add_buffer(card, argument);
    case DATADEV_GPU_REMOVE_ALL:
        if (has_owners(card) && !is_ours(card))
            return -EBUSY;
        remove_buffers(card);
        return 0;
    case DATADEV_GPU_FREE:
        return is_anothers(card) ? -EBUSY : free_buffer(card, argument);
    default:
        return is_anothers(card) ? -EBUSY
                                 : enable(card,
                                          call == DATADEV_GPU_ENABLE_WRITES ? layout_of(card)->write_enable
                                                                            : read_enable(card),
                                          argument);
    }
}
