/* A card as its consumer sees it: registers, and the handshake built on them. */
#pragma once

#include "firmware-models/registers.h"

struct card {
    enum status (*read)(struct card *card, uint32_t offset, uint32_t *value, struct error *error);
    enum status (*write)(struct card *card, uint32_t offset, uint32_t value, struct error *error);
};

struct card_buffers {
    uint64_t first_address, stride;
    uint32_t count;
    uint32_t payload_limit;
};

/* Checks that the card has a GPU path that we can drive. The payload lies *bus_width bytes into a buffer. */
enum status card_probe(struct card *card, uint32_t *bus_width, struct error *error);

/* Starts writing into `buffers`, whose doorbells must be zero. */
enum status card_arm(struct card *card, const struct card_buffers *buffers, struct error *error);

/* Zero the buffer's doorbell first: the other order can erase the next frame's. */
static inline enum status card_free_buffer(struct card *card, uint32_t buffer, struct error *error)
{
    return card->write(card, REG_FREE_LIST + 4 * buffer, 1, error);
}

/* Turns writing off and leaves no address behind. */
enum status card_disarm(struct card *card, uint32_t buffers, struct error *error);
