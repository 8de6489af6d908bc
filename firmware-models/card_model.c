#include "firmware-models/card_model.h"

#include "common/util.h"

static uint32_t *word(struct card_model *model, uint32_t offset)
{
    return &model->words[(offset - AXI_VERSION) / 4];
}

static bool is_writing(struct card_model *model)
{
    return *word(model, REG_CONTROL) & CONTROL_WRITE_ENABLE;
}

static uint32_t buffer_count(struct card_model *model)
{
    return (*word(model, REG_CONTROL) & CONTROL_LAST_BUFFER) + 1;
}

static uint64_t address_of(struct card_model *model, uint32_t buffer)
{
    return load_u64(word(model, REG_WRITE_ADDRESS + 8 * buffer));
}

static enum status complain(uint32_t offset, const char *cause, struct error *error)
{
    const struct register_entry *entry = register_at(offset);
    if (!entry)
        return FAIL(error, STATUS_WRONG_DATA, "register 0x%05X: %s", offset, cause);
    if (entry->words == 1)
        return FAIL(error, STATUS_WRONG_DATA, "register %s (0x%05X): %s", entry->name, offset, cause);
    uint32_t buffer = (offset - entry->offset) / (4 * entry->words / CARD_MAX_BUFFERS);
    return FAIL(error, STATUS_WRONG_DATA, "register %s[%u] (0x%05X): %s", entry->name, buffer, offset, cause);
}

enum status card_model_stale_doorbell(uint32_t buffer, struct error *error)
{
    return complain(REG_FREE_LIST + 4 * buffer,
                    "the buffer was freed before its doorbell was zeroed, and the card has overwritten it",
                    error);
}

static enum status free_buffer(struct card_model *model, uint32_t offset, struct error *error)
{
    uint32_t buffer = (offset - REG_FREE_LIST) / 4;
    bool was_free = model->is_free[buffer];
    if (!was_free) {
        model->is_free[buffer] = true;
        model->freed_at[buffer] = model->now;
        model->free_count++;
    }
    if (is_writing(model) && was_free)
        return complain(offset, "the buffer is free already", error);
    if (is_writing(model) && buffer >= buffer_count(model))
        return complain(offset, "Control counts fewer buffers", error);
    return STATUS_OK;
}

static enum status check_set_up(struct card_model *model, struct error *error)
{
    if (*word(model, REG_PAYLOAD_LIMIT) == 1)
        return complain(REG_PAYLOAD_LIMIT, "not set when writing was turned on", error);
    if (!*word(model, REG_ROUTE_TO_GPU))
        return complain(REG_ROUTE_TO_GPU, "frames go to the CPU, but writing to the GPU is on", error);
    for (uint32_t i = 0; i < buffer_count(model); i++) {
        uint64_t address = address_of(model, i);
        if (!address || address % model->type->bus_width)
            return complain(
                REG_WRITE_ADDRESS + 8 * i,
                address ? "not a multiple of the bus width" : "not set when writing was turned on", error);
    }
    if (!model->is_free[0])
        return complain(REG_FREE_LIST,
                        "not written before writing was turned on: the card would wait for ever", error);
    return STATUS_OK;
}

static enum status control_written(struct card_model *model, uint32_t before, struct error *error)
{
    if (!is_writing(model)) {
        model->next_buffer = 0;
        return STATUS_OK;
    }
    if (!(before & CONTROL_WRITE_ENABLE))
        return check_set_up(model, error);
    if ((before & CONTROL_LAST_BUFFER) + 1 != buffer_count(model))
        return complain(REG_CONTROL, "the buffer count changed while writing was on", error);
    return STATUS_OK;
}

static void clear_counters(struct card_model *model)
{
    *word(model, REG_FRAMES_RECEIVED) = 0;
    *word(model, REG_WRITE_ERRORS) = 0;
    *word(model, REG_LAST_WRITE_ERROR) = 0;
    *word(model, REG_FEWEST_FREE) = model->free_count;
}

static enum status write_register(struct card *card, uint32_t offset, uint32_t value, struct error *error)
{
    struct card_model *model = (struct card_model *)card;
    /* The one register that is written for every frame comes before the table. */
    if (offset - REG_FREE_LIST < 4 * CARD_MAX_BUFFERS && offset % 4 == 0)
        return free_buffer(model, offset, error);

