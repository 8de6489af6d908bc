/* The mapped BAR0 of a served card. Offsets that the model lacks are plain memory. */
#include <string.h>

#include "common/base/log.h"
#include "firmware-models/served/served_card.h"

/* A write-only word holds this, so that a store of any other value shows, also one of a single byte. */
#define UNWRITTEN 0xDEC0DEA5u

enum {
    MOST_COMPLAINTS = 10,
    BUILD_STRING = AXI_VERSION + 0x800,
};

static uint32_t version_of(const struct served_card *card)
{
    return card->state->settings.firmware.version;
}

void served_complain(struct served_card *card, const char *message)
{
    if (card->state->complaints++ < MOST_COMPLAINTS)
        log_line("%s", message);
}

static void write_model(struct served_card *card, uint32_t offset, uint32_t value, bool quietly)
{
    struct served_state *state = card->state;
    const uint32_t buffer = (offset - state->model.card.layout.free_list) / 4;
    const bool frees_again = buffer < card_model_buffer_count(&state->model) && state->model.is_free[buffer];
    struct error error;
    if (card_model_write(&state->model, offset, value, &error) && !quietly) {
        if (frees_again)
            state->held_complaint = error;
        else
            served_complain(card, error.message);
    }
    if (!card_model_is_writing(&state->model))
        state->held_complaint.message[0] = '\0';
}

void served_write_register(struct served_card *card, uint32_t offset, uint32_t value, bool by_driver)
{
    const struct register_entry *entry = register_at(version_of(card), offset);
    if (entry)
        write_model(card, offset, value, by_driver);
    if (!entry || entry->access & REGISTER_READ)
        *served_register(card, offset) = entry ? *card_model_word(&card->state->model, offset) : value;
}

/* `stored` is what the word held when it was read; a later store stays for the next look. */
static void take_store(struct served_card *card, uint32_t offset, uint32_t stored)
{
    write_model(card, offset, stored, false);
    __atomic_compare_exchange_n(served_register(card, offset), &stored,
                                *card_model_word(&card->state->model, offset), false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
}

static void take_stores_to(struct served_card *card, const struct register_entry *entry)
{
    uint32_t *mapped = served_register(card, entry->offset);
    const uint32_t *known = card_model_word(&card->state->model, entry->offset);
    const uint32_t step = entry->stride / 4, end = entry->count * step;
    const bool readable = entry->access & REGISTER_READ;
    for (uint32_t word = 0; word < entry->words; word++) {
        for (uint32_t at = word; at < end; at += step) {
            uint32_t stored = __atomic_load_n(&mapped[at], __ATOMIC_ACQUIRE);
            if (stored == (readable ? known[at] : UNWRITTEN))
                continue;
            if (readable)
                take_store(card, entry->offset + 4 * at, stored);
            else
                write_model(card, entry->offset + 4 * at,
                            __atomic_exchange_n(&mapped[at], UNWRITTEN, __ATOMIC_ACQUIRE), false);
        }
    }
}

/* The order of the stores is lost, so writing goes off before the others and on after them. */
void served_take_stores(struct served_card *card)
{
    struct card_model *model = &card->state->model;
    uint32_t control = __atomic_load_n(served_register(card, REG_CONTROL), __ATOMIC_ACQUIRE);
    bool changed = version_of(card) && control != *card_model_word(model, REG_CONTROL);
    bool on = control & model->card.layout.write_enable;
    if (changed && !on)
        take_store(card, REG_CONTROL, control);
    for (const struct register_entry *entry = register_table; entry->name; entry++)
        if (entry->access & REGISTER_WRITE && entry->offset != REG_CONTROL &&
            register_exists(entry, version_of(card)))
            take_stores_to(card, entry);
    if (changed && on)
        take_store(card, REG_CONTROL, control);
}

void served_show_registers(struct served_card *card)
{
    for (const struct register_entry *entry = register_table; entry->name; entry++)
        if (entry->access == REGISTER_READ && register_exists(entry, version_of(card)))
            *served_register(card, entry->offset) = *card_model_word(&card->state->model, entry->offset);
}

void served_reset_registers(struct served_card *card)
{
    static const char build[] = "beamrig card model";
    memcpy(served_register(card, BUILD_STRING), build, sizeof build);
    for (const struct register_entry *entry = register_table; entry->name; entry++)
        for (uint32_t i = 0; register_exists(entry, version_of(card)) && i < entry->count; i++)
            *served_register(card, entry->offset + i * entry->stride) =
                entry->access & REGISTER_READ ? *card_model_word(&card->state->model, entry->offset)
                                              : UNWRITTEN;
}
