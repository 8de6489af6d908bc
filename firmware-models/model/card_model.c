#include "firmware-models/model/card_model.h"

#include "common/base/util.h"

static uint32_t address_register(const struct card_model *model, uint32_t buffer)
{
    return model->card.layout.write_address + model->card.layout.address_stride * buffer;
}

static uint32_t limit_register(const struct card_model *model, uint32_t buffer)
{
    return model->card.layout.payload_limit + model->card.layout.limit_stride * buffer;
}

static uint64_t address_of(struct card_model *model, uint32_t buffer)
{
    return load_u64(card_model_word(model, address_register(model, buffer)));
}

static enum status complain(uint32_t version, uint32_t offset, const char *cause, struct error *error)
{
    const struct register_entry *entry = register_at(version, offset);
    if (!entry)
        return FAIL(error, STATUS_WRONG_DATA, "register 0x%05X: %s", offset, cause);
    if (entry->count == 1)
        return FAIL(error, STATUS_WRONG_DATA, "register %s (0x%05X): %s", entry->name, offset, cause);
    uint32_t buffer = (offset - entry->offset) / entry->stride;
    return FAIL(error, STATUS_WRONG_DATA, "register %s[%u] (0x%05X): %s", entry->name, buffer, offset, cause);
}

static uint32_t version_of(const struct card_model *model)
{
    return model->card.layout.version;
}

enum status card_model_stale_doorbell(uint32_t buffer, struct error *error)
{
    return complain(CARD_CORE_VERSION, REG_FREE_LIST + 4 * buffer,
                    "the buffer was freed before its doorbell was zeroed, and the card has overwritten it",
                    error);
}

static enum status free_buffer(struct card_model *model, uint32_t offset, struct error *error)
{
    uint32_t buffer = (offset - model->card.layout.free_list) / 4;
    bool was_free = model->is_free[buffer];
    if (!was_free) {
        model->is_free[buffer] = true;
        model->freed_at[buffer] = model->now;
        model->free_count++;
    }
    if (card_model_is_writing(model) && was_free)
        return complain(version_of(model), offset, "the buffer is free already", error);
    if (card_model_is_writing(model) && buffer >= card_model_buffer_count(model))
        return complain(version_of(model), offset, "Control counts fewer buffers", error);
    return STATUS_OK;
}

static enum status check_set_up(struct card_model *model, struct error *error)
{
    if (!*card_model_word(model, REG_ROUTE_TO_GPU))
        return complain(version_of(model), REG_ROUTE_TO_GPU,
                        "frames go to the CPU, but writing to the GPU is on", error);
    for (uint32_t i = 0; i < card_model_buffer_count(model); i++) {
        uint64_t address = address_of(model, i);
        if (*card_model_word(model, limit_register(model, i)) <= 1)
            return complain(version_of(model), limit_register(model, i), "not set when writing was turned on",
                            error);
        if (!address || address % model->type.bus_width)
            return complain(
                version_of(model), address_register(model, i),
                address ? "not a multiple of the bus width" : "not set when writing was turned on", error);
    }
    if (!model->is_free[0])
        return complain(version_of(model), model->card.layout.free_list,
                        "not written before writing was turned on: the card would wait for ever", error);
    return STATUS_OK;
}

static enum status control_written(struct card_model *model, uint32_t before, struct error *error)
{
    *card_model_word(model, REG_STILL_ENABLED) = card_model_is_writing(model);
    if (!card_model_is_writing(model)) {
        model->next_buffer = 0;
        return STATUS_OK;
    }
    if (!(before & model->card.layout.write_enable))
        return check_set_up(model, error);
    if ((before & model->card.layout.last_buffer) + 1 != card_model_buffer_count(model))
        return complain(version_of(model), REG_CONTROL, "the buffer count changed while writing was on",
                        error);
    return STATUS_OK;
}

static void clear_counters(struct card_model *model)
{
    *card_model_word(model, REG_FRAMES_RECEIVED) = 0;
    *card_model_word(model, REG_WRITE_ERRORS) = 0;
    *card_model_word(model, REG_LAST_WRITE_ERROR) = 0;
    *card_model_word(model, REG_FEWEST_FREE) = model->free_count;
}

enum status card_model_write(struct card_model *model, uint32_t offset, uint32_t value, struct error *error)
{
    const struct core_layout *layout = &model->card.layout;
    /* The one register that is written for every frame comes before the table. */
    if (offset - layout->free_list < 4 * layout->most_buffers && offset % 4 == 0)
        return free_buffer(model, offset, error);

    const struct register_entry *entry = register_at(version_of(model), offset);
    if (!entry || !(entry->access & REGISTER_WRITE))
        return complain(version_of(model), offset, entry ? "it is read-only" : "bus decode error", error);
    uint32_t before = *card_model_word(model, offset);
    *card_model_word(model, offset) = (before & ~entry->writable) | (value & entry->writable);
    switch (entry->offset) {
    case REG_CONTROL:
        return control_written(model, before, error);
    case REG_CLEAR_COUNTERS:
        if (value & 1)
            clear_counters(model);
        return STATUS_OK;
    case REG_PAYLOAD_LIMIT:
        *card_model_word(model, offset) = value ? value : 1;
        return STATUS_OK;
    case REG_ROUTE_TO_GPU:
    case REG_WRITE_ADDRESS:
    case REG_OLD_WRITE_ADDRESS:
        if (card_model_is_writing(model) && *card_model_word(model, offset) != before)
            return complain(version_of(model), offset, "changed while writing was on", error);
        return STATUS_OK;
    default:
        return STATUS_OK;
    }
}

