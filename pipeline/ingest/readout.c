#include "pipeline/ingest/readout.h"

#include "common/base/util.h"

struct readout readout_of(const struct readout_ops *ops, const struct readout_settings *settings)
{
    const struct framing framing = settings->fibre ? settings->fibre->shape->framing : (struct framing){0};
    return (struct readout){
        .ops = ops,
        .settings = *settings,
        .doorbells = DEVICE_CHOOSE(settings->device, &cpu_doorbell_ops, &cuda_doorbell_ops),
        .ring = {.cards = settings->cards,
                 .line_bytes = framing.line_bytes,
                 .lead_bytes = batcher_lead_bytes(&framing)},
        .most_buffers = CARD_MAX_BUFFERS,
    };
}

uint32_t readout_payload_limit(const struct readout *readout)
{
    return (uint32_t)round_up(readout->frame_bytes, readout->ring.bus_width);
}

struct card_buffers readout_buffers(const struct readout *readout, uint32_t card)
{
    const struct buffer_ring *ring = &readout->ring;
    return (struct card_buffers){(uintptr_t)ring_buffer(ring, 0, card), ring->stride * ring->cards,
                                 ring->buffers, readout_payload_limit(readout)};
}

enum status readout_open(const struct readout_settings *settings, struct readout **readout,
                         struct error *error)
{
    *readout = NULL;
    if (settings->paths && settings->paths[0])
        return readout_open_cards(settings, readout, error);
    return readout_open_models(settings, readout, error);
}

void readout_close(struct readout *readout)
{
    if (readout)
        readout->ops->close(readout);
}

uint64_t readout_stride(uint64_t frame_bytes)
{
    return round_up(CARD_WIDEST_BUS + frame_bytes, CARD_BUFFER_GRANULE);
}

enum status readout_allocate(struct readout *readout, uint32_t buffers, uint64_t stride, uint32_t frame_bytes,
                             struct error *error)
{
    struct buffer_ring *ring = &readout->ring;
    if (buffers < 1 || buffers > readout->most_buffers)
        return FAIL(error, STATUS_BAD_INPUT, "%u buffers: MaxBuffers allows 1 to %u", buffers,
                    readout->most_buffers);
    ring->buffers = buffers;
    ring->stride = stride;
    readout->frame_bytes = frame_bytes;
    /* The driver refuses a buffer that does not start on a granule, and no allocator promises that. */
    uint64_t bytes = stride * buffers * ring->cards + CARD_BUFFER_GRANULE;
    TRY(device_acquire(readout->settings.device, RESOURCE_MEMORY, bytes, &readout->allocation, error));
    ring->memory = readout->allocation + -(uintptr_t)readout->allocation % CARD_BUFFER_GRANULE;
    return readout->ops->attach(readout, error);
}

void readout_start(struct readout *readout)
{
    struct fibre *fibre = readout->settings.fibre;
    if (fibre)
        fibre_start(fibre,
                    card_pause_depth(card_type_of(readout->settings.model),
                                     fibre_payload_bytes(fibre->shape, fibre_panel_bytes(fibre->shape))));
}

void readout_finish(struct readout *readout)
{
    if (readout->settings.fibre)
        fibre_finish(readout->settings.fibre);
}

static enum status check_emulator(const struct fibre *fibre, struct error *error)
{
    if (!fibre || !fibre_peer_gone(fibre))
        return STATUS_OK;
    uint64_t published = fibre_published(fibre);
    if (published && timing_service(&fibre_peek(fibre, published - 1)->header) == TRANSITION_UNCONFIGURE)
        return STATUS_OK;
    return FAIL(error, STATUS_HOST, "the emulator went away in the middle of the run");
}

enum status readout_check(struct readout *readout, struct error *error)
{
    TRY(check_emulator(readout->settings.fibre, error));
    return readout->ops->check ? readout->ops->check(readout, error) : STATUS_OK;
}

enum status readout_clear(struct readout *readout, struct device_queue *queue, uint32_t first, uint32_t count,
                          struct error *error)
{
    return readout->doorbells->clear(queue, &readout->ring, first, count, error);
}

enum status readout_free(struct readout *readout, uint32_t first, uint32_t count, struct error *error)
{
    for (uint32_t card = 0; card < readout->ring.cards; card++)
        for (uint32_t i = 0; i < count; i++)
            TRY(readout->ops->free(readout, card, (first + i) % readout->ring.buffers, error));
    return STATUS_OK;
}
