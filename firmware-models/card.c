#include "firmware-models/card.h"

static enum status set_address(struct card *card, uint32_t buffer, uint64_t address, struct error *error)
{
    uint32_t offset = card->layout.write_address + card->layout.address_stride * buffer;
    TRY(card->write(card, offset, (uint32_t)address, error));
    return card->write(card, offset + 4, (uint32_t)(address >> 32), error);
}

enum status card_core_version(struct card *card, uint32_t *version, struct error *error)
{
    uint32_t built_in;
    *version = 0;
    TRY(card->read(card, REG_GPU_PATH, &built_in, error));
    if (built_in == UINT32_MAX)
        return FAIL(error, STATUS_HOST, "GpuPath reads as all ones: the card does not answer on the bus");
    return built_in == 1 ? card->read(card, REG_CORE_VERSION, version, error) : STATUS_OK;
}

enum status card_probe(struct card *card, struct error *error)
{
    const struct core_layout *layout = &card->layout;
    uint32_t version, most, settings;
    TRY(card_core_version(card, &version, error));
    card->unknown_version = version > CARD_CORE_VERSION ? version : 0;
    card->layout = core_layout_of(card->unknown_version ? 0 : version);
    if (!layout->version)
        return STATUS_OK;
    TRY(card->read(card, layout->max_buffers, &most, error));
    TRY(card->read(card, REG_BUS_SETTINGS, &settings, error));
    card->max_buffers = most >> layout->max_buffers_shift & layout->max_buffers_mask;
    card->bus_width = settings >> BUS_WIDTH_SHIFT & 0xFF;
    if (card->max_buffers < 1 || card->max_buffers > layout->most_buffers)
        return FAIL(error, STATUS_HOST, "MaxBuffers is %u; version %u has 1 to %u", card->max_buffers,
                    version, layout->most_buffers);
    if (card->bus_width < 16 || card->bus_width % 16)
        return FAIL(error, STATUS_HOST, "BusSettings gives a bus width of %u bytes, not a multiple of 16",
                    card->bus_width);
    return STATUS_OK;
}

enum status card_route(struct card *card, bool to_gpu, struct error *error)
{
    return card->layout.has_route ? card->write(card, REG_ROUTE_TO_GPU, to_gpu, error) : STATUS_OK;
}

enum status card_arm(struct card *card, const struct card_buffers *buffers, struct error *error)
{
    const struct core_layout *layout = &card->layout;
    if (buffers->count < 1 || buffers->count > card->max_buffers)
        return FAIL(error, STATUS_BAD_INPUT, "%u buffers: MaxBuffers allows 1 to %u", buffers->count,
                    card->max_buffers);
    TRY(card->write(card, REG_CONTROL, 0, error));
    for (uint32_t i = 0; i < (layout->limit_stride ? buffers->count : 1); i++)
        TRY(card->write(card, layout->payload_limit + layout->limit_stride * i, buffers->payload_limit,
                        error));
    for (uint32_t i = 0; buffers->first_address && i < buffers->count; i++)
        TRY(set_address(card, i, buffers->first_address + i * buffers->stride, error));
    TRY(card->write(card, REG_CONTROL, buffers->count - 1, error));
    for (uint32_t i = 0; i < buffers->count; i++)
        TRY(card_free_buffer(card, i, error));
    TRY(card_route(card, true, error));
    return card->write(card, REG_CONTROL, (buffers->count - 1) | layout->write_enable, error);
}

enum status card_disarm(struct card *card, uint32_t buffers, struct error *error)
{
    TRY(card->write(card, REG_CONTROL, 0, error));
    TRY(card_route(card, false, error));
    for (uint32_t i = 0; i < buffers; i++)
        TRY(set_address(card, i, 0, error));
    return STATUS_OK;
}
