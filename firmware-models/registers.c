#include "firmware-models/registers.h"

#include <stddef.h>

#define READ_ONLY(reset) REGISTER_READ, (reset), 0
#define WRITE_ONLY REGISTER_WRITE, 0, 0
#define READ_WRITE(reset, bits) REGISTER_READ | REGISTER_WRITE, (reset), (bits)

/* Values that differ between cards are added from the card type at reset. */
const struct register_entry register_table[] = {
    {"FirmwareVersion", REG_FIRMWARE_VERSION, 1, READ_ONLY(0x06060000)},
    {"Scratch", REG_SCRATCH, 1, READ_WRITE(0, UINT32_MAX)},
    {"DmaLanes", REG_DMA_LANES, 1, READ_ONLY(0)},
    {"DmaClock", REG_DMA_CLOCK, 1, READ_ONLY(250000000)},
    {"BusShape", REG_BUS_SHAPE, 1, READ_ONLY(64u << 24)},
    {"HardwareType", REG_HARDWARE_TYPE, 1, READ_ONLY(0)},
    {"GpuPath", REG_GPU_PATH, 1, READ_ONLY(1)},

    {"MaxBuffers", REG_MAX_BUFFERS, 1, READ_ONLY(CARD_MAX_BUFFERS)},
    {"BusSettings", REG_BUS_SETTINGS, 1, READ_WRITE(0, 0x0F0F)},
    {"Control", REG_CONTROL, 1, READ_WRITE(0, 0x83FF83FF)},
    {"FramesReceived", REG_FRAMES_RECEIVED, 1, READ_ONLY(0)},
    {"FramesSent", REG_FRAMES_SENT, 1, READ_ONLY(0)},
    {"WriteErrors", REG_WRITE_ERRORS, 1, READ_ONLY(0)},
    {"ReadErrors", REG_READ_ERRORS, 1, READ_ONLY(0)},
    {"ClearCounters", REG_CLEAR_COUNTERS, 1, WRITE_ONLY},
    {"LastWriteError", REG_LAST_WRITE_ERROR, 1, READ_ONLY(0)},
    {"LastReadError", REG_LAST_READ_ERROR, 1, READ_ONLY(0)},
    {"CoreVersion", REG_CORE_VERSION, 1, READ_ONLY(CARD_CORE_VERSION)},
    {"WriteTimeouts", REG_WRITE_TIMEOUTS, 1, READ_ONLY(0)},
    {"RouteToGpu", REG_ROUTE_TO_GPU, 1, READ_WRITE(1, 1)},
    {"FewestFree", REG_FEWEST_FREE, 1, READ_ONLY(0)},
    {"PayloadLimit", REG_PAYLOAD_LIMIT, 1, READ_WRITE(1, UINT32_MAX)},
    {"FreeList", REG_FREE_LIST, CARD_MAX_BUFFERS, WRITE_ONLY},
    {"WriteAddress", REG_WRITE_ADDRESS, 2 * CARD_MAX_BUFFERS, READ_WRITE(0, UINT32_MAX)},
    {.name = NULL},
};

const struct register_entry *register_at(uint32_t offset)
{
    for (const struct register_entry *entry = register_table; entry->name; entry++)
        if (offset % 4 == 0 && offset - entry->offset < 4 * entry->words)
            return entry;
    return NULL;
}

const struct card_type *card_type_of(enum card_kind kind)
{
    static const struct card_type types[] = {
        [CARD_C1100] = {.hardware_type = 0x10,
                        .bus_width = 64,
                        .lanes = 2,
                        .bytes_per_ns = 14.4,
                        .frame_slots = 4096,
                        .slot_bytes = 1 << 20},
        [CARD_KCU1500] = {.hardware_type = 0x0D,
                          .bus_width = 32,
                          .lanes = 8,
                          .bytes_per_ns = 7.2,
                          .frame_slots = 1024,
                          .slot_bytes = 2 << 20},
    };
    return &types[kind];
}