static enum status write_register(struct card *card, uint32_t offset, uint32_t value, struct error *error)
{
    return card_model_write((struct card_model *)card, offset, value, error);
}

static enum status read_register(struct card *card, uint32_t offset, uint32_t *value, struct error *error)
{
    struct card_model *model = (struct card_model *)card;
    const struct register_entry *entry = register_at(version_of(model), offset);
    if (!entry || !(entry->access & REGISTER_READ))
        return complain(version_of(model), offset, entry ? "it is write-only" : "bus decode error", error);
    *value = *card_model_word(model, offset);
    return STATUS_OK;
}

void card_model_load(struct card_model *model, const struct card_type *type, struct card_firmware firmware)
{
    const struct core_layout layout = core_layout_of(firmware.version);
    memset(model, 0, sizeof *model);
    model->card = (struct card){read_register, write_register, layout, firmware.max_buffers,
                                .bus_width = type->bus_width};
    model->type = *type;
    for (const struct register_entry *entry = register_table; entry->name; entry++)
        if (register_exists(entry, firmware.version))
            *card_model_word(model, entry->offset) = entry->reset;
    *card_model_word(model, REG_GPU_PATH) = firmware.version != 0;
    *card_model_word(model, REG_CORE_VERSION) = firmware.version;
    *card_model_word(model, REG_ROUTE_TO_GPU) = firmware.version && firmware.routes_to_gpu;
    *card_model_word(model, layout.max_buffers) |= firmware.max_buffers << layout.max_buffers_shift;
    *card_model_word(model, REG_DMA_LANES) = type->lanes;
    *card_model_word(model, REG_HARDWARE_TYPE) = type->hardware_type;
    *card_model_word(model, REG_BUS_SHAPE) |= type->bus_width << BUS_WIDTH_SHIFT;
    *card_model_word(model, REG_BUS_SETTINGS) |= type->bus_width << BUS_WIDTH_SHIFT;
}

void card_model_reset(struct card_model *model, const struct card_type *type)
{
    card_model_load(model, type, (struct card_firmware){CARD_CORE_VERSION, CARD_MAX_BUFFERS, false});
}

/* The transfer is timed from when the real card could have begun it, so the model loses no bandwidth when its
 * owner polls late. */
static bool transfer_is_over(struct card_model *model, const struct card_frame *frame)
{
    uint64_t start =
        max_u64(max_u64(model->bus_free_at, frame->arrival), model->freed_at[model->next_buffer]);
    uint64_t end = start + (uint64_t)(frame->bytes / model->type.bytes_per_ns) + 1;
    if (end > model->now)
        return false;
    model->bus_free_at = end;
    return true;
}

void card_model_continue(struct card_model *model, uint32_t bytes, struct card_dma *dma)
{
    if (dma->is_discarded || dma->header.status & DMA_OVERFLOW)
        return;
    uint32_t limit =
        card_usable_limit(model->type.bus_width, *card_model_word(model, limit_register(model, dma->buffer)));
    if ((uint64_t)dma->header.bytes + bytes <= limit) {
        dma->header.bytes += bytes;
        return;
    }
    dma->header =
        (struct dma_header){dma->header.status | DMA_OVERFLOW, (uint32_t)max_u64(limit, dma->header.bytes)};
    *card_model_word(model, REG_WRITE_ERRORS) += *card_model_word(model, REG_WRITE_ERRORS) != UINT32_MAX;
    *card_model_word(model, REG_LAST_WRITE_ERROR) = DMA_OVERFLOW;
}

bool card_model_receive(struct card_model *model, const struct card_frame *frame, struct card_dma *dma)
{
    if (!card_model_is_writing(model)) {
        ++*card_model_word(model, REG_FRAMES_RECEIVED);
        *dma = (struct card_dma){.address = address_of(model, 0), .is_discarded = true};
        return true;
    }
    uint32_t buffer = model->next_buffer;
    if (!model->is_free[buffer] || (frame->timed && !transfer_is_over(model, frame)))
        return false;
    model->is_free[buffer] = false;
    model->next_buffer = buffer + 1 < card_model_buffer_count(model) ? buffer + 1 : 0;
    *card_model_word(model, REG_FEWEST_FREE) =
        (uint32_t)min_u64(*card_model_word(model, REG_FEWEST_FREE), --model->free_count);
    ++*card_model_word(model, REG_FRAMES_RECEIVED);

    *dma = (struct card_dma){address_of(model, buffer), {DMA_START_OF_FRAME, 0}, .buffer = buffer};
    card_model_continue(model, frame->bytes, dma);
    return true;
}
