/* This header gives the calls and records of SLAC's datadev driver, API version 6, and opens one card. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

/* The driver ends a card's name with its index or, as SLAC loads it, with its bus in two hexadecimal digits.
 */
#define DATADEV_PREFIX "/dev/datadev_"

/* `beamrig card exec` sets this to ENDING=FILE for each card, with commas between. */
#define SERVED_CARDS_VARIABLE "BEAMRIG_SERVED_CARDS"

/* The calls are plain numbers, without direction or size bits. Answers come in the return value. */
enum datadev_call {
    DATADEV_BUFFER_COUNT = 0x1001,
    DATADEV_BUFFER_BYTES = 0x1002,
    DATADEV_SET_DEBUG = 0x1003,
    DATADEV_CLAIM_MASK = 0x1004,
    DATADEV_GIVE_BACK = 0x1005, /* plus the number of indices << 16 */
    DATADEV_TAKE_TX = 0x1006,
    DATADEV_FRAME_WAITS = 0x1007,
    DATADEV_CLAIM_BITMAP = 0x1008,
    DATADEV_API = 0x1009,
    DATADEV_WRITE_REGISTER = 0x100A,
    DATADEV_READ_REGISTER = 0x100B,
    DATADEV_RX_COUNT = 0x100C,
    DATADEV_TX_COUNT = 0x100D,
    DATADEV_TX_WITH_USER = 0x100F,
    DATADEV_TX_IN_CARD = 0x1010,
    DATADEV_TX_BEFORE_CARD = 0x1011,
    DATADEV_TX_QUEUED = 0x1012,
    DATADEV_TX_MISSING = 0x1013,
    DATADEV_RX_WITH_USER = 0x1014,
    DATADEV_RX_IN_CARD = 0x1015,
    DATADEV_RX_BEFORE_CARD = 0x1016,
    DATADEV_RX_QUEUED = 0x1017,
    DATADEV_RX_MISSING = 0x1018,
    DATADEV_DRIVER_NAME = 0x1019,
    DATADEV_AXI_VERSION = 0x1200,
    DATADEV_READ_ACKNOWLEDGE = 0x2001,
    DATADEV_MISSED_REQUESTS = 0x2002,
    DATADEV_GPU_ADD = 0x8002,
    DATADEV_GPU_REMOVE_ALL = 0x8003,
    DATADEV_GPU_FREE = 0x8004,
    DATADEV_GPU_PRESENT = 0x8005,
    DATADEV_GPU_VERSION = 0x8006,
    DATADEV_GPU_MAX_BUFFERS = 0x8007,
    DATADEV_GPU_ENABLE_WRITES = 0x8008, /* these two from driver 7.5 on */
    DATADEV_GPU_ENABLE_READS = 0x8009,
};

enum {
    DATADEV_API_VERSION = 6,
    DATADEV_CHANNELS = 256,       /* of a lane */
    DATADEV_DESTINATIONS = 4096,  /* lane * DATADEV_CHANNELS + virtual channel */
    DATADEV_START_OF_FRAME = 0x2, /* in flags: the first user byte, below the last one */
    DATADEV_CONTINUES = 1 << 16,  /* in flags: the frame goes on in the next buffer */
    DATADEV_TOO_LONG = 0x4,       /* in error */
    DATADEV_NO_GPU_ERRNO = 524,
    DATADEV_PATH_MAX = 128,
    DATADEV_LIST_BYTES = 8192,
};

/* Without `data`, these two name one of the driver's buffers by its index. */
struct datadev_read {
    void *data;
    uint32_t destination, flags, index, error, room, is_32_bit;
    int32_t bytes;
};

struct datadev_write {
    const void *data;
    uint32_t destination, flags, index, bytes, is_32_bit;
};

struct datadev_register {
    uint64_t offset;
    uint32_t value;
};

struct datadev_gpu_buffer {
    uint32_t card_writes;
    uint64_t address;
    uint32_t bytes;
};

_Static_assert(sizeof(struct datadev_read) == 40 && sizeof(struct datadev_write) == 32, "the driver's sizes");

/* A card must be zeroed before it is opened. */
struct datadev {
    char path[DATADEV_PATH_MAX];
    bool is_open;
    int descriptor;
    uint32_t destination;
    uint32_t buffer_count, buffer_bytes; /* of the driver's host buffers, for both directions */
    uint8_t *buffers;
};

/* A list of cards begins with a path, unlike every other address. */
static inline bool datadev_is_address(const char *text)
{
    return text[0] == '/';
}

/* `list` is PATH[:LANE.VC] for each panel, with commas between; or one that ends in an index, which counts
 * up. The caller closes the card, also after a failure. */
enum status datadev_open(struct datadev *card, const char *list, uint32_t panel, struct error *error);
void datadev_close(struct datadev *card);

/* The list has the paths of this host's cards, or of those that `beamrig card exec` serves in their place. */
void datadev_list_present(char list[DATADEV_LIST_BYTES]);

uint32_t datadev_count_listed(const char *list);
bool datadev_is_listed_twice(const struct datadev *card, const char *list);

/* This reads LANE.VC. */
enum status datadev_parse_destination(const char *text, uint32_t *destination, struct error *error);

/* The message names the card, `what` and errno. */
enum status datadev_failure(const struct datadev *card, const char *what, struct error *error);

/* The driver then gives the frames of the card's destination to this descriptor alone. */
enum status datadev_claim(struct datadev *card, struct error *error);

enum status datadev_map_buffers(struct datadev *card, struct error *error);

static inline uint8_t *datadev_buffer(const struct datadev *card, uint32_t index)
{
    return card->buffers + (size_t)index * card->buffer_bytes;
}

/* The caller unmaps it. */
enum status datadev_map_registers(const struct datadev *card, uint32_t offset, size_t bytes, void **registers,
                                  struct error *error);
