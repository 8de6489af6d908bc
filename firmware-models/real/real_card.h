/* A real card is reached through the datadev driver, which also sets up its GPU path. */
#pragma once

#include "common/link/datadev.h"
#include "firmware-models/card.h"

/* A card must be zeroed before it is opened. */
struct real_card {
    struct card card; /* each access is a system call */
    struct datadev device;
    uint32_t *free_page; /* the registers that hold the free list, mapped once there are GPU buffers */
    uint32_t added;      /* GPU buffers */
};

enum {
    FREE_PAGE_BYTES = 4096
};

/* Opening changes nothing in the card. The caller closes it, also after a failure. */
enum status real_card_open(struct real_card *card, const char *list, uint32_t panel, struct error *error);
void real_card_close(struct real_card *card);

/* The driver pins the buffers and gives the card their bus addresses; writing is off afterwards. *refused
 * says that the failure is one of GPUDirect alone, so that the host's buffers may still serve. */
enum status real_card_add_buffers(struct real_card *card, const struct card_buffers *buffers, bool *refused,
                                  struct error *error);

/* This turns writing off and leaves no address behind. */
void real_card_remove_buffers(struct real_card *card);

/* The free list begins here in a mapping of its page, with buffer 0's word. */
static inline uint32_t *real_card_free_list(const struct real_card *card, uint32_t *page)
{
    return page + card->card.layout.free_list % FREE_PAGE_BYTES / 4;
}
