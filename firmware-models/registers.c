#include "firmware-models/registers.h"

#include "common/base/util.h"

#define ONE 1, 4, 1
#define FROM(version) (version), UINT32_MAX
#define OLD 1, 3
#define READ_ONLY(reset) REGISTER_READ, (reset), 0
#define WRITE_ONLY REGISTER_WRITE, 0, 0
#define READ_WRITE(reset, bits) REGISTER_READ | REGISTER_WRITE, (reset), (bits)

/* Values that differ between cards are added at reset. */
const struct register_entry register_table[] = {
    {"FirmwareVersion", REG_FIRMWARE_VERSION, ONE, FROM(0), READ_ONLY(0x06060000)},
    {"Scratch", REG_SCRATCH, ONE, FROM(0), READ_WRITE(0, UINT32_MAX)},
    {"DmaLanes", REG_DMA_LANES, ONE, FROM(0), READ_ONLY(0)},
    {"DmaClock", REG_DMA_CLOCK, ONE, FROM(0), READ_ONLY(250000000)},
    {"BusShape", REG_BUS_SHAPE, ONE, FROM(0), READ_ONLY(64u << 24)},
    {"HardwareType", REG_HARDWARE_TYPE, ONE, FROM(0), READ_ONLY(0)},
    {"GpuPath", REG_GPU_PATH, ONE, FROM(0), READ_ONLY(0)},

    {"MaxBuffers", REG_MAX_BUFFERS, ONE, FROM(4), READ_ONLY(0)},
    {"BusSettings", REG_BUS_SETTINGS, ONE, FROM(1), READ_WRITE(0, 0x0F0F)},
    {"Control", REG_CONTROL, ONE, FROM(4), READ_WRITE(0, 0x83FF83FF)},
    {"Control", REG_CONTROL, ONE, OLD, READ_WRITE(0, 0x010F010F)},
    {"FramesReceived", REG_FRAMES_RECEIVED, ONE, FROM(1), READ_ONLY(0)},
    {"FramesSent", REG_FRAMES_SENT, ONE, FROM(1), READ_ONLY(0)},
    {"WriteErrors", REG_WRITE_ERRORS, ONE, FROM(1), READ_ONLY(0)},
    {"ReadErrors", REG_READ_ERRORS, ONE, FROM(1), READ_ONLY(0)},
    {"ClearCounters", REG_CLEAR_COUNTERS, ONE, FROM(1), WRITE_ONLY},
    {"LastWriteError", REG_LAST_WRITE_ERROR, ONE, FROM(1), READ_ONLY(0)},
    {"LastReadError", REG_LAST_READ_ERROR, ONE, FROM(1), READ_ONLY(0)},
    {"CoreVersion", REG_CORE_VERSION, ONE, FROM(1), READ_ONLY(0)},
    {"WriteTimeouts", REG_WRITE_TIMEOUTS, ONE, FROM(2), READ_ONLY(0)},
    {"RouteToGpu", REG_ROUTE_TO_GPU, ONE, FROM(2), READ_WRITE(0, 1)},
    {"FewestFree", REG_FEWEST_FREE, ONE, FROM(3), READ_ONLY(0)},
    {"StillEnabled", REG_STILL_ENABLED, ONE, FROM(5), READ_ONLY(0)},
    {"PayloadLimit", REG_PAYLOAD_LIMIT, ONE, FROM(4), READ_WRITE(1, UINT32_MAX)},
    {"FreeList", REG_FREE_LIST, CARD_MAX_BUFFERS, 4, 1, FROM(4), WRITE_ONLY},
    {"WriteAddress", REG_WRITE_ADDRESS, CARD_MAX_BUFFERS, 8, 2, FROM(4), READ_WRITE(0, UINT32_MAX)},
    {"WriteAddress", REG_OLD_WRITE_ADDRESS, CARD_OLD_MAX_BUFFERS, 16, 2, OLD, READ_WRITE(0, UINT32_MAX)},
    {"PayloadLimit", REG_OLD_PAYLOAD_LIMIT, CARD_OLD_MAX_BUFFERS, 16, 1, OLD, READ_WRITE(0, UINT32_MAX)},
    {"FreeList", REG_OLD_FREE_LIST, CARD_OLD_MAX_BUFFERS, 4, 1, OLD, WRITE_ONLY},
    {.name = NULL},
};

const struct register_entry *register_at(uint32_t version, uint32_t offset)
{
    for (const struct register_entry *entry = register_table; entry->name; entry++) {
        uint32_t within = offset - entry->offset;
        if (register_exists(entry, version) && offset % 4 == 0 && within / entry->stride < entry->count &&
            within % entry->stride < 4 * entry->words)
            return entry;
    }
    return NULL;
}

struct core_layout core_layout_of(uint32_t version)
{
    if (version >= 4)
        return (struct core_layout){.version = version,
                                    .most_buffers = CARD_MAX_BUFFERS,
                                    .max_buffers = REG_MAX_BUFFERS,
                                    .max_buffers_mask = 0x7FF,
                                    .last_buffer = 0x3FF,
                                    .write_enable = CONTROL_WRITE_ENABLE,
                                    .free_list = REG_FREE_LIST,
                                    .write_address = REG_WRITE_ADDRESS,
                                    .address_stride = 8,
                                    .payload_limit = REG_PAYLOAD_LIMIT,
                                    .has_route = true};
    return (struct core_layout){.version = version,
                                .most_buffers = CARD_OLD_MAX_BUFFERS,
                                .max_buffers = REG_BUS_SETTINGS,
                                .max_buffers_shift = 24,
                                .max_buffers_mask = 0x1F,
                                .last_buffer = 0xF,
                                .write_enable = 1u << 8,
                                .free_list = REG_OLD_FREE_LIST,
                                .write_address = REG_OLD_WRITE_ADDRESS,
                                .address_stride = 16,
                                .payload_limit = REG_OLD_PAYLOAD_LIMIT,
                                .limit_stride = 16,
                                .has_route = version >= 2};
}

/* docs/reference/card-model.md gives the source of each bandwidth. */
const struct card_type *card_type_of(enum card_kind kind)
{
    static const struct card_type types[] = {
        [CARD_C1100] = {.hardware_type = 0x10,
                        .bus_width = 64,
                        .lanes = 2,
                        .bytes_per_ns = 13.86,
                        .frame_slots = 4096,
                        .slot_bytes = 1 << 20},
        [CARD_KCU1500] = {.hardware_type = 0x0D,
                          .bus_width = 32,
                          .lanes = 8,
                          .bytes_per_ns = 7.2,
                          .frame_slots = 1024,
                          .slot_bytes = 2 << 20},
        [CARD_C1100_TDET] = {.hardware_type = 0x10,
                             .bus_width = 64,
                             .lanes = 2,
                             .bytes_per_ns = 12.79,
                             .frame_slots = 4096,
                             .slot_bytes = 1 << 20},
    };
    return &types[kind];
}

uint32_t card_pause_depth(const struct card_type *type, uint64_t frame_bytes)
{
    return (uint32_t)divide_up(type->frame_slots / 2, divide_up(frame_bytes, type->slot_bytes));
}
