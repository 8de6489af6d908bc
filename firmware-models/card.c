#include "firmware-models/card.h"

static enum status set_address(struct card *card, uint32_t buffer, uint64_t address, struct error *error)
{
    TRY(card->write(card, REG_WRITE_ADDRESS + 8 * buffer, (uint32_t)address, error));
    return card->write(card, REG_WRITE_ADDRESS + 8 * buffer + 4, (uint32_t)(address >> 32), error);
}

enum status card_probe(struct card *card, uint32_t *bus_width, struct error *error)
{
    uint32_t version, settings;
    TRY(card->read(card, REG_CORE_VERSION, &version, error));
    if (version != CARD_CORE_VERSION)
        return FAIL(error, STATUS_HOST, "CoreVersion is %u; only %d is supported", version,
                    CARD_CORE_VERSION);
    TRY(card->read(card, REG_BUS_SETTINGS, &settings, error));
    *bus_width = settings >> BUS_WIDTH_SHIFT & 0xFF;
    return STATUS_OK;
}

enum status card_arm(struct card *card, const struct card_buffers *buffers, struct error *error)
{
    uint32_t most;
    TRY(card->read(card, REG_MAX_BUFFERS, &most, error));
    if (buffers->count < 1 || buffers->count > most)
        return FAIL(error, STATUS_BAD_INPUT, "%u buffers: MaxBuffers allows 1 to %u", buffers->count, most);
    TRY(card->write(card, REG_CONTROL, 0, error));
    TRY(card->write(card, REG_PAYLOAD_LIMIT, buffers->payload_limit, error));
    for (uint32_t i = 0; i < buffers->count; i++)
        TRY(set_address(card, i, buffers->first_address + i * buffers->stride, error));
    TRY(card->write(card, REG_CONTROL, buffers->count - 1, error));
    for (uint32_t i = 0; i < buffers->count; i++)
        TRY(card_free_buffer(card, i, error));
    TRY(card->write(card, REG_ROUTE_TO_GPU, 1, error));
    return card->write(card, REG_CONTROL, (buffers->count - 1) | CONTROL_WRITE_ENABLE, error);
}

enum status card_disarm(struct card *card, uint32_t buffers, struct error *error)
{
    TRY(card->write(card, REG_CONTROL, 0, error));
    for (uint32_t i = 0; i < buffers; i++)
        TRY(set_address(card, i, 0, error));
    return STATUS_OK;
}
