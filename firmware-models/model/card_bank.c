#include "firmware-models/model/card_bank.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"

struct lane {
    uint64_t position; /* the descriptor that this card takes next */
    struct card_model model;
};

struct card_bank {
    struct fibre *fibre;
    const struct frame_feed *feed;
    struct fibre_shape shape;
    uint32_t first_panel, cards;
    uint64_t stalled_position, stalled_until;
    struct lane lanes[];
};

enum status card_bank_create(struct fibre *fibre, const struct frame_feed *feed, enum card_kind kind,
                             uint32_t first_panel, uint32_t cards, struct card_bank **created,
                             struct error *error)
{
    struct card_bank *bank = calloc(1, sizeof *bank + cards * sizeof(struct lane));
    if (!bank)
        return FAIL_NO_MEMORY(error);
    bank->fibre = fibre;
    bank->feed = feed;
    bank->shape = *fibre->shape;
    bank->first_panel = first_panel;
    bank->cards = cards;
    for (uint32_t i = 0; i < cards; i++) {
        card_model_reset(&bank->lanes[i].model, card_type_of(kind));
        *card_model_word(&bank->lanes[i].model, REG_FRAMES_RECEIVED) = bank->shape.counter_offset;
    }
    *created = bank;
    return STATUS_OK;
}

void card_bank_destroy(struct card_bank *bank)
{
    free(bank);
}

struct card *card_bank_card(struct card_bank *bank, uint32_t card)
{
    return &bank->lanes[card].model.card;
}

void card_bank_set_time(struct card_bank *bank, uint64_t now)
{
    for (uint32_t i = 0; i < bank->cards; i++)
        bank->lanes[i].model.now = now;
}

static uint64_t slowest_position(const struct card_bank *bank)
{
    uint64_t position = UINT64_MAX;
    for (uint32_t i = 0; i < bank->cards; i++)
        position = min_u64(position, bank->lanes[i].position);
    return position;
}

static bool is_stalled(struct card_bank *bank, uint64_t position, uint16_t stall_ms)
{
    if (stall_ms && position > bank->stalled_position) {
        bank->stalled_position = position;
        bank->stalled_until = clock_now() + stall_ms * NS_PER_MS;
    }
    return stall_ms && position == bank->stalled_position && clock_now() < bank->stalled_until;
}

/* Offers one descriptor to every card that has come to it. Returns whether any card is past it. */
static bool offer(struct card_bank *bank, uint64_t position, struct dma_transfer **next,
                  const struct dma_transfer *end)
{
    const struct fibre_descriptor all = *fibre_peek(bank->fibre, position);
    const bool is_paced = bank->shape.paced || (bank->shape.is_steered && all.arrival);
    bool passed = false;
    if (is_stalled(bank, position, all.planted.stall_ms))
        return false;
    const uint8_t *drawn = NULL;
    if (bank->feed && timing_service(&all.header) == TRANSITION_L1_ACCEPT &&
        !(drawn = bank->feed->find(bank->feed->context, timing_frame_number(&all.header))))
        return false;
    for (uint32_t i = 0; i < bank->cards; i++) {
        struct lane *lane = &bank->lanes[i];
        struct fibre_descriptor descriptor;
        struct card_dma dma;
        if (!fibre_describe_panel(&bank->shape, &all, bank->first_panel + i, &descriptor))
            lane->position += lane->position == position;
        const struct card_frame frame = {fibre_payload_bytes(&bank->shape, descriptor.pixel_bytes), is_paced,
                                         descriptor.arrival};
        if (lane->position == position && *next < end && card_model_receive(&lane->model, &frame, &dma)) {
            lane->position++;
            dma.header.status |= descriptor.planted.bus_error ? DMA_SLAVE_ERROR : 0;
            const uint8_t *pixels = drawn && !descriptor.slot
                                        ? drawn + i * fibre_panel_bytes(&bank->shape)
                                        : fibre_pixels(bank->fibre, descriptor.slot, bank->first_panel + i);
            if (dma.address)
                *(*next)++ =
                    (struct dma_transfer){descriptor.header, dma.header, dma.address, pixels, i, dma.buffer};
        }
        passed |= lane->position > position;
    }
    return passed;
}

size_t card_bank_take(struct card_bank *bank, struct dma_transfer *transfers, size_t capacity,
                      uint64_t *position)
{
    uint64_t published = fibre_published(bank->fibre);
    struct dma_transfer *next = transfers;
    for (uint64_t at = slowest_position(bank);
         at < published && offer(bank, at, &next, transfers + capacity);)
        at++;
    *position = slowest_position(bank);
    return (size_t)(next - transfers);
}