    const struct register_entry *entry = register_at(offset);
    if (!entry || !(entry->access & REGISTER_WRITE))
        return complain(offset, entry ? "it is read-only" : "bus decode error", error);
    uint32_t before = *word(model, offset);
    *word(model, offset) = (before & ~entry->writable) | (value & entry->writable);
    switch (entry->offset) {
    case REG_CONTROL:
        return control_written(model, before, error);
    case REG_CLEAR_COUNTERS:
        if (value & 1)
            clear_counters(model);
        return STATUS_OK;
    case REG_PAYLOAD_LIMIT:
        *word(model, offset) = value ? value : 1;
        return STATUS_OK;
    case REG_ROUTE_TO_GPU:
    case REG_WRITE_ADDRESS:
        if (is_writing(model) && *word(model, offset) != before)
            return complain(offset, "changed while writing was on", error);
        return STATUS_OK;
    default:
        return STATUS_OK;
    }
}

static enum status read_register(struct card *card, uint32_t offset, uint32_t *value, struct error *error)
{
    const struct register_entry *entry = register_at(offset);
    if (!entry || !(entry->access & REGISTER_READ))
        return complain(offset, entry ? "it is write-only" : "bus decode error", error);
    *value = *word((struct card_model *)card, offset);
    return STATUS_OK;
}

void card_model_reset(struct card_model *model, const struct card_type *type)
{
    memset(model, 0, sizeof *model);
    model->card = (struct card){read_register, write_register};
    model->type = type;
    for (const struct register_entry *entry = register_table; entry->name; entry++)
        *word(model, entry->offset) = entry->reset;
    *word(model, REG_DMA_LANES) = type->lanes;
    *word(model, REG_HARDWARE_TYPE) = type->hardware_type;
    *word(model, REG_BUS_SHAPE) |= type->bus_width << BUS_WIDTH_SHIFT;
    *word(model, REG_BUS_SETTINGS) |= type->bus_width << BUS_WIDTH_SHIFT;
}

/* The transfer is timed from when the real card could have begun it, so the model loses no bandwidth when its
 * owner polls late. */
static bool transfer_is_over(struct card_model *model, const struct card_frame *frame)
{
    uint64_t start = max_u64(max_u64(model->link_idle, frame->arrival), model->freed_at[model->next_buffer]);
    uint64_t end = start + (uint64_t)(frame->bytes / model->type->bytes_per_ns) + 1;
    if (end > model->now)
        return false;
    model->link_idle = end;
    return true;
}

bool card_model_receive(struct card_model *model, const struct card_frame *frame, struct card_dma *dma)
{
    if (!is_writing(model)) {
        ++*word(model, REG_FRAMES_RECEIVED);
        *dma = (struct card_dma){.address = address_of(model, 0)};
        return true;
    }
    uint32_t buffer = model->next_buffer;
    if (!model->is_free[buffer] || (frame->timed && !transfer_is_over(model, frame)))
        return false;
    model->is_free[buffer] = false;
    model->next_buffer = buffer + 1 < buffer_count(model) ? buffer + 1 : 0;
    *word(model, REG_FEWEST_FREE) = (uint32_t)min_u64(*word(model, REG_FEWEST_FREE), --model->free_count);
    ++*word(model, REG_FRAMES_RECEIVED);

    *dma = (struct card_dma){address_of(model, buffer), {DMA_START_OF_FRAME, frame->bytes}, buffer};
    if (frame->bytes > *word(model, REG_PAYLOAD_LIMIT)) {
        dma->header.status |= DMA_OVERFLOW;
        dma->header.bytes = *word(model, REG_PAYLOAD_LIMIT);
        *word(model, REG_WRITE_ERRORS) += *word(model, REG_WRITE_ERRORS) != UINT32_MAX;
        *word(model, REG_LAST_WRITE_ERROR) = DMA_OVERFLOW;
    }
    return true;
}

uint32_t card_model_pause_depth(const struct card_model *model, uint64_t frame_bytes)
{
    return (uint32_t)divide_up(model->type->frame_slots / 2, divide_up(frame_bytes, model->type->slot_bytes));
}
