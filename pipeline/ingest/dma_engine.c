#include "pipeline/ingest/dma_engine.h"

#include <stdlib.h>

#include "common/base/util.h"
#include "firmware-models/model/card_model.h"
#include "pipeline/ingest/readout.h"

/* Enough that the gap between two copies is lost in their length. */
#define SUBMISSION_BYTES (32 * MIB)

enum {
    MOST_TRANSFERS = 8192
};

static uint8_t *pixels_in(const struct dma_engine *engine, uint32_t buffer, uint32_t card)
{
    return ring_buffer(&engine->ring, buffer, card) + engine->ring.bus_width + engine->ring.lead_bytes +
           sizeof(struct timing_header);
}

static enum status flush_copy(struct dma_engine *engine, struct device_copy *copy, struct error *error)
{
    if (copy->rows)
        TRY(engine->device->ops->copy(engine->copy_queue, copy, error));
    engine->readout->bytes_moved +=
        engine->resident || engine->readout->settings.feed ? 0 : copy->rows * copy->width;
    copy->rows = 0;
    return STATUS_OK;
}

/* Frames that follow each other in the pool and in the ring become rows of one copy. */
static enum status add_copy(struct dma_engine *engine, struct device_copy *copy, uint32_t buffer,
                            uint32_t card, const uint8_t *pixels, size_t bytes, struct error *error)
{
    uint8_t *to = pixels_in(engine, buffer, card);
    if (engine->resident) {
        const uint8_t **held = &engine->resident[(size_t)buffer * engine->ring.cards + card];
        const struct fibre *fibre = engine->readout->settings.fibre;
        const struct fibre_shape *shape = fibre->shape;
        if (*held == pixels)
            return STATUS_OK;
        bool lasting = bytes == fibre_panel_bytes(shape) && pixels < fibre_pixels(fibre, shape->slots, 0);
        *held = lasting ? pixels : NULL;
        if (!lasting) {
            engine->readout->bytes_moved += bytes;
            return engine->device->ops->copy(engine->copy_queue,
                                             &(struct device_copy){to, pixels, bytes, .rows = 1}, error);
        }
        pixels = engine->pool + (pixels - fibre->pool);
    }
    const uint8_t *first = copy->from;
    /* Rows must not overlap, as those of oversize frames would. */
    if (copy->rows == 1 && pixels >= first + bytes && pixels - first < INT32_MAX)
        copy->from_stride = (size_t)(pixels - first);
    if (!copy->rows || bytes != copy->width || to != (uint8_t *)copy->to + copy->rows * copy->to_stride ||
        pixels != first + copy->rows * copy->from_stride) {
        TRY(flush_copy(engine, copy, error));
        *copy = (struct device_copy){to, pixels, bytes, 0, engine->ring.stride, bytes};
    }
    copy->rows++;
    return STATUS_OK;
}

enum status dma_engine_load_pool(struct dma_engine *engine, struct error *error)
{
    const struct fibre *fibre = engine->readout->settings.fibre;
    const uint32_t first_panel = engine->readout->settings.first_panel;
    const struct fibre_shape *shape = fibre->shape;
    struct device_copy copy = {0};
    engine->resident = calloc((size_t)engine->ring.buffers * engine->ring.cards, sizeof *engine->resident);
    if (!engine->resident)
        return FAIL_NO_MEMORY(error);
    engine->pool = fibre->pool;
    if (engine->device->kind != BACKEND_CPU)
        TRY(device_upload(engine->device, fibre->pool,
                          (size_t)(fibre_pixels(fibre, shape->slots, 0) - fibre->pool), &engine->pool,
                          error));
    for (uint32_t event = 0; event < engine->ring.buffers; event++)
        for (uint32_t card = 0; card < engine->ring.cards; card++)
            TRY(add_copy(engine, &copy, (event + FIBRE_OPENING_TRANSITIONS) % engine->ring.buffers, card,
                         fibre_pixels(fibre, event % shape->slots, first_panel + card),
                         fibre_panel_bytes(shape), error));
    TRY(flush_copy(engine, &copy, error));
    return engine->device->ops->finish(engine->copy_queue, error);
}

