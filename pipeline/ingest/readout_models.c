/* The card models at the end of a fibre, as a readout. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "firmware-models/model/card_bank.h"
#include "pipeline/ingest/readout.h"

struct models {
    struct readout readout;
    struct card_bank *bank;
};

static struct card_bank *bank_of(struct readout *readout)
{
    return ((struct models *)readout)->bank;
}

static enum status take(struct readout *readout, struct dma_transfer *transfers, size_t capacity,
                        size_t *count, uint64_t *position, struct error *error)
{
    (void)error;
    *count = card_bank_take(bank_of(readout), transfers, capacity, position);
    return STATUS_OK;
}

static enum status release(struct readout *readout, uint64_t position, struct error *error)
{
    (void)error;
    fibre_release(readout->settings.fibre, position);
    return STATUS_OK;
}

static enum status attach(struct readout *readout, struct error *error)
{
    const struct readout_settings *settings = &readout->settings;
    struct dma_engine *engine = &readout->engine;
    uint8_t *pool = settings->fibre->pool;
    TRY(device_acquire(settings->device, RESOURCE_SHARED, settings->fibre->pool_bytes, &pool, error));
    TRY(dma_engine_open(engine, readout, error));
    return settings->resident ? dma_engine_load_pool(engine, error) : STATUS_OK;
}

static enum status arm(struct readout *readout, struct error *error)
{
    for (uint32_t i = 0; i < readout->ring.cards; i++) {
        struct card_buffers own = readout_buffers(readout, i);
        TRY(card_arm(card_bank_card(bank_of(readout), i), &own, error));
    }
    return STATUS_OK;
}

static enum status poll_models(struct readout *readout, bool *busy, struct error *error)
{
    card_bank_set_time(bank_of(readout), clock_now());
    return dma_engine_poll(&readout->engine, busy, error);
}

static enum status free_buffer(struct readout *readout, uint32_t card, uint32_t buffer, struct error *error)
{
    return card_free_buffer(card_bank_card(bank_of(readout), card), buffer, error);
}

static void close_models(struct readout *readout)
{
    struct models *models = (struct models *)readout;
    struct error unused;
    for (uint32_t i = 0; models->bank && i < readout->ring.cards; i++)
        card_disarm(card_bank_card(models->bank, i), readout->ring.buffers, &unused);
    dma_engine_close(&readout->engine);
    card_bank_destroy(models->bank);
    free(models);
}

enum status readout_open_models(const struct readout_settings *settings, struct readout **readout,
                                struct error *error)
{
    static const struct readout_ops ops = {.attach = attach,
                                           .arm = arm,
                                           .poll = poll_models,
                                           .take = take,
                                           .release = release,
                                           .free = free_buffer,
                                           .close = close_models};
    if (settings->fibre->shape->numbering.is_fed && !settings->feed)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the emulator has --sink check and --link resident, and sends no frames; only a drp-gpu "
                    "with both can read it");
    struct models *models = calloc(1, sizeof *models);
    if (!models)
        return FAIL_NO_MEMORY(error);
    models->readout = readout_of(&ops, settings);
    *readout = &models->readout;
    snprintf(models->readout.route, sizeof models->readout.route, "the %s model",
             card_names[settings->model]);
    models->readout.ring.bus_width = card_type_of(settings->model)->bus_width;
    return card_bank_create(settings->fibre, settings->feed, settings->model, settings->first_panel,
                            settings->cards, &models->bank, error);
}
