/* This header maps BAR0 of SLAC's PCIe readout cards: AxiVersion and GpuAsyncCore, versions 1 to 5. */
#pragma once

#include <stdint.h>

#include "common/base/error.h"
#include "common/link/settings.h"

enum {
    CARD_MAX_BUFFERS = 1024,
    CARD_WIDEST_BUS = 256,           /* bytes; no card can state more */
    CARD_OLD_MAX_BUFFERS = 16,       /* before version 4 */
    CARD_CORE_VERSION = 5,           /* the newest */
    CARD_BUFFER_GRANULE = 64 * 1024, /* the driver pins GPU memory in pages of this size */
};

enum register_offset {
    AXI_VERSION = 0x20000,
    REG_FIRMWARE_VERSION = AXI_VERSION + 0x000,
    REG_SCRATCH = AXI_VERSION + 0x004,
    REG_DMA_LANES = AXI_VERSION + 0x400,
    REG_DMA_CLOCK = AXI_VERSION + 0x410,
    REG_BUS_SHAPE = AXI_VERSION + 0x41C,
    REG_HARDWARE_TYPE = AXI_VERSION + 0x424,
    REG_GPU_PATH = AXI_VERSION + 0x428,

    GPU_ASYNC = 0x28000,
    REG_MAX_BUFFERS = GPU_ASYNC + 0x00,
    REG_BUS_SETTINGS = GPU_ASYNC + 0x04,
    REG_CONTROL = GPU_ASYNC + 0x08,
    REG_FRAMES_RECEIVED = GPU_ASYNC + 0x10,
    REG_FRAMES_SENT = GPU_ASYNC + 0x14,
    REG_WRITE_ERRORS = GPU_ASYNC + 0x18,
    REG_READ_ERRORS = GPU_ASYNC + 0x1C,
    REG_CLEAR_COUNTERS = GPU_ASYNC + 0x20,
    REG_LAST_WRITE_ERROR = GPU_ASYNC + 0x24,
    REG_LAST_READ_ERROR = GPU_ASYNC + 0x28,
    REG_CORE_VERSION = GPU_ASYNC + 0x30,
    REG_WRITE_TIMEOUTS = GPU_ASYNC + 0x34,
    REG_ROUTE_TO_GPU = GPU_ASYNC + 0x38,
    REG_FEWEST_FREE = GPU_ASYNC + 0x3C,
    REG_STILL_ENABLED = GPU_ASYNC + 0x44, /* not 0 until writing is off and the last transfer is over */
    REG_PAYLOAD_LIMIT = GPU_ASYNC + 0x60,
    REG_FREE_LIST = GPU_ASYNC + 0x2000,        /* + 4 per buffer */
    REG_WRITE_ADDRESS = GPU_ASYNC + 0x4000,    /* + 8 per buffer */
    REG_OLD_WRITE_ADDRESS = GPU_ASYNC + 0x100, /* + 16 per buffer */
    REG_OLD_PAYLOAD_LIMIT = GPU_ASYNC + 0x108, /* + 16 per buffer */
    REG_OLD_FREE_LIST = GPU_ASYNC + 0x300,     /* + 4 per buffer */
    REG_END = GPU_ASYNC + 0x8000,
};

#define CONTROL_WRITE_ENABLE (1u << 15) /* from version 4 */
#define BUS_WIDTH_SHIFT 16              /* in REG_BUS_SHAPE and REG_BUS_SETTINGS, 8 bits */

/* A layout holds what differs between the versions of GpuAsyncCore. */
struct core_layout {
    uint32_t version;
    uint32_t most_buffers; /* that any firmware of this version has */
    uint32_t max_buffers, max_buffers_shift, max_buffers_mask;
    uint32_t last_buffer, write_enable; /* bits of Control */
    uint32_t free_list;
    uint32_t write_address, address_stride;
    uint32_t payload_limit, limit_stride; /* a stride of 0: one for all buffers */
    bool has_route;
};

/* Later versions than the newest get its layout. */
struct core_layout core_layout_of(uint32_t version);

enum register_access {
    REGISTER_READ = 1,
    REGISTER_WRITE = 2,
};

struct register_entry {
    const char *name;
    enum register_offset offset;
    uint32_t count, stride, words; /* a table has `count` entries of `words` each, `stride` bytes apart */
    uint32_t first_version, last_version; /* of the core; 0 is none */
    unsigned access;
    uint32_t reset;
    uint32_t writable; /* bits */
};

/* An entry without a name ends the table. */
extern const struct register_entry register_table[];

static inline bool register_exists(const struct register_entry *entry, uint32_t version)
{
    return entry->first_version <= version && version <= entry->last_version;
}

/* The result is NULL where the model has no register. */
const struct register_entry *register_at(uint32_t version, uint32_t offset);

struct card_type {
    uint32_t hardware_type;
    uint32_t bus_width; /* bytes; the payload starts this far into a buffer */
    uint32_t lanes;
    double bytes_per_ns;              /* the most payload that it moves */
    uint32_t frame_slots, slot_bytes; /* of one lane's frame buffer */
};

const struct card_type *card_type_of(enum card_kind kind);

/* The card takes a word of its bus only if a whole one fits under the limit. */
static inline uint32_t card_usable_limit(uint32_t bus_width, uint32_t payload_limit)
{
    return payload_limit - payload_limit % bus_width;
}

/* The card raises pause when its frame buffer holds this many frames of that size. */
uint32_t card_pause_depth(const struct card_type *type, uint64_t frame_bytes);