enum status dma_engine_open(struct dma_engine *engine, struct readout *readout, struct error *error)
{
    struct device *device = readout->settings.device;
    uint64_t frames = SUBMISSION_BYTES / readout->frame_bytes;
    *engine = (struct dma_engine){
        .readout = readout,
        .device = device,
        .ring = readout->ring,
        .capacity = readout->settings.resident ? MOST_TRANSFERS : clamp_u64(frames, 1, MOST_TRANSFERS),
    };
    TRY(device_acquire(device, RESOURCE_QUEUE, 0, &engine->copy_queue, error));
    TRY(device_acquire(device, RESOURCE_URGENT_QUEUE, 0, &engine->doorbell_queue, error));
    TRY(device_acquire(device, RESOURCE_HOST_MEMORY, sizeof *engine->stale, &engine->stale, error));
    *engine->stale = 0;
    for (size_t i = 0; i < DMA_ENGINE_DEPTH; i++) {
        struct dma_submission *submission = &engine->submissions[i];
        TRY(device_acquire(device, RESOURCE_HOST_MEMORY, engine->capacity * sizeof(struct dma_transfer),
                           &submission->transfers, error));
        TRY(device_acquire(device, RESOURCE_MARK, 0, &submission->copied, error));
        TRY(device_acquire(device, RESOURCE_MARK, 0, &submission->rung, error));
    }
    return STATUS_OK;
}

void dma_engine_close(struct dma_engine *engine)
{
    free(engine->resident);
    engine->resident = NULL;
}

static enum status submit(struct dma_engine *engine, struct dma_submission *submission, size_t count,
                          struct error *error)
{
    const struct device_ops *ops = engine->device->ops;
    struct device_copy copy = {0};
    const size_t before_body = engine->ring.lead_bytes + sizeof(struct timing_header);
    for (size_t i = 0; i < count; i++) {
        const struct dma_transfer *transfer = &submission->transfers[i];
        if (transfer->header.bytes > before_body)
            TRY(add_copy(engine, &copy, transfer->buffer, transfer->card, transfer->pixels,
                         transfer->header.bytes - before_body, error));
    }
    TRY(flush_copy(engine, &copy, error));
    /* Doorbells have a queue of their own, so that the next copy need not wait for them. */
    TRY(ops->set_mark(engine->copy_queue, submission->copied, error));
    TRY(ops->await_mark(engine->doorbell_queue, submission->copied, error));
    TRY(engine->readout->doorbells->ring(engine->doorbell_queue, submission->transfers, (uint32_t)count,
                                         &engine->ring, engine->stale, error));
    engine->readout->bytes_moved += count * sizeof(struct dma_transfer);
    engine->submitted++;
    return ops->set_mark(engine->doorbell_queue, submission->rung, error);
}

enum status dma_engine_poll(struct dma_engine *engine, bool *busy, struct error *error)
{
    if (engine->submitted - engine->retired < DMA_ENGINE_DEPTH) {
        struct dma_submission *next = &engine->submissions[engine->submitted % DMA_ENGINE_DEPTH];
        size_t count;
        TRY(engine->readout->ops->take(engine->readout, next->transfers, engine->capacity, &count,
                                       &next->position, error));
        if (count)
            TRY(submit(engine, next, count, error));
        *busy |= count == engine->capacity;
    }
    for (bool rung = true; rung && !dma_engine_idle(engine);) {
        struct dma_submission *oldest = &engine->submissions[engine->retired % DMA_ENGINE_DEPTH];
        TRY(engine->device->ops->test_mark(oldest->rung, &rung, error));
        if (rung) {
            TRY(engine->readout->ops->release(engine->readout, oldest->position, error));
            engine->retired++;
        }
    }
    return *engine->stale ? card_model_stale_doorbell(*engine->stale - 1, error) : STATUS_OK;
}
