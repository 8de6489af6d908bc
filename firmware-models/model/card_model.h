/* The model is one card's registers and DMA state machine. It decides what is written where and when, and
 * moves no bytes. A register access that breaks the handshake has the effect that it has on the card, and
 * also fails with a message that names the register. */
#pragma once

#include "firmware-models/card.h"
#include "firmware-models/dma.h"

struct card_model {
    struct card card; /* probed already. Its functions are all that ties a model to one process */
    struct card_type type;
    uint64_t now;         /* ns; the owner keeps it up to date */
    uint64_t bus_free_at; /* the time from which the PCIe bus is free */
    uint32_t next_buffer, free_count;
    bool is_free[CARD_MAX_BUFFERS];
    uint64_t freed_at[CARD_MAX_BUFFERS];
    uint32_t words[(REG_END - AXI_VERSION) / 4];
};

struct card_frame {
    uint32_t bytes;
    bool timed; /* subject to the card's bandwidth; not in lockstep */
    uint64_t arrival;
};

/* The payload goes to address + bus width, and then the header to the address. */
struct card_dma {
    uint64_t address;
    struct dma_header header;
    uint32_t buffer;
    bool is_discarded; /* writing was off */
};

/* These are chosen when the firmware is built. */
struct card_firmware {
    uint32_t version, max_buffers;
    bool routes_to_gpu; /* after reset */
};

void card_model_load(struct card_model *model, const struct card_type *type, struct card_firmware firmware);

/* A reset loads the newest firmware. */
void card_model_reset(struct card_model *model, const struct card_type *type);

enum status card_model_write(struct card_model *model, uint32_t offset, uint32_t value, struct error *error);

static inline uint32_t *card_model_word(struct card_model *model, uint32_t offset)
{
    return &model->words[(offset - AXI_VERSION) / 4];
}

static inline bool card_model_is_writing(struct card_model *model)
{
    return *card_model_word(model, REG_CONTROL) & model->card.layout.write_enable;
}

static inline uint32_t card_model_buffer_count(struct card_model *model)
{
    return (*card_model_word(model, REG_CONTROL) & model->card.layout.last_buffer) + 1;
}

/* The card is offered the oldest frame in its frame buffer. False means that the frame still waits. */
bool card_model_receive(struct card_model *model, const struct card_frame *frame, struct card_dma *dma);

/* The frame that was last received into `dma` goes on for so many more bytes. */
void card_model_continue(struct card_model *model, uint32_t bytes, struct card_dma *dma);

/* This makes the error for a doorbell that was still set when the card came to write it again. */
enum status card_model_stale_doorbell(uint32_t buffer, struct error *error);
