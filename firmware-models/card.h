/* To its consumer, a card is registers and the handshake that is built on them. */
#pragma once

#include "firmware-models/registers.h"

struct card {
    enum status (*read)(struct card *card, uint32_t offset, uint32_t *value, struct error *error);
    enum status (*write)(struct card *card, uint32_t offset, uint32_t value, struct error *error);
    /* card_probe() fills in the rest. */
    struct core_layout layout; /* version 0: the firmware has no GPU path, or an unknown one */
    uint32_t max_buffers;
    uint32_t bus_width;       /* the payload lies this far into a buffer */
    uint32_t unknown_version; /* of a core that is newer than we know; else 0 */
};

struct card_buffers {
    uint64_t first_address, stride; /* 0 where the driver has set the addresses */
    uint32_t count;
    uint32_t payload_limit;
};

/* The version is 0 where the firmware has no GPU path. */
enum status card_core_version(struct card *card, uint32_t *version, struct error *error);

/* Probing learns the card's layout. Like the driver, it takes an unknown core for none, and leaves it alone.
 */
enum status card_probe(struct card *card, struct error *error);

/* The stream goes to the GPU or to the driver's host buffers, on cores that have the switch. */
enum status card_route(struct card *card, bool to_gpu, struct error *error);

/* The card starts writing into `buffers`, whose doorbells must be zero. */
enum status card_arm(struct card *card, const struct card_buffers *buffers, struct error *error);

/* The caller zeroes the buffer's doorbell first: the other order can erase the next frame's. */
static inline enum status card_free_buffer(struct card *card, uint32_t buffer, struct error *error)
{
    return card->write(card, card->layout.free_list + 4 * buffer, 1, error);
}

/* This turns writing off and clears the first `buffers` addresses. The stream goes to the host from then on,
 * since a core that is off still writes to address 0. */
enum status card_disarm(struct card *card, uint32_t buffers, struct error *error);
