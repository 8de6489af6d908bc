#include "pipeline/ingest/ingest.h"

#include "common/util.h"
#include "pipeline/chunk.h"

enum {
    HEADER_ROOM = 256 /* at least a bus width, and keeps the buffers aligned */
};

uint64_t ingest_buffer_bytes(const struct fibre_shape *shape)
{
    /* Kernels read whole chunks. */
    uint64_t pixel_bytes = round_up(fibre_panel_bytes(shape), CHUNK_VALUES * sizeof(uint16_t));
    return HEADER_ROOM +
           round_up(max_u64(fibre_payload_bytes(shape, pixel_bytes), fibre_payload_limit(shape)),
                    CARD_BUFFER_GRANULE);
}

enum status ingest_open(struct ingest *ingest, const struct pipeline_run *run, uint32_t buffers,
                        uint32_t batch, struct error *error)
{
    const struct fibre_shape *shape = &run->fibre->shared->shape;
    struct device *device = run->device;
    struct buffer_ring *ring = &ingest->ring;
    *ingest = (struct ingest){
        .device = device,
        .doorbells = DEVICE_CHOOSE(device, &cpu_doorbell_ops, &cuda_doorbell_ops),
        .ring = {.stride = ingest_buffer_bytes(shape),
                 .buffers = buffers,
                 .cards = run->constants->panels,
                 .line_bytes = shape->framing.line_bytes},
        .checker = {run->constants->panels, fibre_payload_limit(shape),
                    .line_bytes = shape->framing.line_bytes},
        .most = batch,
    };
    TRY(device_acquire(device, RESOURCE_MEMORY, ring->stride * buffers * ring->cards, &ring->memory, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof(struct frame_head) * batch * ring->cards,
                       &ingest->heads, error));
    TRY(device_acquire(device, RESOURCE_URGENT_QUEUE, 0, &ingest->queue, error));
    TRY(device_acquire(device, RESOURCE_MARK, 0, &ingest->scanned, error));
    TRY(card_bank_create(run->fibre, run->options->card, run->first_panel, ring->cards, &ingest->bank,
                         error));
    for (uint32_t i = 0; i < ring->cards; i++) {
        struct card *card = card_bank_card(ingest->bank, i);
        struct card_buffers own = {(uintptr_t)ring_buffer(ring, 0, i), ring->stride * ring->cards, buffers,
                                   ingest->checker.event_bytes};
        TRY(card_probe(card, &ring->bus_width, error));
        TRY(card_arm(card, &own, error));
    }
    return dma_engine_open(&ingest->engine, run, ingest->bank, ring, error);
}

void ingest_close(struct ingest *ingest)
{
    struct error unused;
    for (uint32_t i = 0; ingest->bank && i < ingest->ring.cards; i++)
        card_disarm(card_bank_card(ingest->bank, i), ingest->ring.buffers, &unused);
    dma_engine_close(&ingest->engine);
    card_bank_destroy(ingest->bank);
    ingest->bank = NULL;
}

static enum status start_scan(struct ingest *ingest, uint32_t room, struct error *error)
{
    /* A buffer that is still held has its old doorbell. */
    uint64_t unheld = ingest->ring.buffers - (ingest->taken - ingest->given_back);
    ingest->scanning = (uint32_t)min_u64(min_u64(ingest->most, room), unheld);
    if (!ingest->scanning)
        return STATUS_OK;
    ingest->bytes_fetched += sizeof(struct frame_head) * ingest->scanning * ingest->ring.cards;
    TRY(ingest->doorbells->scan(ingest->queue, &ingest->ring,
                                (uint32_t)(ingest->taken % ingest->ring.buffers), ingest->scanning,
                                ingest->heads, error));
    return ingest->device->ops->set_mark(ingest->queue, ingest->scanned, error);
}

static bool all_rang(const struct frame_head *heads, uint32_t cards)
{
    for (uint32_t card = 0; card < cards; card++)
        if (!heads[card].dma.bytes)
            return false;
    return true;
}

enum status ingest_take(struct ingest *ingest, uint32_t room, struct arrival *arrivals, uint32_t *count,
                        struct error *error)
{
    bool scanned = false;
    *count = 0;
    if (!ingest->scanning)
        TRY(start_scan(ingest, room, error));
    if (ingest->scanning)
        TRY(ingest->device->ops->test_mark(ingest->scanned, &scanned, error));
    if (!scanned)
        return STATUS_OK;

    const struct frame_head *heads = ingest->heads;
    for (; *count < ingest->scanning && all_rang(heads, ingest->ring.cards); heads += ingest->ring.cards)
        arrivals[(*count)++] = arrival_check(&ingest->checker, heads);
    ingest->scanning = 0;
    ingest->taken += *count;
    return STATUS_OK;
}

enum status ingest_clear_doorbells(struct ingest *ingest, struct device_queue *queue, uint64_t first,
                                   uint32_t count, struct error *error)
{
    return ingest->doorbells->clear(queue, &ingest->ring, (uint32_t)(first % ingest->ring.buffers), count,
                                    error);
}

enum status ingest_give_back(struct ingest *ingest, uint32_t count, struct error *error)
{
    uint32_t first = (uint32_t)(ingest->given_back % ingest->ring.buffers);
    for (uint32_t card = 0; card < ingest->ring.cards; card++) {
        struct card *owner = card_bank_card(ingest->bank, card);
        for (uint32_t i = 0; i < count; i++)
            TRY(card_free_buffer(owner, (first + i) % ingest->ring.buffers, error));
    }
    ingest->given_back += count;
    return STATUS_OK;
}
