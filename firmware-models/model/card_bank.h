/* A bank holds the card models at the end of one fibre, one for each of a consumer's panels. */
#pragma once

#include "common/link/fibre.h"
#include "firmware-models/model/card_model.h"

struct card_bank;

/* `feed` is NULL unless the fibre is fed, and need not be filled before the first take. */
enum status card_bank_create(struct fibre *fibre, const struct frame_feed *feed, enum card_kind kind,
                             uint32_t first_panel, uint32_t cards, struct card_bank **bank,
                             struct error *error);
void card_bank_destroy(struct card_bank *bank);

struct card *card_bank_card(struct card_bank *bank, uint32_t card);

void card_bank_set_time(struct card_bank *bank, uint64_t now);

/* This gives the transfers that the cards can make now. Once these and all earlier ones have been carried
 * out, the caller passes *position to fibre_release(). */
size_t card_bank_take(struct card_bank *bank, struct dma_transfer *transfers, size_t capacity,
                      uint64_t *position);
